//! Reading and changing a folder for the host, on the socket at descriptor 3.
//!
//! It runs as a command does, so it has that user's access. It follows no link below the top.
//! `hud.sandbox.host_folder` does the same on the host, and one suite of tests covers both.

use std::collections::hash_map::DefaultHasher;
use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::hash::Hasher;
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use super::sys;
use super::user::User;
use super::wire::{self, Fields, string};

const MOST_REQUEST_BYTES: usize = 1024 * 1024 * 1024;
const BUFFER_BYTES: usize = 256 * 1024;
const MOST_DEPTH: usize = 100;
const MOST_PATH_BYTES: usize = 2048;
const MOST_LISTED: usize = 1_000_000;
/// A sparse file costs the agent nothing, and a copy its whole size.
const MOST_HOLE_BYTES: u64 = 1024 * 1024 * 1024;

pub fn serve() -> io::Result<()> {
    sys::forbid_tracing()?;
    let line = sys::private_socket()?;
    let mut source = BufReader::with_capacity(BUFFER_BYTES, &line);
    let request = wire::read_string(&mut source, MOST_REQUEST_BYTES)?;
    let mut fields = Fields::new(&request);
    let (action, top) = (fields.text()?, Path::new(fields.name()?));
    if action == "change" {
        let owner = match fields.text()? {
            "" => None,
            spec => User::find(spec, true)?.identity,
        };
        return Editor { top, owner }.apply(&mut source);
    }
    let mut walk = Walk {
        top,
        action,
        skipped: fields.list()?,
        only: fields.list()?.into_iter().map(Path::new).collect(),
        entries: fields.number()? as usize,
        bytes: fields.wide_number()?,
        holes: MOST_HOLE_BYTES,
        sink: BufWriter::with_capacity(BUFFER_BYTES, &line),
    };
    walk.run()?;
    walk.sink.flush()
}

/// Sends a record for each entry, the shallow ones first.
struct Walk<'a> {
    top: &'a Path,
    /// `list` opens no file, `digest` adds a hash of each, and `read` sends its bytes.
    action: &'a str,
    /// Names in lower case. One that starts with `*` is the end of a name.
    skipped: Vec<&'a OsStr>,
    /// The paths to visit, with their folders. If it is empty, all are.
    only: HashSet<&'a Path>,
    entries: usize,
    bytes: u64,
    holes: u64,
    sink: BufWriter<&'a File>,
}

impl Walk<'_> {
    fn run(&mut self) -> io::Result<()> {
        let mut folders = VecDeque::new();
        self.visit(PathBuf::new(), &mut folders)?;
        while let Some(folder) = folders.pop_front() {
            let mut paths = match self.children(&folder) {
                Ok(paths) => paths,
                Err(error) => {
                    self.leave_out(&folder, &wire::in_words(&error).to_lowercase())?;
                    continue;
                }
            };
            if paths.len() > self.entries {
                self.leave_out(&folder, "some of its files, since there are too many")?;
                paths.truncate(self.entries / 2); // The other folders get the rest.
            }
            self.entries -= paths.len();
            paths.into_iter().try_for_each(|path| self.visit(path, &mut folders))?;
        }
        Ok(())
    }

    fn children(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let entries = self.top.join(folder).read_dir()?.flatten().take(MOST_LISTED);
        let names = entries.map(|it| it.file_name()).filter(|it| !self.skips(it));
        let is_wanted = |path: &PathBuf| self.only.is_empty() || self.only.contains(path.as_path());
        let mut paths: Vec<_> = names.map(|name| folder.join(name)).filter(is_wanted).collect();
        paths.sort();
        Ok(paths)
    }

    fn skips(&self, name: &OsStr) -> bool {
        let name = name.as_bytes().to_ascii_lowercase();
        self.skipped.iter().any(|it| match it.as_bytes() {
            [b'*', end @ ..] => name.ends_with(end),
            whole => name == whole,
        })
    }

    fn visit(&mut self, path: PathBuf, folders: &mut VecDeque<PathBuf>) -> io::Result<()> {
        let (status, mut detail, mut file) = match self.examine(&path) {
            Ok(found) => found,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Err(error) => return self.leave_out(&path, &wire::in_words(&error).to_lowercase()),
        };
        if let Some(file) = file.take_if(|_| self.action == "digest") {
            let mut digest = Digest::default();
            io::copy(&mut file.take(status.size()), &mut digest)?;
            detail = digest.0.finish().to_be_bytes().into();
        }
        self.send(&path, status.mode(), status.size(), status.mtime().max(0) as u64, &detail)?;
        if let Some(file) = file {
            // It has the size that was announced, even if it has been cut short since.
            io::copy(&mut file.chain(io::repeat(0)).take(status.size()), &mut self.sink)?;
        }
        folders.extend(status.is_dir().then_some(path));
        Ok(())
    }

    /// Gives its status, a link's target, and a file that is to be read.
    fn examine(&mut self, path: &Path) -> io::Result<(Metadata, Vec<u8>, Option<File>)> {
        let is_top = path.as_os_str().is_empty();
        let source = if is_top { self.top.into() } else { self.top.join(path) };
        let status = if is_top { source.metadata() } else { source.symlink_metadata() }?;
        let refuse = |why: String| Err(io::Error::other(why));
        if !(status.is_file() || status.is_dir() || status.is_symlink()) {
            return refuse("a pipe, socket or device".into());
        } else if path.iter().count() > MOST_DEPTH {
            return refuse(format!("over {MOST_DEPTH} folders deep"));
        } else if path.as_os_str().len() > MOST_PATH_BYTES {
            return refuse(format!("a path of over {MOST_PATH_BYTES} bytes"));
        } else if status.is_symlink() {
            return Ok((status, source.read_link()?.as_os_str().as_bytes().into(), None));
        } else if status.is_dir() || self.action == "list" {
            return Ok((status, Vec::new(), None));
        }
        let (size, holes) = (status.size(), status.size().saturating_sub(status.blocks() * 512));
        if size > self.bytes || holes > self.holes {
            return refuse(format!("too large, at {size} bytes"));
        }
        let file = OpenOptions::new().read(true).custom_flags(sys::O_NONBLOCK).open(source)?;
        (self.bytes, self.holes) = (self.bytes - size, self.holes - holes);
        Ok((status, Vec::new(), Some(file)))
    }

    fn leave_out(&mut self, path: &Path, why: &str) -> io::Result<()> {
        self.send(path, 0, 0, 0, why.as_bytes())
    }

    fn send(
        &mut self,
        path: &Path,
        mode: u32,
        size: u64,
        time: u64,
        rest: &[u8],
    ) -> io::Result<()> {
        let (size, time, path) = (size.to_be_bytes(), time.to_be_bytes(), path.as_os_str());
        let record = [&mode.to_be_bytes()[..], &size, &time, &string(path.as_bytes()), rest];
        self.sink.write_all(&string(record.concat()))
    }
}

/// An agent gains nothing by a collision, which only hides a change of its own.
#[derive(Default)]
struct Digest(DefaultHasher);

impl Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Makes the host's changes, in their order. Each replaces whatever is in its way.
struct Editor<'a> {
    top: &'a Path,
    owner: Option<(u32, u32)>,
}

impl Editor<'_> {
    fn apply(&self, source: &mut impl Read) -> io::Result<()> {
        if !self.top.is_dir() {
            fs::create_dir_all(self.top)?;
            self.give(self.top)?;
        }
        loop {
            let record = wire::read_string(source, MOST_REQUEST_BYTES)?;
            if record.is_empty() {
                return Ok(());
            }
            let mut fields = Fields::new(&record);
            let (kind, path) = (fields.text()?, Path::new(fields.name()?));
            self.change(kind, path, &mut fields, source).map_err(|error| {
                io::Error::other(format!("{}: {}", path.display(), wire::in_words(&error)))
            })?;
        }
    }

    fn change(
        &self,
        kind: &str,
        path: &Path,
        fields: &mut Fields,
        source: &mut impl Read,
    ) -> io::Result<()> {
        let (target, parent) = (self.top.join(path), path.parent().unwrap_or(path));
        let is_folder = |it: &Path| it.as_os_str().is_empty() || is_folder(&self.top.join(it));
        match kind {
            "remove" | "prune" if !parent.ancestors().all(is_folder) => return Ok(()),
            "remove" => return remove(&target),
            "prune" => return fs::remove_dir(&target).or(Ok(())),
            "folder" | "empty" => {
                self.make_folder(path)?;
                if kind == "empty" {
                    target.read_dir()?.try_for_each(|it| remove(&it?.path()))?;
                }
                let mode = fields.number()?;
                return if mode == 0 {
                    Ok(())
                } else {
                    fs::set_permissions(target, Permissions::from_mode(mode))
                };
            }
            _ => self.make_folder(parent).and_then(|()| remove(&target))?,
        }
        if kind == "link" {
            symlink(fields.name()?, &target)?;
        } else {
            let (mode, size, time) =
                (fields.number()?, fields.wide_number()?, fields.wide_number()?);
            let mut file = File::create_new(&target)?;
            io::copy(&mut source.take(size), &mut file)?;
            file.set_permissions(Permissions::from_mode(mode))?;
            if time > 0 {
                file.set_modified(UNIX_EPOCH + Duration::from_secs(time))?;
            }
        }
        self.give(&target)
    }

    fn make_folder(&self, path: &Path) -> io::Result<()> {
        let mut folder = self.top.to_path_buf();
        for name in path {
            folder.push(name);
            if !is_folder(&folder) {
                remove(&folder)?;
                fs::create_dir(&folder)?;
                self.give(&folder)?;
            }
        }
        Ok(())
    }

    fn give(&self, path: &Path) -> io::Result<()> {
        self.owner.map_or(Ok(()), |(user, group)| lchown(path, Some(user), Some(group)))
    }
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.is_dir())
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(status) if status.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}
