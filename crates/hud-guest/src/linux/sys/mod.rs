//! The system calls that the standard library lacks. The constants hold on x86-64 and AArch64.

mod attributes;
mod files;
mod mounts;
mod privileges;
mod processes;

use std::ffi::{CString, c_int};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use attributes::*;
pub use files::*;
pub use mounts::*;
pub use privileges::*;
pub use processes::*;

pub const ENOENT: i32 = 2;
pub const ELOOP: i32 = 40;

pub fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Repeats a call that a signal has interrupted.
fn restarted(mut call: impl FnMut() -> c_int) -> io::Result<c_int> {
    loop {
        match checked(call()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}
