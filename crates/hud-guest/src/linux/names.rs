//! Finding a host's address as a program in the sandbox would.
//!
//! The C library would load modules that the image names, and so run an agent's code in the guest.

use std::fs::File;
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::time::Duration;

const MOST_FILE_BYTES: u64 = 1024 * 1024;
const PATIENCE: Duration = Duration::from_secs(5);
/// An id, a wish for recursion, and one question.
const QUERY_HEADER: [u8; 12] = [b'h', b'd', 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
/// An IPv4 address, of the internet's class.
const ADDRESS_KIND: [u8; 4] = [0, 1, 0, 1];

/// From the name itself or /etc/hosts, or else, if `may_ask`, from a name server.
pub fn addresses(name: &str, may_ask: bool) -> io::Result<Vec<IpAddr>> {
    let mut found =
        name.parse().map_or_else(|_| in_hosts(&read("/etc/hosts"), name), |it| vec![it]);
    if found.is_empty() && may_ask {
        let settings = read("/etc/resolv.conf");
        let servers =
            settings.lines().filter_map(|it| it.strip_prefix("nameserver")?.trim().parse().ok());
        found = servers.take(3).find_map(|it| ask(it, name).ok()).unwrap_or_default();
    }
    if found.is_empty() { Err(io::Error::other("the name is unknown")) } else { Ok(found) }
}

fn read(path: &str) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|it| it.take(MOST_FILE_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

fn in_hosts(hosts: &str, name: &str) -> Vec<IpAddr> {
    let address_in = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?.parse().ok()?;
        words.any(|it| it.eq_ignore_ascii_case(name)).then_some(address)
    };
    hosts.lines().filter_map(address_in).collect()
}

fn ask(server: IpAddr, name: &str) -> io::Result<Vec<IpAddr>> {
    let labels = name.split('.').flat_map(|it| [&[it.len() as u8], it.as_bytes()].concat());
    let query = [QUERY_HEADER.to_vec(), labels.collect(), vec![0], ADDRESS_KIND.to_vec()].concat();
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.connect((server, 53))?;
    socket.send(&query)?;
    let mut reply = [0; 1500];
    let size = socket.recv(&mut reply)?;
    let mut records = reply.get(query.len()..size).unwrap_or_default();
    let mut found = Vec::new();
    for _ in 0..u16::from_be_bytes([reply[6], reply[7]]) {
        let Some((address, rest)) = first_record(records) else { break };
        found.extend(address);
        records = rest;
    }
    Ok(found)
}

/// Gives its address, if it holds one, and what follows it.
fn first_record(mut records: &[u8]) -> Option<(Option<IpAddr>, &[u8])> {
    // Its name is labels, which end with an empty one or with a pointer of two bytes.
    while let size @ 1..64 = *records.first()? {
        records = records.get(1 + usize::from(size)..)?;
    }
    let (fields, rest) =
        records.get(1 + usize::from(records[0] != 0)..)?.split_first_chunk::<10>()?;
    let (value, rest) = rest.split_at_checked(u16::from_be_bytes([fields[8], fields[9]]).into())?;
    let address = <[u8; 4]>::try_from(value).ok().filter(|_| fields[..4] == ADDRESS_KIND);
    Some((address.map(IpAddr::from), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_among_aliases_and_not_in_comments() {
        let hosts = "10.0.0.1 one Two\n10.0.0.2 three # two\n::1\ttwo\nnonsense two\n";
        let found: Vec<_> = in_hosts(hosts, "two").iter().map(ToString::to_string).collect();
        assert_eq!(found, ["10.0.0.1", "::1"]);
    }

    #[test]
    fn an_alias_is_passed_over_and_a_cut_record_is_none() {
        let alias = b"\xc0\x0c\0\x05\0\x01\0\0\0\x01\0\x04\x01a\xc0\x0c";
        let address = b"\x01a\0\0\x01\0\x01\0\0\0\x01\0\x04\x0a\0\0\x07";
        let both = [&alias[..], address].concat();
        assert_eq!(first_record(&both), Some((None, &address[..])));
        assert_eq!(first_record(address), Some((Some([10, 0, 0, 7].into()), &[][..])));
        assert!((0..address.len()).all(|end| first_record(&address[..end]).is_none()));
    }
}
