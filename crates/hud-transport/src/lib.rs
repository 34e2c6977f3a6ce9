//! Every listening socket and every tunnelled byte of the hud SDK.
//!
//! A [`Listener`] serves an environment's port. It reads each connection's first frame
//! ([`grammar`]), answers pings, relays tunnels, and queues control connections for Python.
//! A [`Forwarder`] is the client's end of a tunnel, and [`Relays`] carry a proxy's bytes. All share
//! the threads of `runtime`. A port may have [`tls`].

mod accept;
mod busy_poll;
mod flow;
mod forwarder;
pub mod grammar;
#[cfg(feature = "python")]
mod guest;
mod handoff;
pub mod json;
mod link;
mod listener;
mod meter;
#[cfg_attr(not(target_os = "linux"), path = "no_pipe.rs")]
mod pipe;
mod process;
#[cfg(feature = "python")]
mod python;
mod relay;
mod relays;
pub mod reply;
mod route;
mod runtime;
#[cfg(feature = "python")]
mod stamp;
pub mod tls;

pub use forwarder::{Forwarder, TLS_FAILURE};
pub use handoff::ControlConnection;
pub use listener::{Limits, Listener};
pub use meter::Counts;
pub use process::erase_variable;
pub use relay::RelayMode;
pub use relays::Relays;
pub use route::Route;

/// A host name or address, and a port.
pub type Endpoint = (String, u16);
