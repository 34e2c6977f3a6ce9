//! The few process-wide settings that the transport touches.

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;

/// Room for the default connection limit at two descriptors each. Children inherit the limit,
/// and some close every possible descriptor when they start, so it is not raised further.
const WANTED_DESCRIPTORS: libc::rlim_t = 131_072;

/// Raises the soft limit on descriptors as far as is allowed and useful.
pub(crate) fn raise_descriptor_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call only writes the struct that it is given.
    if unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) } != 0 {
        return;
    }
    // macOS may report no hard limit and still refuse more than OPEN_MAX.
    for wanted in [WANTED_DESCRIPTORS, 10_240] {
        let raised = libc::rlimit { rlim_cur: wanted.min(limit.rlim_max), ..limit };
        // SAFETY: the call only reads the struct that it is given.
        let set = || unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raised) } == 0;
        if raised.rlim_cur <= limit.rlim_cur || set() {
            return;
        }
    }
}

pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Keeps signals off the calling thread. `splice` has no `MSG_NOSIGNAL`, so it would raise
/// SIGPIPE, and every other signal belongs to the program that loaded us.
pub(crate) fn block_signals() {
    let mut all = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set before `pthread_sigmask` reads it.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
    }
}

/// Hands freed memory back to the system, which glibc does not do for a fragmented heap.
pub(crate) fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Overwrites an environment variable's value in place. Unsetting it alone would leave
/// the value readable in `/proc/PID/environ`.
///
/// # Safety
/// No other thread may change the environment during the call.
pub unsafe fn erase_variable(name: &CStr) {
    // SAFETY: `getenv` gives null or a C string in the writable environment block.
    unsafe {
        let value = libc::getenv(name.as_ptr());
        if !value.is_null() {
            value.write_bytes(0, libc::strlen(value));
        }
    }
}
