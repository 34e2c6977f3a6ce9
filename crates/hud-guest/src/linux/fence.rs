//! Keeping the image's servers to the container's loopback, and cutting the container off.
//!
//! One that listens on every address, as a VNC server with no password often does, would be open to
//! the other containers and to every user of the engine's machine. Routing rules forbid its replies
//! to leave. Outgoing connections use the ports between the two ranges, and so still work.

use std::fs;
use std::io::{self, Read, Write};
use std::path::Path;

use super::sys;

const IPV4: u8 = 2;
const IPV6: u8 = 10;
const TCP: u8 = 6;
const UDP: u8 = 17;
const NEW_RULE: u16 = 32;
const DELETE_RULE: u16 = 33;
const REQUEST_ACKNOWLEDGE: u16 = 5;
const CREATE: u16 = 0x400;
const LOOK_UP: u8 = 1;
const PROHIBIT: u8 = 8;
const MAIN_TABLE: u8 = 254;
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
            let fence = |family| rule(family, 1, PROHIBIT, Some(protocol), Some(ports));
            send(&mut kernel, NEW_RULE, &fence(IPV4))?;
            // Many kernels and most containers have no IPv6.
            let _ = send(&mut kernel, NEW_RULE, &fence(IPV6));
        }
    }
    Ok(())
}

/// Forbids every packet to leave but the guest's own replies, or allows them again.
pub fn set_cut_off(is_cut_off: bool) -> io::Result<()> {
    let mut rules = vec![
        rule(IPV4, 2, PROHIBIT, Some(TCP), Some((1, LAST_FENCED))),
        rule(IPV4, 3, LOOK_UP, Some(TCP), None),
        rule(IPV4, 4, PROHIBIT, None, None),
    ];
    if Path::new("/proc/net/if_inet6").exists() {
        rules.push(rule(IPV6, 2, PROHIBIT, None, None));
    }
    let mut kernel = sys::routing_socket()?;
    if is_cut_off {
        rules.iter().try_for_each(|it| send(&mut kernel, NEW_RULE, it))
    } else {
        rules.iter().rev().try_for_each(|it| send(&mut kernel, DELETE_RULE, it))
    }
}

fn numbers_in(path: &str) -> io::Result<(u16, u16)> {
    let text = fs::read_to_string(path)?;
    let mut numbers = text.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok());
    numbers.next().zip(numbers.next()).ok_or_else(|| io::Error::other(format!("{path} is odd")))
}

/// Rule 0, which stays ahead of this one, delivers to the container's own addresses.
fn rule(
    family: u8,
    priority: u32,
    action: u8,
    protocol: Option<u8>,
    ports: Option<(u16, u16)>,
) -> Vec<u8> {
    let attribute = |kind: u16, value: &[u8]| {
        let size = 4 + value.len() as u16;
        [&size.to_ne_bytes(), &kind.to_ne_bytes(), value, &[0; 4][value.len()..]].concat()
    };
    let table = if action == LOOK_UP { MAIN_TABLE } else { 0 };
    let range = ports.map(|(first, last)| [first.to_ne_bytes(), last.to_ne_bytes()].concat());
    [
        vec![family, 0, 0, 0, table, 0, 0, action, 0, 0, 0, 0],
        attribute(PRIORITY, &priority.to_ne_bytes()),
        attribute(FROM_INTERFACE, b"lo\0"),
        protocol.map(|it| attribute(PROTOCOL, &[it])).unwrap_or_default(),
        range.map(|it| attribute(SOURCE_PORTS, &it)).unwrap_or_default(),
    ]
    .concat()
}

fn send(kernel: &mut fs::File, kind: u16, rule: &[u8]) -> io::Result<()> {
    let size = (16 + rule.len() as u32).to_ne_bytes();
    let flags = if kind == NEW_RULE { REQUEST_ACKNOWLEDGE | CREATE } else { REQUEST_ACKNOWLEDGE };
    let (kind, flags) = (kind.to_ne_bytes(), flags.to_ne_bytes());
    kernel.write_all(&[&size[..], &kind, &flags, &[0; 8], rule].concat())?;
    let mut reply = [0; 256];
    if kernel.read(&mut reply)? < 20 {
        return Err(io::Error::other("the kernel's reply is short"));
    }
    match i32::from_ne_bytes([reply[16], reply[17], reply[18], reply[19]]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}
