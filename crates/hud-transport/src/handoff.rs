//! The queue through which control connections reach Python, with no call into it.

use std::io::{self, Read, Write};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

use tokio::sync::OwnedSemaphorePermit;

pub struct ControlConnection {
    /// In non-blocking mode. With TLS it is a Unix socket, to which the plain text is relayed.
    pub socket: OwnedFd,
    /// What has been read from it, starting with the first frame.
    pub unread: Vec<u8>,
    /// Its place under the connection limit, to be dropped when it closes. A relay keeps its own.
    pub permit: Option<OwnedSemaphorePermit>,
}

pub(crate) struct Handoff {
    queue: Mutex<Vec<ControlConnection>>,
    ringer: UnixStream,
    bell: UnixStream,
}

impl Handoff {
    pub(crate) fn new() -> io::Result<Self> {
        let (ringer, bell) = UnixStream::pair()?;
        ringer.set_nonblocking(true)?;
        bell.set_nonblocking(true)?;
        Ok(Self { queue: Mutex::default(), ringer, bell })
    }

    pub(crate) fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    // The bell holds one byte exactly while the queue is not empty, so neither call can block.

    pub(crate) fn push(&self, connection: ControlConnection) {
        let mut queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        if queue.is_empty() {
            let _ = (&self.ringer).write(&[0]);
        }
        queue.push(connection);
    }

    pub(crate) fn take(&self) -> Vec<ControlConnection> {
        let mut queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = (&self.bell).read(&mut [0]);
        mem::take(&mut queue)
    }
}
