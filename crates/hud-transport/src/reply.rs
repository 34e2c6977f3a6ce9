//! The JSON-RPC replies that the transport writes itself.

use serde_json::{Value, json};

pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const INVALID_PARAMS: i32 = -32602;
pub const FAILED: i32 = -32000;
pub const UNAUTHORIZED: i32 = -32001;

/// Whom a reply is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RequestId {
    /// The id as the peer wrote it, in JSON.
    Given(Box<str>),
    /// The frame could not be read, so the reply's id is null.
    Unknown,
    /// The request had no id, and is not answered.
    Absent,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub code: i32,
    pub message: String,
}

impl Refusal {
    pub fn new(code: i32, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { code, message }
    }
}

impl RequestId {
    pub fn result(&self, result: &Value) -> Vec<u8> {
        self.frame("result", result)
    }

    pub fn error(&self, refusal: &Refusal) -> Vec<u8> {
        let error = json!({"code": refusal.code, "message": refusal.message});
        self.frame("error", &error)
    }

    fn frame(&self, member: &str, value: &Value) -> Vec<u8> {
        let id = match self {
            Self::Given(id) => id,
            Self::Unknown => "null",
            Self::Absent => return Vec::new(),
        };
        format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"{member}\":{value}}}\n").into_bytes()
    }
}
