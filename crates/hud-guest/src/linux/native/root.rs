//! The files that a sandbox sees: an overlay of its image's layers, with Docker's /proc, /dev and /sys.
//!
//! The top layer of every image is ours, and has plain folders at those three names.

use std::env;
use std::ffi::c_ulong;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::Path;

use super::cgroups::Cgroup;
use crate::linux::sys::{self, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY, bind_read_only, mount};

const INERT: c_ulong = MS_NOSUID | MS_NODEV | MS_NOEXEC;
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const LINKS: [(&str, &str); 5] = [
    ("/proc/self/fd", "dev/fd"),
    ("/proc/self/fd/0", "dev/stdin"),
    ("/proc/self/fd/1", "dev/stdout"),
    ("/proc/self/fd/2", "dev/stderr"),
    ("pts/ptmx", "dev/ptmx"),
];
const READ_ONLY: [&str; 5] = ["proc/bus", "proc/fs", "proc/irq", "proc/sys", "proc/sysrq-trigger"];
const MASKED: [&str; 12] = [
    "proc/acpi",
    "proc/asound",
    "proc/interrupts",
    "proc/kcore",
    "proc/keys",
    "proc/latency_stats",
    "proc/sched_debug",
    "proc/scsi",
    "proc/timer_list",
    "proc/timer_stats",
    "sys/firmware",
    "sys/devices/virtual/powercap",
];

/// Builds the root in the sandbox's `folder`, and enters it. `layers` go from the top down.
pub fn enter(
    folder: &str,
    layers: &str,
    cgroups: &[Cgroup],
    allows_sandboxes: bool,
) -> io::Result<()> {
    // Without `volatile`, the end of each sandbox would wait until the whole disk had been written.
    let options = format!(
        "lowerdir={layers},upperdir={folder}/upper,workdir={folder}/work,userxattr,volatile"
    );
    mount("overlay", &format!("{folder}/work"), MS_NODEV, &options)?;
    env::set_current_dir(format!("{folder}/work"))?;
    mount("proc", "proc", INERT, "")?;
    devices()?;
    mount("sysfs", "sys", INERT | MS_RDONLY, "")?;
    show(cgroups)?;
    if allows_sandboxes {
        // The kernel gives bubblewrap a /proc only if a whole one is mounted, even out of reach.
        fs::create_dir_all("dev/hud/proc")?;
        mount("proc", "dev/hud/proc", INERT | MS_RDONLY, "")?;
        mount("tmpfs", "dev/hud", MS_RDONLY, "")?;
    }
    for path in READ_ONLY {
        bind_read_only(path, path).or_else(unless_absent)?;
    }
    for path in MASKED {
        match fs::metadata(path) {
            Ok(status) if status.is_dir() => mount("tmpfs", path, MS_RDONLY, "")?,
            Ok(_) => bind_read_only("/dev/null", path)?,
            Err(error) => unless_absent(error)?,
        }
    }
    sys::pivot_to_here()
}

fn devices() -> io::Result<()> {
    mount("tmpfs", "dev", MS_NOSUID | MS_NODEV, "mode=755,size=65536k")?;
    for name in DEVICES {
        let path = format!("dev/{name}");
        File::create(&path)?;
        // Root here may be the host's own, who could change a device's permissions.
        bind_read_only(Path::new("/").join(&path), &path)?;
    }
    LINKS.iter().try_for_each(|(target, link)| symlink(target, link))?;
    ["dev/pts", "dev/shm", "dev/mqueue"].iter().try_for_each(fs::create_dir)?;
    let terminals = |options| mount("devpts", "dev/pts", MS_NOSUID | MS_NOEXEC, options);
    // The group `tty` is not mapped for a user who has no subordinate ids.
    terminals("ptmxmode=666,mode=620,gid=5").or_else(|_| terminals("ptmxmode=666,mode=620"))?;
    mount("tmpfs", "dev/shm", INERT, "mode=1777,size=65536k")?;
    // Not every kernel has them.
    mount("mqueue", "dev/mqueue", INERT, "").or(Ok(()))
}

/// Runtimes such as Java's read their limits there, and so does the guest.
fn show(cgroups: &[Cgroup]) -> io::Result<()> {
    let top = "sys/fs/cgroup";
    if let [only @ Cgroup { seen_at: "", .. }] = cgroups {
        return bind_read_only(only.folder, top);
    }
    mount("tmpfs", top, INERT, "mode=755,size=64k")?;
    cgroups.iter().try_for_each(|cgroup| {
        let path = format!("{top}/{}", cgroup.seen_at);
        fs::create_dir(&path).and_then(|()| bind_read_only(cgroup.folder, &path))
    })
}

fn unless_absent(error: io::Error) -> io::Result<()> {
    if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }
}
