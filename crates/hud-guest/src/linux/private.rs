//! A guest that works among another container's files and processes, with a few folders of its own.
//!
//! Its container shares the other's process namespace, and starts with the capabilities to join the
//! rest. The other's processes see its folders empty. They can't look through /proc either, since
//! each of its commands has one capability that they lack.

use std::env;
use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::sys;

const OWN: &str = "/.hud-private";

/// Call it before there are threads. Each folder must exist in the other container.
pub fn enter(folders: &[&OsStr], workdir: &Path) -> io::Result<()> {
    let own = |index: usize| {
        let path = Path::new(OWN).join(index.to_string());
        fs::create_dir_all(&path).and_then(|()| sys::detached_copy(&c_string(&path)?))
    };
    let mounts = (0..folders.len()).map(own).collect::<Result<Vec<_>, _>>()?;
    for kind in ["net", "ipc", "uts", "mnt"] {
        sys::join(File::open(format!("/proc/1/ns/{kind}"))?.as_raw_fd())?;
    }
    for folder in folders {
        let steps: Vec<_> = Path::new(folder).ancestors().collect();
        steps.into_iter().rev().skip(1).try_for_each(pin)?;
    }
    sys::unshare(sys::CLONE_NEWNS)?;
    sys::keep_mounts_private()?;
    for (folder, mount) in folders.iter().zip(&mounts) {
        sys::attach_mount(mount, &c_string(folder.as_ref())?)?;
    }
    // Joining a namespace leads to its root, where no command may start by mistake.
    fs::create_dir_all(workdir).and_then(|()| env::set_current_dir(workdir))?;
    sys::adopt_orphans()?;
    [sys::CAP_SYS_PTRACE, sys::CAP_SYS_ADMIN].into_iter().try_for_each(sys::give_up)
}

/// Makes a folder a mount point, which can't be moved or removed from under our own mount.
fn pin(folder: &Path) -> io::Result<()> {
    sys::bind_to_itself(&c_string(folder)?)?;
    match fs::remove_dir(folder) {
        Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(()),
        _ => Err(io::Error::other(format!("{} was replaced", folder.display()))),
    }
}

fn c_string(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
