//! The guest's modes. `start` is a container's first process, and `keep` serves a sandbox on the
//! host. `native` builds containers itself, and `enter` works on their images. `sftp`, `folder` and
//! `changes` are commands that a sandbox runs.

mod changes;
mod command;
mod container;
mod fence;
mod firewall;
mod folders;
mod keeper;
mod launch;
mod limits;
mod local;
mod names;
mod namespaces;
mod native;
mod netlink;
mod ports;
mod private;
mod processes;
mod removal;
mod serve;
mod sftp;
mod sys;
mod unkept;
mod user;
mod wire;

use std::process::ExitCode;
use std::{env, io};

pub fn run() -> io::Result<ExitCode> {
    let arguments: Vec<_> = env::args().collect();
    match arguments.as_slice() {
        [_, mode, client] if mode == "sftp" => sftp::serve(client).map(|()| ExitCode::SUCCESS),
        [_, mode] if mode == "folder" => folders::serve().map(|()| ExitCode::SUCCESS),
        [_, mode] if mode == "changes" => changes::serve().map(|()| ExitCode::SUCCESS),
        [program, mode, plan] if mode == "start" => container::start(program, plan),
        [_, mode] if mode == "keep" => keeper::keep(),
        [_, mode] if mode == "native" => native::start(),
        [_, mode] if mode == "engine" => native::serve(),
        [_, mode] if mode == "enter" => native::enter(),
        _ => Err(io::Error::other("this program is started by the hud SDK")),
    }
}
