//! One command, and the frames that carry its streams. A frame is a string: a letter, and a value.
//!
//! The host sends `i` (input), `c` (close the input), `s` (a signal) and `w` (a terminal's size).
//! It gets `o` and `e` (the two outputs), `t` (how much input was taken) and, last, `x` (the exit).
//! It keeps its untaken input small, so the frames that follow are always read at once.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::launch::{CANNOT_RUN, Launch};
use super::serve::{self, Guest};
use super::sys;
use super::user::User;
use super::wire::{self, Fields, Line};

const CHUNK_BYTES: usize = 64 * 1024;
const MOST_FRAME_BYTES: usize = 1024 * 1024;
/// No pipe holds more, so what comes after this much was written by a background process.
const MOST_PIPE_BYTES: usize = 1024 * 1024;
/// A filter such as `> >(tee log)` ends just after the command does.
const SETTLING: Duration = Duration::from_millis(50);
/// So that `yes &` can't occupy a processor.
const DISCARDING_PAUSE: Duration = Duration::from_millis(10);
/// After this long, a command that has not reached its exec counts as running, so it can be killed.
const EXEC_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum Wiring {
    Pipes,
    Terminal,
    /// Input and `o` are a socket at descriptor 3, and all that it prints is `e`. Unlike a pipe,
    /// a socket can't be opened through /proc.
    Private,
    /// For a program that is kept running, such as a browser. It has no input, all that it prints
    /// is `o`, and its process group ends with the connection.
    Supervised,
}

struct Streams {
    input: File,
    outputs: [Option<File>; 2],
    /// The command's descriptors, from 0. They are to be closed here once it has them.
    theirs: Vec<OwnedFd>,
}

struct Host(Mutex<Line>);

impl Host {
    fn send(&self, kind: u8, value: &[u8]) {
        let frame = [&(value.len() as u32 + 1).to_be_bytes()[..], &[kind], value].concat();
        // A host that has gone is noticed by the thread that reads from it.
        let _ = self.0.lock().unwrap_or_else(PoisonError::into_inner).write_all(&frame);
    }
}

/// Answers a request to spawn, and attends to the command until the host closes the connection.
pub fn run(guest: &Arc<Guest>, mut request: Fields, mut line: &Line) -> io::Result<()> {
    let wiring = match request.text()? {
        "terminal" => Wiring::Terminal,
        "private" => Wiring::Private,
        "supervised" => Wiring::Supervised,
        _ => Wiring::Pipes,
    };
    let (columns, rows) = (request.number()?, request.number()?);
    let user = match (request.text()?, &guest.container) {
        ("", _) => guest.user.clone(),
        (spec, Some(container)) => {
            User::find(spec, container.keeps_home)?.marked(container.is_private)
        }
        (_, None) => return Err(io::Error::other("this sandbox runs every command as one user")),
    };
    let (folder, variables, argv) = (request.name()?, request.list()?, request.list()?);
    let Streams { input, outputs, theirs } = open_streams(guest, wiring)?;
    let mut launch = Launch::new(guest, user.clone(), &argv, &variables, folder.as_ref())?;
    launch.streams = theirs.iter().map(AsRawFd::as_raw_fd).zip(0..).collect();
    launch.takes_terminal = wiring == Wiring::Terminal;
    let is_ours = matches!(wiring, Wiring::Private | Wiring::Supervised);
    launch.is_killed_first = guest.container.is_some() && !is_ours;
    // Or /dev/stdout could not be opened. The input of our own programs is /dev/null.
    theirs.iter().skip(is_ours.into()).for_each(|it| user.give(it));
    let terminal = (wiring == Wiring::Terminal).then(|| input.try_clone()).transpose()?;
    terminal.iter().for_each(|it| sys::resize(it, columns, rows));

    let host = Arc::new(Host(Mutex::new(line.try_clone()?)));
    let (exit, exit_report) = io::pipe()?;
    let exit_report = Arc::new(exit_report);
    let (spawner, reported) = (guest.clone(), exit_report.clone());
    let on_exit = move |code| report_exit(&reported, code);
    let (name, folder) = (argv[0].display().to_string(), launch.folder());
    let started = guest
        .inside
        .call(move || spawner.children.spawn(&launch, on_exit))
        .map_err(|error| io::Error::new(error.kind(), format!("{name}: {error}")))?;
    drop(theirs);
    let (pid, with_group) = (started.pid, wiring != Wiring::Private);
    if let Some(failure) = started.failure(Some(EXEC_PATIENCE)) {
        let subject = if failure.is_of_folder { folder } else { name };
        let reason = format!("{subject}: {}", wire::in_words(&failure.error));
        let _ = serve::grant(line, &[failure.code.to_string(), reason]);
        return Ok(());
    }

    let attend = || -> io::Result<()> {
        serve::grant(line, &["0".into(), pid.to_string()])?;
        let (feeder, queue) = channel();
        let (mut feeder, fed, pumped) = (Some(feeder), host.clone(), host.clone());
        let helpers =
            thread::Builder::new().spawn(move || feed(input, &queue, &fed)).and_then(|_| {
                thread::Builder::new().spawn(move || pump(outputs, exit, pumped, wiring))
            });
        if let Err(error) = helpers {
            host.send(b'e', format!("too many processes: {error}\n").as_bytes());
            host.send(b'x', &i32::from(CANNOT_RUN).to_be_bytes());
        }
        loop {
            let frame = wire::read_string(&mut line, MOST_FRAME_BYTES)?;
            let (kind, value) = frame.split_first().ok_or_else(wire::malformed)?;
            let mut fields = Fields::new(value);
            match (kind, &feeder, &terminal) {
                (b'i', Some(feeder), _) => drop(feeder.send(value.to_vec())),
                (b'c', ..) => feeder = None,
                (b's', ..) => guest.children.signal(pid, fields.number()? as i32, with_group),
                (b'w', _, Some(it)) => sys::resize(it, fields.number()?, fields.number()?),
                _ => {}
            }
        }
    };
    let _ = attend();
    let ending = if terminal.is_some() { sys::SIGHUP } else { sys::SIGKILL };
    guest.children.signal(pid, ending, with_group);
    if wiring == Wiring::Supervised {
        guest.children.kill_group(pid);
    }
    // So that the pump lets go of a terminal, even if the command ignores the signal.
    report_exit(&exit_report, -ending);
    Ok(())
}

fn report_exit(mut pipe: &PipeWriter, code: i32) {
    let _ = pipe.write_all(&code.to_be_bytes());
}

fn open_streams(guest: &Guest, wiring: Wiring) -> io::Result<Streams> {
    fn file(stream: impl Into<OwnedFd>) -> File {
        File::from(stream.into())
    }
    Ok(match wiring {
        Wiring::Pipes => {
            let ((stdin, input), (output, stdout), (errors, stderr)) =
                (io::pipe()?, io::pipe()?, io::pipe()?);
            let outputs = [Some(file(output)), Some(file(errors))];
            let theirs = vec![stdin.into(), stdout.into(), stderr.into()];
            Streams { input: file(input), outputs, theirs }
        }
        Wiring::Terminal => {
            // Opened inside, so that it has a name there.
            let (ours, theirs) = guest.inside.call(sys::open_terminal)?;
            let theirs =
                vec![theirs.try_clone()?.into(), theirs.try_clone()?.into(), theirs.into()];
            Streams { input: ours.try_clone()?, outputs: [Some(ours), None], theirs }
        }
        Wiring::Private => {
            let ((ours, theirs), (printed, stdout)) = (UnixStream::pair()?, io::pipe()?);
            let nothing = guest.inside.call(|| File::open("/dev/null"))?;
            let outputs = [Some(file(ours.try_clone()?)), Some(file(printed))];
            let theirs =
                vec![nothing.into(), stdout.try_clone()?.into(), stdout.into(), theirs.into()];
            Streams { input: file(ours), outputs, theirs }
        }
        Wiring::Supervised => {
            let (printed, stdout) = io::pipe()?;
            let nothing = guest.inside.call(|| File::open("/dev/null"))?;
            let input = nothing.try_clone()?;
            let theirs = vec![nothing.into(), stdout.try_clone()?.into(), stdout.into()];
            Streams { input, outputs: [Some(file(printed)), None], theirs }
        }
    })
}

/// Input that the command no longer takes is dropped.
fn feed(mut input: File, queue: &Receiver<Vec<u8>>, host: &Host) {
    for chunk in queue {
        let _ = input.write_all(&chunk);
        host.send(b't', &(chunk.len() as u32).to_be_bytes());
    }
}

/// Passes on the output until the command exits, whatever it has left in the background.
fn pump(mut outputs: [Option<File>; 2], mut exit: PipeReader, host: Arc<Host>, wiring: Wiring) {
    let (mut buffer, mut code) = (vec![0; CHUNK_BYTES], [0; 4]);
    let (mut exited_at, mut allowances) = (None::<Instant>, [MOST_PIPE_BYTES; 2]);
    loop {
        let [first, second] =
            [0, 1].map(|it| descriptor(&outputs[it]).filter(|_| allowances[it] > 0));
        if exited_at.is_some() && first.or(second).is_none() {
            break;
        }
        let watched = [first, second, exited_at.is_none().then(|| exit.as_raw_fd())];
        let patience = exited_at.map(|it| SETTLING.saturating_sub(it.elapsed()));
        let ready = sys::readable(watched.map(|it| it.unwrap_or(-1)), patience);
        if exited_at.is_some() && ready == [false; 3] {
            break;
        }
        for index in (0..2).filter(|it| ready[*it]) {
            let size = read(&mut outputs[index], &mut buffer);
            if size > 0 {
                host.send(b"oe"[index], &buffer[..size]);
            }
            if exited_at.is_some() {
                allowances[index] = allowances[index].saturating_sub(size);
            }
        }
        if ready[2] {
            let _ = exit.read_exact(&mut code);
            exited_at = Some(Instant::now());
        }
    }
    host.send(b'x', &code);
    drop((host, exit));
    // A background process would die of SIGPIPE if its output were closed.
    while wiring != Wiring::Terminal && outputs.iter().any(Option::is_some) {
        let ready = sys::readable([0, 1].map(|it| descriptor(&outputs[it]).unwrap_or(-1)), None);
        for index in (0..2).filter(|it| ready[*it]) {
            read(&mut outputs[index], &mut buffer);
        }
        thread::sleep(DISCARDING_PAUSE);
    }
}

fn descriptor(output: &Option<File>) -> Option<i32> {
    output.as_ref().map(AsRawFd::as_raw_fd)
}

/// Closes an output that has ended. A terminal ends with an error.
fn read(output: &mut Option<File>, buffer: &mut [u8]) -> usize {
    let size = output.as_mut().and_then(|it| it.read(buffer).ok()).unwrap_or(0);
    if size == 0 {
        *output = None;
    }
    size
}
