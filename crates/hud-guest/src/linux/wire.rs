//! Numbers, strings and lists as SSH encodes them, which is also how the host does.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;

pub const MOST_PLAN_BYTES: usize = 64 * 1024 * 1024;

/// A connection from the host. It may be over TCP too, for which the calls are the same.
pub type Line = UnixStream;

pub struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn number(&mut self) -> io::Result<u32> {
        let (first, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(u32::from_be_bytes(*first))
    }

    pub fn wide_number(&mut self) -> io::Result<u64> {
        Ok(u64::from(self.number()?) << 32 | u64::from(self.number()?))
    }

    pub fn flag(&mut self) -> io::Result<bool> {
        Ok(self.number()? != 0)
    }

    pub fn bytes(&mut self) -> io::Result<&'a [u8]> {
        let size = self.number()? as usize;
        let (first, rest) = self.0.split_at_checked(size).ok_or_else(malformed)?;
        self.0 = rest;
        Ok(first)
    }

    pub fn name(&mut self) -> io::Result<&'a OsStr> {
        self.bytes().map(OsStr::from_bytes)
    }

    pub fn text(&mut self) -> io::Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| malformed())
    }

    pub fn list(&mut self) -> io::Result<Vec<&'a OsStr>> {
        (0..self.number()?).map(|_| self.name()).collect()
    }
}

pub fn string(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub fn read_string(source: &mut impl Read, most_bytes: usize) -> io::Result<Vec<u8>> {
    let mut size = [0; 4];
    source.read_exact(&mut size)?;
    let size = u32::from_be_bytes(size) as usize;
    if size > most_bytes {
        return Err(malformed());
    }
    let mut bytes = vec![0; size];
    source.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// An error as a shell words it, without the number that Rust adds. Agents read these.
pub fn in_words(error: &io::Error) -> String {
    error.to_string().split(" (os error ").take(1).collect()
}

pub fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the message is malformed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_read_in_order() {
        let bytes = b"\0\0\0\x07\0\0\0\x01\0\0\0\x02\0\0\0\x02hi\0\0\0\x02\0\0\0\x01\xff\0\0\0\0";
        let mut fields = Fields::new(bytes);
        assert_eq!(fields.number().unwrap(), 7);
        assert_eq!(fields.wide_number().unwrap(), (1 << 32) + 2);
        assert_eq!(fields.text().unwrap(), "hi");
        assert_eq!(fields.list().unwrap(), [OsStr::from_bytes(b"\xff"), OsStr::new("")]);
        assert!(fields.flag().is_err());
    }

    #[test]
    fn a_list_that_is_cut_anywhere_is_malformed() {
        let list = [vec![0, 0, 0, 2], string("one"), string("two")].concat();
        assert!(Fields::new(&list).list().is_ok());
        for end in 0..list.len() {
            let error = Fields::new(&list[..end]).list().unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::InvalidData);
        }
    }

    #[test]
    fn text_must_be_utf_8() {
        assert!(Fields::new(&string(b"\xff")).text().is_err());
    }

    #[test]
    fn a_string_over_the_limit_is_refused_before_it_is_read() {
        let bytes = string("four");
        assert_eq!(read_string(&mut &bytes[..], 4).unwrap(), b"four");
        let mut source = &bytes[..];
        assert!(read_string(&mut source, 3).is_err());
        assert_eq!(source, b"four");
    }
}
