//! The sandbox's ports: which are listened on, and tunnels to them.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix;
use std::{fs, thread};

use super::wire::Line;

const LISTEN: &str = "0A";
const BUFFER_BYTES: usize = 256 * 1024;

/// Read from the kernel, since some servers end with their first client, or count failed logins.
pub fn listening() -> Vec<SocketAddr> {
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
    stream.set_nodelay(true)?;
    Ok(OwnedFd::from(stream).into())
}

/// Such a Unix socket has no file. Like a port, it belongs to the network namespace.
pub fn dial_abstract(name: &[u8]) -> io::Result<Line> {
    Line::connect_addr(&unix::net::SocketAddr::from_abstract_name(name)?)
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
