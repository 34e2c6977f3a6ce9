//! A guest that works among another container's files and processes, with a few folders of its own.
//!
//! Its container shares the other's process namespace, and starts with the capabilities to join the
//! rest. The other's processes see its folders empty. They can't look through /proc either, since
//! each of its commands has one capability that they lack.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::Path;

use super::sys;

/// Call it before there are threads. Each folder must exist in the other container.
///
/// Its own are made in `store`. `namespaces` is the folder in /proc that has the other's.
pub fn enter(folders: &[&OsStr], store: &Path, namespaces: &Path) -> io::Result<()> {
    let own = |index: usize| {
        let path = store.join(index.to_string());
        fs::create_dir_all(&path).and_then(|()| sys::detached_copy(&sys::c_path(&path)?))
    };
    let mounts = (0..folders.len()).map(own).collect::<Result<Vec<_>, _>>()?;
    for kind in ["net", "ipc", "uts", "mnt"] {
        sys::join(File::open(namespaces.join(kind))?.as_raw_fd())?;
    }
    for folder in folders {
        let steps: Vec<_> = Path::new(folder).ancestors().collect();
        steps.into_iter().rev().skip(1).try_for_each(pin)?;
    }
    sys::unshare(sys::CLONE_NEWNS)?;
    sys::keep_mounts_private()?;
    for (folder, mount) in folders.iter().zip(&mounts) {
        sys::attach_mount(mount, &sys::c_path(folder.as_ref())?)?;
    }
    sys::adopt_orphans()
}

/// Makes a folder a mount point, which can't be moved or removed from under our own mount.
fn pin(folder: &Path) -> io::Result<()> {
    sys::bind_to_itself(&sys::c_path(folder)?)?;
    match fs::remove_dir(folder) {
        Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(()),
        _ => Err(io::Error::other(format!("{} was replaced", folder.display()))),
    }
}
