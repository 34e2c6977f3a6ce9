//! Looking into a frame without building it, so that a large one costs no more memory.

use std::fmt;

use serde::Deserializer as _;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

/// Whether arrays and objects nest more than `limit` deep. The text need not be valid JSON.
pub fn nests_deeper_than(text: &[u8], limit: usize) -> bool {
    let mut depth = 0usize;
    let mut at = 0;
    while at < text.len() {
        match text[at] {
            b'"' => at = closing_quote(text, at + 1),
            b'[' | b'{' if depth == limit => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        at += 1;
    }
    false
}

fn closing_quote(text: &[u8], mut at: usize) -> usize {
    while let Some(offset) = text.get(at..).and_then(|s| memchr::memchr2(b'"', b'\\', s)) {
        at += offset;
        if text[at] == b'"' {
            return at;
        }
        at += 2;
    }
    text.len()
}

/// The named members of an object, or `None` for any other value.
/// Of repeated keys the last counts, as it does in Python.
pub(crate) fn members<'a, const N: usize>(
    value: &'a RawValue,
    names: [&str; N],
) -> Option<[Option<&'a RawValue>; N]> {
    value.deserialize_map(Members(names)).ok()
}

pub(crate) fn string(value: Option<&RawValue>) -> Option<String> {
    serde_json::from_str(value?.get()).ok()
}

struct Members<'n, const N: usize>([&'n str; N]);

impl<'de, const N: usize> Visitor<'de> for Members<'_, N> {
    type Value = [Option<&'de RawValue>; N];

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = [None; N];
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let key = string(Some(key));
            if let Some(index) = self.0.iter().position(|name| key.as_deref() == Some(name)) {
                found[index] = Some(value);
            }
        }
        Ok(found)
    }
}
