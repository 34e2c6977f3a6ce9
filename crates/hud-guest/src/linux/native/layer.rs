//! Copying what a running sandbox has changed into a layer, for other sandboxes to lie on.
//!
//! The first layer is all of its overlay's upper folder, and each later one what has changed since.
//! The agent's processes go on meanwhile, so each path starts from an open folder and follows no link.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use crate::linux::changes::modified_at;
use crate::linux::limits::changed_at;
use crate::linux::removal::remove_tree;
use crate::linux::sys;

const OPAQUE: &[u8] = b"user.overlay.opaque";
const WHITEOUT: u32 = 0o020_000;
const MOST_DEPTH: usize = 400;

/// One entry of the upper folder, as the layers so far have it.
#[derive(Default)]
struct Seen {
    /// Its inode and its time of change, unless that was too recent to tell a later one from it.
    stamp: Option<(u64, i64)>,
    /// For a folder, whether it hides what lies under it, and its entries.
    folder: Option<(bool, HashMap<OsString, Seen>)>,
}

pub struct Layers {
    upper: PathBuf,
    saved: Option<Seen>,
}

impl Layers {
    pub fn of(upper: PathBuf) -> Self {
        Self { upper, saved: None }
    }

    /// Makes a layer at `path`, to lie on the earlier ones unless it is to be `whole`.
    pub fn save(&mut self, path: &Path, is_whole: bool) -> io::Result<()> {
        let mut copy = Copy { began: sys::file_time(), linked: HashMap::new() };
        let before = self.saved.as_ref().filter(|_| !is_whole);
        match copy.entry(&self.upper, path, before, 0) {
            Ok(seen) => self.saved = Some(seen),
            Err(error) => return remove_tree(path).and(Err(error)),
        }
        Ok(())
    }
}

/// Makes an empty upper folder. An overlay's root has that one's mode and owner, and no layer's.
pub fn make_upper(upper: &Path, layers: &str) -> io::Result<()> {
    fs::create_dir(upper)?;
    // An image's own layers are under `l`.
    match layers.split(':').next().filter(|it| !it.starts_with("l/")).map(Path::new) {
        Some(saved) => finish(saved, upper, &saved.metadata()?),
        None => Ok(()),
    }
}

struct Copy {
    began: i64,
    /// The first copy of each file that has several names.
    linked: HashMap<u64, PathBuf>,
}

impl Copy {
    fn entry(
        &mut self,
        from: &Path,
        to: &Path,
        before: Option<&Seen>,
        depth: usize,
    ) -> io::Result<Seen> {
        let status = from.symlink_metadata()?;
        let stamp = Some((status.ino(), changed_at(&status))).filter(|it| it.1 < self.began);
        let is_same = stamp.is_some() && before.is_some_and(|it| it.stamp == stamp);
        if status.is_dir() {
            let folder = self.folder(from, to, before, depth)?;
            // It stays if anything was put in it.
            if !(is_same && depth > 0 && fs::remove_dir(to).is_ok()) {
                finish(from, to, &status)?;
            }
            return Ok(Seen { stamp, folder: Some(folder) });
        }
        if !is_same {
            self.file(from, to, &status)?;
        }
        Ok(Seen { stamp, folder: None })
    }

    fn folder(
        &mut self,
        from: &Path,
        to: &Path,
        before: Option<&Seen>,
        depth: usize,
    ) -> io::Result<(bool, HashMap<OsString, Seen>)> {
        if depth > MOST_DEPTH {
            return Err(io::Error::other(format!("it has folders over {MOST_DEPTH} deep")));
        }
        let opened = sys::open_unnoticed(from, sys::O_DIRECTORY)?;
        let inside = PathBuf::from(format!("/proc/self/fd/{}/", opened.as_raw_fd()));
        let is_opaque = sys::attributes(&inside)?.iter().any(|it| it.0 == OPAQUE && it.1 == b"y");
        let earlier = before.and_then(|it| it.folder.as_ref());
        let known = earlier.filter(|it| it.0 == is_opaque).map(|it| &it.1);
        fs::create_dir(to)?;
        if known.is_none() && (is_opaque || earlier.is_some()) {
            sys::set_attribute(to, OPAQUE, Some(b"y"))?;
        }
        let mut entries = HashMap::new();
        for name in inside.read_dir()?.flatten().map(|it| it.file_name()) {
            let (target, before) = (to.join(&name), known.and_then(|it| it.get(&name)));
            match self.entry(&inside.join(&name), &target, before, depth + 1) {
                Ok(seen) => drop(entries.insert(name, seen)),
                Err(error) if has_gone(&error) => remove_tree(&target)?,
                Err(error) => return Err(error),
            }
        }
        for name in
            known.into_iter().flat_map(HashMap::keys).filter(|it| !entries.contains_key(*it))
        {
            sys::make_node(&to.join(name), WHITEOUT)?;
        }
        Ok((is_opaque, entries))
    }

    fn file(&mut self, from: &Path, to: &Path, status: &Metadata) -> io::Result<()> {
        if status.is_symlink() {
            symlink(from.read_link()?, to)?;
        } else if !status.is_file() {
            sys::make_node(to, status.mode())?;
        } else if let Some(first) = self.linked.get(&status.ino()).filter(|_| status.nlink() > 1) {
            return fs::hard_link(first, to);
        } else {
            copy_bytes(
                &sys::open_unnoticed(from, sys::O_NONBLOCK)?,
                &File::create_new(to)?,
                status,
            )?;
            self.linked.extend((status.nlink() > 1).then(|| (status.ino(), to.into())));
        }
        finish(from, to, status)
    }
}

fn has_gone(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || error.raw_os_error() == Some(sys::ELOOP)
}

/// Holes stay holes, and room that was set aside, which reads as a hole, stays so.
fn copy_bytes(mut source: &File, mut sink: &File, status: &Metadata) -> io::Result<()> {
    let (mut offset, mut copied, size) = (0, 0, status.size());
    while let Some((start, end)) = sys::next_data(source, offset).filter(|it| it.0 < size) {
        source.seek(SeekFrom::Start(start))?;
        sink.seek(SeekFrom::Start(start))?;
        copied += io::copy(&mut source.take(end.min(size) - start), &mut sink)?;
        offset = end;
    }
    if copied < size && status.blocks() * 512 >= size {
        sys::allocate(sink, size);
    }
    sink.set_len(size)
}

/// In this order, since a new owner clears special bits and capabilities.
fn finish(from: &Path, to: &Path, status: &Metadata) -> io::Result<()> {
    lchown(to, Some(status.uid()), Some(status.gid()))?;
    if !status.is_symlink() {
        fs::set_permissions(to, Permissions::from_mode(status.mode()))?;
    }
    for (name, value) in sys::attributes(from)? {
        let is_overlays =
            name.starts_with(b"user.overlay.") && !name.starts_with(b"user.overlay.overlay.");
        if !is_overlays && !name.starts_with(b"security.selinux") {
            sys::set_attribute(to, &name, Some(&value))?;
        }
    }
    sys::set_modified(to, modified_at(status))
}
