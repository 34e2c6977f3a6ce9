//! One direction of a tunnel.
//!
//! An idle flow holds no buffer and no pipe. Small messages are copied through a buffer that the
//! whole thread shares, and bulk is spliced. Nothing more is read until what was read has been
//! written, so a slow reader slows the writer.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};

use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use crate::meter::Gauge;
use crate::pipe::{Loan, Pool};

/// A read of this size or more marks a bulk transfer.
pub(crate) const BULK_BYTES: usize = 16 * 1024;
const BUFFER_BYTES: usize = 256 * 1024;

thread_local! {
    static BUFFER: RefCell<Box<[MaybeUninit<u8>]>> = RefCell::new(Box::new_uninit_slice(BUFFER_BYTES));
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
        pipes: Option<&Arc<Pool>>,
        gauge: &Gauge,
    ) -> Result<usize, Broken> {
        gauge.set_held(true);
        self.flush(to).await.map_err(|_| Broken::Sink)?;
        gauge.set_held(false);
        let spliced = match pipes {
            Some(pipes) if self.is_bulk => self.splice(from.as_ref(), pipes).await?,
            _ => None,
        };
        let size = match spliced {
            Some(size) => size,
            None => self.copy(from, to).await?,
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
        let send = |bytes: &[u8]| match to.try_write(bytes) {
            Ok(sent) => self.unsent = bytes[sent..].to_vec(),
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.unsent = bytes.to_vec(),
            Err(_) => outcome = Err(Broken::Sink),
        };
        let size = read_at_most(from, most, send).await.map_err(|_| Broken::Source)?;
        outcome.map(|()| size)
    }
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
