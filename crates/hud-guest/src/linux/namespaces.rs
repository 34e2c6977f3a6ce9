//! Entering the sandbox that bubblewrap has built, and the two things that it can't build itself.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{Sender, channel};
use std::{process, thread};

use super::sys;

type Job = Box<dyn FnOnce() + Send>;

/// The way to act with the sandbox's files, and to fork into its process namespace.
///
/// One thread does that. It can start no other, and its /proc doesn't have the guest's process ids,
/// so the rest stay out. By default there is no such thread, since the guest is itself inside.
#[derive(Default)]
pub struct Inside {
    jobs: Option<Sender<Job>>,
    user_namespace: Option<File>,
    /// Each child joins these for itself. The guest stays out, so that no limit can stop it.
    pub cgroups: Vec<File>,
}

impl Inside {
    /// Joins the namespaces of the process `init`. Call it before there are threads.
    pub fn enter(init: i32) -> io::Result<Self> {
        let open = |kind| namespace_of(init, kind);
        let (mounts, processes, users) = (open("mnt")?, open("pid")?, open("user")?);
        let shared = [("ipc", open("ipc")?), ("uts", open("uts")?), ("net", open("net")?)];
        // Without root, bubblewrap nests two user namespaces, and the outer one owns the others.
        join("user", &sys::owner_of(&mounts)?)?;
        for (kind, namespace) in &shared {
            join(kind, namespace)?;
        }
        let user_namespace = (!is_ours("user", &users)?).then_some(users);

        let (jobs, queue) = channel::<Job>();
        thread::Builder::new().spawn(move || queue.into_iter().for_each(|job| job()))?;
        let inside = Self { jobs: Some(jobs), user_namespace, cgroups: Vec::new() };
        inside.call(move || {
            sys::unshare(sys::CLONE_FS)?;
            sys::join(processes.as_raw_fd())?;
            sys::join(mounts.as_raw_fd())
        })?;
        Ok(inside)
    }

    /// Does `job`, which must not block, as if inside.
    pub fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let Some(jobs) = &self.jobs else { return job() };
        let (done, outcome) = channel();
        let _ = jobs.send(Box::new(move || drop(done.send(job()))));
        outcome.recv().map_err(io::Error::other)?
    }

    /// The one namespace that each child must join for itself, since a thread can't.
    pub fn user_namespace(&self) -> Option<RawFd> {
        self.user_namespace.as_ref().map(AsRawFd::as_raw_fd)
    }
}

/// Becomes root of a user namespace that, unlike bubblewrap's, holds all of our users as themselves.
pub fn unshare_with_every_user() -> io::Result<()> {
    unshare_user(|pid| {
        let outcome =
            ["uid_map", "gid_map"].into_iter().try_for_each(|name| map_as_ours(pid, name));
        outcome.map_err(|_| {
            io::Error::other("shell_uid needs the capabilities SETUID, SETGID and SETFCAP")
        })
    })
}

/// Enters a new user namespace. `map` writes its maps, and is given this process's id.
pub fn unshare_user(map: impl FnOnce(u32) -> io::Result<()>) -> io::Result<()> {
    let (pid, (mut unshared, mut announcer)) = (process::id(), io::pipe()?);
    // Only a process that stays outside may write a map of more than one user.
    let Some(mapper) = sys::fork()? else {
        drop(announcer);
        exit_with(if unshared.read_exact(&mut [0]).is_ok() { map(pid) } else { Ok(()) })
    };
    let outcome = sys::unshare(sys::CLONE_NEWUSER).and_then(|()| announcer.write_all(b"+"));
    drop(announcer);
    let is_mapped = succeeds(mapper)?;
    outcome.map_err(|error| io::Error::other(format!("unshare(user): {error}")))?;
    is_mapped.then_some(()).ok_or_else(|| io::Error::other("its users could not be mapped"))
}

fn map_as_ours(pid: u32, name: &str) -> io::Result<()> {
    let ours = fs::read_to_string(format!("/proc/self/{name}"))?;
    let numbers: Vec<_> = ours.split_whitespace().collect();
    let ranges = numbers.chunks_exact(3).map(|it| format!("{0} {0} {1}\n", it[0], it[2]));
    fs::write(format!("/proc/{pid}/{name}"), ranges.collect::<String>())
}

/// Gives the sandbox of `init` a read-only /proc, which the kernel may allow where it refuses any other.
pub fn mount_proc(init: i32) -> io::Result<bool> {
    let from_inside = |mounts: &File| {
        let proc = sys::new_read_only_proc()?;
        sys::join(mounts.as_raw_fd())?;
        sys::attach_mount(&proc, c"/proc")
    };
    let from_outside = || {
        let (mounts, processes) = (namespace_of(init, "mnt")?, namespace_of(init, "pid")?);
        join("user", &sys::owner_of(&mounts)?)?;
        // The kernel looks for a whole /proc among the caller's mounts, and the sandbox has none.
        sys::unshare(sys::CLONE_NEWNS)?;
        sys::join(processes.as_raw_fd())?;
        let Some(child) = sys::fork()? else { exit_with(from_inside(&mounts)) };
        succeeds(child)?.then_some(()).ok_or_else(|| io::Error::other("/proc can't be mounted"))
    };
    let Some(child) = sys::fork()? else { exit_with(from_outside()) };
    succeeds(child)
}

fn namespace_of(pid: i32, kind: &str) -> io::Result<File> {
    File::open(format!("/proc/{pid}/ns/{kind}"))
}

fn is_ours(kind: &str, namespace: &File) -> io::Result<bool> {
    Ok(fs::metadata(format!("/proc/self/ns/{kind}"))?.ino() == namespace.metadata()?.ino())
}

fn join(kind: &str, namespace: &File) -> io::Result<()> {
    if is_ours(kind, namespace)? {
        return Ok(());
    }
    sys::join(namespace.as_raw_fd())
        .map_err(|error| io::Error::other(format!("setns({kind}): {error}")))
}

fn exit_with(outcome: io::Result<()>) -> ! {
    sys::exit_at_once(outcome.inspect_err(|error| eprintln!("hud-guest: {error}")).is_err().into())
}

fn succeeds(child: i32) -> io::Result<bool> {
    Ok(sys::wait_for(child)?.1 == 0)
}
