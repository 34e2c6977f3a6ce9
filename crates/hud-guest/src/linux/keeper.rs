//! The keeper: the parent of all that a sandbox on the host runs, which outlasts everything in it.
//!
//! Its standard input is a socket to the host, which brings the plan. It has bubblewrap build the
//! sandbox, and forks the spawner (`local.rs`), which serves that socket until it closes. Any other
//! descriptor that it was given, such as a lock, stays open until the last process has ended.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::{fs, process};

use super::local::{self, Defaults};
use super::wire::{self, Fields, Line, MOST_PLAN_BYTES};
use super::{namespaces, processes, sys};

const INFO_DESCRIPTOR: i32 = 100;
/// The exit code which says that the kernel refused the sandbox a /proc.
const NO_PROC: u8 = 69;

pub fn keep() -> io::Result<ExitCode> {
    for entry in fs::read_dir("/proc/self/fd")?.flatten() {
        let descriptor = entry.file_name().to_str().and_then(|it| it.parse().ok());
        descriptor.filter(|it| *it > 2).into_iter().for_each(sys::close_on_exec);
    }
    sys::adopt_orphans()?;
    let outcome = supervise();
    processes::end_descendants();
    outcome
}

fn supervise() -> io::Result<ExitCode> {
    let control = Line::from(io::stdin().as_fd().try_clone_to_owned()?);
    let plan = wire::read_string(&mut &control, MOST_PLAN_BYTES)?;
    let mut plan = Fields::new(&plan);
    let (bubblewrap, mounts_proc, maps_users) = (plan.list()?, plan.flag()?, plan.flag()?);
    let defaults = Defaults::read(&mut plan)?;

    let mut sandbox = None;
    if let Some((program, arguments)) = bubblewrap.split_first() {
        if maps_users {
            namespaces::unshare_with_every_user()?;
        }
        let built = Sandbox::build(program, arguments)?;
        if mounts_proc && !namespaces::mount_proc(built.init)? {
            return Ok(NO_PROC.into());
        }
        sandbox = Some(built);
    }
    let Some(spawner) = sys::fork()? else {
        let Err(error) = local::serve(control, defaults, sandbox.map(|it| it.init));
        eprintln!("hud-guest: {error}");
        process::exit(1)
    };
    // From here the socket closes with the spawner, which is how the host learns of its end.
    drop(control);
    sys::pass_as(fs::File::open("/dev/null")?.as_raw_fd(), 0)?;

    loop {
        let (pid, code) = sys::wait_for(sys::ANY_CHILD)?;
        let what = match &sandbox {
            _ if pid == spawner && code == 0 => return Ok(ExitCode::SUCCESS),
            _ if pid == spawner => "spawner",
            Some(sandbox) if pid == sandbox.bubblewrap => "sandbox",
            _ => continue,
        };
        return Err(io::Error::other(format!("its {what} ended with status {code}")));
    }
}

/// The process ids of bubblewrap and of the sandbox's init, which echoes its input until that ends.
struct Sandbox {
    bubblewrap: i32,
    init: i32,
    _lifeline: Line,
}

impl Sandbox {
    fn build(program: &OsStr, arguments: &[&OsStr]) -> io::Result<Self> {
        let ((mut lifeline, far_end), (mut info, info_end)) = (Line::pair()?, io::pipe()?);
        lifeline.write_all(b"?")?;
        let mut command = Command::new(program);
        command.args(["--info-fd", &INFO_DESCRIPTOR.to_string()]).args(arguments);
        command.stdin(OwnedFd::from(far_end.try_clone()?)).stdout(OwnedFd::from(far_end));
        // SAFETY: it makes only system calls, which are safe between fork and exec.
        unsafe { command.pre_exec(move || sys::pass_as(info_end.as_raw_fd(), INFO_DESCRIPTOR)) };
        let bubblewrap = command.spawn()?.id() as i32;
        drop(command);

        let failed = || io::Error::other("bubblewrap could not build the sandbox");
        lifeline.read_exact(&mut [0]).map_err(|_| failed())?;
        let mut report = String::new();
        info.read_to_string(&mut report)?;
        let rest = report.split_once("\"child-pid\":").ok_or_else(failed)?.1.trim_start();
        let init =
            rest.split(|it: char| !it.is_ascii_digit()).next().and_then(|it| it.parse().ok());
        Ok(Self { bubblewrap, init: init.ok_or_else(failed)?, _lifeline: lifeline })
    }
}
