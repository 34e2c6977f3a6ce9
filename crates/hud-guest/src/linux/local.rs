//! The spawner: the guest of a sandbox on the host, which starts all its commands.
//!
//! It stays outside the sandbox's process namespace, so no command can see, signal or trace it. It
//! has no port and no token. For each request, the host sends a new socket over the one they share.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::sync::Arc;
use std::{io, thread};

use super::namespaces::Inside;
use super::processes::{Children, Members};
use super::serve::{self, Guest};
use super::sys;
use super::user::User;
use super::wire::{Fields, Line};

/// What commands start with.
pub struct Defaults {
    identity: Option<(u32, u32)>,
    folder: PathBuf,
    variables: BTreeMap<OsString, OsString>,
    /// The files through which each joins its cgroups. The host checks that they do.
    cgroups: Vec<File>,
}

impl Defaults {
    pub fn read(plan: &mut Fields) -> io::Result<Self> {
        let (changes_user, identity) = (plan.flag()?, (plan.number()?, plan.number()?));
        let (folder, variables) = (plan.name()?.into(), plan.list()?);
        let variables = variables.chunks_exact(2).map(|it| (it[0].into(), it[1].into())).collect();
        let open = |path| File::options().write(true).open(path).ok();
        let cgroups = plan.list()?.into_iter().filter_map(open).collect();
        Ok(Self { identity: changes_user.then_some(identity), folder, variables, cgroups })
    }
}

/// Serves the sandbox whose first process is `init`, or without one, the host as it is.
pub fn serve(control: Line, defaults: Defaults, init: Option<i32>) -> io::Result<Infallible> {
    let (keeper, children) = (parent_id(), Children::new());
    sys::adopt_orphans()?;
    let mut inside = init.map(Inside::enter).transpose()?.unwrap_or_default();
    inside.cgroups = defaults.cgroups;
    // Until its exec, a child holds descriptors that other commands must not reach through /proc.
    sys::forbid_tracing()?;
    let guest = Arc::new(Guest {
        children,
        members: Members::Descendants { init },
        inside,
        user: User::on_host(defaults.identity, init.is_some()),
        folder: defaults.folder,
        variables: defaults.variables,
        open_files: sys::allow_more_open_files()?,
        spared: Default::default(),
        listeners: Default::default(),
        container: None,
    });
    let served = guest.clone();
    thread::Builder::new().spawn(move || {
        accept(&served, &control);
        // The keeper ends them, if it is still there.
        if parent_id() != keeper {
            Members::Descendants { init: None }.end(&Default::default());
        }
        sys::exit_at_once(0)
    })?;
    guest.children.reap_for_ever()
}

/// Returns when the host has closed the socket, or died.
fn accept(guest: &Arc<Guest>, control: &Line) {
    while let Ok(received) = sys::receive_descriptor(control) {
        // With too many files open here, the kernel has closed it, and the host sees that.
        let Some(line) = received.map(|it| Arc::new(Line::from(it))) else { continue };
        let (guest, attended) = (guest.clone(), line.clone());
        if let Err(error) = thread::Builder::new().spawn(move || guest.attend(&attended)) {
            serve::turn_away(&line, &[serve::MOST_REQUEST_BYTES], &error);
        }
    }
}
