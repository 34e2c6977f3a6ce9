//! The sandbox's ports: which are listened on, and tunnels to them and from them.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, thread};

use super::netlink::{self, IPV4, IPV6, TCP};
use super::wire::Line;
use super::{names, sys};

const SOCKETS_BY_FAMILY: u16 = 20;
const LISTENING: u32 = 1 << 10;
const LISTEN: &str = "0A";
const BUFFER_BYTES: usize = 256 * 1024;
const DIAL_PATIENCE: Duration = Duration::from_secs(20);

/// The ports of the sandbox's loopback that the guest listens on, for servers outside.
#[derive(Default)]
pub struct Listeners(Mutex<BTreeMap<u16, Arc<TcpListener>>>);

impl Listeners {
    /// Opens the port, unless it is open already, and gives its number. With 0 it is a free one.
    pub fn open(&self, port: u16) -> io::Result<u16> {
        let mut open = self.all();
        if open.contains_key(&port) {
            return Ok(port);
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        open.insert(port, Arc::new(listener));
        Ok(port)
    }

    /// Closes the port, even while `accept` waits for it.
    pub fn close(&self, port: u16) {
        if let Some(Ok(listener)) = self.all().remove(&port).map(|it| it.try_clone()) {
            let _ = TcpStream::from(OwnedFd::from(listener)).shutdown(Shutdown::Both);
        }
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<u16, Arc<TcpListener>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a connection to the port, for as long as the host keeps `line` open.
    pub fn accept(&self, port: u16, line: &Line) -> io::Result<Line> {
        let listener = self.all().get(&port).cloned().ok_or(io::ErrorKind::NotConnected)?;
        while !sys::readable([line.as_raw_fd(), listener.as_raw_fd()], None)[0] {
            match listener.accept() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return as_line(outcome?.0),
            }
        }
        Err(io::ErrorKind::ConnectionAborted.into())
    }
}

/// Read from the kernel, since some servers end with their first client, or count failed logins.
pub fn listening() -> Vec<SocketAddr> {
    // The tables take milliseconds, since the kernel looks at every connection of the machine.
    listening_by(IPV4).map_or_else(
        |_| in_tables(),
        |four| [four, listening_by(IPV6).unwrap_or_default()].concat(),
    )
}

fn listening_by(family: u8) -> io::Result<Vec<SocketAddr>> {
    let request = [&[family, TCP, 0, 0][..], &LISTENING.to_ne_bytes(), &[0; 48]].concat();
    let message = netlink::message(SOCKETS_BY_FAMILY, netlink::REQUEST | netlink::DUMP, &request);
    let address = |reply: &Vec<u8>| {
        let (port, host) = (u16::from_be_bytes(*reply.get(4..)?.first_chunk()?), reply.get(8..)?);
        let host = if family == IPV4 {
            IpAddr::from(*host.first_chunk::<4>()?)
        } else {
            IpAddr::from(*host.first_chunk::<16>()?)
        };
        Some(SocketAddr::new(host, port))
    };
    Ok(netlink::exchange(&mut sys::diagnostic_socket()?, &message)?
        .iter()
        .filter_map(address)
        .collect())
}

/// For a kernel that was built without the module for that.
fn in_tables() -> Vec<SocketAddr> {
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].map(|it| fs::read_to_string(it).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).filter_map(listener_in).collect()
}

fn listener_in(line: &str) -> Option<SocketAddr> {
    let mut columns = line.split_whitespace();
    let (host, port) = columns.nth(1)?.split_once(':')?;
    if columns.nth(1)? != LISTEN {
        return None;
    }
    let mut bytes = Vec::new();
    for start in (0..host.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(host.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let host = <[u8; 4]>::try_from(&bytes[..])
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
    Some(SocketAddr::new(host.ok()?, u16::from_str_radix(port, 16).ok()?))
}

/// At whichever of the sandbox's addresses it is listened on.
pub fn dial(port: u16) -> io::Result<Line> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).or_else(|refusal| {
        let mut address = listening().into_iter().find(|it| it.port() == port).ok_or(refusal)?;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv6Addr::LOCALHOST.into());
        }
        TcpStream::connect(address)
    })?;
    as_line(stream)
}

/// At the first of a host's addresses that answers. The sandbox's own network rules apply.
pub fn dial_host(name: &str, port: u16, may_ask_dns: bool) -> io::Result<Line> {
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in names::addresses(name, may_ask_dns)? {
        outcome =
            outcome.or_else(|_| TcpStream::connect_timeout(&(address, port).into(), DIAL_PATIENCE));
    }
    as_line(outcome?)
}

fn as_line(stream: TcpStream) -> io::Result<Line> {
    stream.set_nodelay(true)?;
    Ok(OwnedFd::from(stream).into())
}

/// Such a Unix socket has no file. Like a port, it belongs to the network namespace.
pub fn dial_abstract(name: &[u8]) -> io::Result<Line> {
    Line::connect_addr(&unix::net::SocketAddr::from_abstract_name(name)?)
}

/// Joins each connection to a socket outside with one to a port inside. It never returns.
pub fn publish(outside: &TcpListener, port: u16) {
    for stream in outside.incoming() {
        let join = move || relay(&as_line(stream?)?, &dial(port)?);
        if thread::Builder::new().spawn(join).is_err() {
            thread::sleep(Duration::from_millis(10));
        }
    }
}

pub fn relay(one: &Line, other: &Line) -> io::Result<()> {
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || copy(one, other))?;
        copy(other, one);
        Ok(())
    })
}

fn copy(mut source: &Line, mut sink: &Line) {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        match source.read(&mut buffer) {
            Ok(0) => break,
            Ok(size) if sink.write_all(&buffer[..size]).is_ok() => {}
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // The sink may have replied before it closed, and the other thread is still to pass that on.
            Ok(_) => return,
            Err(_) => return drop(sink.shutdown(Shutdown::Both)),
        }
    }
    let _ = sink.shutdown(Shutdown::Write);
}
