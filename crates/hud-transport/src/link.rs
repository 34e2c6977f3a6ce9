//! A connection between a client and a server, plain or not, before it is relayed.

use std::io::{self, ErrorKind};
use std::mem;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::flow::read_with;
use crate::tls::Session;

pub(crate) struct Link {
    pub(crate) socket: TcpStream,
    pub(crate) tls: Option<Box<Session>>,
    /// Plain text that has been received, and not yet used.
    pub(crate) unread: Vec<u8>,
}

impl From<TcpStream> for Link {
    fn from(socket: TcpStream) -> Self {
        Self { socket, tls: None, unread: Vec::new() }
    }
}

impl Link {
    /// From now on, all is encrypted.
    pub(crate) async fn shake_hands(&mut self, session: Session) -> io::Result<()> {
        self.tls = Some(Box::new(session));
        self.write_all(&[]).await?;
        while self.tls.as_ref().is_some_and(|it| it.is_handshaking()) {
            if !self.receive().await? {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }

    /// Waits for plain text, shows it to `consume`, and gives its size. Zero is the stream's end.
    pub(crate) async fn read_with(&mut self, mut consume: impl FnMut(&[u8])) -> io::Result<usize> {
        if self.tls.is_none() {
            return read_with(&mut self.socket, consume).await;
        }
        while self.unread.is_empty() && self.receive().await? {}
        let plain = mem::take(&mut self.unread);
        consume(&plain);
        Ok(plain.len())
    }

    pub(crate) async fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return self.socket.write_all(bytes).await };
        let mut wire = Vec::new();
        tls.seal(bytes, &mut wire)?;
        self.socket.write_all(&wire).await
    }

    pub(crate) async fn shutdown(&mut self) -> io::Result<()> {
        if let Some(tls) = &mut self.tls {
            let mut wire = Vec::new();
            tls.close(&mut wire)?;
            self.socket.write_all(&wire).await?;
        }
        self.socket.shutdown().await
    }

    /// Reads once, and sends what TLS has to say to that, even an alert. False at the end.
    async fn receive(&mut self) -> io::Result<bool> {
        let Some(tls) = self.tls.as_mut().filter(|it| !it.has_ended()) else { return Ok(false) };
        let mut opened = Ok(());
        let open = |wire: &[u8]| opened = tls.open(wire, &mut self.unread);
        let size = read_with(&mut self.socket, open).await?;
        let written = self.write_all(&[]).await;
        opened.and(written).map(|()| size > 0)
    }
}
