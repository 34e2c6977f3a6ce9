//! Relays between sockets that the caller has opened, as a sandbox's proxy does.

use std::os::fd::OwnedFd;
use std::{io, mem};

use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::relay::{RelayMode, relay};
use crate::runtime::Lease;

/// Dropping it ends them all.
pub struct Relays {
    running: JoinSet<()>,
    mode: RelayMode,
    lease: Lease,
}

impl Relays {
    pub fn new(mode: RelayMode) -> io::Result<Self> {
        Ok(Self { running: JoinSet::new(), mode, lease: Lease::new()? })
    }

    /// Each is a connected stream socket that doesn't block. A Unix socket takes the same calls.
    pub fn add(&mut self, one: OwnedFd, other: OwnedFd) -> io::Result<()> {
        let _context = self.lease.handle().enter();
        let side = |it: OwnedFd| TcpStream::from_std(it.into());
        self.running.spawn(relay(side(one)?.into(), side(other)?, self.mode, Default::default()));
        Ok(())
    }

    /// How many have yet to end.
    pub fn count(&mut self) -> usize {
        while self.running.try_join_next().is_some() {}
        self.running.len()
    }
}

impl Drop for Relays {
    fn drop(&mut self) {
        if self.lease.is_inherited() {
            mem::forget(mem::take(&mut self.running));
        }
    }
}
