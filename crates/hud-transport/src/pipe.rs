//! Kernel pipes, through which `splice(2)` moves bytes between sockets without copying them.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

const PIPE_BYTES: usize = 1024 * 1024;
/// A user who is over their quota of pipe memory gets tiny pipes, slower than copying.
const SMALLEST_USEFUL: usize = 128 * 1024;
/// The quota is 64 MiB by default, and the user's other programs need some of it.
const MAX_PIPES: usize = 24;
const FLAGS: SpliceFlags = SpliceFlags::NONBLOCK.union(SpliceFlags::MOVE);

struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
}

impl Pipe {
    fn open() -> Option<Self> {
        let (reader, writer) = pipe_with(PipeFlags::NONBLOCK | PipeFlags::CLOEXEC).ok()?;
        let granted = |size| fcntl_setpipe_size(&writer, size).is_ok_and(|got| got >= size);
        (granted(PIPE_BYTES) || granted(SMALLEST_USEFUL)).then_some(Self { reader, writer })
    }
}

/// Empty pipes. Having none to lend is an ordinary outcome: the caller copies instead.
#[derive(Default)]
pub(crate) struct Pool(Mutex<Stock>);

#[derive(Default)]
struct Stock {
    idle: Vec<Pipe>,
    lent: usize,
}

impl Pool {
    pub(crate) fn lend(self: &Arc<Self>) -> Option<Loan> {
        let mut stock = self.stock();
        if stock.lent == MAX_PIPES {
            return None;
        }
        let pipe = Some(stock.idle.pop().or_else(Pipe::open)?);
        stock.lent += 1;
        Some(Loan { pool: self.clone(), pipe, held: 0 })
    }

    fn stock(&self) -> MutexGuard<'_, Stock> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) struct Loan {
    pool: Arc<Pool>,
    pipe: Option<Pipe>,
    held: usize,
}

impl Loan {
    /// Takes what the socket has, without waiting. Zero means the end of the stream,
    /// and `Unsupported` that this kernel does not splice sockets, as some sandboxes don't.
    ///
    /// The pipe must be empty. A pipe fills by slots, and the `EAGAIN` of a full one would
    /// clear the socket's readiness while it still has data.
    pub(crate) fn fill(&mut self, from: &TcpStream) -> io::Result<usize> {
        debug_assert_eq!(self.held, 0);
        let writer = &self.pipe().writer;
        let take = || Ok(splice(from, None, writer, None, PIPE_BYTES, FLAGS)?);
        self.held = from.try_io(Interest::READABLE, take).map_err(|error| {
            let is_refused =
                matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOSYS | libc::EPERM));
            if is_refused { io::ErrorKind::Unsupported.into() } else { error }
        })?;
        Ok(self.held)
    }

    /// What is not yet written when this is cancelled stays in the pipe.
    pub(crate) async fn drain(&mut self, to: &TcpStream) -> io::Result<()> {
        while self.held > 0 {
            let (reader, held) = (&self.pipe().reader, self.held);
            let give = || Ok(splice(reader, None, to, None, held, FLAGS)?);
            self.held -= to.async_io(Interest::WRITABLE, give).await?;
        }
        Ok(())
    }

    fn pipe(&self) -> &Pipe {
        self.pipe.as_ref().expect("a loan has its pipe until it is dropped")
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut stock = self.pool.stock();
        stock.lent -= 1;
        // Bytes left in a pipe would come out in someone else's tunnel.
        if self.held == 0 {
            stock.idle.extend(self.pipe.take());
        }
    }
}
