//! What a connection's first frame makes of it. There is no I/O here.

use serde_json::value::RawValue;
use subtle::ConstantTimeEq;

use crate::json;
use crate::reply::{
    FAILED, INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR, Refusal, RequestId, UNAUTHORIZED,
};

/// The protocol's limit on a frame, without its line ending.
pub const MAX_FRAME_BYTES: usize = 16 * 1024 * 1024;
const MAX_TUNNEL_ID_BYTES: usize = 64;

#[derive(Debug, Clone)]
pub struct Rules {
    pub token: Option<String>,
    pub max_frame_bytes: usize,
    pub max_json_depth: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    /// A control session. The first frame is still among the unread bytes.
    Control,
    Tunnel {
        id: RequestId,
        capability: String,
        tunnel_id: Option<String>,
    },
    Ping {
        id: RequestId,
        /// The tunnels whose counts it asks for.
        tunnel_ids: Option<Vec<String>>,
    },
    /// Answer, and read on for a frame that makes sense.
    Correct {
        id: RequestId,
        refusal: Refusal,
    },
    /// Answer, and close.
    Refuse {
        id: RequestId,
        refusal: Refusal,
    },
}

/// The bytes of a connection whose kind is not yet known.
#[derive(Debug, Default)]
pub struct Opening {
    buffer: Vec<u8>,
    /// Where the current line begins.
    start: usize,
    /// How far it has been searched, so that a dribbled frame costs linear time.
    searched: usize,
}

impl Opening {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.start);
        self.searched -= self.start;
        self.start = 0;
        self.buffer.extend_from_slice(bytes);
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn into_unread(mut self) -> Vec<u8> {
        self.buffer.drain(..self.start);
        self.buffer
    }

    /// The next decision, or `None` until more bytes are fed.
    pub fn decide(&mut self, rules: &Rules) -> Option<Decision> {
        loop {
            let newline = memchr::memchr(b'\n', &self.buffer[self.searched..]);
            let end = newline.map_or(self.buffer.len(), |offset| self.searched + offset);
            let line = &self.buffer[self.start..end];
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            self.searched = end;
            if line.len() > rules.max_frame_bytes {
                return Some(too_large(rules));
            }
            newline?;
            let decision = (!line.trim_ascii().is_empty()).then(|| classify(line, rules));
            if decision != Some(Decision::Control) {
                self.start = end + 1;
                self.searched = self.start;
            }
            if decision.is_some() {
                return decision;
            }
        }
    }
}

fn too_large(rules: &Rules) -> Decision {
    let limit = rules.max_frame_bytes;
    Decision::Refuse {
        id: RequestId::Unknown,
        refusal: Refusal::new(FAILED, format!("frame too large: the limit is {limit} bytes")),
    }
}

fn classify(line: &[u8], rules: &Rules) -> Decision {
    let [id, method, params] = match parse(line, rules) {
        Ok(members) => members,
        Err(refusal) => {
            let id = RequestId::Unknown;
            // Any web page can POST to loopback. Closing keeps its body from being run as a frame.
            let is_http = line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0");
            return if is_http || rules.token.is_some() {
                Decision::Refuse { id, refusal }
            } else {
                Decision::Correct { id, refusal }
            };
        }
    };
    let id = match id.map(RawValue::get) {
        None | Some("null") => RequestId::Absent,
        Some(id) => RequestId::Given(id.into()),
    };
    let [token, capability, tunnel_id, tunnel_ids] = params
        .and_then(|params| {
            json::members(params, ["token", "capability", "tunnel_id", "tunnel_ids"])
        })
        .unwrap_or_default();

    if let Some(refusal) = check_token(json::string(token), rules) {
        let id = if id == RequestId::Absent { RequestId::Unknown } else { id };
        return Decision::Refuse { id, refusal };
    }
    match (json::string(method).as_deref(), json::string(capability)) {
        (Some("ping"), _) => {
            let tunnel_ids = tunnel_ids.and_then(|ids| serde_json::from_str(ids.get()).ok());
            Decision::Ping { id, tunnel_ids }
        }
        (Some("tunnel.open"), Some(capability)) => {
            let tunnel_id = json::string(tunnel_id).filter(|it| it.len() <= MAX_TUNNEL_ID_BYTES);
            Decision::Tunnel { id, capability, tunnel_id }
        }
        (Some("tunnel.open"), None) => Decision::Refuse {
            id,
            refusal: Refusal::new(INVALID_PARAMS, "tunnel.open needs 'capability', a string"),
        },
        _ => Decision::Control,
    }
}

fn parse<'a>(line: &'a [u8], rules: &Rules) -> Result<[Option<&'a RawValue>; 3], Refusal> {
    let limit = rules.max_json_depth;
    if json::nests_deeper_than(line, limit) {
        let message = format!("JSON nested too deeply: the limit is {limit} (max_json_depth)");
        return Err(Refusal::new(PARSE_ERROR, message));
    }
    let frame: &RawValue = serde_json::from_slice(line)
        .map_err(|error| Refusal::new(PARSE_ERROR, format!("malformed JSON: {error}")))?;
    json::members(frame, ["id", "method", "params"])
        .ok_or_else(|| Refusal::new(INVALID_REQUEST, "a frame must be a JSON object"))
}

fn check_token(offered: Option<String>, rules: &Rules) -> Option<Refusal> {
    let expected = rules.token.as_ref()?;
    let message = match offered {
        Some(offered) if bool::from(offered.as_bytes().ct_eq(expected.as_bytes())) => return None,
        Some(_) => "wrong token",
        None => "this server needs a token, as params.token of the first frame",
    };
    Some(Refusal::new(UNAUTHORIZED, message))
}
