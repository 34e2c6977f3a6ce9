//! Giving up all that a container of Docker's lacks.

use std::io;

use crate::linux::sys;

/// Docker's, without `NET_RAW`, which passes a firewall, and `MKNOD`, which no user namespace honours.
const KEPT: [u32; 12] = [0, 1, 3, 4, 5, 6, 7, 8, 10, 18, 29, 31];

/// Call it before there are threads. `filter` is a seccomp program, and `extra` one more capability.
pub fn confine(filter: &[u8], extra: Option<u32>) -> io::Result<()> {
    // First, since without SYS_ADMIN a filter would take away `sudo`.
    sys::filter_calls(filter)
        .map_err(|error| io::Error::other(format!("loading the seccomp filter: {error}")))?;
    sys::keep_only_capabilities(KEPT.into_iter().chain(extra).fold(0, |all, it| all | 1 << it))
}
