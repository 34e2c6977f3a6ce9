//! Where there is no `splice(2)`, the pool never has a pipe to lend, and all bytes are copied.

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;

#[derive(Default)]
pub(crate) struct Pool;

impl Pool {
    pub(crate) fn lend(self: &Arc<Self>) -> Option<Loan> {
        None
    }
}

pub(crate) enum Loan {}

impl Loan {
    pub(crate) fn fill(&mut self, _: &TcpStream) -> io::Result<usize> {
        match *self {}
    }

    pub(crate) async fn drain(&mut self, _: &TcpStream) -> io::Result<()> {
        match *self {}
    }
}
