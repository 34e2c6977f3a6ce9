//! Keeping the image's servers to the container's loopback.
//!
//! One that listens on every address, as a VNC server with no password often does, would be open to
//! the other containers and to every user of the engine's machine. Routing rules forbid its replies
//! to leave. Outgoing connections use the ports between the two ranges, and so still work.

use std::{fs, io};

use super::netlink::{self, ACKNOWLEDGE, CREATE, IPV4, IPV6, REQUEST, TCP, UDP, attribute};
use super::sys;

const NEW_RULE: u16 = 32;
const PROHIBIT: u8 = 8;
const FROM_INTERFACE: u16 = 3;
const PRIORITY: u16 = 6;
const PROTOCOL: u16 = 22;
const SOURCE_PORTS: u16 = 23;
/// The last port, which no rule can cover, is the guest's.
const LAST_FENCED: u16 = u16::MAX - 1;

pub fn raise() -> io::Result<()> {
    // An older kernel would ignore the ports of a rule, and forbid everything.
    if numbers_in("/proc/sys/kernel/osrelease")? < (4, 17) {
        return Err(io::Error::other("it takes Linux 4.17"));
    }
    let (low, high) = numbers_in("/proc/sys/net/ipv4/ip_local_port_range")?;
    let ranges = [(1, low.saturating_sub(1)), (high.saturating_add(1), LAST_FENCED)];
    let mut kernel = sys::routing_socket()?;
    for ports in ranges.into_iter().filter(|(first, last)| first <= last) {
        for protocol in [TCP, UDP] {
            netlink::exchange(&mut kernel, &rule(IPV4, protocol, ports))?;
            // Many kernels and most containers have no IPv6.
            let _ = netlink::exchange(&mut kernel, &rule(IPV6, protocol, ports));
        }
    }
    Ok(())
}

fn numbers_in(path: &str) -> io::Result<(u16, u16)> {
    let text = fs::read_to_string(path)?;
    let mut numbers = text.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok());
    numbers.next().zip(numbers.next()).ok_or_else(|| io::Error::other(format!("{path} is odd")))
}

/// Rule 0, which stays ahead of this one, delivers to the container's own addresses.
fn rule(family: u8, protocol: u8, (first, last): (u16, u16)) -> Vec<u8> {
    let body = [
        vec![family, 0, 0, 0, 0, 0, 0, PROHIBIT, 0, 0, 0, 0],
        attribute(PRIORITY, &1u32.to_ne_bytes()),
        attribute(FROM_INTERFACE, b"lo\0"),
        attribute(PROTOCOL, &[protocol]),
        attribute(SOURCE_PORTS, &[first.to_ne_bytes(), last.to_ne_bytes()].concat()),
    ];
    netlink::message(NEW_RULE, REQUEST | ACKNOWLEDGE | CREATE, &body.concat())
}
