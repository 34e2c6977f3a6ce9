//! The guest as the first process of a container. It runs the image's own command, and serves one
//! port to whoever has the token.
//!
//! As process 1 it can't be killed from inside, and since it is not dumpable it can't be traced or
//! read either.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, hint, io, thread};

use super::firewall::Firewall;
use super::launch::Launch;
use super::limits::{Inherited, Limits};
use super::namespaces::Inside;
use super::ports::Listeners;
use super::processes::{Children, Members};
use super::serve::{self, Guest};
use super::unkept::Unkept;
use super::user::User;
use super::wire::{self, Fields, Line};
use super::{fence, ports, private, sys};

const MOST_TOKEN_BYTES: usize = 256;
const TOKEN_PATIENCE: Duration = Duration::from_secs(30);
/// Each holds a thread, and the container has a limit on those.
const MOST_STRANGERS: usize = 256;
const PAUSE: Duration = Duration::from_millis(10);

/// What a guest has only in a container.
pub struct Container {
    pub keeps_home: bool,
    pub is_private: bool,
    /// The working folder by its name, since an agent may put a new one in its place.
    pub workdir: PathBuf,
    pub fence_failure: Option<String>,
    pub firewall: Option<Firewall>,
    /// A line of `status`, once the image's own command has ended.
    pub own_end: Arc<OnceLock<String>>,
    pub limits: Limits,
}

/// What the host wants of any container, whoever has built it.
pub struct Plan<'a> {
    token: Vec<u8>,
    is_init: bool,
    keeps_home: bool,
    user: &'a str,
    argv: Vec<&'a OsStr>,
    storage_mb: u32,
    has_quota: bool,
    private_folders: Vec<&'a OsStr>,
    firewall: Option<Fields<'a>>,
}

impl<'a> Plan<'a> {
    pub fn read(mut fields: Fields<'a>) -> io::Result<Self> {
        Ok(Self {
            token: fields.bytes()?.to_vec(),
            is_init: fields.flag()?,
            keeps_home: fields.flag()?,
            user: fields.text()?,
            argv: fields.list()?,
            storage_mb: fields.number()?,
            has_quota: fields.flag()?,
            private_folders: fields.list()?,
            firewall: fields.flag()?.then_some(fields),
        })
    }
}

/// What depends on who has built the container.
pub struct Surroundings {
    pub listener: TcpListener,
    pub variables: BTreeMap<OsString, OsString>,
    /// A socket outside, and the port that its connections go to.
    pub published: Option<(TcpListener, u16)>,
    pub unkept: Option<Unkept>,
    pub inherited: Option<Inherited>,
    pub fence_failure: Option<String>,
}

/// Starts in a container of Docker's, where the plan is a file.
pub fn start(program: &str, plan_file: &str) -> io::Result<ExitCode> {
    sys::forbid_tracing()?;
    let plan = fs::read(plan_file)?;
    // The plan holds the token, and a grader should find the image's files as they were.
    fs::remove_file(plan_file)?;
    fs::remove_file(program)?;
    let mut fields = Fields::new(&plan);
    let (port, is_published, is_fenced) = (fields.number()? as u16, fields.flag()?, fields.flag()?);
    let plan = Plan::read(fields)?;

    let fence_failure = is_fenced.then(fence::raise).and_then(Result::err).map(|it| it.to_string());
    if is_fenced || plan.firewall.is_some() {
        sys::withhold(sys::CAP_NET_ADMIN)?;
    }
    let host = if is_published { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST };
    let listener = TcpListener::bind((host, port))?;
    if !plan.private_folders.is_empty() {
        let workdir = env::current_dir()?;
        private::enter(&plan.private_folders, "/.hud-private".as_ref(), "/proc/1/ns".as_ref())?;
        // Joining a namespace leads to its root, where no command may start by mistake.
        fs::create_dir_all(&workdir).and_then(|()| env::set_current_dir(workdir))?;
        [sys::CAP_SYS_PTRACE, sys::CAP_SYS_ADMIN].into_iter().try_for_each(sys::give_up)?;
    }
    let variables = env::vars_os().collect();
    serve(
        plan,
        Surroundings {
            listener,
            variables,
            published: None,
            unkept: None,
            inherited: None,
            fence_failure,
        },
    )
    .map(|()| ExitCode::SUCCESS)
}

/// Serves the container from its working folder. It returns only if it fails.
pub fn serve(plan: Plan, surroundings: Surroundings) -> io::Result<()> {
    let Plan { token, is_init, keeps_home, argv, .. } = plan;
    let Surroundings { listener, variables, published, unkept, inherited, fence_failure } =
        surroundings;
    let (is_private, workdir) = (!plan.private_folders.is_empty(), env::current_dir()?);
    // A private guest is told whom to run each command as. The agent may have changed the accounts.
    let user =
        User::find(if is_private { "0:0" } else { plan.user }, keeps_home)?.marked(is_private);
    let (limits, listeners) =
        (Limits::new(plan.storage_mb, plan.has_quota, unkept, inherited), Listeners::default());
    let firewall = plan.firewall.map(|mut it| own_firewall(&mut it, &listeners)).transpose()?;
    // Or a server that logs to /dev/stdout could not open it.
    user.give(io::stdout());
    user.give(io::stderr());

    let own_end = Arc::new(OnceLock::new());
    let guest = Guest {
        children: Children::new(),
        members: Members::All,
        inside: Inside::default(),
        user,
        folder: Default::default(),
        variables,
        open_files: sys::allow_more_open_files()?,
        spared: OnceLock::new(),
        listeners,
        container: Some(Container {
            keeps_home,
            is_private,
            workdir,
            fence_failure,
            firewall,
            own_end: own_end.clone(),
            limits,
        }),
    };
    if !argv.is_empty() {
        let nothing = File::open("/dev/null")?;
        let mut launch = Launch::new(&guest, guest.user.clone(), &argv, &[], "".as_ref())?;
        launch.streams = vec![(nothing.as_raw_fd(), 0)];
        if !is_init {
            run_own_command(&guest, &launch, own_end);
        } else if sys::fork()?.is_some() {
            return Err(launch.exec().error);
        } else {
            sys::detach();
            sys::adopt_orphans()?;
        }
    }
    let port = Arc::new(Port { guest: Arc::new(guest), token, strangers: 0.into() });
    let served = port.clone();
    thread::Builder::new().spawn(move || served.serve(&listener))?;
    if let Some((outside, port)) = published {
        thread::Builder::new().spawn(move || ports::publish(&outside, port))?;
    }
    let watched = port.guest.clone();
    let watch =
        move || watched.container.as_ref().map(|it| it.limits.watch(&|| watched.stop_agent()));
    if !is_private {
        thread::Builder::new().spawn(watch)?;
    }
    port.guest.children.reap_for_ever()
}

/// The rules hold, and the proxy's port is open, before the image's own command runs.
fn own_firewall(plan: &mut Fields, listeners: &Listeners) -> io::Result<Firewall> {
    let firewall = Firewall::read(plan)?;
    firewall.set_closed(plan.flag()?)?;
    if let port @ 1.. = plan.number()? {
        listeners.open(port as u16)?;
    }
    Ok(firewall)
}

fn run_own_command(guest: &Guest, launch: &Launch, own_end: Arc<OnceLock<String>>) {
    let end = own_end.clone();
    let on_exit = move |code| drop(end.set(format!("exited {code}")));
    let failure = match guest.children.spawn(launch, on_exit) {
        Ok(started) => started.failure(None).map(|failure| failure.error),
        Err(error) => Some(error),
    };
    // Nothing is reaped yet, so this comes before the exit of a child that failed.
    if let Some(error) = failure {
        let _ = own_end.set(format!("unstarted {error}"));
    }
}

struct Port {
    guest: Arc<Guest>,
    token: Vec<u8>,
    /// The connections that have yet to show the token.
    strangers: AtomicUsize,
}

impl Port {
    fn serve(self: Arc<Self>, listener: &TcpListener) {
        loop {
            let Ok((stream, _)) = listener.accept() else {
                thread::sleep(PAUSE);
                continue;
            };
            while self.strangers.load(Relaxed) >= MOST_STRANGERS {
                thread::sleep(PAUSE);
            }
            self.strangers.fetch_add(1, Relaxed);
            let _ = stream.set_nodelay(true);
            sys::use_reno(&stream);
            let (port, line) = (self.clone(), Arc::new(Line::from(OwnedFd::from(stream))));
            let attended = line.clone();
            if let Err(error) = thread::Builder::new().spawn(move || port.attend(&attended)) {
                self.strangers.fetch_sub(1, Relaxed);
                serve::turn_away(&line, &[MOST_TOKEN_BYTES, serve::MOST_REQUEST_BYTES], &error);
            }
        }
    }

    fn attend(&self, line: &Line) {
        let admission = self.admit(line);
        self.strangers.fetch_sub(1, Relaxed);
        match admission {
            Ok(()) => self.guest.attend(line),
            Err(error) => serve::refuse(line, &error),
        }
    }

    fn admit(&self, mut line: &Line) -> io::Result<()> {
        line.set_read_timeout(Some(TOKEN_PATIENCE))?;
        let given = wire::read_string(&mut line, MOST_TOKEN_BYTES)?;
        let difference =
            given.iter().zip(&self.token).fold(0, |all, (a, b)| hint::black_box(all | (a ^ b)));
        if difference != 0 || given.len() != self.token.len() {
            return Err(io::Error::other("the token is wrong"));
        }
        line.set_read_timeout(None)
    }
}
