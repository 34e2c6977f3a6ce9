//! Binding, accepting and dialling, for the listener and the forwarder alike.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Write};
use std::mem;
use std::net::{Shutdown, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::runtime::Lease;
use crate::{Endpoint, process};

const BACKLOG: i32 = 4096;
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(20);
/// After this many connections have gone, their memory is worth handing back.
const CROWD: usize = 256;

thread_local! {
    /// Given up when descriptors run out, so that a waiting client can be turned away.
    static SPARE: RefCell<Option<File>> = const { RefCell::new(None) };
}

/// Binds the first of the host's addresses that works, IPv4 before IPv6.
pub(crate) fn bind(host: &str, port: u16) -> io::Result<std::net::TcpListener> {
    let mut addresses: Vec<_> = (host, port).to_socket_addrs()?.collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let mut outcome = Err(io::Error::other("the host has no address"));
    for address in addresses {
        outcome = bind_address(address);
        if !matches!(&outcome, Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable) {
            break;
        }
    }
    outcome
}

fn bind_address(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

pub(crate) async fn dial((host, port): &Endpoint) -> io::Result<TcpStream> {
    let stream = timeout(DIAL_TIMEOUT, TcpStream::connect((host.as_str(), *port))).await??;
    if let Ok(peer) = stream.peer_addr() {
        tune(&stream, peer);
    }
    Ok(stream)
}

/// Failing here means that the peer has already gone, which the first read reports.
fn tune(stream: &TcpStream, peer: SocketAddr) {
    let socket = SockRef::from(stream);
    let _ = socket.set_tcp_nodelay(true);
    // On the loopback or a container's bridge there is no congestion to control, and BBR would pace
    // the stream with a timer.
    #[cfg(target_os = "linux")]
    if peer.ip().is_loopback() || is_near_with_bbr(&socket) {
        let _ = socket.set_tcp_congestion(b"reno");
    }
    if !peer.ip().is_loopback() {
        let probes = TcpKeepalive::new().with_time(Duration::from_secs(60));
        let _ = socket.set_tcp_keepalive(&probes.with_interval(Duration::from_secs(15)));
    }
}

/// Whether the handshake took less than crossing a network does.
#[cfg(target_os = "linux")]
fn is_near_with_bbr(socket: &Socket) -> bool {
    use std::os::fd::AsRawFd;
    const NEAR_MICROSECONDS: u32 = 200;
    let mut size = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: all zeros are a valid `tcp_info`, and the call is given its size.
    let round_trip = unsafe {
        let mut info: libc::tcp_info = mem::zeroed();
        let value = (&raw mut info).cast();
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, value, &mut size);
        info.tcpi_rtt
    };
    (1..NEAR_MICROSECONDS).contains(&round_trip)
        && socket.tcp_congestion().is_ok_and(|it| it.starts_with(b"bbr"))
}

/// A port that is being served. Dropping it closes the port at once, and its connections promptly.
pub(crate) struct Service {
    listener: Weak<TcpListener>,
    stop: Option<oneshot::Sender<()>>,
    lease: Lease,
}

impl Service {
    /// Serves each connection in a task of its own.
    /// `turn_away` gives the last words for a client that there is no descriptor for.
    pub(crate) fn start<F>(
        listener: std::net::TcpListener,
        serve: impl Fn(TcpStream) -> F + Send + 'static,
        turn_away: impl Fn() -> Vec<u8> + Send + Sync + 'static,
    ) -> io::Result<Self>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let lease = Lease::new()?;
        let worker = lease.handle().clone();
        let _context = worker.enter();
        let listener = Arc::new(TcpListener::from_std(listener)?);
        let (stop, mut stopped) = oneshot::channel();
        let service = Self { listener: Arc::downgrade(&listener), stop: Some(stop), lease };
        tokio::spawn(async move {
            SPARE.with_borrow_mut(|spare| *spare = spare.take().or_else(spare_descriptor));
            let (mut connections, mut peak) = (JoinSet::new(), 0);
            loop {
                tokio::select! {
                    _ = &mut stopped => break,
                    Some(_) = connections.join_next() => {
                        if peak >= CROWD && connections.len() <= peak / 16 {
                            process::release_freed_memory();
                            peak = connections.len();
                        }
                    }
                    stream = accept(&listener, &turn_away) => {
                        connections.spawn(serve(stream));
                        peak = peak.max(connections.len());
                    }
                }
            }
        });
        Ok(service)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if self.lease.is_inherited() {
            return mem::forget(self.stop.take());
        }
        self.stop = None;
        // Linux stops listening on `shutdown`, which spares each rollout a wait for the worker.
        let is_listening =
            |it: Arc<TcpListener>| SockRef::from(&*it).shutdown(Shutdown::Both).is_err();
        while self.listener.upgrade().is_some_and(is_listening) {
            std::thread::sleep(Duration::from_micros(50));
        }
    }
}

async fn accept(listener: &TcpListener, turn_away: impl Fn() -> Vec<u8>) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                tune(&stream, peer);
                return stream;
            }
            Err(error) if process::is_out_of_descriptors(&error) && shed(listener, &turn_away) => {
                tokio::task::yield_now().await;
            }
            Err(_) => sleep(PAUSE_AFTER_ERROR).await,
        }
    }
}

/// Turns one waiting client away, and says whether there was one.
fn shed(listener: &TcpListener, turn_away: impl Fn() -> Vec<u8>) -> bool {
    SPARE.set(None);
    let accepted = SockRef::from(listener).accept().map(|(mut client, _)| {
        // Closing over unread bytes sends a reset, which can overtake the reply.
        let _ = client.set_nonblocking(true);
        let _ = client.read(&mut [0; 4096]);
        let _ = client.write(&turn_away());
    });
    SPARE.set(spare_descriptor());
    accepted.is_ok()
}

fn spare_descriptor() -> Option<File> {
    File::open("/dev/null").ok()
}
