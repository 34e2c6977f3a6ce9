//! The sandbox's processes: reaping ours, and looking at all.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io, process, thread};

use super::launch::{Launch, Started};
use super::sys;

/// Another user's process can't be stopped, and may fork for ever.
const MOST_SEARCHES: u32 = 100;
const IDLE_LOOKS: u32 = 3;
const LOOK_INTERVAL: Duration = Duration::from_millis(3);

type OnExit = Box<dyn FnOnce(i32) + Send>;

/// The guest's children that have yet to end.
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
        launch: &Launch,
        on_exit: impl FnOnce(i32) + Send + 'static,
    ) -> io::Result<Started> {
        // Under the lock, or the child might be reaped before it is known.
        let mut running = self.running();
        let started = launch.fork()?;
        running.insert(started.pid, Box::new(on_exit));
        Ok(started)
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

    /// Kills what is left of the group of a child that may have ended.
    pub fn kill_group(&self, pid: i32) {
        let running = self.running();
        // Its id is given to another process only once its group is empty.
        if running.contains_key(&pid) || !sys::signal(pid, 0) {
            sys::signal(-pid, sys::SIGKILL);
        }
    }

    pub fn reap_for_ever(&self) -> ! {
        loop {
            sys::wait_for_child_signal();
            let mut running = self.running();
            while let Ok(Some((pid, code))) = sys::reap() {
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
    threads: u32,
    parent: i32,
    session: i32,
}

impl Process {
    pub fn sleeps_for_ever(&self) -> bool {
        let arguments = || fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        self.name == "sleep" && arguments().ends_with(b"sleep\0infinity\0")
    }
}

/// All but this one, and those that have ended.
fn others() -> Vec<Process> {
    // One whose first thread has exited passes for a zombie, and its other threads live on.
    let is_alive = |it: &Process| it.state != 'Z' || it.threads > 1;
    listed_in("/proc").filter(|it| it.pid != process::id() as i32 && is_alive(it)).collect()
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
            threads: columns.nth(13)?.parse().ok()?,
        })
    })
}

fn children_of(pid: i32) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().filter_map(|it| it.parse().ok()).collect()
}

/// Which of the processes in /proc are the sandbox's.
pub enum Members {
    /// All but the guest, as in a container.
    All,
    /// Those that descend from the guest, or from the sandbox's `init`, which adopts its orphans.
    Descendants { init: Option<i32> },
}

impl Members {
    pub fn list(&self) -> Vec<Process> {
        match self {
            Self::All => others(),
            Self::Descendants { init } => {
                family(|it| it.parent == process::id() as i32 || Some(it.parent) == *init)
            }
        }
    }

    /// Waits until no thread has work to do, and says if that came in time.
    ///
    /// A thread that has been sent an event is runnable until it is done.
    pub fn settle(&self, patience: Duration) -> bool {
        let is_busy = |pid: &i32| {
            listed_in(&format!("/proc/{pid}/task")).any(|it| matches!(it.state, 'R' | 'D'))
        };
        let (began, mut looks) = (Instant::now(), 0);
        while looks < IDLE_LOOKS && began.elapsed() < patience {
            thread::sleep(LOOK_INTERVAL);
            looks = if self.glance().iter().any(is_busy) { 0 } else { looks + 1 };
        }
        looks == IDLE_LOOKS
    }

    /// Their ids, without reading about all the host's processes. It may miss one that is moving.
    fn glance(&self) -> Vec<i32> {
        let lists_children = || Path::new("/proc/thread-self/children").exists();
        let mut found: Vec<i32> = match self {
            Self::Descendants { init } if lists_children() => {
                init.iter().chain(&[process::id() as i32]).flat_map(|it| children_of(*it)).collect()
            }
            _ => return self.list().iter().map(|it| it.pid).collect(),
        };
        let mut next = 0;
        while let Some(&parent) = found.get(next) {
            found.extend(children_of(parent));
            next += 1;
        }
        found
    }

    /// The sessions that they are in, or may yet start as daemons. No other process can join one.
    pub fn sessions(&self) -> HashSet<i32> {
        self.list().iter().flat_map(|it| [it.session, it.pid]).collect()
    }

    /// Kills them, and waits until they have gone, but for those in a `spared` session and their
    /// descendants. Process 1, which may be an image's init, can't be killed.
    pub fn end(&self, spared: &HashSet<i32>) {
        let search = || {
            let all = self.list().into_iter().filter(|it| it.pid != 1).collect();
            split(all, |it| spared.contains(&it.session)).1
        };
        while kill_all(search) {
            thread::sleep(LOOK_INTERVAL);
        }
    }
}

/// Ends all that descend from this process, which adopts its orphans and has no other reaper.
pub fn end_descendants() {
    // Each one that dies leaves its own children to this process, until there are none.
    while let Ok(ended) = sys::reap() {
        if ended.is_none() {
            let descendants = Members::Descendants { init: None }.list();
            let killed = descendants.iter().filter(|it| sys::signal(it.pid, sys::SIGKILL)).count();
            if killed == 0 && !descendants.is_empty() {
                return; // They are another user's.
            }
            let _ = sys::wait_for(sys::ANY_CHILD);
        }
    }
}

/// The processes that are `is_root`, and all that descend from those.
fn family(is_root: impl Fn(&Process) -> bool) -> Vec<Process> {
    split(others(), is_root).0
}

/// Divides processes into such a family, and the rest.
fn split(all: Vec<Process>, is_root: impl Fn(&Process) -> bool) -> (Vec<Process>, Vec<Process>) {
    let (mut found, mut children) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for process in all {
        if is_root(&process) { &mut found } else { children.entry(process.parent).or_default() }
            .push(process);
    }
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    (found, children.into_values().flatten().collect())
}

fn kill_family(leader: i32) {
    kill_all(|| family(|it| it.pid == leader || it.session == leader));
    sys::signal(-leader, sys::SIGKILL);
}

/// Kills all that `search` finds, and says if there was any that could be.
///
/// A stopped process can neither fork nor, by ending, hide its children from the next search.
fn kill_all(search: impl Fn() -> Vec<Process>) -> bool {
    let mut stopped = HashSet::new();
    for _ in 0..MOST_SEARCHES {
        let known = stopped.len();
        for process in search() {
            sys::signal(process.pid, sys::SIGSTOP);
            stopped.insert(process.pid);
        }
        if stopped.len() == known {
            break;
        }
    }
    stopped.into_iter().filter(|pid| sys::signal(*pid, sys::SIGKILL)).count() > 0
}
