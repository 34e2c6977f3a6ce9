//! The guest's executables, which `build.rs` has made.

use std::io;
use std::os::fd::OwnedFd;

/// The static program for Linux on this architecture. It is empty if none was built.
pub fn program(architecture: &str) -> &'static [u8] {
    match architecture {
        "x86_64" => include_bytes!(concat!(env!("OUT_DIR"), "/hud-guest-x86_64")),
        "aarch64" => include_bytes!(concat!(env!("OUT_DIR"), "/hud-guest-aarch64")),
        _ => b"",
    }
}

/// A new file in memory that holds the guest for this machine.
///
/// It is sealed, since a sandbox's commands can open the executable of its SFTP server.
#[cfg(target_os = "linux")]
pub fn file() -> io::Result<OwnedFd> {
    use std::io::Write;

    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

    let program = program(std::env::consts::ARCH);
    if program.is_empty() {
        return Err(io::Error::other("there is none for this processor"));
    }
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = std::fs::File::from(match memfd_create("hud-guest", flags | MemfdFlags::EXEC) {
        // Before Linux 6.3 there is no such flag, and every such file can be run.
        Err(rustix::io::Errno::INVAL) => memfd_create("hud-guest", flags),
        other => other,
    }?);
    file.write_all(program)?;
    fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
    Ok(file.into())
}

#[cfg(not(target_os = "linux"))]
pub fn file() -> io::Result<OwnedFd> {
    Err(io::Error::other("it needs Linux"))
}
