//! Any bytes, split anywhere: the grammar never panics, never depends on the split, agrees with a
//! full JSON parser, admits nobody without the token, and answers only in valid frames.

#![no_main]

use hud_transport::grammar::{Decision, Opening, Rules};
use libfuzzer_sys::fuzz_target;
use serde_json::Value;
use serde_json::value::RawValue;

fuzz_target!(|data: &[u8]| {
    let [settings, bytes @ ..] = data else { return };
    let rules = Rules {
        token: (settings & 1 == 1).then(|| "secret".into()),
        max_frame_bytes: 200,
        max_json_depth: 6,
    };
    let (decisions, unread) = decide(bytes, bytes.len().max(1), &rules);
    assert_eq!(
        decide(bytes, 1 + usize::from(settings >> 1), &rules),
        (decisions.clone(), unread.clone())
    );

    let mut lines = bytes.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    for decision in &decisions {
        check(decision, lines.next().unwrap_or_default(), &rules);
    }
    assert!(bytes.ends_with(&unread));
});

fn decide(bytes: &[u8], piece_size: usize, rules: &Rules) -> (Vec<Decision>, Vec<u8>) {
    let (mut opening, mut decisions) = (Opening::default(), Vec::new());
    for (index, piece) in bytes.chunks(piece_size).enumerate() {
        opening.feed(piece);
        while let Some(decision) = opening.decide(rules) {
            decisions.push(decision.clone());
            match decision {
                Decision::Correct { .. } => {}
                Decision::Refuse { .. } => return (decisions, Vec::new()),
                _ => {
                    let unfed = &bytes[index * piece_size + piece.len()..];
                    return (decisions, [opening.unread(), unfed].concat());
                }
            }
        }
    }
    (decisions, Vec::new())
}

fn check(decision: &Decision, line: &[u8], rules: &Rules) {
    if let Decision::Correct { id, refusal } | Decision::Refuse { id, refusal } = decision {
        return assert_is_frame(&id.error(refusal));
    }
    if let Decision::Tunnel { id, .. } | Decision::Ping { id, .. } = decision {
        assert_is_frame(&id.result(&Value::Null));
    }
    assert!(serde_json::from_slice::<&RawValue>(line).is_ok());
    // A `Value` is stricter than JSON: it refuses lone surrogates and huge numbers.
    let Ok(frame) = serde_json::from_slice::<Value>(line) else { return };
    assert!(frame.is_object());
    assert!(rules.token.is_none() || frame["params"]["token"] == "secret");
    match decision {
        Decision::Ping { .. } => assert_eq!(frame["method"], "ping"),
        Decision::Tunnel { capability, .. } => {
            assert_eq!(frame["method"], "tunnel.open");
            assert_eq!(frame["params"]["capability"], **capability);
        }
        _ => assert!(frame["method"] != "ping" && frame["method"] != "tunnel.open"),
    }
}

fn assert_is_frame(reply: &[u8]) {
    if let Some((b'\n', line)) = reply.split_last() {
        assert!(!line.contains(&b'\n') && serde_json::from_slice::<&RawValue>(line).is_ok());
    } else {
        assert!(reply.is_empty());
    }
}
