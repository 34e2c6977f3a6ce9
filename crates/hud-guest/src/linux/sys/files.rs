//! Descriptors, terminals and sockets.

use std::ffi::{c_char, c_int, c_long, c_ulong, c_void};
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::ptr::null;
use std::time::Duration;

use super::privileges::syscall;
use super::{c_path, checked, restarted};

pub const O_NOCTTY: i32 = 0o400;
pub const O_NONBLOCK: i32 = 0o4000;

const PIDFD_OPEN: c_long = 434;
const CLOSE_RANGE: c_long = 436;
const POLLIN: i16 = 1;
const TIOCSCTTY: c_ulong = 0x540E;
const TIOCSWINSZ: c_ulong = 0x5414;
const TIOCGPTN: c_ulong = 0x8004_5430;
const TIOCSPTLCK: c_ulong = 0x4004_5431;
const AF_NETLINK: c_int = 16;
const NETLINK_SOCK_DIAG: c_int = 4;
const NETLINK_NETFILTER: c_int = 12;
const SOCK_RAW_CLOEXEC: c_int = 3 | 0o2_000_000;
const MSG_CMSG_CLOEXEC: c_int = 0x4000_0000;
const F_SETFD: c_int = 2;
const F_DUPFD_CLOEXEC: c_int = 1030;
const FD_CLOEXEC: c_int = 1;
const RLIMIT_NOFILE: c_int = 7;

/// A soft limit and a hard one.
pub type Limits = [u64; 2];

#[repr(C)]
struct Watch {
    descriptor: c_int,
    wanted: i16,
    happened: i16,
}

#[repr(C)]
struct Buffer(*mut u8, usize);

/// A `cmsghdr` with room for one descriptor.
#[repr(C)]
#[derive(Default)]
struct Rights {
    size: usize,
    level_and_kind: [c_int; 2],
    descriptor: c_int,
}

/// A `msghdr`.
#[repr(C)]
struct Message {
    name: [usize; 2],
    buffers: *mut Buffer,
    buffer_count: usize,
    rights: *mut Rights,
    rights_size: usize,
    flags: c_int,
}

unsafe extern "C" {
    fn setsockopt(socket: c_int, level: c_int, name: c_int, value: *const u8, size: u32) -> c_int;
    safe fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int;
    fn dup2(from: c_int, to: c_int) -> c_int;
    fn fcntl(descriptor: c_int, command: c_int, ...) -> c_int;
    fn getrlimit(resource: c_int, limits: *mut Limits) -> c_int;
    pub(super) fn ioctl(descriptor: c_int, request: c_ulong, ...) -> c_int;
    fn poll(watches: *mut Watch, count: c_ulong, milliseconds: c_int) -> c_int;
    fn recvmsg(descriptor: c_int, message: *mut Message, flags: c_int) -> isize;
    fn setrlimit(resource: c_int, limits: *const Limits) -> c_int;
    fn statvfs(path: *const c_char, status: *mut [u64; 32]) -> c_int;
    fn utime(path: *const c_char, times: *const [i64; 2]) -> c_int;
    fn write(descriptor: c_int, bytes: *const u8, count: usize) -> isize;
}

/// # Safety
///
/// `result` must be that of a call which opens a new descriptor.
pub(super) unsafe fn opened(result: c_int) -> io::Result<File> {
    // SAFETY: it has just been opened, and has no other owner.
    checked(result).map(|descriptor| unsafe { File::from_raw_fd(descriptor) })
}

/// The socket that a command with private wiring is given.
pub fn private_socket() -> io::Result<File> {
    duplicate_from(3, 0)
}

/// The bytes that any user could still write to the root's file system.
pub fn free_space() -> io::Result<u64> {
    let mut status = [0; 32];
    // SAFETY: the call reads a C string, and writes a `statvfs`, which is under half that size.
    checked(unsafe { statvfs(c"/".as_ptr(), &mut status) })?;
    let [_, block_bytes, _, _, available_blocks, ..] = status;
    Ok(block_bytes * available_blocks)
}

/// Makes `number` a copy of the descriptor, which stays open through an exec.
pub fn pass_as(descriptor: RawFd, number: RawFd) -> io::Result<()> {
    // SAFETY: callers have no more use for whatever had that number.
    checked(unsafe { dup2(descriptor, number) })?;
    // SAFETY: this command takes a number.
    checked(unsafe { fcntl(number, F_SETFD, 0) }).map(drop)
}

pub fn close_on_exec(descriptor: RawFd) {
    // SAFETY: this command takes a number.
    unsafe { fcntl(descriptor, F_SETFD, FD_CLOEXEC) };
}

/// In a child that has no more use for any of its parent's objects: closes every descriptor but the
/// outputs, and these two. The first takes the place of its input.
pub fn keep_only(first: RawFd, second: RawFd) -> io::Result<(OwnedFd, File)> {
    pass_as(first, 0)?;
    pass_as(second, 3)?;
    close_on_exec(3);
    // SAFETY: the caller drops nothing that owned one of them. The call takes numbers.
    unsafe {
        checked(syscall(CLOSE_RANGE, 4usize, u32::MAX as usize, 0usize) as c_int)?;
        Ok((OwnedFd::from_raw_fd(0), File::from_raw_fd(3)))
    }
}

/// A descriptor that can be read once the process has ended.
pub fn watch_process(pid: i32) -> io::Result<File> {
    // SAFETY: the call takes numbers, and gives a new descriptor.
    unsafe { opened(syscall(PIDFD_OPEN, c_long::from(pid), 0usize) as c_int) }
}

/// A copy of the descriptor, whose number is `lowest` or more.
pub fn duplicate_from(descriptor: RawFd, lowest: RawFd) -> io::Result<File> {
    // SAFETY: this command takes a number, and gives a new descriptor.
    unsafe { opened(fcntl(descriptor, F_DUPFD_CLOEXEC, lowest)) }
}

/// Lets this process open as many files as it may, and gives the limits that it had.
pub fn allow_more_open_files() -> io::Result<Limits> {
    let mut limits = [0; 2];
    // SAFETY: the call writes two numbers.
    checked(unsafe { getrlimit(RLIMIT_NOFILE, &mut limits) })?;
    limit_open_files(&[limits[1]; 2]);
    Ok(limits)
}

pub fn limit_open_files(limits: &Limits) {
    // SAFETY: the call reads two numbers.
    unsafe { setrlimit(RLIMIT_NOFILE, limits) };
}

/// One write that takes no lock, for a child that has yet to exec.
pub fn write_to(descriptor: RawFd, bytes: &[u8]) {
    // SAFETY: the call reads that many bytes.
    unsafe { write(descriptor, bytes.as_ptr(), bytes.len()) };
}

/// Reads one byte from a socket, and gives the descriptor that came with it. At the end, it fails.
pub fn receive_descriptor(socket: &impl AsRawFd) -> io::Result<Option<OwnedFd>> {
    let (mut byte, mut rights) = (0, Rights::default());
    let mut buffer = Buffer(&raw mut byte, 1);
    let mut message = Message {
        name: [0; 2],
        buffers: &raw mut buffer,
        buffer_count: 1,
        rights: &raw mut rights,
        rights_size: size_of::<Rights>(),
        flags: 0,
    };
    // SAFETY: the call writes within the byte, the rights and the message.
    let receive =
        || unsafe { recvmsg(socket.as_raw_fd(), &mut message, MSG_CMSG_CLOEXEC) } as c_int;
    if restarted(receive)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    // SAFETY: the kernel has just opened it, if it wrote any rights.
    Ok((rights.size > 0).then(|| unsafe { OwnedFd::from_raw_fd(rights.descriptor) }))
}

/// Our end, and the command's.
pub fn open_terminal() -> io::Result<(File, File)> {
    let open =
        |path: &str| OpenOptions::new().read(true).write(true).custom_flags(O_NOCTTY).open(path);
    let (ours, mut number): (File, c_int) = (open("/dev/ptmx")?, 0);
    // SAFETY: the first call reads one number, and the second writes one.
    unsafe {
        checked(ioctl(ours.as_raw_fd(), TIOCSPTLCK, &raw const number))?;
        checked(ioctl(ours.as_raw_fd(), TIOCGPTN, &raw mut number))?;
    }
    Ok((ours, open(&format!("/dev/pts/{number}"))?))
}

pub fn take_terminal() -> io::Result<()> {
    // SAFETY: this request takes no memory.
    checked(unsafe { ioctl(0, TIOCSCTTY, null::<c_void>()) }).map(drop)
}

pub fn resize(terminal: &File, columns: u32, rows: u32) {
    let size = [rows as u16, columns as u16, 0, 0];
    // SAFETY: the call reads four numbers.
    unsafe { ioctl(terminal.as_raw_fd(), TIOCSWINSZ, &raw const size) };
}

/// Which of these can be read without waiting. A negative one is passed over.
pub fn readable<const N: usize>(descriptors: [RawFd; N], patience: Option<Duration>) -> [bool; N] {
    let mut watches =
        descriptors.map(|descriptor| Watch { descriptor, wanted: POLLIN, happened: 0 });
    let milliseconds = patience.map_or(-1, |it| it.as_millis() as c_int);
    // SAFETY: the call writes within the array.
    unsafe { poll(watches.as_mut_ptr(), N as c_ulong, milliseconds) };
    watches.map(|watch| watch.happened != 0)
}

pub fn routing_socket() -> io::Result<File> {
    // SAFETY: the call gives a new descriptor.
    unsafe { opened(socket(AF_NETLINK, SOCK_RAW_CLOEXEC, 0)) }
}

pub fn diagnostic_socket() -> io::Result<File> {
    // SAFETY: the call gives a new descriptor.
    unsafe { opened(socket(AF_NETLINK, SOCK_RAW_CLOEXEC, NETLINK_SOCK_DIAG)) }
}

pub fn filtering_socket() -> io::Result<File> {
    // SAFETY: the call gives a new descriptor.
    unsafe { opened(socket(AF_NETLINK, SOCK_RAW_CLOEXEC, NETLINK_NETFILTER)) }
}

/// For a peer on this machine, to which BBR would pace the stream with a timer.
pub fn use_reno(socket: &impl AsRawFd) {
    const TCP: c_int = 6;
    const CONGESTION: c_int = 13;
    // SAFETY: the call reads those four bytes.
    unsafe { setsockopt(socket.as_raw_fd(), TCP, CONGESTION, b"reno".as_ptr(), 4) };
}

pub fn set_times(path: &Path, accessed: u32, modified: u32) -> io::Result<()> {
    let path = c_path(path)?;
    // SAFETY: the call reads a C string and two numbers.
    checked(unsafe { utime(path.as_ptr(), &[accessed.into(), modified.into()]) }).map(drop)
}
