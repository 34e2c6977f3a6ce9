//! Binding, accepting and dialling, for the listener and the forwarder alike.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::runtime::Shutdown;
use crate::{Endpoint, process};

const BACKLOG: i32 = 4096;
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(20);
/// After this many connections have gone, their memory is worth handing back.
const CROWD: usize = 256;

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
    tune(&stream);
    Ok(stream)
}

/// Failing here means that the peer has already gone, which the first read reports.
fn tune(stream: &TcpStream) {
    let probes = TcpKeepalive::new()
        .with_time(Duration::from_secs(60))
        .with_interval(Duration::from_secs(15));
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(stream).set_tcp_keepalive(&probes);
}

pub(crate) struct Acceptor {
    listener: TcpListener,
    /// Given up when descriptors run out, so that a waiting client can be turned away.
    spare: Option<File>,
}

impl Acceptor {
    pub(crate) fn new(listener: std::net::TcpListener) -> io::Result<Self> {
        let listener = TcpListener::from_std(listener)?;
        Ok(Self { listener, spare: spare_descriptor() })
    }

    /// Serves each connection in a task of its own, and ends them all at shutdown.
    /// `turn_away` gives the last words for a client that there is no descriptor for.
    pub(crate) async fn run<F>(
        mut self,
        mut shutdown: Shutdown,
        serve: impl Fn(TcpStream) -> F,
        turn_away: impl Fn() -> Vec<u8>,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut connections = JoinSet::new();
        let mut peak = 0;
        loop {
            tokio::select! {
                _ = &mut shutdown => break,
                Some(_) = connections.join_next() => {
                    if peak >= CROWD && connections.len() <= peak / 16 {
                        process::release_freed_memory();
                        peak = connections.len();
                    }
                }
                stream = self.accept(&turn_away) => {
                    connections.spawn(serve(stream));
                    peak = peak.max(connections.len());
                }
            }
        }
        drop(self);
        connections.shutdown().await;
    }

    async fn accept(&mut self, turn_away: impl Fn() -> Vec<u8>) -> TcpStream {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) => {
                    tune(&stream);
                    return stream;
                }
                Err(error) if process::is_out_of_descriptors(&error) && self.shed(&turn_away) => {
                    tokio::task::yield_now().await;
                }
                Err(_) => sleep(PAUSE_AFTER_ERROR).await,
            }
        }
    }

    /// Turns one waiting client away, and says whether there was one.
    fn shed(&mut self, turn_away: impl Fn() -> Vec<u8>) -> bool {
        self.spare = None;
        let accepted = SockRef::from(&self.listener).accept().map(|(mut client, _)| {
            // Closing over unread bytes sends a reset, which can overtake the reply.
            let _ = client.set_nonblocking(true);
            let _ = client.read(&mut [0; 4096]);
            let _ = client.write(&turn_away());
        });
        self.spare = spare_descriptor();
        accepted.is_ok()
    }
}

fn spare_descriptor() -> Option<File> {
    File::open("/dev/null").ok()
}
