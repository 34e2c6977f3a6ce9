//! Starting, signalling and reaping processes.

use std::ffi::{CStr, CString, c_char, c_int};
use std::io;
use std::ptr::null_mut;

use super::{checked, restarted};

pub const SIGHUP: i32 = 1;
pub const SIGKILL: i32 = 9;
pub const SIGSTOP: i32 = 19;
pub const ANY_CHILD: i32 = -1;

const SIGCHLD: i32 = 17;
const LAST_SIGNAL: i32 = 64;
const SIG_DFL: usize = 0;
const SIG_SETMASK: c_int = 2;
const WNOHANG: c_int = 1;

type SignalSet = [u64; 16];

unsafe extern "C" {
    safe fn _exit(code: c_int) -> !;
    safe fn kill(pid: c_int, signal: c_int) -> c_int;
    safe fn setsid() -> c_int;
    fn chdir(path: *const c_char) -> c_int;
    fn execve(path: *const c_char, argv: *const usize, variables: *const usize) -> c_int;
    #[link_name = "fork"]
    fn c_fork() -> c_int;
    #[link_name = "signal"]
    fn set_handler(signal: c_int, handler: usize) -> usize;
    fn sigprocmask(how: c_int, set: *const SignalSet, old: *mut SignalSet) -> c_int;
    fn sigwait(set: *const SignalSet, signal: *mut c_int) -> c_int;
    fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int;
}

/// A list of strings as `execve` takes it.
pub struct Strings {
    _strings: Vec<CString>,
    /// Numbers, so that another thread may be given the list. The last is null.
    addresses: Vec<usize>,
}

impl Strings {
    pub fn new(strings: impl Iterator<Item = Vec<u8>>) -> io::Result<Self> {
        let strings = strings.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let addresses = strings.iter().map(|it| it.as_ptr() as usize).chain([0]).collect();
        Ok(Self { _strings: strings, addresses })
    }
}

/// Gives the parent its child's id. Where there are threads, the child may only make system calls.
pub fn fork() -> io::Result<Option<i32>> {
    // SAFETY: callers keep to the above, so the child waits for no lock that a lost thread held.
    checked(unsafe { c_fork() }).map(|pid| (pid > 0).then_some(pid))
}

/// Returns only if it fails.
pub fn execute(path: &CStr, argv: &Strings, variables: &Strings) -> io::Error {
    // SAFETY: each list holds the addresses of C strings that it owns, and ends with null.
    unsafe { execve(path.as_ptr(), argv.addresses.as_ptr(), variables.addresses.as_ptr()) };
    io::Error::last_os_error()
}

pub fn exit_at_once(code: u8) -> ! {
    _exit(code.into())
}

pub fn enter_folder(path: &CStr) -> io::Result<()> {
    // SAFETY: the call reads a C string.
    checked(unsafe { chdir(path.as_ptr()) }).map(drop)
}

/// Starts a session of its own.
pub fn detach() {
    setsid();
}

/// In a child: no signal is blocked or ignored.
pub fn reset_signals() {
    for number in 1..=LAST_SIGNAL {
        // SAFETY: it installs no code. Those that can't be changed are left as they are.
        unsafe { set_handler(number, SIG_DFL) };
    }
    block_only(&[0; 16]);
}

fn child_signal() -> SignalSet {
    let mut set = [0; 16];
    set[0] = 1 << (SIGCHLD - 1);
    set
}

fn block_only(set: &SignalSet) {
    // SAFETY: the call only reads the set.
    unsafe { sigprocmask(SIG_SETMASK, set, null_mut()) };
}

/// Call it before there are threads, which inherit it.
pub fn hold_child_signals() {
    block_only(&child_signal());
}

pub fn wait_for_child_signal() {
    // SAFETY: the call reads the set, and writes one number.
    unsafe { sigwait(&child_signal(), &mut 0) };
}

/// A child that has ended, if one has, as `wait_for` gives it. With no child at all, it fails.
pub fn reap() -> io::Result<Option<(i32, i32)>> {
    wait(ANY_CHILD, WNOHANG).map(|ended| (ended.0 > 0).then_some(ended))
}

/// The child's id, and its exit code or minus the number of its signal.
pub fn wait_for(child: i32) -> io::Result<(i32, i32)> {
    wait(child, 0)
}

fn wait(child: i32, options: c_int) -> io::Result<(i32, i32)> {
    let mut status = 0;
    // SAFETY: the call writes one number.
    let pid = restarted(|| unsafe { waitpid(child, &mut status, options) })?;
    Ok((pid, if status & 0x7f == 0 { status >> 8 } else { -(status & 0x7f) }))
}

pub fn signal(pid: i32, number: i32) -> bool {
    kill(pid, number) == 0
}
