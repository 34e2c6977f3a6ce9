//! An environment's port.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;
use std::{io, mem};

use serde_json::{Map, Value, json};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::accept::{self, Service};
use crate::flow::read_with;
use crate::grammar::{Decision, MAX_FRAME_BYTES, Opening, Rules};
use crate::handoff::{ControlConnection, Handoff};
use crate::link::Link;
use crate::meter::{Counts, Entry, Meters};
use crate::relay::{RelayMode, relay};
use crate::reply::{FAILED, Refusal, RequestId};
use crate::tls::{HANDSHAKE, Identity};
use crate::{Endpoint, Route, process};

/// A first frame this small is never charged to `max_pending_bytes`, so that strangers
/// who fill that budget cannot keep a `hello` or a tunnel out.
const FREE_BYTES: usize = 4096;
/// How long, and how many, refused clients may go on sending before they are cut off.
const LINGER: Duration = Duration::from_secs(2);
const MAX_LINGERING: usize = 256;
const OUT_OF_DESCRIPTORS: &str = "the server has reached its limit on open files (ulimit -n)";
const NEEDS_TLS: &str =
    "this port needs TLS, as in tls://HOST:PORT; a token that came with this was not encrypted";
const LACKS_TLS: &str = "this port has no TLS";

#[derive(Debug, Clone)]
#[cfg_attr(feature = "python", derive(pyo3::FromPyObject))]
pub struct Limits {
    /// In seconds.
    pub first_frame_timeout: f64,
    pub max_json_depth: usize,
    pub max_connections: usize,
    /// Over all connections whose first frame is not yet complete.
    pub max_pending_bytes: usize,
}

/// Dropping it closes the port and every tunnel.
pub struct Listener {
    address: SocketAddr,
    port: Arc<Port>,
    _service: Service,
}

impl Listener {
    pub fn bind(
        (host, port): &Endpoint,
        token: Option<String>,
        identity: Option<Identity>,
        limits: Limits,
        mode: RelayMode,
    ) -> io::Result<Self> {
        let socket = accept::bind(host, *port)?;
        let address = socket.local_addr()?;
        let port = Arc::new(Port::new(token, identity, limits, mode)?);
        let served = port.clone();
        let _service = Service::start(
            socket,
            move |stream| served.clone().serve(stream),
            || RequestId::Unknown.error(&Refusal::new(FAILED, OUT_OF_DESCRIPTORS)),
        )?;
        Ok(Self { address, port, _service })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Replaces the table of what `tunnel.open` may dial.
    pub fn set_capabilities(&self, table: HashMap<String, impl Into<Route>>) {
        let table = table.into_iter().map(|(name, route)| (name, route.into())).collect();
        *self.port.capabilities.write().unwrap_or_else(PoisonError::into_inner) = table;
    }

    /// Readable while [`Self::take_connections`] has something to give.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.port.handoff.bell()
    }

    pub fn take_connections(&self) -> Vec<ControlConnection> {
        self.port.handoff.take()
    }
}

struct Port {
    rules: Rules,
    identity: Option<Identity>,
    limits: Limits,
    capabilities: RwLock<HashMap<String, Route>>,
    connections: Arc<Semaphore>,
    pending_bytes: Semaphore,
    lingering: Semaphore,
    handoff: Handoff,
    mode: RelayMode,
    meters: Meters,
}

/// A connection that is to be relayed: a tunnel, or a control connection with TLS.
struct Opened<'a> {
    client: Link,
    behind: TcpStream,
    entry: Entry<'a>,
    _permit: OwnedSemaphorePermit,
}

impl Port {
    fn new(
        token: Option<String>,
        identity: Option<Identity>,
        limits: Limits,
        mode: RelayMode,
    ) -> io::Result<Self> {
        let permits = |count: usize| Semaphore::new(count.min(Semaphore::MAX_PERMITS));
        Ok(Self {
            rules: Rules {
                token,
                max_frame_bytes: MAX_FRAME_BYTES,
                max_json_depth: limits.max_json_depth,
            },
            capabilities: RwLock::default(),
            connections: Arc::new(permits(limits.max_connections)),
            pending_bytes: permits(limits.max_pending_bytes),
            lingering: permits(MAX_LINGERING),
            handoff: Handoff::new()?,
            meters: Meters::default(),
            identity,
            mode,
            limits,
        })
    }

    async fn serve(self: Arc<Self>, stream: TcpStream) {
        // Boxed, so that a long-lived tunnel does not carry the memory of its opening.
        if let Ok(Some(it)) = Box::pin(self.admit(stream.into())).await {
            let meter = it.entry.meter.clone();
            relay(it.client, it.behind, self.mode, meter).await;
        }
    }

    /// Deals with a new connection, unless it is to be relayed.
    async fn admit(&self, mut client: Link) -> io::Result<Option<Opened<'_>>> {
        let Ok(permit) = self.connections.clone().try_acquire_owned() else {
            let limit = self.limits.max_connections;
            let message = format!("too many connections: the limit is {limit} (max_connections)");
            let reply = RequestId::Unknown.error(&Refusal::new(FAILED, message));
            if let Ok(_lingering) = self.lingering.try_acquire() {
                timeout(LINGER, self.secure(&mut client)).await??;
            }
            return self.part(client, &reply).await.map(|()| None);
        };
        let (decision, unread) = self.open_in_time(&mut client).await?;
        let last_words = match decision {
            Decision::Control if client.tls.is_some() => {
                let (behind, socket) = socket_pair()?;
                self.handoff.push(ControlConnection { socket, unread, permit: None });
                return Ok(Some(Opened {
                    client,
                    behind,
                    entry: self.meters.add(None),
                    _permit: permit,
                }));
            }
            Decision::Control => {
                let socket = client.socket.into_std()?.into();
                self.handoff.push(ControlConnection { socket, unread, permit: Some(permit) });
                return Ok(None);
            }
            Decision::Tunnel { id, capability, tunnel_id } => {
                let entry = self.meters.add(tunnel_id);
                match self.dial(&capability).await {
                    Ok(behind) => {
                        let reply = id.result(&json!({"capability": capability}));
                        let [inward, outward] = &entry.meter.gauges;
                        inward.add(unread.len());
                        outward.add(reply.len());
                        client.write_all(&reply).await?;
                        client.unread = unread;
                        return Ok(Some(Opened { client, behind, entry, _permit: permit }));
                    }
                    Err(refusal) => id.error(&refusal),
                }
            }
            Decision::Ping { id, tunnel_ids: None } => id.result(&json!({})),
            Decision::Ping { id, tunnel_ids: Some(ids) } => {
                id.result(&json!({"tunnels": self.counts(ids)}))
            }
            Decision::Refuse { id, refusal } | Decision::Correct { id, refusal } => {
                id.error(&refusal)
            }
        };
        drop((unread, permit));
        self.part(client, &last_words).await.map(|()| None)
    }

    fn counts(&self, tunnel_ids: Vec<String>) -> Map<String, Value> {
        let with_counts = |id: String| {
            let Counts { received, sent, held } = self.meters.counts(&id)?;
            Some((id, json!({"received": received, "sent": sent, "held": held})))
        };
        tunnel_ids.into_iter().filter_map(with_counts).collect()
    }

    async fn open_in_time(&self, client: &mut Link) -> io::Result<(Decision, Vec<u8>)> {
        let seconds = self.limits.first_frame_timeout;
        let patience = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        timeout(patience, self.open(client)).await.unwrap_or_else(|_| {
            Ok(refused(format!("no first frame within {seconds} s (first_frame_timeout)")))
        })
    }

    /// Shakes hands if this port has TLS. False if the client has begun with something else.
    async fn secure(&self, client: &mut Link) -> io::Result<bool> {
        let Some(identity) = &self.identity else { return Ok(true) };
        let mut first = [0];
        client.socket.peek(&mut first).await?;
        if first == [HANDSHAKE] {
            client.shake_hands(identity.session()?).await?;
        }
        Ok(client.tls.is_some())
    }

    /// Reads until the grammar has decided what the connection is.
    async fn open(&self, client: &mut Link) -> io::Result<(Decision, Vec<u8>)> {
        if !self.secure(client).await? {
            return Ok(refused(NEEDS_TLS.into()));
        }
        let (mut opening, mut is_first_read) = (Opening::default(), true);
        let mut _charge = None;
        loop {
            match opening.decide(&self.rules) {
                Some(Decision::Correct { id, refusal }) => {
                    client.write_all(&id.error(&refusal)).await?;
                    continue;
                }
                Some(decision) => return Ok((decision, opening.into_unread())),
                None => {}
            }
            _charge = None;
            let held = opening.unread().len().saturating_sub(FREE_BYTES);
            _charge = self.pending_bytes.try_acquire_many(held as u32).ok();
            if _charge.is_none() {
                let limit = self.limits.max_pending_bytes;
                return Ok(refused(format!(
                    "unfinished first frames hold over {limit} bytes (max_pending_bytes)"
                )));
            }
            if client.read_with(|bytes| opening.feed(bytes)).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            // A client of TLS would wait in vain for an answer, since its greeting ends no line.
            if mem::take(&mut is_first_read) && opening.unread().starts_with(&[HANDSHAKE, 3]) {
                return Ok(refused(LACKS_TLS.into()));
            }
        }
    }

    async fn dial(&self, capability: &str) -> Result<TcpStream, Refusal> {
        let route = {
            let table = self.capabilities.read().unwrap_or_else(PoisonError::into_inner);
            table.get(capability).cloned().ok_or_else(|| {
                let mut known: Vec<_> = table.keys().collect();
                known.sort();
                let message = format!("unknown capability {capability:?}; there are {known:?}");
                Refusal::new(FAILED, message)
            })?
        };
        route.dial().await.map_err(|error| {
            if process::is_out_of_descriptors(&error) {
                return Refusal::new(FAILED, OUT_OF_DESCRIPTORS);
            }
            let (host, port) = &route.endpoint;
            let message = format!("cannot reach capability {capability:?} at {host}:{port}");
            Refusal::new(FAILED, format!("{message}: {error}"))
        })
    }

    /// Replies and closes. What the client still sends is read and dropped for a while,
    /// because closing over unread bytes sends a reset, which can overtake the reply.
    async fn part(&self, mut client: Link, last_words: &[u8]) -> io::Result<()> {
        let lingering = self.lingering.try_acquire();
        timeout(LINGER, async {
            client.write_all(last_words).await?;
            client.shutdown().await?;
            while lingering.is_ok() && read_with(&mut client.socket, |_| ()).await? > 0 {}
            Ok(())
        })
        .await?
    }
}

/// One end for the relay, which makes the same calls on a Unix socket, and one for Python.
fn socket_pair() -> io::Result<(TcpStream, OwnedFd)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    theirs.set_nonblocking(true)?;
    Ok((TcpStream::from_std(OwnedFd::from(ours).into())?, theirs.into()))
}

fn refused(message: String) -> (Decision, Vec<u8>) {
    let refusal = Refusal::new(FAILED, message);
    (Decision::Refuse { id: RequestId::Unknown, refusal }, Vec::new())
}
