//! Moving bytes both ways between two sockets.
//!
//! A tunnel that carries bulk moves to a thread of its own kind, and comes back when it no longer
//! does. So a keystroke never waits behind another tunnel's frame, and the main thread, which
//! mostly sleeps, is one that the kernel wakes promptly.

use std::cell::RefCell;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::task::{JoinSet, yield_now};

use crate::busy_poll;
use crate::flow::{BULK_BYTES, Broken, Flow, Passage};
use crate::link::Link;
use crate::meter::{Gauge, Meter};
use crate::pipe::Pool;
use crate::runtime::bulk_worker;
use crate::tls::Session;

/// So many bytes in large reads, with no small one between, send a tunnel to a bulk thread.
const BYTES_TO_LEAVE: usize = 256 * 1024;
/// So many small reads, with no large one between, bring it back.
const READS_TO_RETURN: usize = 64;
/// After moving this much, a tunnel lets the others on its thread have a turn. It is more than a
/// frame, because bytes that wait for another turn drop out of the processor's cache.
const BYTES_PER_TURN: usize = 16 * 1024 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RelayMode {
    /// Splice bulk transfers where the system can, which is on Linux.
    Splice,
    /// Always copy.
    Copy,
}

thread_local! {
    /// The pipes close when the last tunnel leaves the bulk lane.
    static PIPES: RefCell<Weak<Pool>> = const { RefCell::new(Weak::new()) };
}

fn shared_pipes() -> Arc<Pool> {
    let pipes = PIPES.with_borrow(Weak::upgrade).unwrap_or_default();
    PIPES.set(Arc::downgrade(&pipes));
    pipes
}

/// Relays until both directions end. The left one leads to the tunnel's other end.
pub(crate) async fn relay(left: Link, right: TcpStream, mode: RelayMode, meter: Arc<Meter>) {
    let direction = |early| Direction { flow: Flow::new(early), end: None };
    let mut tunnel = Tunnel {
        meter,
        sockets: [left.socket, right],
        flows: [left.unread, Vec::new()].map(direction),
        tls: left.tls.map(Mutex::new),
    };
    while tunnel.relay(Lane::Main, None).await == Stop::ChangeLane {
        match Box::pin(tunnel.visit_bulk_lane(mode)).await {
            Ok(Some(returned)) => tunnel = returned,
            Ok(None) | Err(_) => break,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Lane {
    Main,
    Bulk,
}

#[derive(PartialEq)]
enum Stop {
    Ended,
    ChangeLane,
}

struct Direction {
    flow: Flow,
    end: Option<Result<(), Broken>>,
}

/// Each direction reads from the socket of the same index.
struct Tunnel<Socket = TcpStream> {
    sockets: [Socket; 2],
    flows: [Direction; 2],
    meter: Arc<Meter>,
    /// That of the left socket.
    tls: Option<Mutex<Box<Session>>>,
}

impl Tunnel {
    async fn relay(&mut self, lane: Lane, pipes: Option<&Arc<Pool>>) -> Stop {
        let traffic = Traffic { lane, evidence: AtomicUsize::new(0) };
        loop {
            let ([left, right], [rightward, leftward]) = (&mut self.sockets, &mut self.flows);
            match (rightward.end, leftward.end) {
                (Some(Ok(())), Some(Ok(()))) => return Stop::Ended,
                // A socket that takes no more may still have its last words to be read,
                // so a broken sink waits for the other direction.
                (Some(Err(Broken::Source)), _)
                | (_, Some(Err(Broken::Source)))
                | (Some(_), Some(_)) => {
                    Box::pin(async { tokio::join!(reset(left), reset(right)) }).await;
                    return Stop::Ended;
                }
                _ => {}
            }
            let ((from_left, to_left), (from_right, to_right)) = (left.split(), right.split());
            let Meter { gauges: [inward, outward], cut } = &*self.meter;
            let (from_afar, to_afar) = match &self.tls {
                Some(session) => (Passage::Opening(session), Passage::Sealing(session)),
                None => (Passage::Plain(pipes), Passage::Plain(pipes)),
            };
            let stop = tokio::select! {
                biased;
                stop = rightward.pump(from_left, to_right, from_afar, &traffic, inward) => stop,
                stop = leftward.pump(from_right, to_left, to_afar, &traffic, outward) => stop,
                () = cut.notified() => {
                    rightward.end = Some(Err(Broken::Source));
                    Stop::Ended
                }
            };
            if stop == Stop::ChangeLane {
                return stop;
            }
        }
    }

    /// Gives the tunnel back unless it ended there.
    async fn visit_bulk_lane(self, mode: RelayMode) -> io::Result<Option<Self>> {
        let Some(worker) = bulk_worker() else { return Ok(Some(self)) };
        let leaving = self.convert(TcpStream::into_std)?;
        // In a set, which cancels the visit if this task is cancelled.
        let mut visit = JoinSet::new();
        let pipes = (mode == RelayMode::Splice).then(shared_pipes);
        let work = async move {
            let mut tunnel = leaving.convert(TcpStream::from_std)?;
            match tunnel.relay(Lane::Bulk, pipes.as_ref()).await {
                Stop::ChangeLane => tunnel.convert(TcpStream::into_std).map(Some),
                Stop::Ended => Ok(None),
            }
        };
        visit.spawn_on(work, &worker.handle);
        let returning = visit.join_next().await.expect("the set has one task")??;
        returning.map(|tunnel| tunnel.convert(TcpStream::from_std)).transpose()
    }
}

impl<Socket> Tunnel<Socket> {
    /// A socket is registered with one thread's reactor at a time.
    fn convert<Other>(self, convert: fn(Socket) -> io::Result<Other>) -> io::Result<Tunnel<Other>> {
        let Self { sockets: [left, right], flows, meter, tls } = self;
        Ok(Tunnel { sockets: [convert(left)?, convert(right)?], flows, meter, tls })
    }
}

impl Direction {
    async fn pump(
        &mut self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        passage: Passage<'_>,
        traffic: &Traffic,
        gauge: &Gauge,
    ) -> Stop {
        if self.end.is_some() {
            return std::future::pending().await;
        }
        let mut burst = 0;
        loop {
            match self.flow.step(&mut from, &mut to, passage, gauge).await {
                Ok(size @ 1..) if traffic.is_in_wrong_lane(size) => return Stop::ChangeLane,
                Ok(1..BULK_BYTES) if traffic.lane == Lane::Main => busy_poll::note_message(),
                Ok(size @ 1..) => burst += size,
                ended => {
                    gauge.set_held(ended.is_err());
                    gauge.end();
                    self.end = Some(ended.map(drop));
                    return Stop::Ended;
                }
            }
            if burst >= BYTES_PER_TURN {
                burst = 0;
                yield_now().await;
            }
        }
    }
}

/// What both directions have carried lately.
struct Traffic {
    lane: Lane,
    evidence: AtomicUsize,
}

impl Traffic {
    fn is_in_wrong_lane(&self, size: usize) -> bool {
        let earlier = self.evidence.load(Relaxed);
        let (evidence, enough) = match (self.lane, size >= BULK_BYTES) {
            (Lane::Main, true) => (earlier + size, BYTES_TO_LEAVE),
            (Lane::Bulk, false) => (earlier + 1, READS_TO_RETURN),
            _ => (0, usize::MAX),
        };
        self.evidence.store(evidence, Relaxed);
        evidence >= enough
    }
}

/// Has the socket close with a reset, so that a broken stream is not taken for a complete one.
/// A reset discards what is still queued, so the peer first gets a while to take that.
async fn reset(socket: &TcpStream) {
    for _ in 0..500 {
        if socket.peer_addr().is_err() || unsent_bytes(socket) == 0 {
            break;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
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
