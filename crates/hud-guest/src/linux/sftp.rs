//! SFTP version 3 (draft-ietf-secsh-filexfer-02), on standard input and output.
//!
//! It runs as a command does, as the shell's user, and the kernel resolves every path.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions, ReadDir};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{
    DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown, symlink,
};
use std::path::{self, Path, PathBuf};

use super::sys;
use super::wire::{self, Fields, string};

const MOST_PACKET_BYTES: usize = 8 * 1024 * 1024;
const MOST_READ_BYTES: u32 = 4 * 1024 * 1024;
const EXTENSIONS: [&str; 3] =
    ["posix-rename@openssh.com", "hardlink@openssh.com", "fsync@openssh.com"];

const INIT: u8 = 1;
const VERSION: u8 = 2;
const STATUS: u8 = 101;
const HANDLE: u8 = 102;
const DATA: u8 = 103;
const NAME: u8 = 104;
const ATTRIBUTES: u8 = 105;

type Reply = (u8, Vec<u8>);

pub fn serve(client_version: &str) -> io::Result<()> {
    // OpenSSH swapped the draft's arguments, and so does nearly every other client.
    let mut server =
        Server { is_link_first: client_version.contains("AsyncSSH"), ..Server::default() };
    let mut sink = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    while let Ok(packet) = wire::read_string(&mut io::stdin(), MOST_PACKET_BYTES) {
        let (&[kind, ref id @ ..], body) =
            packet.split_first_chunk::<5>().ok_or_else(wire::malformed)?;
        let reply = if kind == INIT {
            let offers = EXTENSIONS.map(|name| [string(name), string("1")].concat()).concat();
            [&[VERSION, 0, 0, 0, 3], &offers[..]].concat()
        } else {
            let (kind, body) =
                server.answer(kind, &mut Fields::new(body)).unwrap_or_else(|it| refusal(&it));
            [&[kind], &id[..], &body].concat()
        };
        sink.write_all(&string(reply))?;
    }
    Ok(())
}

#[derive(Default)]
struct Server {
    is_link_first: bool,
    files: HashMap<String, File>,
    folders: HashMap<String, ReadDir>,
    handles: u64,
}

impl Server {
    fn answer(&mut self, kind: u8, fields: &mut Fields) -> io::Result<Reply> {
        let first = fields.name()?;
        let (path, handle) = (Path::new(first), first.to_str().unwrap_or_default());
        match kind {
            3 => return self.open(path, fields),
            4 if self.folders.remove(handle).is_some() => {}
            4 => drop(self.files.remove(handle).ok_or_else(no_such_handle)?),
            5 => return read(self.file(handle)?, fields.wide_number()?, fields.number()?),
            6 => {
                let offset = fields.wide_number()?;
                self.file(handle)?.write_all_at(fields.bytes()?, offset)?;
            }
            7 => return Ok((ATTRIBUTES, attributes(&path.symlink_metadata()?))),
            8 => return Ok((ATTRIBUTES, attributes(&self.file(handle)?.metadata()?))),
            9 => Changes::read(fields)?.apply(path)?,
            10 => {
                let path = format!("/proc/self/fd/{}", self.file(handle)?.as_raw_fd());
                Changes::read(fields)?.apply(path.as_ref())?;
            }
            11 => {
                let handle = self.new_handle();
                self.folders.insert(handle.clone(), path.read_dir()?);
                return Ok((HANDLE, string(handle)));
            }
            12 => return Ok(list(self.folders.get_mut(handle).ok_or_else(no_such_handle)?)),
            13 => fs::remove_file(path)?,
            14 => {
                DirBuilder::new().mode(Changes::read(fields)?.mode.unwrap_or(0o777)).create(path)?
            }
            15 => fs::remove_dir(path)?,
            16 => return Ok(one_name(&resolved(&path::absolute(Path::new(".").join(path))?))),
            17 => return Ok((ATTRIBUTES, attributes(&path.metadata()?))),
            18 => match Path::new(fields.name()?) {
                new if new.symlink_metadata().is_ok() => {
                    return Err(ErrorKind::AlreadyExists.into());
                }
                new => fs::rename(path, new)?,
            },
            19 => return Ok(one_name(&path.read_link()?)),
            20 if self.is_link_first => symlink(fields.name()?, path)?,
            20 => symlink(path, fields.name()?)?,
            200 if handle == EXTENSIONS[0] => fs::rename(fields.name()?, fields.name()?)?,
            200 if handle == EXTENSIONS[1] => fs::hard_link(fields.name()?, fields.name()?)?,
            200 if handle == EXTENSIONS[2] => self.file(fields.text()?)?.sync_all()?,
            _ => return Err(ErrorKind::Unsupported.into()),
        }
        Ok(status(0, "OK"))
    }

    fn open(&mut self, path: &Path, fields: &mut Fields) -> io::Result<Reply> {
        // Append, create, truncate and exclusive, as the draft and as Linux number them.
        const FLAGS: [(u32, i32); 4] = [(4, 0o2000), (8, 0o100), (16, 0o1000), (32, 0o200)];
        let (wanted, changes) = (fields.number()?, Changes::read(fields)?);
        let flags: i32 = FLAGS.iter().filter(|it| wanted & it.0 != 0).map(|it| it.1).sum();
        let file = OpenOptions::new()
            .read(wanted & 3 != 2)
            .write(wanted & 2 != 0)
            // Opening a named pipe would otherwise hang the session.
            .custom_flags(flags | sys::O_NONBLOCK | sys::O_NOCTTY)
            .mode(changes.mode.unwrap_or(0o666))
            .open(path)?;
        let handle = self.new_handle();
        self.files.insert(handle.clone(), file);
        Ok((HANDLE, string(handle)))
    }

    fn new_handle(&mut self) -> String {
        self.handles += 1;
        self.handles.to_string()
    }

    fn file(&self, handle: &str) -> io::Result<&File> {
        self.files.get(handle).ok_or_else(no_such_handle)
    }
}

struct Changes {
    size: Option<u64>,
    owner: Option<(u32, u32)>,
    mode: Option<u32>,
    times: Option<(u32, u32)>,
}

impl Changes {
    fn read(fields: &mut Fields) -> io::Result<Self> {
        let flags = fields.number()?;
        let pair = |fields: &mut Fields| Ok::<_, io::Error>((fields.number()?, fields.number()?));
        Ok(Self {
            size: (flags & 1 != 0).then(|| fields.wide_number()).transpose()?,
            owner: (flags & 2 != 0).then(|| pair(fields)).transpose()?,
            mode: (flags & 4 != 0).then(|| fields.number().map(|it| it & 0o7777)).transpose()?,
            times: (flags & 8 != 0).then(|| pair(fields)).transpose()?,
        })
    }

    fn apply(&self, path: &Path) -> io::Result<()> {
        if let Some(size) = self.size {
            OpenOptions::new()
                .write(true)
                .custom_flags(sys::O_NONBLOCK)
                .open(path)?
                .set_len(size)?;
        }
        if let Some(mode) = self.mode {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        if let Some((accessed, modified)) = self.times {
            sys::set_times(path, accessed, modified)?;
        }
        self.owner.map_or(Ok(()), |(user, group)| chown(path, Some(user), Some(group)))
    }
}

fn read(file: &File, offset: u64, size: u32) -> io::Result<Reply> {
    let mut data = vec![0; size.min(MOST_READ_BYTES) as usize];
    Ok(match file.read_at(&mut data, offset)? {
        0 => status(1, "end of file"),
        size => (DATA, string(&data[..size])),
    })
}

fn list(folder: &mut ReadDir) -> Reply {
    let entries = folder.flatten().filter_map(|entry| {
        let (name, file) = (entry.file_name(), entry.metadata().ok()?);
        let line = [long_form(&file).as_bytes(), name.as_bytes()].concat();
        Some([string(name.as_bytes()), string(line), attributes(&file)].concat())
    });
    match entries.take(100).collect::<Vec<_>>() {
        names if names.is_empty() => status(1, "end of folder"),
        names => (NAME, [&(names.len() as u32).to_be_bytes()[..], &names.concat()].concat()),
    }
}

/// What `ls -l` puts before a name.
fn long_form(file: &Metadata) -> String {
    let kind = b"?pc?d?b?-?l?s???"[(file.mode() >> 12 & 15) as usize] as char;
    let letter =
        |(at, letter): (usize, char)| if file.mode() & (0o400 >> at) != 0 { letter } else { '-' };
    let mode: String = "rwxrwxrwx".char_indices().map(letter).collect();
    format!(
        "{kind}{mode} {:3} {:<8} {:<8} {:8} {} ",
        file.nlink(),
        file.uid(),
        file.gid(),
        file.size(),
        date(file.mtime())
    )
}

/// The month, day and time in UTC, as in `Mar 01 12:30`.
fn date(seconds: i64) -> String {
    const MONTHS: [&str; 12] =
        ["Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec", "Jan", "Feb"];
    // The calendar repeats every 400 years. Counted from March of year 0, a leap day ends its year.
    let day = (seconds.div_euclid(86_400) + 719_468).rem_euclid(146_097);
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    let (day, minutes) = (day - (153 * month + 2) / 5 + 1, seconds.rem_euclid(86_400) / 60);
    format!("{} {day:02} {:02}:{:02}", MONTHS[month as usize], minutes / 60, minutes % 60)
}

fn attributes(file: &Metadata) -> Vec<u8> {
    let rest = [file.uid(), file.gid(), file.mode(), file.atime() as u32, file.mtime() as u32];
    [&[0, 0, 0, 15][..], &file.size().to_be_bytes(), &rest.map(u32::to_be_bytes).concat()].concat()
}

/// Clients ask this of files that they are about to make.
fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolved(parent).join(name),
        _ => path.into(),
    })
}

fn one_name(path: &Path) -> Reply {
    let name = string(path.as_os_str().as_bytes());
    (NAME, [&[0, 0, 0, 1], &name[..], &name, &[0; 4]].concat())
}

fn refusal(error: &io::Error) -> Reply {
    let code = match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => 2,
        _ if error.raw_os_error() == Some(sys::ELOOP) => 2,
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => 3,
        ErrorKind::InvalidData => 5,
        ErrorKind::Unsupported => 8,
        _ => 4,
    };
    status(code, &wire::in_words(error))
}

fn status(code: u32, message: &str) -> Reply {
    (STATUS, [code.to_be_bytes().to_vec(), string(message), string("en")].concat())
}

fn no_such_handle() -> io::Error {
    io::Error::other("no such handle")
}
