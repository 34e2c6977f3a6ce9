//! One connection's encryption, as functions from bytes to bytes.

use std::io::{self, BufRead, ErrorKind, Write};

use rustls::Connection;

/// A client's greeting takes about 2 KiB. This bounds what strangers can make a server hold.
const MAX_GREETING_BYTES: usize = 16 * 1024;
const RECORD_BYTES: usize = 16 * 1024;

pub struct Session {
    connection: Connection,
    greeting_bytes: usize,
    has_ended: bool,
}

impl Session {
    pub(super) fn new(connection: impl Into<Connection>) -> Self {
        let mut connection = connection.into();
        connection.set_buffer_limit(None);
        Self { connection, greeting_bytes: 0, has_ended: false }
    }

    pub fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    /// Whether the peer has said that it will send no more. Without that, an end is a cut.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Takes what the peer has sent, and appends its plain text.
    pub fn open(&mut self, mut wire: &[u8], plain: &mut Vec<u8>) -> io::Result<()> {
        while !wire.is_empty() && !self.has_ended {
            let size = self.connection.read_tls(&mut wire)?;
            let state = self.connection.process_new_packets().map_err(io::Error::other)?;
            self.has_ended = state.peer_has_closed();
            if self.is_handshaking() && matches!(self.connection, Connection::Server(_)) {
                self.greeting_bytes += size;
                if self.greeting_bytes > MAX_GREETING_BYTES {
                    return Err(io::Error::other("the handshake is too long"));
                }
            }
            let mut reader = self.connection.reader();
            loop {
                let size = match reader.fill_buf() {
                    Ok([]) => break,
                    Ok(chunk) => plain.write(chunk)?,
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) => return Err(error),
                };
                reader.consume(size);
            }
        }
        Ok(())
    }

    /// Appends what is to be sent: whatever the protocol itself has to say, and then `plain`.
    /// Plain text is held back until the handshake has succeeded.
    pub fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        // A record at a time, which is then copied while it is still in the processor's cache.
        for record in plain.chunks(RECORD_BYTES).chain([&[][..]]) {
            self.connection.writer().write_all(record)?;
            while self.connection.wants_write() {
                self.connection.write_tls(wire)?;
            }
        }
        Ok(())
    }

    /// Appends the notice that no more will be sent, unless that has been done.
    pub fn close(&mut self, wire: &mut Vec<u8>) -> io::Result<()> {
        self.connection.send_close_notify();
        self.seal(&[], wire)
    }
}
