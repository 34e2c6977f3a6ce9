//! Messages to the kernel's routing tables and its packet filter.

use std::fs::File;
use std::io::{self, Read, Write};
use std::iter;

pub const REQUEST: u16 = 1;
pub const ACKNOWLEDGE: u16 = 4;
pub const DUMP: u16 = 0x300;
pub const CREATE: u16 = 0x400;
pub const APPEND: u16 = 0x800;

pub const IPV4: u8 = 2;
pub const IPV6: u8 = 10;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

const ERROR: u16 = 2;
const DONE: u16 = 3;
const NESTED: u16 = 0x8000;
const HEADER_BYTES: usize = 16;
const MOST_REPLY_BYTES: usize = 32 * 1024;

pub fn message(kind: u16, flags: u16, body: &[u8]) -> Vec<u8> {
    let size = (HEADER_BYTES + body.len()) as u32;
    [&size.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat()
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let size = 4 + value.len();
    let padding = &[0; 3][..size.next_multiple_of(4) - size];
    [&(size as u16).to_ne_bytes(), &kind.to_ne_bytes(), value, padding].concat()
}

pub fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NESTED, &attributes.concat())
}

/// The values of the attributes of this kind.
pub fn values(mut attributes: &[u8], kind: u16) -> impl Iterator<Item = &[u8]> {
    let next = move || {
        let [a, b, c, d] = *attributes.first_chunk()?;
        let size = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..size)?;
        attributes = attributes.get(size.next_multiple_of(4)..).unwrap_or_default();
        Some((u16::from_ne_bytes([c, d]) & !NESTED, value))
    };
    iter::from_fn(next).filter(move |it| it.0 == kind).map(|it| it.1)
}

/// Sends messages, of which one asks for an acknowledgement or a dump. Gives the dump's bodies.
pub fn exchange(kernel: &mut File, messages: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    kernel.write_all(messages)?;
    let (mut bodies, mut buffer) = (Vec::new(), vec![0; MOST_REPLY_BYTES]);
    loop {
        let size = kernel.read(&mut buffer)?;
        let mut replies = &buffer[..size];
        while let Some(&[a, b, c, d, e, f]) = replies.first_chunk() {
            let size = u32::from_ne_bytes([a, b, c, d]) as usize;
            let short = || io::Error::other("the kernel's reply is short");
            let body = replies.get(HEADER_BYTES..size).ok_or_else(short)?;
            if matches!(u16::from_ne_bytes([e, f]), ERROR | DONE) {
                return match i32::from_ne_bytes(*body.first_chunk().ok_or_else(short)?) {
                    0 => Ok(bodies),
                    error => Err(io::Error::from_raw_os_error(-error)),
                };
            }
            bodies.push(body.to_vec());
            replies = replies.get(size.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}
