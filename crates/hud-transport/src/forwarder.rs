//! The client's end of a tunnel: a loopback port that stands for one capability.

use std::sync::{Arc, Mutex, PoisonError};
use std::{io, mem};

use serde_json::{Value, json};
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::Endpoint;
use crate::accept::{self, Service};
use crate::flow::read_with;
use crate::relay::{RelayMode, relay};

const MAX_REPLY_BYTES: usize = 64 * 1024;

/// Dropping it closes the port and every tunnel.
pub struct Forwarder {
    port: u16,
    route: Arc<Route>,
    _service: Service,
}

impl Forwarder {
    pub fn open(
        server: Endpoint,
        capability: &str,
        token: Option<&str>,
        mode: RelayMode,
    ) -> io::Result<Self> {
        let mut params = json!({"capability": capability});
        if let Some(token) = token {
            params["token"] = token.into();
        }
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tunnel.open", "params": params});
        let route = Arc::new(Route {
            server,
            request: format!("{request}\n"),
            mode,
            failure: Mutex::default(),
        });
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
}

struct Route {
    server: Endpoint,
    request: String,
    mode: RelayMode,
    failure: Mutex<Option<String>>,
}

impl Route {
    async fn serve(self: Arc<Self>, local: TcpStream) {
        match Box::pin(self.open()).await {
            Ok((server, early)) => {
                self.replace_failure(None);
                relay((local, Vec::new()), (server, early), self.mode).await;
            }
            Err(error) => {
                self.note(&error.to_string());
                let _ = SockRef::from(&local).set_linger(Some(std::time::Duration::ZERO));
            }
        }
    }

    /// Gives the tunnel, and the bytes that came behind the reply.
    async fn open(&self) -> io::Result<(TcpStream, Vec<u8>)> {
        let mut server = accept::dial(&self.server).await?;
        server.write_all(self.request.as_bytes()).await?;
        let mut reply = Vec::new();
        let end = loop {
            if let Some(end) = memchr::memchr(b'\n', &reply) {
                break end;
            }
            let keep = |bytes: &[u8]| reply.extend_from_slice(bytes);
            if read_with(&mut server, keep).await? == 0 {
                return Err(io::Error::other("the server closed without a reply"));
            }
            if reply.len() > MAX_REPLY_BYTES && !reply.contains(&b'\n') {
                break MAX_REPLY_BYTES;
            }
        };
        let early = reply.split_off(end + 1);
        let reply: Value = serde_json::from_slice(&reply).unwrap_or_default();
        if reply["result"].is_object() {
            return Ok((server, early));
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
