//! One direction of a tunnel.
//!
//! An idle flow holds no buffer and no pipe. Small messages are copied through a buffer that the
//! whole thread shares, and bulk is spliced. Nothing more is read until what was read has been
//! written, so a slow reader slows the writer. With TLS all is copied, and sizes are the plain text's.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, ready};

use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use crate::meter::Gauge;
use crate::pipe::{Loan, Pool};
use crate::tls::Session;

/// A read of this size or more marks a bulk transfer.
pub(crate) const BULK_BYTES: usize = 16 * 1024;
const BUFFER_BYTES: usize = 256 * 1024;

thread_local! {
    static BUFFER: RefCell<Box<[MaybeUninit<u8>]>> = RefCell::new(Box::new_uninit_slice(BUFFER_BYTES));
    static TRANSLATED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// What a flow does to its bytes. The two of a tunnel share one session.
#[derive(Clone, Copy)]
pub(crate) enum Passage<'a> {
    Plain(Option<&'a Arc<Pool>>),
    Opening(&'a Mutex<Box<Session>>),
    Sealing(&'a Mutex<Box<Session>>),
}

/// Which of a flow's two sockets failed.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Broken {
    Source,
    Sink,
}

/// What has been read and not yet written is kept here, so a step may be cancelled and lose nothing.
pub(crate) struct Flow {
    unsent: Vec<u8>,
    pipe: Option<Loan>,
    is_bulk: bool,
}

impl Flow {
    pub(crate) fn new(unsent: Vec<u8>) -> Self {
        Self { unsent, pipe: None, is_bulk: false }
    }

    /// Writes what is left of the last read, reads again, and gives the size of that read.
    /// At the end of the stream that is zero, and the end has been passed on.
    pub(crate) async fn step(
        &mut self,
        from: &mut ReadHalf<'_>,
        to: &mut WriteHalf<'_>,
        passage: Passage<'_>,
        gauge: &Gauge,
    ) -> Result<usize, Broken> {
        gauge.set_held(true);
        self.flush(to).await.map_err(|_| Broken::Sink)?;
        gauge.set_held(false);
        let size = match passage {
            Passage::Plain(Some(pipes)) if self.is_bulk => {
                match self.splice(from.as_ref(), pipes).await? {
                    Some(size) => size,
                    None => self.copy(from, to).await?,
                }
            }
            Passage::Plain(_) => self.copy(from, to).await?,
            Passage::Opening(session) => self.open(from, to, session).await?,
            Passage::Sealing(session) => self.seal(from, to, session).await?,
        };
        gauge.add(size);
        self.is_bulk = size >= BULK_BYTES;
        if size == 0 {
            to.shutdown().await.map_err(|_| Broken::Sink)?;
        }
        Ok(size)
    }

    async fn flush(&mut self, to: &mut WriteHalf<'_>) -> io::Result<()> {
        while !self.unsent.is_empty() {
            let sent = to.write(&self.unsent).await?;
            self.unsent = self.unsent.split_off(sent);
        }
        if let Some(pipe) = &mut self.pipe {
            pipe.drain(to.as_ref()).await?;
        }
        self.pipe = None;
        Ok(())
    }

    /// `None` when there is no pipe to be had.
    async fn splice(
        &mut self,
        from: &TcpStream,
        pipes: &Arc<Pool>,
    ) -> Result<Option<usize>, Broken> {
        loop {
            poll_fn(|cx| from.poll_read_ready(cx)).await.map_err(|_| Broken::Source)?;
            let Some(mut pipe) = pipes.lend() else { return Ok(None) };
            match pipe.fill(from) {
                Ok(size) => {
                    self.pipe = (size > 0).then_some(pipe);
                    return Ok(Some(size));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(None),
                Err(_) => return Err(Broken::Source),
            }
        }
    }

    async fn copy(&mut self, from: &mut ReadHalf<'_>, to: &WriteHalf<'_>) -> Result<usize, Broken> {
        let most = if self.is_bulk { BUFFER_BYTES } else { BULK_BYTES };
        let mut outcome = Ok(());
        let send = |bytes: &[u8]| outcome = self.send(bytes, to);
        let size = read_at_most(from, most, send).await.map_err(|_| Broken::Source)?;
        outcome.map(|()| size)
    }

    async fn open(
        &mut self,
        from: &mut ReadHalf<'_>,
        to: &WriteHalf<'_>,
        session: &Mutex<Box<Session>>,
    ) -> Result<usize, Broken> {
        while !lock(session).has_ended() {
            match self.translate(from, to, |wire, plain| lock(session).open(wire, plain)).await? {
                (0, _) => return Err(Broken::Source),
                (_, 0) => {}
                (_, size) => return Ok(size),
            }
        }
        Ok(0)
    }

    async fn seal(
        &mut self,
        from: &mut ReadHalf<'_>,
        to: &mut WriteHalf<'_>,
        session: &Mutex<Box<Session>>,
    ) -> Result<usize, Broken> {
        let seal = |plain: &[u8], wire: &mut Vec<u8>| lock(session).seal(plain, wire);
        let (size, _) = self.translate(from, to, seal).await?;
        if size == 0 {
            lock(session).close(&mut self.unsent).map_err(|_| Broken::Sink)?;
            self.flush(to).await.map_err(|_| Broken::Sink)?;
        }
        Ok(size)
    }

    /// Reads once, and sends what `change` makes of that. Gives the sizes of both.
    async fn translate(
        &mut self,
        from: &mut ReadHalf<'_>,
        to: &WriteHalf<'_>,
        change: impl Fn(&[u8], &mut Vec<u8>) -> io::Result<()>,
    ) -> Result<(usize, usize), Broken> {
        let mut outcome = Ok(0);
        let send = |bytes: &[u8]| {
            outcome = TRANSLATED.with_borrow_mut(|changed| {
                changed.clear();
                change(bytes, changed).map_err(|_| Broken::Source)?;
                self.send(changed, to).map(|()| changed.len())
            });
        };
        let size = read_at_most(from, BUFFER_BYTES, send).await.map_err(|_| Broken::Source)?;
        Ok((size, outcome?))
    }

    /// Writes what the socket takes at once, and keeps the rest.
    fn send(&mut self, bytes: &[u8], to: &WriteHalf<'_>) -> Result<(), Broken> {
        let sent = match to.try_write(bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            written => written.map_err(|_| Broken::Sink)?,
        };
        self.unsent = bytes[sent..].to_vec();
        Ok(())
    }
}

fn lock(session: &Mutex<Box<Session>>) -> MutexGuard<'_, Box<Session>> {
    session.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits for bytes, shows them to `consume`, and gives their count. Zero is the stream's end.
pub(crate) async fn read_with(
    from: &mut TcpStream,
    consume: impl FnMut(&[u8]),
) -> io::Result<usize> {
    read_at_most(from, BULK_BYTES, consume).await
}

fn read_at_most(
    from: &mut (impl AsyncRead + Unpin),
    most: usize,
    mut consume: impl FnMut(&[u8]),
) -> impl Future<Output = io::Result<usize>> {
    // Unlike `try_read`, `poll_read` takes a short read to mean drained, which saves a system call.
    poll_fn(move |cx| {
        BUFFER.with_borrow_mut(|buffer| {
            let mut buffer = ReadBuf::uninit(&mut buffer[..most]);
            ready!(Pin::new(&mut *from).poll_read(cx, &mut buffer))?;
            if !buffer.filled().is_empty() {
                consume(buffer.filled());
            }
            Poll::Ready(Ok(buffer.filled().len()))
        })
    })
}
