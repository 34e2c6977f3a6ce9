//! Becoming root of the user namespace in which layers are owned and sandboxes are built.

use std::ffi::OsStr;
use std::process::Command;
use std::{fs, io};

use crate::linux::wire::Fields;
use crate::linux::{namespaces, sys};

/// The plan has the numbers of each map, and the two programs that write those, if they take any.
pub fn become_root(plan: &mut Fields) -> io::Result<()> {
    let (users, groups, programs) = (plan.list()?, plan.list()?, plan.list()?);
    let is_alone = plan.flag()?;
    namespaces::unshare_user(|pid| {
        if let [for_users, for_groups] = programs[..] {
            return map_with(for_users, pid, &users)
                .and_then(|()| map_with(for_groups, pid, &groups));
        }
        if is_alone {
            fs::write(format!("/proc/{pid}/setgroups"), "deny")?;
        }
        [("uid_map", &users), ("gid_map", &groups)].into_iter().try_for_each(|(name, numbers)| {
            let lines: Vec<_> = numbers.chunks(3).map(|it| it.join(" ".as_ref())).collect();
            fs::write(format!("/proc/{pid}/{name}"), lines.join("\n".as_ref()).as_encoded_bytes())
        })
    })?;
    let _ = sys::set_groups(&[]);
    // What is made for a sandbox must not follow the user's own mask.
    sys::set_mask(0o022);
    Ok(())
}

fn map_with(program: &OsStr, pid: u32, numbers: &[&OsStr]) -> io::Result<()> {
    let status = Command::new(program).arg(pid.to_string()).args(numbers).status()?;
    status.success().then_some(()).ok_or_else(|| io::Error::other(format!("{program:?} failed")))
}
