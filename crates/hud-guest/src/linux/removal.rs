//! Removing a tree of any depth, with two descriptors and no recursion.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::sys;

/// Removes whatever is at the path, if anything is. Nothing else may be moving its folders.
pub fn remove_tree(top: &Path) -> io::Result<()> {
    match top.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Ok(status) if !status.is_dir() => return fs::remove_file(top),
        _ => {}
    }
    let mut folder = open(top)?;
    // For each level, the folders that are still there. The last is the one that is being emptied.
    let mut levels = vec![remove_files(&folder)?];
    while let Some(level) = levels.last() {
        if let Some(name) = level.last() {
            folder = open(&inside(&folder).join(name))?;
            levels.push(remove_files(&folder)?);
            continue;
        }
        levels.pop();
        if let Some(name) = levels.last_mut().and_then(Vec::pop) {
            folder = open(&inside(&folder).join(".."))?;
            fs::remove_dir(inside(&folder).join(name))?;
        }
    }
    fs::remove_dir(top)
}

/// Gives the names of the folders in it.
fn remove_files(folder: &File) -> io::Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for entry in inside(folder).read_dir()?.collect::<Result<Vec<_>, _>>()? {
        if entry.file_type()?.is_dir() {
            folders.push(entry.file_name().into());
        } else {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(folders)
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(sys::O_DIRECTORY | sys::O_NOFOLLOW).open(path)
}

fn inside(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
}
