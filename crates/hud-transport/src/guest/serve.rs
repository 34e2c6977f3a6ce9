//! The guest's port. A connection brings the token and one request, and is answered with one line,
//! which is empty unless it says why not. What follows depends on the request.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, hint, thread};

use crate::processes::{self, Children};
use crate::user::User;
use crate::wire::{self, Fields};
use crate::{command, ports};

const MOST_TOKEN_BYTES: usize = 256;
const MOST_REQUEST_BYTES: usize = 4 * 1024 * 1024;
const TOKEN_PATIENCE: Duration = Duration::from_secs(30);
/// Each holds a thread, and the container has a limit on those.
const MOST_STRANGERS: usize = 256;
const PAUSE: Duration = Duration::from_millis(10);

pub struct Guest {
    pub children: Children,
    pub user: User,
    pub keeps_home: bool,
    token: Vec<u8>,
    fence_failure: Option<String>,
    /// A line of `status`, once the image's own command has ended.
    own_end: Arc<OnceLock<String>>,
    strangers: AtomicUsize,
}

impl Guest {
    pub fn new(
        token: Vec<u8>,
        user: User,
        keeps_home: bool,
        fence_failure: Option<String>,
        children: Children,
        own_command: Option<Command>,
    ) -> Self {
        let own_end = Arc::new(OnceLock::new());
        if let Some(command) = own_command {
            let end = own_end.clone();
            if let Err(error) =
                children.spawn(command, move |code| drop(end.set(format!("exited {code}"))))
            {
                let _ = own_end.set(format!("unstarted {error}"));
            }
        }
        Self { children, user, keeps_home, token, fence_failure, own_end, strangers: 0.into() }
    }

    pub fn serve(self: Arc<Self>, listener: &TcpListener) {
        loop {
            let Ok((stream, _)) = listener.accept() else {
                thread::sleep(PAUSE);
                continue;
            };
            while self.strangers.load(Relaxed) >= MOST_STRANGERS {
                thread::sleep(PAUSE);
            }
            self.strangers.fetch_add(1, Relaxed);
            let (guest, stream) = (self.clone(), Arc::new(stream));
            let attended = stream.clone();
            if let Err(error) = thread::Builder::new().spawn(move || guest.attend(&attended)) {
                self.strangers.fetch_sub(1, Relaxed);
                turn_away(&stream, &error);
            }
        }
    }

    fn attend(&self, mut stream: &TcpStream) {
        let admission = self.admit(stream);
        self.strangers.fetch_sub(1, Relaxed);
        if let Err(refusal) = admission.and_then(|()| self.answer(stream)) {
            let _ = stream
                .write_all(format!("{}\n", refusal.to_string().replace('\n', " ")).as_bytes());
        }
    }

    fn admit(&self, mut stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TOKEN_PATIENCE))?;
        let given = wire::read_string(&mut stream, MOST_TOKEN_BYTES)?;
        let difference =
            given.iter().zip(&self.token).fold(0, |all, (a, b)| hint::black_box(all | (a ^ b)));
        if difference != 0 || given.len() != self.token.len() {
            return Err(io::Error::other("the token is wrong"));
        }
        stream.set_read_timeout(None)
    }

    /// An error is one from before the answer's first line.
    fn answer(&self, mut stream: &TcpStream) -> io::Result<()> {
        let request = wire::read_string(&mut stream, MOST_REQUEST_BYTES)?;
        let mut fields = Fields::new(&request);
        let lines: Vec<String> = match fields.text()? {
            "dial" => {
                let daemon = ports::dial(fields.number()? as u16)?;
                let _ = stream.write_all(b"\n").and_then(|()| ports::relay(stream, &daemon));
                return Ok(());
            }
            "spawn" => return command::run(self, fields, stream),
            "status" => self.status(),
            "which" => {
                let names = fields.list()?.into_iter().filter(|name| is_on_path(name.as_ref()));
                names.map(|name| name.display().to_string()).collect()
            }
            "settle" => {
                processes::settle(Duration::from_millis(fields.number()?.into()));
                Vec::new()
            }
            "end" => {
                processes::end_all();
                Vec::new()
            }
            _ => return Err(wire::malformed()),
        };
        let _ = stream.write_all(&[&b"\n"[..], &wire::string(lines.join("\n"))].concat());
        Ok(())
    }

    fn status(&self) -> Vec<String> {
        // First, so that a command that is said to have ended has opened all the ports that it will.
        let mut lines: Vec<_> = self.own_end.get().cloned().into_iter().collect();
        lines.extend(processes::others().iter().map(|it| format!("process {}", it.name)));
        lines.extend(ports::listening().iter().map(|it| format!("port {}", it.port())));
        lines.extend(self.fence_failure.iter().map(|why| format!("unfenced {why}")));
        lines
    }
}

/// The agent has used up the container's processes. Silence would pass for a lost container.
fn turn_away(mut stream: &TcpStream, error: &io::Error) {
    let _ = stream.set_read_timeout(Some(Duration::from_secs(1)));
    // Closing over unread bytes sends a reset, which can overtake the reply.
    let _ = wire::read_string(&mut stream, MOST_TOKEN_BYTES)
        .and_then(|_| wire::read_string(&mut stream, MOST_REQUEST_BYTES))
        .and_then(|_| stream.write_all(format!("too many processes: {error}\n").as_bytes()));
}

fn is_on_path(name: &Path) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter_map(|folder| folder.join(name).metadata().ok())
        .any(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
