//! Building a root file system. An error names the path that it is about.

use std::ffi::{CString, c_char, c_int, c_long, c_ulong};
use std::io;
use std::path::Path;

use super::privileges::{c_mount, syscall};
use super::{c_path, checked};

pub const MS_RDONLY: c_ulong = 1;
pub const MS_NOSUID: c_ulong = 2;
pub const MS_NODEV: c_ulong = 4;
pub const MS_NOEXEC: c_ulong = 8;

const MS_BIND: c_ulong = 0x1000;
const MNT_DETACH: c_int = 2;
const MOUNT_SETATTR: c_long = 442;
const MOUNT_ATTR_RDONLY: u64 = 1;
const PIVOT_ROOT: c_long = if cfg!(target_arch = "x86_64") { 155 } else { 41 };
const AT_FDCWD: c_long = -100;

unsafe extern "C" {
    fn umount2(path: *const c_char, flags: c_int) -> c_int;
}

pub fn mount(kind: &str, at: &str, flags: c_ulong, options: &str) -> io::Result<()> {
    let (name, to, data) = (CString::new(kind)?, CString::new(at)?, CString::new(options)?);
    // SAFETY: the call reads four C strings.
    let result =
        unsafe { c_mount(name.as_ptr(), to.as_ptr(), name.as_ptr(), flags, data.as_ptr()) };
    checked(result).map(drop).map_err(|error| failed(kind, &error))
}

/// Shows `from` at `at`, where nothing about it can be changed. A device can still be written to.
pub fn bind_read_only(from: impl AsRef<Path>, at: &str) -> io::Result<()> {
    let (source, to) = (c_path(from.as_ref())?, CString::new(at)?);
    let change: [u64; 4] = [MOUNT_ATTR_RDONLY, 0, 0, 0];
    // SAFETY: the calls read C strings, and a `mount_attr` of the given size.
    let bind = || unsafe {
        checked(c_mount(
            source.as_ptr(),
            to.as_ptr(),
            std::ptr::null(),
            MS_BIND,
            std::ptr::null(),
        ))?;
        let size = size_of_val(&change);
        checked(
            syscall(MOUNT_SETATTR, AT_FDCWD, to.as_ptr(), 0usize, &raw const change, size) as c_int
        )
    };
    bind().map(drop).map_err(|error| failed(at, &error))
}

/// Makes the working folder the root, and lets go of the old one.
pub fn pivot_to_here() -> io::Result<()> {
    // SAFETY: the calls read C strings.
    unsafe {
        checked(syscall(PIVOT_ROOT, c".".as_ptr(), c".".as_ptr()) as c_int)
            .map_err(|error| failed("the root", &error))?;
        checked(umount2(c".".as_ptr(), MNT_DETACH))?;
    }
    std::env::set_current_dir("/")
}

fn failed(what: &str, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("mounting {what}: {error}"))
}
