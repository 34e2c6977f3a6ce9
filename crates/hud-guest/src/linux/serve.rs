//! Answering requests. Each gets one line, which is empty unless it says why not.
//! What follows depends on the request.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, process};

use super::container::Container;
use super::namespaces::Inside;
use super::processes::{Children, Members, Process};
use super::user::User;
use super::wire::{self, Fields, Line};
use super::{command, ports, sys};

pub const MOST_REQUEST_BYTES: usize = 4 * 1024 * 1024;

/// The sandbox that is served, and what its commands start with.
pub struct Guest {
    pub children: Children,
    pub members: Members,
    pub inside: Inside,
    pub user: User,
    /// It is empty for the guest's own.
    pub folder: PathBuf,
    pub variables: BTreeMap<OsString, OsString>,
    /// The guest holds the streams of every command, so its own limit is higher.
    pub open_files: sys::Limits,
    /// The sessions that were there before the agent, which `end` leaves running.
    pub spared: OnceLock<HashSet<i32>>,
    pub listeners: ports::Listeners,
    pub container: Option<Container>,
}

impl Guest {
    pub fn attend(self: &Arc<Self>, line: &Line) {
        loop {
            match self.answer(line) {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) => return refuse(line, &error),
            }
        }
    }

    /// Says whether another request may follow. An error is one from before the answer's first line.
    fn answer(self: &Arc<Self>, mut line: &Line) -> io::Result<bool> {
        let tunnel = |line, other: &_| tunnel(line, other).map(|()| false);
        let request = wire::read_string(&mut line, MOST_REQUEST_BYTES)?;
        let mut fields = Fields::new(&request);
        let lines: Vec<String> = match fields.text()? {
            "dial" => return tunnel(line, &ports::dial(fields.number()? as u16)?),
            "dial-abstract" => return tunnel(line, &ports::dial_abstract(fields.bytes()?)?),
            "dial-host" => {
                let (name, port) = (fields.text()?, fields.number()? as u16);
                return tunnel(line, &ports::dial_host(name, port, fields.flag()?)?);
            }
            "accept" => {
                return tunnel(line, &self.listeners.accept(fields.number()? as u16, line)?);
            }
            "listen" => vec![self.listeners.open(fields.number()? as u16)?.to_string()],
            "unlisten" => {
                self.listeners.close(fields.number()? as u16);
                Vec::new()
            }
            "spawn" => return command::run(self, fields, line).map(|()| false),
            "status" => self.status(),
            "which" => self.which(&fields.list()?, fields.name()?)?,
            "peek" => Vec::from_iter(peek(fields.name()?.as_ref()).map(Into::into)),
            "settle" => {
                let is_idle = self.members.settle(Duration::from_millis(fields.number()?.into()));
                Vec::from_iter((!is_idle).then(|| "busy".into()))
            }
            "end" => {
                self.members.end(self.spared.get().unwrap_or(&HashSet::new()));
                Vec::new()
            }
            "spare" => {
                self.spared.get_or_init(|| self.members.sessions());
                self.container.iter().for_each(|it| it.limits.note_agents_start());
                Vec::new()
            }
            "firewall" => {
                let firewall = self.container.as_ref().and_then(|it| it.firewall.as_ref());
                let refused = firewall.ok_or_else(wire::malformed)?.set_closed(fields.flag()?)?;
                refused.iter().map(ToString::to_string).collect()
            }
            "limits" => {
                let report = |it: &Container| it.limits.report(&|| self.stop_agent());
                self.container.iter().flat_map(report).collect()
            }
            _ => return Err(wire::malformed()),
        };
        Ok(grant(line, &lines).is_ok())
    }

    /// Ends the agent's processes, if it has begun.
    pub fn stop_agent(&self) {
        self.spared.get().inspect(|spared| self.members.end(spared));
    }

    fn status(&self) -> Vec<String> {
        let container = self.container.as_ref();
        // First, so that a command that is said to have ended has opened all the ports that it will.
        let mut lines = Vec::from_iter(container.and_then(|it| it.own_end.get().cloned()));
        let processes = self.members.list();
        lines.extend(processes.iter().map(|it| format!("process {}", it.name)));
        lines.extend(processes.iter().any(Process::sleeps_for_ever).then(|| "asleep".into()));
        lines.extend(ports::listening().iter().map(|it| format!("port {}", it.port())));
        // Unlike a list, this can't miss a process that keeps moving to a new id.
        let is_alone = process::id() == 1 && !sys::signal(-1, 0);
        lines.extend(is_alone.then(|| "alone".into()));
        let fence_failure = container.and_then(|it| it.fence_failure.as_ref());
        lines.extend(fence_failure.map(|why| format!("unfenced {why}")));
        lines
    }

    fn which(&self, names: &[&OsStr], path: &OsStr) -> io::Result<Vec<String>> {
        let own = self.variables.get(OsStr::new("PATH")).filter(|_| path.is_empty());
        let folders: Vec<_> = env::split_paths(own.map_or(path, |it| it.as_os_str())).collect();
        let names: Vec<_> = names.iter().map(PathBuf::from).collect();
        let is_program = |path: &PathBuf| {
            path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        let find = move |name| folders.iter().map(|it| it.join(&name)).find(is_program);
        self.inside.call(move || {
            Ok(names.into_iter().filter_map(find).map(|it| it.display().to_string()).collect())
        })
    }
}

fn tunnel(mut line: &Line, daemon: &Line) -> io::Result<()> {
    let _ = line.write_all(b"\n").and_then(|()| ports::relay(line, daemon));
    Ok(())
}

/// Grants a request, and answers it with these lines.
pub fn grant(mut line: &Line, lines: &[String]) -> io::Result<()> {
    line.write_all(&[&b"\n"[..], &wire::string(lines.join("\n"))].concat())
}

/// Says whether a path is absent or an empty folder. One that passes through a link is neither.
fn peek(path: &Path) -> Option<&'static str> {
    let is_direct = |it: &Path| it.canonicalize().is_ok_and(|real| real == it);
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Some("absent"),
        Ok(_) if is_direct(path) => path.read_dir().ok()?.next().is_none().then_some("empty"),
        _ => None,
    }
}

pub fn refuse(mut line: &Line, why: &io::Error) {
    let _ = line.write_all(format!("{}\n", why.to_string().replace('\n', " ")).as_bytes());
}

/// The agent has used up the sandbox's processes. Silence would pass for a lost sandbox.
///
/// `expected` has the greatest size of each string that the host sends first.
pub fn turn_away(mut line: &Line, expected: &[usize], error: &io::Error) {
    let _ = line.set_read_timeout(Some(Duration::from_secs(1)));
    // Closing over unread bytes sends a reset, which can overtake the reply.
    if expected.iter().all(|most| wire::read_string(&mut line, *most).is_ok()) {
        refuse(line, &io::Error::other(format!("too many processes: {error}")));
    }
}
