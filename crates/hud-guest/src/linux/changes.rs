//! Reading all that a container has changed of its image, and making those changes in another.
//!
//! A change is told by its time, which no process in a container can set. An overlay makes a new copy
//! of each folder on the way to a change, so there the walk skips every older folder.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use super::limits::changed_at;
use super::removal::remove_tree;
use super::sys;
use super::wire::{self, Fields, string};

const MOST_RECORD_BYTES: usize = 256 * 1024 * 1024;
const BUFFER_BYTES: usize = 256 * 1024;
const MOST_PATH_BYTES: usize = 4000;
const NOT_FILES: [&str; 4] = ["/proc", "/sys", "/dev", "/.dockerenv"];
const KIND: u32 = 0o170_000;
const FOLDER: u32 = 0o040_000;
const FILE: u32 = 0o100_000;
const SOCKET: u32 = 0o140_000;
const LINK: u32 = 0o120_000;

pub fn serve() -> io::Result<()> {
    sys::forbid_tracing()?;
    let line = sys::private_socket()?;
    let mut source = BufReader::with_capacity(BUFFER_BYTES, &line);
    let request = wire::read_string(&mut source, MOST_RECORD_BYTES)?;
    let (mut fields, mounts) = (Fields::new(&request), Mounts::read()?);
    if fields.text()? == "write" {
        return write_all(&mut source, &mounts);
    }
    let (created, started) = (fields.wide_number()? as i64, fields.wide_number()? as i64);
    let mut reader = Reader {
        entries: fields.wide_number()?,
        bytes: fields.wide_number()?,
        linked: HashMap::new(),
        mounts: &mounts,
        sink: BufWriter::with_capacity(BUFFER_BYTES, &line),
    };
    let since = if mounts.is_overlay { created } else { started };
    reader.walk("/".into(), since, mounts.is_overlay)?;
    for path in &mounts.others {
        // A volume is no part of the image. The engine writes files such as /etc/hosts before the start.
        reader.walk(path.clone(), if path.is_dir() { i64::MIN } else { started }, false)?;
    }
    reader.sink.flush()
}

struct Mounts {
    is_overlay: bool,
    /// Those of other file systems than the root's, but for the kernel's own.
    others: Vec<PathBuf>,
}

impl Mounts {
    fn read() -> io::Result<Self> {
        let table = String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?).into_owned();
        let rows: Vec<Vec<_>> = table.lines().map(|it| it.split(' ').collect()).collect();
        let root = rows.iter().rfind(|it| it.get(4) == Some(&"/")).ok_or_else(wire::malformed)?;
        let kind = root.iter().skip_while(|it| **it != "-").nth(1);
        let others = rows.iter().filter(|it| it.len() > 4 && it[2] != root[2]);
        let others = others
            .map(|it| PathBuf::from(it[4].replace("\\040", " ")))
            .filter(|it| !is_no_file(it));
        Ok(Self {
            is_overlay: kind.is_some_and(|it| it.contains("overlay")),
            others: others.collect(),
        })
    }

    fn has(&self, path: &Path) -> bool {
        self.others.iter().any(|it| it == path)
    }
}

fn is_no_file(path: &Path) -> bool {
    NOT_FILES.iter().any(|it| path.starts_with(it))
}

struct Reader<'a> {
    entries: u64,
    bytes: u64,
    /// The first name of each file that has several.
    linked: HashMap<(u64, u64), PathBuf>,
    mounts: &'a Mounts,
    sink: BufWriter<&'a File>,
}

impl Reader<'_> {
    fn walk(&mut self, top: PathBuf, since: i64, may_skip: bool) -> io::Result<()> {
        let mut waiting = vec![top];
        while let Some(path) = waiting.pop() {
            match self.visit(&path, since, may_skip, &mut waiting) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(about(&path, &error));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn visit(
        &mut self,
        path: &Path,
        since: i64,
        may_skip: bool,
        waiting: &mut Vec<PathBuf>,
    ) -> io::Result<()> {
        let status = sys::fresh_status(path)?;
        let is_new = changed_at(&status) >= since;
        let mut names = Vec::new();
        if status.is_dir() && (is_new || !may_skip || path == Path::new("/")) {
            for entry in path.read_dir()?.flatten() {
                let child = entry.path();
                if is_no_file(&child) || self.mounts.has(&child) {
                    continue;
                }
                // One is never removed, since a server of the setup's may be listening on it.
                if entry.file_type().is_ok_and(|it| it.is_socket()) {
                    waiting.push(child);
                } else {
                    names.push(entry.file_name());
                }
            }
            names.sort();
            waiting.extend(names.iter().rev().map(|it| path.join(it)));
        }
        if is_new { self.send(path, &status, &names) } else { Ok(()) }
    }

    fn send(&mut self, path: &Path, status: &Metadata, names: &[OsString]) -> io::Result<()> {
        let (mut target, mut file) = (PathBuf::new(), None);
        if status.is_symlink() {
            target = path.read_link()?;
        } else if let Some(first) =
            self.linked.get(&(status.dev(), status.ino())).filter(|_| status.is_file())
        {
            target = first.clone();
        } else if status.is_file() {
            file = Some(sys::open_unnoticed(path, sys::O_NONBLOCK)?);
            self.linked
                .extend((status.nlink() > 1).then(|| ((status.dev(), status.ino()), path.into())));
        } else if status.file_type().is_block_device() || status.file_type().is_char_device() {
            return Err(io::Error::other("it is a device"));
        }
        let size = if file.is_some() { status.size() } else { 0 };
        if self.entries == 0 || size > self.bytes || path.as_os_str().len() > MOST_PATH_BYTES {
            return Err(io::Error::other("with it they are too many, too large or too deep"));
        }
        (self.entries, self.bytes) = (self.entries - 1, self.bytes - size);
        let attributes = sys::attributes(path)?.into_iter().filter(|it| is_kept(&it.0));
        let attributes: Vec<_> = attributes.flat_map(|(name, value)| [name, value]).collect();
        let record = [
            [status.mode(), status.uid(), status.gid()].map(u32::to_be_bytes).concat(),
            [modified_at(status) as u64, size].map(u64::to_be_bytes).concat(),
            [path, &target].map(|it| string(it.as_os_str().as_bytes())).concat(),
            list(names.iter().map(|it| it.as_bytes())),
            list(attributes.iter().map(Vec::as_slice)),
            u32::from(status.blocks() * 512 < size).to_be_bytes().into(),
            [status.nlink(), changed_at(status) as u64].map(u64::to_be_bytes).concat(),
        ];
        self.sink.write_all(&string(record.concat()))?;
        // It has the size that was announced, even if it has been cut short since.
        file.map_or(Ok(0), |it| io::copy(&mut it.chain(io::repeat(0)).take(size), &mut self.sink))
            .map(drop)
    }
}

pub fn modified_at(status: &Metadata) -> i64 {
    status.mtime().saturating_mul(1_000_000_000).saturating_add(status.mtime_nsec())
}

fn list<'a>(items: impl ExactSizeIterator<Item = &'a [u8]>) -> Vec<u8> {
    (items.len() as u32).to_be_bytes().into_iter().chain(items.flat_map(string)).collect()
}

fn is_kept(attribute: &[u8]) -> bool {
    let is_drivers =
        [&b"user.overlay."[..], b"user.fuseoverlayfs."].iter().any(|it| attribute.starts_with(it));
    !is_drivers
        && [&b"user."[..], b"system.posix_acl_", b"security.capability"]
            .iter()
            .any(|it| attribute.starts_with(it))
}

fn about(path: &Path, error: &io::Error) -> io::Error {
    io::Error::other(format!("{:.200}: {}", path.to_string_lossy(), wire::in_words(error)))
}

struct Record {
    mode: u32,
    owner: (u32, u32),
    modified: i64,
    size: u64,
    path: PathBuf,
    target: PathBuf,
    names: HashSet<OsString>,
    attributes: Vec<Vec<u8>>,
    is_sparse: bool,
}

fn write_all(source: &mut impl Read, mounts: &Mounts) -> io::Result<()> {
    let mut folders = Vec::new();
    loop {
        let record = wire::read_string(source, MOST_RECORD_BYTES)?;
        if record.is_empty() {
            // Last, since each new file changes its folder's time, and takes its default permissions.
            return folders
                .iter()
                .rev()
                .try_for_each(|it: &Record| it.finish().map_err(|error| about(&it.path, &error)));
        }
        let record = Record::read(Fields::new(&record))?;
        record.make(source, mounts).map_err(|error| about(&record.path, &error))?;
        if record.mode & KIND == FOLDER {
            folders.push(record);
        } else {
            record.finish().map_err(|error| about(&record.path, &error))?;
        }
    }
}

impl Record {
    fn read(mut fields: Fields) -> io::Result<Self> {
        Ok(Self {
            mode: fields.number()?,
            owner: (fields.number()?, fields.number()?),
            modified: fields.wide_number()? as i64,
            size: fields.wide_number()?,
            path: fields.name()?.into(),
            target: fields.name()?.into(),
            names: fields.list()?.into_iter().map(OsStr::to_owned).collect(),
            attributes: fields.list()?.into_iter().map(|it| it.to_owned().into_vec()).collect(),
            is_sparse: fields.flag()?,
        })
    }

    fn make(&self, source: &mut impl Read, mounts: &Mounts) -> io::Result<()> {
        let (path, kind) = (&self.path, self.mode & KIND);
        let there = path.symlink_metadata().ok().filter(|it| it.mode() & KIND == kind);
        if kind == FOLDER && there.is_some() {
            for entry in path.read_dir()?.collect::<Result<Vec<_>, _>>()? {
                let is_spared = is_no_file(&entry.path())
                    || mounts.has(&entry.path())
                    || entry.file_type()?.is_socket();
                if !(is_spared || self.names.contains(&entry.file_name())) {
                    remove_tree(&entry.path())?;
                }
            }
            return Ok(());
        }
        if kind == SOCKET && there.is_some() {
            return Ok(());
        }
        let is_plain = kind == FILE && self.target.as_os_str().is_empty();
        // In place where that can be, since a program of the setup's may have it open.
        let reopen = || OpenOptions::new().write(true).truncate(true).open(path).ok();
        if let Some(file) = there.filter(|it| is_plain && it.nlink() == 1).and_then(|_| reopen()) {
            return fill(&file, source, self);
        }
        remove_tree(path)?;
        match kind {
            FOLDER => fs::create_dir(path),
            FILE if is_plain => fill(&File::create_new(path)?, source, self),
            FILE => fs::hard_link(&self.target, path),
            LINK => symlink(&self.target, path),
            _ => sys::make_node(path, self.mode),
        }
    }

    fn finish(&self) -> io::Result<()> {
        let path = &self.path;
        if let Some(name) = self.names.iter().find(|it| path.join(it).symlink_metadata().is_err()) {
            return Err(io::Error::other(format!(
                "its {name:?} was not kept, and is not in the image"
            )));
        }
        lchown(path, Some(self.owner.0), Some(self.owner.1))?;
        for (name, _) in sys::attributes(path)?.iter().filter(|it| is_kept(&it.0)) {
            sys::set_attribute(path, name, None)?;
        }
        if self.mode & KIND != LINK {
            fs::set_permissions(path, Permissions::from_mode(self.mode))?;
        }
        self.attributes
            .chunks_exact(2)
            .try_for_each(|it| sys::set_attribute(path, &it[0], Some(&it[1])))?;
        sys::set_modified(path, self.modified)
    }
}

/// In a file that had holes, long runs of zeros become those.
fn fill(mut file: &File, source: &mut impl Read, record: &Record) -> io::Result<()> {
    let size = record.size;
    let (mut left, mut buffer) = (size, vec![0; BUFFER_BYTES.min(size as usize)]);
    while left > 0 {
        let chunk = &mut buffer[..BUFFER_BYTES.min(left as usize)];
        source.read_exact(chunk)?;
        if record.is_sparse && chunk.iter().all(|it| *it == 0) {
            file.seek(SeekFrom::Current(chunk.len() as i64))?;
        } else {
            file.write_all(chunk)?;
        }
        left -= chunk.len() as u64;
    }
    file.set_len(size)
}
