//! The engine of native sandboxes, which needs no daemon.
//!
//! It enters one user namespace for a batch, and forks a monitor for each sandbox. It has no
//! threads, so each of them starts as a copy of a very small process.

mod cgroups;
mod confine;
mod enter;
mod identity;
mod init;
mod layer;
mod monitor;
mod network;
mod root;

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::{env, fs};

pub use enter::enter;

use super::removal::remove_tree;
use super::sys;
use super::wire::{self, Fields, Line, MOST_PLAN_BYTES};

/// Enters the user namespace and the engine's folder, and becomes `serve`.
pub fn start() -> io::Result<ExitCode> {
    let plan = wire::read_string(&mut control()?, MOST_PLAN_BYTES)?;
    let mut plan = Fields::new(&plan);
    env::set_current_dir(plan.name()?)?;
    identity::become_root(&mut plan)?;
    // Who may look at an untraceable process goes by the namespace in which its program was started.
    Err(Command::new("/proc/self/exe").arg0("hud-guest").arg("engine").exec())
}

/// Serves its standard input, a socket, until that closes. It then leaves nothing behind.
pub fn serve() -> io::Result<ExitCode> {
    let (mut control, folder) = (control()?, env::current_dir()?);
    sys::adopt_orphans()?;
    if control.write_all(b"\n").is_ok() {
        accept(&control);
    }
    // Each monitor ends its own sandbox, now that the host has gone.
    while sys::wait_for(sys::ANY_CHILD).is_ok() {}
    remove_tree(&folder).map(|()| ExitCode::SUCCESS)
}

fn control() -> io::Result<Line> {
    io::stdin().as_fd().try_clone_to_owned().map(Line::from)
}

fn accept(control: &Line) {
    // It closes when this function returns, which tells every monitor.
    let Ok((alive, _holder)) = io::pipe() else { return };
    while let Ok(received) = sys::receive_descriptor(control) {
        while let Ok(Some(_)) = sys::reap() {}
        let Some(line) = received else { continue };
        // If the fork fails, the host sees the line close.
        if let Ok(None) = sys::fork() {
            let kept = sys::keep_only(line.as_raw_fd(), alive.as_raw_fd());
            sys::exit_at_once(
                kept.and_then(|(line, alive)| attend(line.into(), alive)).is_err().into(),
            );
        }
    }
}

fn attend(mut line: Line, alive: fs::File) -> io::Result<()> {
    let request = wire::read_string(&mut line, MOST_PLAN_BYTES)?;
    let mut fields = Fields::new(&request);
    match fields.text()? {
        "start" => monitor::run(fields, &line, &alive),
        "remove" => remove_tree(fields.name()?.as_ref()),
        _ => Err(wire::malformed()),
    }
}
