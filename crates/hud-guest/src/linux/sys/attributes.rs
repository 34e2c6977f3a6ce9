//! What a file has besides its bytes. None of these follows a link at the end of a path.

use std::ffi::{CString, OsStr, c_char, c_int, c_long};
use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::privileges::syscall;
use super::{c_path, checked};

pub const O_NOFOLLOW: i32 = if cfg!(target_arch = "x86_64") { 0o400_000 } else { 0o100_000 };
pub const O_DIRECTORY: i32 = if cfg!(target_arch = "x86_64") { 0o200_000 } else { 0o40_000 };

const O_NOATIME: i32 = 0o1_000_000;
const AT_FDCWD: c_int = -100;
const AT_SYMLINK_NOFOLLOW: c_int = 0x100;
const AT_STATX_FORCE_SYNC: c_int = 0x2000;
const STATX: c_long = if cfg!(target_arch = "x86_64") { 332 } else { 291 };
const STATX_BASIC_STATS: c_long = 0x7ff;
const SEEK_DATA: c_int = 3;
const SEEK_HOLE: c_int = 4;
const CLOCK_REALTIME_COARSE: c_int = 5;
const NANOSECONDS: i64 = 1_000_000_000;

/// The names and values of extended attributes.
pub type Attributes = Vec<(Vec<u8>, Vec<u8>)>;

unsafe extern "C" {
    safe fn fallocate(descriptor: c_int, mode: c_int, offset: i64, size: i64) -> c_int;
    safe fn lseek(descriptor: c_int, offset: i64, whence: c_int) -> i64;
    fn clock_gettime(clock: c_int, time: *mut [i64; 2]) -> c_int;
    fn lgetxattr(path: *const c_char, name: *const c_char, value: *mut u8, size: usize) -> isize;
    fn llistxattr(path: *const c_char, names: *mut u8, size: usize) -> isize;
    fn lremovexattr(path: *const c_char, name: *const c_char) -> c_int;
    fn lsetxattr(
        path: *const c_char,
        name: *const c_char,
        value: *const u8,
        size: usize,
        flags: c_int,
    ) -> c_int;
    fn mknod(path: *const c_char, mode: u32, device: u64) -> c_int;
    fn utimensat(folder: c_int, path: *const c_char, times: *const [i64; 4], flags: c_int)
    -> c_int;
}

/// The time in nanoseconds, by the clock that stamps files. It lags the usual one.
pub fn file_time() -> i64 {
    let mut time = [0; 2];
    // SAFETY: the call writes two numbers.
    unsafe { clock_gettime(CLOCK_REALTIME_COARSE, &mut time) };
    time[0] * NANOSECONDS + time[1]
}

/// A file's own status. FUSE would give the one that the kernel has kept, which may be out of date.
pub fn fresh_status(path: &Path) -> io::Result<Metadata> {
    let (name, mut unread) = (c_path(path)?, [0u64; 32]);
    let (folder, flags) =
        (c_long::from(AT_FDCWD), c_long::from(AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC));
    // SAFETY: the call reads a C string, and writes a `statx`, which has that size.
    unsafe { syscall(STATX, folder, name.as_ptr(), flags, STATX_BASIC_STATS, &raw mut unread) };
    path.symlink_metadata()
}

pub fn set_modified(path: &Path, nanoseconds: i64) -> io::Result<()> {
    let (seconds, rest) =
        (nanoseconds.div_euclid(NANOSECONDS), nanoseconds.rem_euclid(NANOSECONDS));
    let (path, times) = (c_path(path)?, [seconds, rest, seconds, rest]);
    // SAFETY: the call reads a C string and four numbers.
    checked(unsafe { utimensat(AT_FDCWD, path.as_ptr(), &times, AT_SYMLINK_NOFOLLOW) }).map(drop)
}

/// Makes a pipe, a socket, or the device 0:0, by which an overlay marks a deletion.
pub fn make_node(path: &Path, mode: u32) -> io::Result<()> {
    // SAFETY: the call reads a C string.
    checked(unsafe { mknod(c_path(path)?.as_ptr(), mode, 0) }).map(drop)
}

/// Those that can be read, in the order of their names.
pub fn attributes(path: &Path) -> io::Result<Attributes> {
    let path = c_path(path)?;
    // SAFETY: each call reads C strings, and writes no more than the size that it is given.
    let names = sized(|buffer, size| unsafe { llistxattr(path.as_ptr(), buffer, size) });
    let value_of = |name: &[u8]| {
        let key = CString::new(name).ok()?;
        // SAFETY: as above.
        let read = |buffer, size| unsafe { lgetxattr(path.as_ptr(), key.as_ptr(), buffer, size) };
        Some((name.to_vec(), sized(read)?))
    };
    let names = names.unwrap_or_default();
    let mut found: Attributes =
        names.split(|it| *it == 0).filter(|it| !it.is_empty()).filter_map(value_of).collect();
    found.sort();
    Ok(found)
}

/// Sets an attribute, or with no value removes it.
pub fn set_attribute(path: &Path, name: &[u8], value: Option<&[u8]>) -> io::Result<()> {
    let (path, key) = (c_path(path)?, c_path(OsStr::from_bytes(name).as_ref())?);
    // SAFETY: the calls read two C strings, and that many bytes.
    checked(unsafe {
        match value {
            Some(it) => lsetxattr(path.as_ptr(), key.as_ptr(), it.as_ptr(), it.len(), 0),
            None => lremovexattr(path.as_ptr(), key.as_ptr()),
        }
    })
    .map(drop)
}

/// Opens a file to read, and leaves its time of access alone if this process may.
pub fn open_unnoticed(path: &Path, flags: i32) -> io::Result<File> {
    let open =
        |more| OpenOptions::new().read(true).custom_flags(flags | O_NOFOLLOW | more).open(path);
    open(O_NOATIME).or_else(|_| open(0))
}

/// Gives a file room on the disk, where its file system can.
pub fn allocate(file: &File, size: u64) {
    fallocate(file.as_raw_fd(), 0, 0, size as i64);
}

/// The start and end of the next part of a file that is no hole.
pub fn next_data(file: &File, offset: u64) -> Option<(u64, u64)> {
    let start = lseek(file.as_raw_fd(), offset as i64, SEEK_DATA);
    let end = lseek(file.as_raw_fd(), start, SEEK_HOLE);
    (start >= 0 && end > start).then_some((start as u64, end as u64))
}

/// Makes a call that tells the size that it needs when it is given none.
fn sized(call: impl Fn(*mut u8, usize) -> isize) -> Option<Vec<u8>> {
    let mut buffer = vec![0; usize::try_from(call(std::ptr::null_mut(), 0)).ok()?];
    if !buffer.is_empty() {
        let size = call(buffer.as_mut_ptr(), buffer.len());
        buffer.truncate(usize::try_from(size).ok()?);
    }
    Some(buffer)
}
