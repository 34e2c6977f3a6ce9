//! Running a program of the host's as the engine's root, to unpack, build or remove images.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use super::identity;
use super::init::HOST_NAME;
use super::network::Helper;
use crate::linux::sys;
use crate::linux::wire::{self, Fields, MOST_PLAN_BYTES};

/// The plan comes first on its input, and the program gets the rest. All that the program starts
/// ends with it, with this process, and with the host.
pub fn enter() -> io::Result<ExitCode> {
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let plan = wire::read_string(&mut input, MOST_PLAN_BYTES)?;
    let mut plan = Fields::new(&plan);
    let host = sys::watch_process(plan.number()? as i32)?;
    identity::become_root(&mut plan)?;
    let (network, argv) = (plan.list()?, plan.list()?);
    let (program, arguments) = argv.split_first().ok_or_else(wire::malformed)?;
    let helper = if network.is_empty() { None } else { Helper::with_new_network(&network)? };
    sys::unshare(sys::CLONE_NEWPID)?;
    let Some(child) = sys::fork()? else {
        sys::die_with_parent()?;
        helper.iter().try_for_each(Helper::wait_until_ready)?;
        sys::unshare(sys::CLONE_NEWNS | sys::CLONE_NEWUTS)?;
        sys::set_host_name(HOST_NAME)?;
        sys::keep_mounts_private()?;
        sys::mount("proc", "/proc", 0, "")?;
        let error = Command::new(program).args(arguments).exec();
        return Err(io::Error::other(format!("{}: {error}", program.display())));
    };
    let end = sys::watch_process(child)?;
    if let [true, false] = sys::readable([host.as_raw_fd(), end.as_raw_fd()], None) {
        sys::signal(child, sys::SIGKILL);
    }
    let code = sys::wait_for(child)?.1;
    Ok(if code < 0 { 128 - code } else { code }.try_into().map_or(ExitCode::FAILURE, <u8>::into))
}
