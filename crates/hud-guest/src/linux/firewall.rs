//! Cutting a container off from all but its loopback and its project, with nftables.
//!
//! Routing rules would not do: the kernel passes them over for a socket that is bound to a device.

use std::ffi::OsStr;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use super::netlink::{self, ACKNOWLEDGE, APPEND, CREATE, DUMP, REQUEST, attribute, nested, values};
use super::netlink::{IPV4, IPV6, TCP, UDP};
use super::sys;
use super::wire::{self, Fields};

const TABLE: &[u8] = b"hud\0";
const CHAIN: &[u8] = b"out\0";
const SET: &[u8] = b"refused\0";
const MOST_REFUSALS: u32 = 100;

const NFTABLES: u16 = 10;
const BATCH_BEGIN: u16 = 16;
const BATCH_END: u16 = 17;
const NEW_TABLE: u16 = 0;
const DELETE_TABLE: u16 = 2;
const NEW_CHAIN: u16 = 3;
const NEW_RULE: u16 = 6;
const NEW_SET: u16 = 9;
const GET_ELEMENTS: u16 = 13;
const BOTH_FAMILIES: u8 = 1;
const OUTPUT_HOOK: u32 = 3;
const DROP: u32 = 0;
const ACCEPT: u32 = 1;
const TCP_RESET: u32 = 1;
const FILLED_BY_RULES: u32 = 0x20;

// What a rule can look at, and how it compares that.
const INTERFACE: u32 = 5;
const FAMILY: u32 = 15;
const PROTOCOL: u32 = 16;
const DESTINATION: Field = Field { header: 1, offset: 16, size: 4 };
const SOURCE_PORT: Field = Field { header: 2, offset: 0, size: 2 };
const DESTINATION_PORT: Field = Field { header: 2, offset: 2, size: 2 };
const TCP_FLAGS: Field = Field { header: 2, offset: 13, size: 1 };
const EQUAL: u32 = 0;
const UNEQUAL: u32 = 1;
const AT_MOST: u32 = 3;
const AT_LEAST: u32 = 5;
const REGISTER: u32 = 8;

const LOOPBACK: u32 = 1;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

struct Field {
    header: u32,
    offset: u32,
    size: u32,
}

/// What may still leave while it is closed.
pub struct Firewall {
    /// The servers on these may answer.
    ports: Vec<u16>,
    /// The first and last address of each range that may be reached.
    peers: Vec<Ipv4Addr>,
    /// Every IPv4 route leads to the loopback, so there only the peers may be reached.
    is_routeless: bool,
}

impl Firewall {
    pub fn read(plan: &mut Fields) -> io::Result<Self> {
        Ok(Self {
            ports: parsed(&plan.list()?)?,
            peers: parsed(&plan.list()?)?,
            is_routeless: plan.flag()?,
        })
    }

    /// Closes or opens it at one stroke, and gives what it has refused since the last call.
    pub fn set_closed(&self, is_closed: bool) -> io::Result<Vec<SocketAddrV4>> {
        let table = |kind| (kind, vec![attribute(1, TABLE)]);
        let mut changes = vec![table(NEW_TABLE), table(DELETE_TABLE)];
        if is_closed {
            changes.extend([table(NEW_TABLE), (NEW_CHAIN, chain()), (NEW_SET, set())]);
            let rule = |it| vec![attribute(1, TABLE), attribute(2, CHAIN), nested(4, &[it])];
            changes.extend(self.rules().into_iter().map(|it| (NEW_RULE, rule(it))));
        }
        let refused = refused().unwrap_or_default(); // There is no set while it is open.
        commit(&changes).map_err(|error| {
            io::Error::other(format!("network rules need a kernel with nftables: {error}"))
        })?;
        Ok(refused)
    }

    fn rules(&self) -> Vec<Vec<u8>> {
        let [tcp, udp] = [TCP, UDP].map(|it| meta_is(PROTOCOL, &[it]));
        let ipv4 = meta_is(FAMILY, &[IPV4]);
        let opens = |how| [load(TCP_FLAGS, 0), mask(SYN | ACK), compare(how, &[SYN])].concat();
        let accept = expression("immediate", &[number(1, 0), verdict(ACCEPT)]);
        let to_set = [attribute(1, SET), number(2, 1), number(3, 0), number(4, REGISTER)];
        let note = [load(DESTINATION, 0), load(DESTINATION_PORT, 1), expression("dynset", &to_set)];

        let mut own = meta_is(INTERFACE, &LOOPBACK.to_ne_bytes());
        if self.is_routeless {
            own.extend(meta_is(FAMILY, &[IPV6]));
        }
        let mut rules = vec![[own, accept.clone()].concat()];
        for port in &self.ports {
            let is_from = [load(SOURCE_PORT, 0), compare(EQUAL, &port.to_be_bytes())].concat();
            rules.push([&tcp[..], &is_from, &opens(UNEQUAL), &accept].concat());
        }
        for range in self.peers.chunks_exact(2) {
            let (first, last) = (range[0].octets(), range[1].octets());
            let is_to = [load(DESTINATION, 0), compare(AT_LEAST, &first), compare(AT_MOST, &last)];
            rules.push([&ipv4[..], &is_to.concat(), &accept].concat());
        }
        rules.push([&ipv4[..], &tcp, &opens(EQUAL), &note.concat()].concat());
        rules.push([&ipv4[..], &udp, &note.concat()].concat());
        // Otherwise a connection would hang. Other packets fail as they are dropped.
        rules.push([tcp, expression("reject", &[number(1, TCP_RESET)])].concat());
        rules
    }
}

fn parsed<T: std::str::FromStr>(texts: &[&OsStr]) -> io::Result<Vec<T>> {
    texts
        .iter()
        .map(|it| it.to_str()?.parse().ok())
        .collect::<Option<_>>()
        .ok_or_else(wire::malformed)
}

fn chain() -> Vec<Vec<u8>> {
    let hook = nested(4, &[number(1, OUTPUT_HOOK), number(2, 0)]);
    vec![attribute(1, TABLE), attribute(3, CHAIN), hook, number(5, DROP), attribute(7, b"filter\0")]
}

/// Its keys are an address and a port, in four bytes each.
fn set() -> Vec<Vec<u8>> {
    let (flags, key_size, id) = (number(3, FILLED_BY_RULES), number(5, 8), number(10, 1));
    let size = nested(9, &[number(1, MOST_REFUSALS)]);
    vec![attribute(1, TABLE), attribute(2, SET), flags, key_size, size, id]
}

fn refused() -> io::Result<Vec<SocketAddrV4>> {
    let request = message(GET_ELEMENTS, DUMP, &[attribute(1, TABLE), attribute(2, SET)]);
    let replies = netlink::exchange(&mut sys::filtering_socket()?, &request)?;
    let lists = replies.iter().flat_map(|it| values(it.get(4..).unwrap_or_default(), 3));
    let keys = lists.flat_map(|it| values(it, 1)).flat_map(|it| values(it, 1));
    let address = |&[a, b, c, d, high, low]: &[u8; 6]| {
        SocketAddrV4::new([a, b, c, d].into(), u16::from_be_bytes([high, low]))
    };
    Ok(keys.flat_map(|it| values(it, 1)).filter_map(|it| it.first_chunk().map(address)).collect())
}

fn commit(changes: &[(u16, Vec<Vec<u8>>)]) -> io::Result<()> {
    let mark = |kind| netlink::message(kind, REQUEST, &[[0, 0], NFTABLES.to_be_bytes()].concat());
    let mut batch = mark(BATCH_BEGIN);
    for (index, (kind, attributes)) in changes.iter().enumerate() {
        // A change that fails is reported in any case, and before this one.
        let last = if index + 1 == changes.len() { ACKNOWLEDGE } else { 0 };
        let how = if *kind == DELETE_TABLE { 0 } else { CREATE | APPEND };
        batch.extend(message(*kind, how | last, attributes));
    }
    batch.extend(mark(BATCH_END));
    netlink::exchange(&mut sys::filtering_socket()?, &batch).map(drop)
}

fn message(kind: u16, flags: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    let body = [vec![BOTH_FAMILIES, 0, 0, 0], attributes.concat()].concat();
    netlink::message(NFTABLES << 8 | kind, REQUEST | flags, &body)
}

fn number(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn data(kind: u16, value: &[u8]) -> Vec<u8> {
    nested(kind, &[attribute(1, value)])
}

fn verdict(code: u32) -> Vec<u8> {
    nested(2, &[nested(2, &[number(1, code)])])
}

fn expression(name: &str, fields: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[attribute(1, format!("{name}\0").as_bytes()), nested(2, fields)])
}

fn meta_is(key: u32, value: &[u8]) -> Vec<u8> {
    [expression("meta", &[number(1, REGISTER), number(2, key)]), compare(EQUAL, value)].concat()
}

/// Loads a field of the packet into the first register, or so many after it.
fn load(field: Field, after: u32) -> Vec<u8> {
    let place = [number(2, field.header), number(3, field.offset), number(4, field.size)];
    expression("payload", &[number(1, REGISTER + after), place.concat()])
}

fn mask(bits: u8) -> Vec<u8> {
    let one_byte = [number(1, REGISTER), number(2, REGISTER), number(3, 1)];
    expression("bitwise", &[one_byte.concat(), data(4, &[bits]), data(5, &[0])])
}

fn compare(how: u32, value: &[u8]) -> Vec<u8> {
    expression("cmp", &[number(1, REGISTER), number(2, how), data(3, value)])
}
