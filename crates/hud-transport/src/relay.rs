//! Moving bytes both ways between two sockets.
//!
//! An idle tunnel holds no buffer and no pipe. Small messages are copied through a buffer
//! that the whole thread shares, and bulk is spliced. Nothing more is read until what was
//! read has been written, so a slow reader slows the writer.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind::WouldBlock};
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::task::yield_now;

/// A read of this size or more marks a bulk transfer.
const BULK_BYTES: usize = 16 * 1024;
const BUFFER_BYTES: usize = 256 * 1024;

thread_local! {
    static BUFFER: RefCell<Box<[MaybeUninit<u8>]>> = RefCell::new(Box::new_uninit_slice(BUFFER_BYTES));
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RelayMode {
    /// Splice bulk transfers where the system can, which is on Linux.
    Splice,
    /// Always copy.
    Copy,
}

pub(crate) struct Relay {
    #[cfg(target_os = "linux")]
    pipes: Option<crate::pipe::Pool>,
    tunnels: AtomicUsize,
}

/// Which of a direction's two sockets failed.
enum Broken {
    Source,
    Sink,
}

impl Relay {
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub(crate) fn new(mode: RelayMode) -> Self {
        Self {
            #[cfg(target_os = "linux")]
            pipes: (mode == RelayMode::Splice).then(Default::default),
            tunnels: AtomicUsize::new(0),
        }
    }

    /// Relays until both directions end, starting with the bytes already read for each socket.
    pub(crate) async fn run(
        &self,
        mut left: TcpStream,
        mut right: TcpStream,
        for_left: Vec<u8>,
        for_right: Vec<u8>,
    ) {
        self.tunnels.fetch_add(1, Relaxed);
        let is_clean = {
            let (from_left, to_left) = left.split();
            let (from_right, to_right) = right.split();
            let mut rightward = pin!(self.pump(from_left, to_right, for_right));
            let mut leftward = pin!(self.pump(from_right, to_left, for_left));
            let (first, other) = tokio::select! {
                biased;
                ended = &mut rightward => (ended, leftward),
                ended = &mut leftward => (ended, rightward),
            };
            match first {
                Err(Broken::Source) => false,
                // A socket that takes no more may still have its last words to be read.
                Ok(()) | Err(Broken::Sink) => other.await.and(first).is_ok(),
            }
        };
        if !is_clean {
            Box::pin(async { tokio::join!(reset(left), reset(right)) }).await;
        }
        if self.tunnels.fetch_sub(1, Relaxed) == 1 {
            #[cfg(target_os = "linux")]
            self.pipes.iter().for_each(crate::pipe::Pool::close_idle);
        }
    }

    async fn pump(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        early: Vec<u8>,
    ) -> Result<(), Broken> {
        to.write_all(&early).await.map_err(|_| Broken::Sink)?;
        drop(early);
        let mut is_bulk = false;
        loop {
            let moved = if is_bulk {
                self.move_bulk(&mut from, &mut to).await?
            } else {
                copy(&mut from, &mut to, BULK_BYTES).await?
            };
            if moved == 0 {
                return to.shutdown().await.map_err(|_| Broken::Sink);
            }
            if is_bulk && moved >= BULK_BYTES {
                // Let a waiting keystroke in another tunnel go before the next megabyte.
                yield_now().await;
            }
            is_bulk = moved >= BULK_BYTES;
        }
    }

    async fn move_bulk(
        &self,
        from: &mut ReadHalf<'_>,
        to: &mut WriteHalf<'_>,
    ) -> Result<usize, Broken> {
        #[cfg(target_os = "linux")]
        while let Some(pipes) = &self.pipes {
            let (source, sink) = (from.as_ref(), to.as_ref());
            poll_fn(|cx| source.poll_read_ready(cx)).await.map_err(|_| Broken::Source)?;
            let Some(mut pipe) = pipes.lend() else { break };
            match pipe.fill(source) {
                Ok(moved) => {
                    return pipe.drain(sink).await.map(|()| moved).map_err(|_| Broken::Sink);
                }
                Err(error) if error.kind() == WouldBlock => {}
                Err(error) if is_splice_refused(&error) => break,
                Err(_) => return Err(Broken::Source),
            }
        }
        copy(from, to, BUFFER_BYTES).await
    }
}

/// Some sandboxes and emulated kernels do not splice sockets.
#[cfg(target_os = "linux")]
fn is_splice_refused(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOSYS | libc::EPERM))
}

async fn copy(
    from: &mut ReadHalf<'_>,
    to: &mut WriteHalf<'_>,
    most: usize,
) -> Result<usize, Broken> {
    let mut unsent = Ok(Vec::new());
    let send = |bytes: &[u8]| {
        unsent = match to.try_write(bytes) {
            Ok(sent) => Ok(bytes[sent..].to_vec()),
            Err(error) if error.kind() == WouldBlock => Ok(bytes.to_vec()),
            Err(_) => Err(Broken::Sink),
        }
    };
    let moved = read_at_most(from, most, send).await.map_err(|_| Broken::Source)?;
    to.write_all(&unsent?).await.map_err(|_| Broken::Sink)?;
    Ok(moved)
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

/// Closes with a reset, so that a broken stream is not taken for a complete one.
/// A reset discards what is still queued, so the peer first gets a while to take that.
async fn reset(socket: TcpStream) {
    for _ in 0..500 {
        if socket.peer_addr().is_err() || unsent_bytes(&socket) == 0 {
            break;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let _ = SockRef::from(&socket).set_linger(Some(Duration::ZERO));
}

fn unsent_bytes(socket: &TcpStream) -> libc::c_int {
    use std::os::fd::AsRawFd;
    let mut count: libc::c_int = 0;
    #[cfg(target_os = "linux")]
    // SAFETY: the request writes one `c_int`.
    unsafe {
        libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut count);
    }
    #[cfg(target_os = "macos")]
    // SAFETY: the option is one `c_int`, and its size is given.
    unsafe {
        let mut size = size_of::<libc::c_int>() as libc::socklen_t;
        let value = (&raw mut count).cast();
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_NWRITE, value, &mut size);
    }
    count
}
