//! The monitor of one sandbox: the parent of its first process, which stays outside and removes it.
//!
//! It sends the host frames: `p` (it has started) or `f` (why not), then `o` (output), `s` (a layer
//! is saved, or why not) and, last, `x` (how it ended). The host sends `s` to have a layer saved.

use std::fs::{self, File};
use std::io::{self, PipeReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsRawFd;
use std::path::Path;

use super::cgroups::Cgroup;
use super::init::{Doors, Plan};
use super::layer::{self, Layers};
use super::network::Helper;
use crate::linux::removal::remove_tree;
use crate::linux::sys;
use crate::linux::wire::{self, Fields, Line};

const CHUNK_BYTES: usize = 64 * 1024;

/// What has been started, and so must be ended.
#[derive(Default)]
struct Started {
    init: Option<i32>,
    helper: Option<Helper>,
}

/// Runs a sandbox until it ends, or `line` or `alive` closes.
pub fn run(request: Fields, line: &Line, alive: &File) -> io::Result<()> {
    let plan = Plan::read(request)?;
    let (folder, mut started) = (Path::new(plan.folder), Started::default());
    let cgroups = if plan.private.is_empty() { plan.cgroups.clone() } else { Vec::new() };
    let (printed, outcome) = match start(plan, &cgroups, line, &mut started) {
        Ok(printed) => {
            let outcome = watch(line, alive, &printed, &mut started, folder);
            (Some(printed), outcome)
        }
        Err(error) => (None, Err(error)),
    };
    let code = started.init.and_then(|init| {
        sys::signal(init, sys::SIGKILL);
        sys::wait_for(init).ok()
    });
    let last_words = started.helper.take().map(|mut helper| {
        sys::signal(helper.pid, sys::SIGKILL);
        let mut text = String::new();
        if outcome.is_err() {
            let _ = helper.printed.read_to_string(&mut text);
        }
        text
    });
    while printed.as_ref().is_some_and(|it| pass_on(it, line)) {}
    let _ = match outcome {
        Err(error) => {
            send(line, b'f', format!("{error}\n{}", last_words.unwrap_or_default()).as_bytes())
        }
        Ok(()) => {
            let is_out_of_memory = i32::from(cgroups.iter().any(Cgroup::has_run_out_of_memory));
            send(
                line,
                b'x',
                &[code.map_or(0, |it| it.1), is_out_of_memory].map(i32::to_be_bytes).concat(),
            )
        }
    };
    cgroups.iter().for_each(Cgroup::remove);
    let removal = remove_tree(folder);
    while sys::wait_for(sys::ANY_CHILD).is_ok() {}
    removal
}

/// Gives the sandbox's output.
fn start(
    plan: Plan,
    cgroups: &[Cgroup],
    line: &Line,
    started: &mut Started,
) -> io::Result<PipeReader> {
    let folder = Path::new(plan.folder);
    [folder, &folder.join("work")].iter().try_for_each(fs::create_dir)?;
    match plan.copied {
        "" => layer::make_upper(&folder.join("upper"), plan.layers)?,
        layer => Layers::of(layer.into()).save(&folder.join("upper"), true)?,
    }
    cgroups.iter().try_for_each(Cgroup::make)?;
    // A socket stays in the network in which it was made.
    let listen = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let doors =
        Doors { guest: listen()?, published: (plan.published != 0).then(listen).transpose()? };
    let port_of = |it: &TcpListener| it.local_addr().map_or(0, |it| i32::from(it.port()));
    let ports = [port_of(&doors.guest), doors.published.as_ref().map_or(0, port_of)];

    let join =
        |kind| sys::join(File::open(format!("/proc/{}/ns/{kind}", plan.beside))?.as_raw_fd());
    match plan.beside {
        0 => started.helper = Helper::with_new_network(&plan.network)?,
        _ => join("net")?,
    }
    if plan.private.is_empty() { sys::unshare(sys::CLONE_NEWPID) } else { join("pid") }?;

    let ((mut report, mut reporter), (printed, output)) = (io::pipe()?, io::pipe()?);
    let Some(init) = sys::fork()? else {
        drop((report, printed));
        let nothing = File::open("/dev/null")?;
        // These replace the line, and the engine's own output.
        let streams = [nothing.as_raw_fd(), output.as_raw_fd(), output.as_raw_fd()];
        streams.into_iter().zip(0..).try_for_each(|(ours, number)| sys::pass_as(ours, number))?;
        drop((nothing, output));
        if let Err(error) = plan.build(started.helper.take()) {
            let _ = write!(reporter, "{error}");
            sys::exit_at_once(1)
        }
        drop(reporter);
        let _ = plan.serve(doors).inspect_err(|error| eprintln!("hud-guest: {error}"));
        sys::exit_at_once(1)
    };
    started.init = Some(init);
    drop((reporter, output, doors));
    let mut failure = String::new();
    if report.read_to_string(&mut failure)? > 0 {
        return Err(io::Error::other(failure));
    }
    send(line, b'p', &[init, ports[0], ports[1]].map(i32::to_be_bytes).concat())?;
    Ok(printed)
}

fn watch(
    mut line: &Line,
    alive: &File,
    printed: &PipeReader,
    started: &mut Started,
    folder: &Path,
) -> io::Result<()> {
    let end = sys::watch_process(started.init.unwrap_or_default())?;
    let (mut layers, mut output) = (Layers::of(folder.join("upper")), printed.as_raw_fd());
    loop {
        let helpers = started.helper.as_ref().map_or(-1, |it| it.printed.as_raw_fd());
        let watched = [end.as_raw_fd(), alive.as_raw_fd(), line.as_raw_fd(), output, helpers];
        match sys::readable(watched, None) {
            [true, ..] | [_, true, ..] => return Ok(()),
            [_, _, true, ..] => {
                let Ok(frame) = wire::read_string(&mut line, CHUNK_BYTES) else { return Ok(()) };
                let mut fields = Fields::new(&frame);
                let saved = layers.save(fields.name()?.as_ref(), fields.flag()?);
                let _ = send(
                    line,
                    b's',
                    saved.err().map(|it| it.to_string()).unwrap_or_default().as_bytes(),
                );
            }
            [.., true] => {
                let helper = started.helper.as_mut().ok_or_else(wire::malformed)?;
                if helper.printed.read(&mut [0; 4096])? == 0 {
                    return Err(io::Error::other("the program that carries its network has ended"));
                }
            }
            [.., true, _] if !pass_on(printed, line) => output = -1,
            _ => {}
        }
    }
}

/// Says whether there was any output. It doesn't wait, since another sandbox's process may hold the pipe.
fn pass_on(mut printed: &PipeReader, line: &Line) -> bool {
    let mut buffer = vec![0; CHUNK_BYTES];
    let [is_ready] = sys::readable([printed.as_raw_fd()], Some(Default::default()));
    let size = if is_ready { printed.read(&mut buffer).unwrap_or(0) } else { 0 };
    size > 0 && send(line, b'o', &buffer[..size]).is_ok()
}

fn send(mut line: &Line, kind: u8, value: &[u8]) -> io::Result<()> {
    line.write_all(&wire::string([&[kind], value].concat()))
}
