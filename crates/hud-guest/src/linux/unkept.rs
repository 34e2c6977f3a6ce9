//! Limits on memory and processes where there is no cgroup, which are kept by looking and killing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, io};

use super::sys;
use super::wire::Fields;

pub struct Unkept {
    most_bytes: u64,
    most_threads: u64,
    pub memory_kills: AtomicU64,
    pub memory_peak: AtomicU64,
    pub refused_forks: AtomicU64,
}

impl Unkept {
    /// The plan has the megabytes and the processes, or 0 where the kernel keeps them.
    pub fn read(plan: &mut Fields) -> io::Result<Option<Self>> {
        let (most_bytes, most_threads) = (u64::from(plan.number()?) << 20, plan.number()?.into());
        let [memory_kills, memory_peak, refused_forks] = Default::default();
        Ok((most_bytes > 0).then_some(Self {
            most_bytes,
            most_threads,
            memory_kills,
            memory_peak,
            refused_forks,
        }))
    }

    pub fn look(&self, stop_agent: &dyn Fn()) {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids: Vec<i32> =
            entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
        let usage: Vec<_> =
            pids.iter().map(|it| numbers(*it, "status", ["Threads:", "RssAnon:"])).collect();
        if usage.iter().map(|it| it[0]).sum::<u64>() > self.most_threads {
            self.refused_forks.fetch_add(1, Relaxed);
            return stop_agent();
        }
        if usage.iter().map(|it| it[1] << 10).sum::<u64>() <= self.most_bytes {
            return;
        }
        // That counted a page once for each process that shares it. Not every process can be asked.
        let exact =
            |(pid, rough): (&i32, &[u64; 2])| match numbers(*pid, "smaps_rollup", ["Pss_Anon:"]) {
                [0] => (rough[1] << 10, *pid),
                [size] => (size << 10, *pid),
            };
        let sizes: Vec<_> = pids.iter().zip(&usage).map(exact).collect();
        let total = sizes.iter().map(|it| it.0).sum();
        if let Some((_, largest)) = sizes.iter().max().filter(|_| total > self.most_bytes) {
            self.memory_peak.fetch_max(total, Relaxed);
            self.memory_kills.fetch_add(1, Relaxed);
            sys::signal(*largest, sys::SIGKILL);
        }
    }
}

fn numbers<const N: usize>(pid: i32, file: &str, keys: [&str; N]) -> [u64; N] {
    let text = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let find = |key| {
        text.lines().find_map(|it| it.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
    };
    keys.map(|key| find(key).unwrap_or(0))
}
