//! The container's processes: reaping ours, and looking at all.

use std::collections::{HashMap, HashSet};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io, process, thread};

use crate::sys;

const IDLE_LOOKS: u32 = 3;
const LOOK_INTERVAL: Duration = Duration::from_millis(3);

type OnExit = Box<dyn FnOnce(i32) + Send>;

pub struct Children(Mutex<HashMap<i32, OnExit>>);

impl Children {
    /// Call it before there are threads.
    pub fn new() -> Self {
        sys::hold_child_signals();
        Self(Mutex::default())
    }

    /// `on_exit` is given the exit code, or minus the number of the signal.
    pub fn spawn(
        &self,
        mut command: Command,
        on_exit: impl FnOnce(i32) + Send + 'static,
    ) -> io::Result<i32> {
        // Under the lock, or the child might be reaped before it is known.
        let mut running = self.running();
        let pid = command.spawn()?.id() as i32;
        running.insert(pid, Box::new(on_exit));
        Ok(pid)
    }

    /// Does nothing once it has ended. SIGKILL reaches all that descend from it.
    pub fn signal(&self, pid: i32, number: i32, with_group: bool) {
        let running = self.running();
        if running.contains_key(&pid) {
            if number == sys::SIGKILL {
                kill_family(pid);
            } else if !(with_group && sys::signal(-pid, number)) {
                sys::signal(pid, number);
            }
        }
    }

    pub fn reap_for_ever(&self) -> ! {
        loop {
            sys::wait_for_child_signal();
            let mut running = self.running();
            while let Some((pid, code)) = sys::reap() {
                if let Some(on_exit) = running.remove(&pid) {
                    on_exit(code);
                }
            }
        }
    }

    fn running(&self) -> MutexGuard<'_, HashMap<i32, OnExit>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Process {
    pub name: String,
    pid: i32,
    state: char,
    parent: i32,
    session: i32,
}

/// All but this one, and those that have ended.
pub fn others() -> Vec<Process> {
    let is_other = |it: &Process| it.pid != process::id() as i32 && it.state != 'Z';
    listed_in("/proc").filter(is_other).collect()
}

fn listed_in(folder: &str) -> impl Iterator<Item = Process> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let status = fs::read(entry.path().join("stat")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let (name, rest) = status.split_once('(')?.1.rsplit_once(") ")?;
        let mut columns = rest.split(' ');
        Some(Process {
            name: name.replace('\n', " "),
            pid,
            state: columns.next()?.chars().next()?,
            parent: columns.next()?.parse().ok()?,
            session: columns.nth(1)?.parse().ok()?,
        })
    })
}

/// Waits until no thread has work to do. One that has been sent an event is runnable until it is done.
pub fn settle(patience: Duration) {
    let is_busy = |process: &Process| {
        listed_in(&format!("/proc/{}/task", process.pid)).any(|it| matches!(it.state, 'R' | 'D'))
    };
    let (began, mut looks) = (Instant::now(), 0);
    while looks < IDLE_LOOKS && began.elapsed() < patience {
        thread::sleep(LOOK_INTERVAL);
        looks = if others().iter().any(is_busy) { 0 } else { looks + 1 };
    }
}

/// Kills all but process 1, which can't be killed, and waits until they have gone.
pub fn end_all() {
    while others().iter().filter(|it| it.pid != 1 && sys::signal(it.pid, sys::SIGKILL)).count() > 0
    {
        thread::sleep(LOOK_INTERVAL);
    }
}

/// A stopped process can neither fork nor, by ending, hide its children from the next search.
fn kill_family(leader: i32) {
    let mut stopped = HashSet::new();
    for _ in 0..100 {
        let is_kin =
            |it: &Process| it.pid == leader || it.session == leader || stopped.contains(&it.parent);
        let kin: Vec<_> = others().into_iter().filter(is_kin).map(|it| it.pid).collect();
        let known = stopped.len();
        for pid in kin {
            sys::signal(pid, sys::SIGSTOP);
            stopped.insert(pid);
        }
        if stopped.len() == known {
            break;
        }
    }
    for pid in stopped.into_iter().chain([-leader]) {
        sys::signal(pid, sys::SIGKILL);
    }
}
