//! The client's end of a tunnel: a loopback port that stands for one capability, or for a whole port
//! that has TLS.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{io, mem};

use serde_json::{Value, json};
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::Endpoint;
use crate::accept::{self, Service};
use crate::link::Link;
use crate::meter::{Counts, Entry, Meters};
use crate::relay::{RelayMode, relay};
use crate::tls::{self, Trust};

const MAX_REPLY_BYTES: usize = 64 * 1024;
const HANDSHAKE_SECONDS: u64 = 10;
/// A failure that begins with this is the handshake's own, and no lost connection.
pub const TLS_FAILURE: &str = "TLS failed: ";

/// Dropping it closes the port and every tunnel.
pub struct Forwarder {
    port: u16,
    route: Arc<Route>,
    _service: Service,
}

impl Forwarder {
    /// Without a capability, whoever dials it sends the first frame.
    pub fn open(
        server: Endpoint,
        trust: Option<Trust>,
        capability: Option<&str>,
        token: Option<&str>,
        mode: RelayMode,
    ) -> io::Result<Self> {
        let params = capability.map(|capability| match token {
            Some(token) => json!({"capability": capability, "token": token}),
            None => json!({"capability": capability}),
        });
        let (failure, meters) = Default::default();
        let route = Arc::new(Route { server, trust, params, mode, failure, meters });
        let socket = accept::bind("127.0.0.1", 0)?;
        let port = socket.local_addr()?.port();
        let (served, starved) = (route.clone(), route.clone());
        let _service = Service::start(
            socket,
            move |local| served.clone().serve(local),
            move || {
                starved.note("the client has reached its limit on open files (ulimit -n)");
                Vec::new()
            },
        )?;
        Ok(Self { port, route, _service })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Why the latest tunnel could not be opened, unless one has been opened since.
    /// The program that dialled the port saw only a reset.
    pub fn take_failure(&self) -> Option<String> {
        self.route.replace_failure(None)
    }

    /// What this end has seen of each open tunnel, by its id.
    pub fn counts(&self) -> HashMap<String, Counts> {
        self.route.meters.counts_of_open()
    }

    /// Resets a tunnel, and says whether it is one of these.
    pub fn cut(&self, tunnel_id: &str) -> bool {
        self.route.meters.cut(tunnel_id)
    }
}

struct Route {
    server: Endpoint,
    trust: Option<Trust>,
    params: Option<Value>,
    mode: RelayMode,
    failure: Mutex<Option<String>>,
    meters: Meters,
}

impl Route {
    async fn serve(self: Arc<Self>, local: TcpStream) {
        match Box::pin(self.open()).await {
            Ok((server, entry)) => {
                self.replace_failure(None);
                relay(server, local, self.mode, entry.meter.clone()).await;
            }
            Err(error) => {
                self.note(&error.to_string());
                let _ = SockRef::from(&local).set_linger(Some(Duration::ZERO));
            }
        }
    }

    async fn dial(&self) -> io::Result<Link> {
        let mut server = Link::from(accept::dial(&self.server).await?);
        let Some(trust) = &self.trust else { return Ok(server) };
        let handshake = server.shake_hands(trust.session()?);
        let reason = match timeout(Duration::from_secs(HANDSHAKE_SECONDS), handshake).await {
            Ok(Ok(())) => return Ok(server),
            Ok(Err(error)) => tls::refusal(&error).ok_or(error)?,
            Err(_) => format!("it did not finish the handshake within {HANDSHAKE_SECONDS} s"),
        };
        Err(io::Error::other(format!("{TLS_FAILURE}{reason}")))
    }

    /// Gives the tunnel and its meter.
    async fn open(&self) -> io::Result<(Link, Entry<'_>)> {
        let mut server = self.dial().await?;
        let tunnel_id = format!("{:016x}", RandomState::new().hash_one(()));
        let Some(mut params) = self.params.clone() else {
            return Ok((server, self.meters.add(Some(tunnel_id))));
        };
        params["tunnel_id"] = tunnel_id.as_str().into();
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tunnel.open", "params": params});
        server.write_all(format!("{request}\n").as_bytes()).await?;
        let entry = self.meters.add(Some(tunnel_id));
        let mut reply = Vec::new();
        let end = loop {
            if let Some(end) = memchr::memchr(b'\n', &reply) {
                break end;
            }
            let keep = |bytes: &[u8]| reply.extend_from_slice(bytes);
            let size = tokio::select! {
                size = server.read_with(keep) => size?,
                () = entry.meter.cut.notified() => return Err(io::Error::other("it has stalled")),
            };
            if size == 0 {
                return Err(io::Error::other("the server closed without a reply"));
            }
            entry.meter.gauges[0].add(size);
            if reply.len() > MAX_REPLY_BYTES && !reply.contains(&b'\n') {
                break MAX_REPLY_BYTES;
            }
        };
        server.unread = reply.split_off(end + 1);
        let reply: Value = serde_json::from_slice(&reply).unwrap_or_default();
        if reply["result"].is_object() {
            return Ok((server, entry));
        }
        let refusal = reply["error"]["message"].as_str();
        Err(io::Error::other(refusal.unwrap_or("the server's reply is not a frame")))
    }

    fn note(&self, failure: &str) {
        self.replace_failure(Some(failure.into()));
    }

    fn replace_failure(&self, failure: Option<String>) -> Option<String> {
        mem::replace(&mut self.failure.lock().unwrap_or_else(PoisonError::into_inner), failure)
    }
}
