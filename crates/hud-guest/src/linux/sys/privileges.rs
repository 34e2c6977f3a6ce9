//! Users, capabilities and namespaces.

use std::ffi::{CStr, c_char, c_int, c_long, c_ulong};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::null;

use super::checked;
use super::files::{ioctl, opened};

pub const CLONE_FS: c_int = 0x200;
pub const CLONE_NEWNS: c_int = 0x2_0000;
pub const CLONE_NEWCGROUP: c_int = 0x200_0000;
pub const CLONE_NEWUTS: c_int = 0x400_0000;
pub const CLONE_NEWIPC: c_int = 0x800_0000;
pub const CLONE_NEWPID: c_int = 0x2000_0000;
pub const CLONE_NEWNET: c_int = 0x4000_0000;
pub const CLONE_NEWUSER: c_int = 0x1000_0000;
pub const CAP_NET_ADMIN: u32 = 12;
pub const CAP_SYS_PTRACE: u32 = 19;
pub const CAP_SYS_ADMIN: u32 = 21;
pub const CAP_LEASE: u32 = 28;

const PR_SET_PDEATHSIG: c_int = 1;
const PR_SET_DUMPABLE: c_int = 4;
const PR_SET_KEEPCAPS: c_int = 8;
const PR_SET_SECCOMP: c_int = 22;
const SECCOMP_MODE_FILTER: c_long = 2;
const PR_CAPBSET_READ: c_int = 23;
const PR_CAPBSET_DROP: c_int = 24;
const PR_SET_CHILD_SUBREAPER: c_int = 36;
const PR_SET_NO_NEW_PRIVS: c_int = 38;
const PR_CAP_AMBIENT: c_int = 47;
const PR_CAP_AMBIENT_RAISE: c_long = 2;
const CAPABILITY_VERSION: u32 = 0x2008_0522;
const NS_GET_USERNS: c_ulong = 0xB701;
const MS_BIND: c_ulong = 0x1000;
const MS_REC: c_ulong = 0x4000;
const MS_PRIVATE: c_ulong = 0x4_0000;
const OPEN_TREE_CLONE_CLOEXEC: c_long = 1 | 0o2_000_000;
const OPEN_TREE: c_long = 428;
const MOVE_MOUNT: c_long = 429;
const FSOPEN: c_long = 430;
const FSCONFIG: c_long = 431;
const FSMOUNT: c_long = 432;
const FSCONFIG_CMD_CREATE: c_long = 6;
const READ_ONLY_NOSUID_NODEV_NOEXEC: c_long = 0xF;
const MOVE_MOUNT_F_EMPTY_PATH: c_long = 4;
const AT_FDCWD: c_long = -100;
const NONE: c_long = 0;

unsafe extern "C" {
    safe fn setgid(gid: u32) -> c_int;
    safe fn setns(namespace: c_int, kind: c_int) -> c_int;
    safe fn setuid(uid: u32) -> c_int;
    #[link_name = "unshare"]
    safe fn c_unshare(flags: c_int) -> c_int;
    fn capget(header: *mut [u32; 2], sets: *mut [u32; 6]) -> c_int;
    fn capset(header: *mut [u32; 2], sets: *const [u32; 6]) -> c_int;
    #[link_name = "mount"]
    pub(super) fn c_mount(
        from: *const c_char,
        to: *const c_char,
        kind: *const c_char,
        flags: c_ulong,
        data: *const c_char,
    ) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
    fn setgroups(count: usize, groups: *const u32) -> c_int;
    fn sethostname(name: *const u8, size: usize) -> c_int;
    safe fn umask(mask: u32) -> u32;
    pub(super) fn syscall(number: c_long, ...) -> c_long;
}

fn set_option(option: c_int, value: c_ulong) -> io::Result<()> {
    // SAFETY: these options take only numbers.
    checked(unsafe { prctl(option, value, NONE, NONE, NONE) }).map(drop)
}

pub fn forbid_tracing() -> io::Result<()> {
    set_option(PR_SET_DUMPABLE, 0)
}

pub fn forbid_new_privileges() -> io::Result<()> {
    set_option(PR_SET_NO_NEW_PRIVS, 1)
}

pub fn die_with_parent() -> io::Result<()> {
    set_option(PR_SET_PDEATHSIG, super::SIGKILL as c_ulong)
}

pub fn set_mask(mask: u32) {
    umask(mask);
}

pub fn set_host_name(name: &str) -> io::Result<()> {
    // SAFETY: the call reads that many bytes.
    checked(unsafe { sethostname(name.as_ptr(), name.len()) }).map(drop)
}

/// Puts this thread, and all that it starts, under a seccomp program.
pub fn filter_calls(program: &[u8]) -> io::Result<()> {
    #[repr(C)]
    struct Program(u16, *const u8);
    let program = Program((program.len() / 8) as u16, program.as_ptr());
    // SAFETY: the call reads that many instructions, of 8 bytes each.
    checked(unsafe { prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &raw const program, NONE, NONE) })
        .map(drop)
}

/// For this process and all that it starts. `mask` has a bit for each.
pub fn keep_only_capabilities(mask: u32) -> io::Result<()> {
    (0..)
        .take_while(|capability| set_option(PR_CAPBSET_READ, *capability).is_ok())
        .filter(|capability| u64::from(mask) >> capability & 1 == 0)
        .try_for_each(|capability| set_option(PR_CAPBSET_DROP, capability))?;
    set_capabilities(&[mask, mask, 0, 0, 0, 0])
}

pub fn adopt_orphans() -> io::Result<()> {
    set_option(PR_SET_CHILD_SUBREAPER, 1)
}

/// For this process and all that it starts. Call it before there are threads.
pub fn give_up(capability: u32) -> io::Result<()> {
    drop_from(capability, 0..3)
}

/// For the programs that this process starts, while it keeps the capability itself.
pub fn withhold(capability: u32) -> io::Result<()> {
    drop_from(capability, 2..3)
}

/// Drops it from the bounding set, and from these of the effective, permitted and inheritable.
fn drop_from(capability: u32, which: Range<usize>) -> io::Result<()> {
    set_option(PR_CAPBSET_DROP, capability.into())?;
    let mut sets = [0; 6];
    // SAFETY: both arrays have the sizes that this version of the call uses.
    checked(unsafe { capget(&mut [CAPABILITY_VERSION, 0], &mut sets) })?;
    sets[which].iter_mut().for_each(|set| *set &= !(1 << capability));
    set_capabilities(&sets)
}

pub fn empty_bounding_set() -> io::Result<()> {
    (0..)
        .take_while(|capability| set_option(PR_CAPBSET_READ, *capability).is_ok())
        .try_for_each(|capability| set_option(PR_CAPBSET_DROP, capability))
}

pub fn give_up_capabilities() -> io::Result<()> {
    set_capabilities(&[0; 6])
}

fn set_capabilities(sets: &[u32; 6]) -> io::Result<()> {
    // SAFETY: both arrays have the sizes that this version of the call uses.
    checked(unsafe { capset(&mut [CAPABILITY_VERSION, 0], sets) }).map(drop)
}

pub fn set_groups(groups: &[u32]) -> io::Result<()> {
    // SAFETY: the call reads that many numbers.
    checked(unsafe { setgroups(groups.len(), groups.as_ptr()) }).map(drop)
}

pub fn become_user(uid: u32, gid: u32) -> io::Result<()> {
    checked(setgid(gid)).and_then(|_| checked(setuid(uid))).map(drop)
}

/// As `become_user`, but it and its programs keep a harmless capability, as root's would.
pub fn become_marked_user(uid: u32, gid: u32) -> io::Result<()> {
    set_option(PR_SET_KEEPCAPS, 1)?;
    become_user(uid, gid)?;
    let mark = 1 << CAP_LEASE;
    set_capabilities(&[mark, mark, mark, 0, 0, 0])?;
    // SAFETY: this option takes only numbers.
    checked(unsafe {
        prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, c_long::from(CAP_LEASE), NONE, NONE)
    })
    .map(drop)
}

/// Moves this thread into a namespace.
pub fn join(namespace: RawFd) -> io::Result<()> {
    checked(setns(namespace, 0)).map(drop)
}

pub fn unshare(flags: c_int) -> io::Result<()> {
    checked(c_unshare(flags)).map(drop)
}

/// The user namespace that owns this one.
pub fn owner_of(namespace: &File) -> io::Result<File> {
    // SAFETY: this request takes no memory, and gives a new descriptor.
    unsafe { opened(ioctl(namespace.as_raw_fd(), NS_GET_USERNS)) }
}

/// A mount of this process namespace's /proc, which is attached nowhere yet.
pub fn new_read_only_proc() -> io::Result<File> {
    // SAFETY: the first call reads a C string, and the others take numbers. Two give new descriptors.
    unsafe {
        let context = opened(syscall(FSOPEN, c"proc".as_ptr(), NONE) as c_int)?;
        let number = c_long::from(context.as_raw_fd());
        checked(syscall(FSCONFIG, number, FSCONFIG_CMD_CREATE, NONE, NONE, NONE) as c_int)?;
        opened(syscall(FSMOUNT, number, NONE, READ_ONLY_NOSUID_NODEV_NOEXEC) as c_int)
    }
}

/// A mount of this folder, which is attached nowhere yet.
pub fn detached_copy(path: &CStr) -> io::Result<File> {
    // SAFETY: the call reads a C string, and gives a new descriptor.
    unsafe { opened(syscall(OPEN_TREE, AT_FDCWD, path.as_ptr(), OPEN_TREE_CLONE_CLOEXEC) as c_int) }
}

pub fn bind_to_itself(path: &CStr) -> io::Result<()> {
    // SAFETY: the call reads two C strings.
    checked(unsafe { c_mount(path.as_ptr(), path.as_ptr(), null(), MS_BIND | MS_REC, null()) })
        .map(drop)
}

pub fn keep_mounts_private() -> io::Result<()> {
    // SAFETY: the call reads one C string.
    checked(unsafe { c_mount(null(), c"/".as_ptr(), null(), MS_PRIVATE | MS_REC, null()) })
        .map(drop)
}

pub fn attach_mount(mount: &File, path: &CStr) -> io::Result<()> {
    let (from, flags) = (c_long::from(mount.as_raw_fd()), MOVE_MOUNT_F_EMPTY_PATH);
    // SAFETY: the call reads two C strings.
    let result = unsafe { syscall(MOVE_MOUNT, from, c"".as_ptr(), AT_FDCWD, path.as_ptr(), flags) };
    checked(result as c_int).map(drop)
}
