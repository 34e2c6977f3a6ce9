//! Starting a program in a child process.
//!
//! The standard library waits for its child's exec, without limit. An agent can stop that child,
//! and so could hang the guest and escape its grade. Here the wait is apart, and bounded.

use std::ffi::{CString, OsStr};
use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use super::serve::Guest;
use super::sys::{self, Strings};
use super::user::User;
use super::wire;

/// A shell's exit codes for a command that it could not run.
pub const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
const DEFAULT_PATH: &str = "/usr/local/bin:/bin:/usr/bin";
const FIRST_UNUSED_DESCRIPTOR: RawFd = 4;

/// All that a child needs, made beforehand, since it may not allocate.
pub struct Launch {
    /// Where the program may be, in the order to try.
    paths: Vec<CString>,
    argv: Strings,
    variables: Strings,
    workdir: Option<CString>,
    folder: CString,
    user: User,
    user_namespace: Option<RawFd>,
    cgroups: Vec<RawFd>,
    open_files: sys::Limits,
    /// Descriptors of ours, each with the number that the program gets it as.
    pub streams: Vec<(RawFd, RawFd)>,
    pub takes_terminal: bool,
    /// When memory runs out, the kernel is to kill the agent's command and not its grader.
    pub is_killed_first: bool,
}

/// A child that may not have become its program yet.
pub struct Started {
    pub pid: i32,
    report: PipeReader,
}

/// Why a child did not become its program.
pub struct Failure {
    /// The exit code that a shell would give.
    pub code: u8,
    pub error: io::Error,
    /// The error is about the folder to start in, and not about the program.
    pub is_of_folder: bool,
}

impl Launch {
    /// `variables` are names and values in turn. They and `folder` are laid over the guest's own.
    pub fn new(
        guest: &Guest,
        user: User,
        argv: &[&OsStr],
        variables: &[&OsStr],
        folder: &Path,
    ) -> io::Result<Self> {
        let mut all = guest.variables.clone();
        all.extend(user.home.iter().map(|home| ("HOME".into(), home.into())));
        all.extend(variables.chunks_exact(2).map(|pair| (pair[0].into(), pair[1].into())));
        let program = argv.first().ok_or_else(wire::malformed)?;
        let paths = if program.as_bytes().contains(&b'/') {
            vec![program.into()]
        } else {
            let path =
                all.get(OsStr::new("PATH")).map_or(DEFAULT_PATH.as_ref(), |it| it.as_os_str());
            // An empty entry would mean the working folder, where an agent can write.
            env::split_paths(path)
                .filter(|it| !it.as_os_str().is_empty())
                .map(|it| it.join(program))
                .collect()
        };
        let entries =
            all.iter().map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='));
        Ok(Self {
            paths: paths.iter().map(|it| sys::c_path(it)).collect::<Result<_, _>>()?,
            argv: Strings::new(argv.iter().map(|it| it.as_bytes().to_vec()))?,
            variables: Strings::new(entries)?,
            workdir: guest.container.as_ref().map(|it| sys::c_path(&it.workdir)).transpose()?,
            folder: sys::c_path(&guest.folder.join(folder))?,
            user,
            user_namespace: guest.inside.user_namespace(),
            cgroups: guest.inside.cgroups.iter().map(AsRawFd::as_raw_fd).collect(),
            open_files: guest.open_files,
            streams: Vec::new(),
            takes_terminal: false,
            is_killed_first: false,
        })
    }

    /// Only one thread at a time may call it, or another's child would hold the report open.
    pub fn fork(&self) -> io::Result<Started> {
        let (report, reporter) = io::pipe()?;
        let reporter = sys::duplicate_from(reporter.as_raw_fd(), FIRST_UNUSED_DESCRIPTOR)?;
        if let Some(pid) = sys::fork()? {
            return Ok(Started { pid, report });
        }
        let Failure { code, error, is_of_folder } = self.exec();
        let [a, b, c, d] = error.raw_os_error().unwrap_or(0).to_be_bytes();
        // The first is for a failure that comes after the guest has stopped waiting for one.
        sys::write_to(2, b"the command could not be run\n");
        sys::write_to(reporter.as_raw_fd(), &[code, is_of_folder.into(), a, b, c, d]);
        sys::exit_at_once(code)
    }

    /// The folder that the program starts in.
    pub fn folder(&self) -> String {
        self.folder.to_string_lossy().into()
    }

    /// Becomes the program, or gives the reason why not.
    pub fn exec(&self) -> Failure {
        let failed = |code, error| Failure { code, error, is_of_folder: false };
        // Where the agent has removed it, the guest's own is still there, and empty.
        let _ = self.workdir.as_ref().map(|it| sys::enter_folder(it));
        if let Err(error) = self.prepare() {
            return failed(CANNOT_RUN, error);
        }
        // Last, so that it enters only a folder that its user may.
        if !self.folder.is_empty() {
            if let Err(error) = sys::enter_folder(&self.folder) {
                return Failure { code: CANNOT_RUN, error, is_of_folder: true };
            }
        }
        let mut failure = failed(NOT_FOUND, io::Error::from_raw_os_error(sys::ENOENT));
        for path in &self.paths {
            let error = sys::execute(path, &self.argv, &self.variables);
            match error.kind() {
                ErrorKind::NotFound | ErrorKind::NotADirectory => {}
                ErrorKind::PermissionDenied => failure = failed(CANNOT_RUN, error),
                _ => return failed(CANNOT_RUN, error),
            }
        }
        failure
    }

    fn prepare(&self) -> io::Result<()> {
        self.cgroups.iter().for_each(|it| sys::write_to(*it, b"0"));
        sys::detach();
        sys::reset_signals();
        if let Some(namespace) = self.user_namespace {
            sys::join(namespace)?;
            sys::forbid_tracing()?;
        }
        for (ours, number) in &self.streams {
            sys::pass_as(*ours, *number)?;
        }
        if self.takes_terminal {
            sys::take_terminal()?;
        }
        if self.is_killed_first {
            let _ = fs::write("/proc/self/oom_score_adj", "1000");
        }
        sys::limit_open_files(&self.open_files);
        self.user.assume()
    }
}

impl Started {
    /// The reason, if within `patience` it fails to become its program.
    pub fn failure(mut self, patience: Option<Duration>) -> Option<Failure> {
        let mut report = [0; 6];
        let [has_news] = sys::readable([self.report.as_raw_fd()], patience);
        (has_news && self.report.read_exact(&mut report).is_ok()).then(|| {
            let [code, is_of_folder, number @ ..] = report;
            let error = io::Error::from_raw_os_error(i32::from_be_bytes(number));
            Failure { code, error, is_of_folder: is_of_folder != 0 }
        })
    }
}
