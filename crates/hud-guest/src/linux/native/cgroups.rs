//! A sandbox's cgroups. The host says which, since it knows the machine's version of them.

use std::ffi::OsStr;
use std::os::unix::fs::chown;
use std::path::Path;
use std::time::Duration;
use std::{fs, io, thread};

use crate::linux::wire::Fields;

const NOBODY: u32 = 65533;
const MOST_TRIES: u32 = 500;

#[derive(Clone)]
pub struct Cgroup<'a> {
    pub folder: &'a Path,
    /// Where the sandbox sees it, under /sys/fs/cgroup.
    pub seen_at: &'a str,
    entrance: &'a Path,
    /// Files and their values in turn. One that not every kernel has begins with `?`.
    settings: Vec<&'a OsStr>,
}

impl<'a> Cgroup<'a> {
    pub fn read(plan: &mut Fields<'a>) -> io::Result<Self> {
        let (folder, seen_at, entrance) =
            (plan.name()?.as_ref(), plan.text()?, plan.name()?.as_ref());
        Ok(Self { folder, seen_at, entrance, settings: plan.list()? })
    }

    pub fn make(&self) -> io::Result<()> {
        let failed = |error| io::Error::other(format!("{}: {error}", self.folder.display()));
        fs::create_dir(self.folder).map_err(failed)?;
        for pair in self.settings.chunks_exact(2) {
            let name = pair[0].to_string_lossy();
            let file = self.folder.join(name.trim_start_matches('?'));
            match fs::write(&file, pair[1].as_encoded_bytes()) {
                // Root in a nested namespace could mount its cgroup, and change the files that it owns.
                Ok(()) => drop(chown(file, Some(NOBODY), Some(NOBODY))),
                Err(error) if !name.starts_with('?') => return Err(failed(error)),
                Err(_) => {}
            }
        }
        Ok(())
    }

    pub fn join(&self) -> io::Result<()> {
        fs::write(self.folder.join(self.entrance), "0").map_err(|error| {
            io::Error::other(format!("joining {}: {error}", self.folder.display()))
        })
    }

    pub fn has_run_out_of_memory(&self) -> bool {
        let read = |file| fs::read_to_string(self.folder.join(file)).ok();
        let counts =
            read("memory.events").or_else(|| read("memory.oom_control")).unwrap_or_default();
        counts.lines().any(|it| it.strip_prefix("oom_kill ").is_some_and(|it| it != "0"))
    }

    /// The kernel may need a moment after its last process has ended.
    pub fn remove(&self) {
        let is_busy = || {
            fs::remove_dir(self.folder).is_err_and(|it| it.kind() == io::ErrorKind::ResourceBusy)
        };
        (0..MOST_TRIES)
            .take_while(|_| is_busy())
            .for_each(|_| thread::sleep(Duration::from_millis(10)));
    }
}
