//! Watching what a container uses. The kernel keeps its limits on memory and processes, but few
//! engines have a quota for its disk, so that is measured whenever free space has fallen.

use std::collections::HashSet;
use std::fs::{self, File, Metadata, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::sys;
use super::unkept::Unkept;

const PAUSE: Duration = Duration::from_millis(100);
const MB: u64 = 1024 * 1024;
/// A container that has written less is never the cause of a full disk.
const MODEST_BYTES: u64 = 64 * MB;
const NOT_ON_DISK: [&str; 3] = ["/proc", "/sys", "/dev"];

pub struct Limits {
    /// The bytes that may be added. With 0, the limit is nearly all that the machine has free.
    allowance: u64,
    has_quota: bool,
    unkept: Option<Unkept>,
    /// In nanoseconds, as the next is.
    began: i64,
    /// Only a file that has changed since then is emptied.
    agent_began: AtomicI64,
    is_branch: bool,
    disk: Mutex<Disk>,
    passed_disk: AtomicU64,
    met_full_disk: AtomicU64,
}

/// The files that a branch has from its parent, which count as its own.
pub struct Inherited {
    /// When the first sandbox of its line began, in nanoseconds.
    pub since: i64,
    /// They take no more than this.
    pub megabytes: u32,
}

struct Disk {
    free_at_first: u64,
    free: u64,
    used: u64,
    /// How far free space has fallen since `used` was measured, whoever has taken it.
    fallen: u64,
    rests_until: Instant,
}

impl Limits {
    pub fn new(
        allowance_mb: u32,
        has_quota: bool,
        unkept: Option<Unkept>,
        inherited: Option<Inherited>,
    ) -> Self {
        // A disk that is full already fills at the first look.
        let free = sys::free_space().unwrap_or(0).max(MB);
        let (rests_until, since) = (Instant::now(), inherited.as_ref().map(|it| it.since));
        let used = inherited.map_or(0, |it| u64::from(it.megabytes) * MB);
        Self {
            allowance: u64::from(allowance_mb) * MB,
            has_quota,
            unkept,
            began: since.unwrap_or_else(now),
            agent_began: since.unwrap_or(i64::MAX).into(),
            is_branch: since.is_some(),
            disk: Mutex::new(Disk { free_at_first: free, free, used, fallen: 0, rests_until }),
            passed_disk: 0.into(),
            met_full_disk: 0.into(),
        }
    }

    pub fn note_agents_start(&self) {
        if !self.is_branch {
            self.agent_began.store(now(), Relaxed);
        }
    }

    pub fn watch(&self, stop_agent: &dyn Fn()) -> ! {
        let mut refused = 0;
        loop {
            thread::sleep(PAUSE);
            if let Some(count) = refused_forks().filter(|it| *it > refused) {
                refused = count;
                let [current, most] = ["pids.current", "pids.max"].map(|it| pids(it, ""));
                if current > most.map(|it| it / 2) {
                    stop_agent();
                }
            }
            self.unkept.iter().for_each(|it| it.look(stop_agent));
            self.look_at_disk(stop_agent, false);
        }
    }

    /// The lines of `limits`, after a last look at the disk.
    pub fn report(&self, stop_agent: &dyn Fn()) -> Vec<String> {
        self.look_at_disk(stop_agent, true);
        let [kills, peak, forks] = match &self.unkept {
            Some(it) => [&it.memory_kills, &it.memory_peak, &it.refused_forks]
                .map(|it| Some(it.load(Relaxed))),
            None => [
                cgroup(&["memory.events", "memory/memory.oom_control"], "oom_kill "),
                cgroup(&["memory.peak", "memory/memory.max_usage_in_bytes"], ""),
                refused_forks(),
            ],
        };
        let counts = [
            ("memory-kills", kills),
            ("memory-peak", peak),
            ("refused-forks", forks),
            ("passed-disk", Some(self.passed_disk.load(Relaxed))),
            ("met-full-disk", Some(self.met_full_disk.load(Relaxed))),
        ];
        counts.iter().map(|(name, count)| format!("{name} {}", count.unwrap_or(0))).collect()
    }

    fn look_at_disk(&self, stop_agent: &dyn Fn(), is_asked: bool) {
        let mut disk = self.disk.lock().unwrap_or_else(PoisonError::into_inner);
        let Ok(free) = sys::free_space() else { return };
        let has_filled = free < MB && disk.free >= MB;
        disk.fallen += disk.free.saturating_sub(free);
        disk.free = free;
        if self.has_quota {
            self.passed_disk.fetch_add(has_filled.into(), Relaxed);
            return;
        }
        let may_be_over = self.is_over(disk.used + disk.fallen, &disk) && disk.fallen > 0;
        if may_be_over && (is_asked || has_filled || Instant::now() > disk.rests_until) {
            let began = Instant::now();
            // A file that is being written is found far sooner among the open ones.
            let is_evident = self.is_over(self.measure(false).0, &disk);
            (disk.used, disk.fallen) = (if is_evident { 0 } else { self.measure(true).0 }, 0);
            disk.rests_until = Instant::now() + began.elapsed();
            if is_evident || self.is_over(disk.used, &disk) {
                self.passed_disk.fetch_add(1, Relaxed);
                stop_agent();
                disk.used = self.make_room(&disk);
                return;
            }
        }
        self.met_full_disk.fetch_add(has_filled.into(), Relaxed);
    }

    fn is_over(&self, used: u64, disk: &Disk) -> bool {
        let is_hog = used > MODEST_BYTES.max(disk.free_at_first / 2) && used / 9 > disk.free;
        is_hog || (self.allowance > 0 && used > self.allowance)
    }

    /// Empties the agent's largest files, as if a quota had refused them. Gives the bytes left.
    fn make_room(&self, disk: &Disk) -> u64 {
        let allowance = if self.allowance > 0 { self.allowance } else { u64::MAX };
        let (goal, mut before) = (allowance.min(disk.free_at_first / 2), u64::MAX);
        loop {
            let (mut used, largest) = self.measure(true);
            if used <= goal || used >= before {
                return used;
            }
            before = used;
            each_file(&mut |path, status| {
                if used > goal && self.is_agents(status) && size_of(status) > largest / 2 {
                    let mut options = OpenOptions::new();
                    options.write(true).truncate(true).custom_flags(sys::O_NONBLOCK);
                    used -= options.open(path).map_or(0, |_| size_of(status).min(used));
                }
            });
        }
    }

    /// The bytes of the new and changed files, and of the agent's largest.
    fn measure(&self, is_thorough: bool) -> (u64, u64) {
        let (mut seen, mut used, mut largest) = (HashSet::new(), 0, 0);
        let mut count = |path: &Path, status: &Metadata| {
            if changed_at(status) >= self.began && seen.insert((status.dev(), status.ino())) {
                let size = size_of(&refreshed(path, status).unwrap_or_else(|| status.clone()));
                used += size;
                largest = largest.max(if self.is_agents(status) { size } else { 0 });
            }
        };
        each_open_file(&mut count);
        if is_thorough {
            each_file(&mut count);
        }
        (used, largest)
    }

    fn is_agents(&self, status: &Metadata) -> bool {
        status.is_file()
            && status.nlink() > 0
            && changed_at(status) >= self.agent_began.load(Relaxed)
    }
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_nanos() as i64)
}

pub fn changed_at(status: &Metadata) -> i64 {
    status.ctime() * 1_000_000_000 + status.ctime_nsec()
}

fn size_of(status: &Metadata) -> u64 {
    status.blocks() * 512
}

/// FUSE counts a file's new blocks only when it is closed.
fn refreshed(path: &Path, status: &Metadata) -> Option<Metadata> {
    let may_be_stale = status.is_file() && size_of(status) < status.size();
    may_be_stale
        .then(|| drop(OpenOptions::new().read(true).custom_flags(sys::O_NONBLOCK).open(path)))?;
    fs::metadata(path).ok()
}

/// Visits the files on the container's own disk that its processes hold, deleted or not.
fn each_open_file(visit: &mut dyn FnMut(&Path, &Metadata)) {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let device = fs::metadata("/").map(|it| it.dev()).ok();
    for link in entries("/proc".as_ref()).flat_map(|it| entries(&it.path().join("fd"))) {
        let status = fs::metadata(link.path()).ok().filter(|it| Some(it.dev()) == device);
        status.inspect(|status| visit(&link.path(), status));
    }
}

/// Visits all that is on a disk, at any depth, by paths that start from an open folder.
fn each_file(visit: &mut dyn FnMut(&Path, &Metadata)) {
    let open = |path: &Path| {
        let folder = File::open(path).ok()?;
        Some((fs::read_dir(format!("/proc/self/fd/{}", folder.as_raw_fd())).ok()?, folder))
    };
    let elsewhere = NOT_ON_DISK.map(|it| fs::metadata(it).map(|it| (it.dev(), it.ino())).ok());
    let mut folders = Vec::from_iter(open("/".as_ref()));
    while let Some((entries, _)) = folders.last_mut() {
        let Some(Ok(entry)) = entries.next() else {
            folders.pop();
            continue;
        };
        let Ok(status) = entry.metadata() else { continue };
        if !elsewhere.contains(&Some((status.dev(), status.ino()))) {
            visit(&entry.path(), &status);
            folders.extend(status.is_dir().then(|| open(&entry.path())).flatten());
        }
    }
}

fn refused_forks() -> Option<u64> {
    pids("pids.events", "max ")
}

fn pids(file: &str, key: &str) -> Option<u64> {
    cgroup(&[file, &format!("pids/{file}")], key)
}

/// The number after `key` in the first of these files, which are those of cgroup v2 and v1.
fn cgroup(files: &[&str], key: &str) -> Option<u64> {
    let read = |file| fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok();
    files.iter().find_map(read)?.lines().find_map(|it| it.strip_prefix(key)?.parse().ok())
}
