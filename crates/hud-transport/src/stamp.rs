//! A summary of a folder that changes whenever anything in it does. No file is read for it.

use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// What `stamp` found.
#[derive(Default)]
pub struct Stamp {
    /// A hash of every entry's name and status. It is the same in every process of one build.
    pub digest: u64,
    /// The latest time at which an entry changed, in nanoseconds since 1970.
    pub changed_at: i128,
    pub entries: u64,
    pub bytes: u64,
}

/// Looks at a folder and all that is under it. Links in it are not followed.
pub fn stamp(root: &Path) -> io::Result<Stamp> {
    let (mut stamp, mut hasher) = (Stamp::default(), DefaultHasher::new());
    add(&fs::metadata(root)?, &mut stamp, &mut hasher);
    let mut folders = vec![root.to_path_buf()];
    while let Some(folder) = folders.pop() {
        folder.hash(&mut hasher);
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            let status = entry.metadata()?;
            entry.file_name().hash(&mut hasher);
            add(&status, &mut stamp, &mut hasher);
            if status.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    Ok(Stamp { digest: hasher.finish(), ..stamp })
}

fn add(status: &Metadata, stamp: &mut Stamp, hasher: &mut DefaultHasher) {
    [status.dev(), status.ino(), status.size(), status.mode().into()].hash(hasher);
    [status.ctime(), status.ctime_nsec(), status.mtime(), status.mtime_nsec()].hash(hasher);
    let changed_at = i128::from(status.ctime()) * 1_000_000_000 + i128::from(status.ctime_nsec());
    stamp.changed_at = stamp.changed_at.max(changed_at);
    stamp.entries += 1;
    stamp.bytes = stamp.bytes.saturating_add(status.size());
}
