//! TLS 1.3 on the one port, by rustls. There is no I/O here.

mod session;
mod trust;

pub use session::Session;
pub(crate) use trust::refusal;
pub use trust::{Identity, Trust};

/// The first byte that a client of TLS sends. No JSON begins with it.
pub(crate) const HANDSHAKE: u8 = 0x16;
