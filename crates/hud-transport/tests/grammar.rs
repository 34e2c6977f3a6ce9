use hud_transport::grammar::{Decision, Opening, Rules};
use hud_transport::json::nests_deeper_than;
use hud_transport::reply::RequestId;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn rules(token: Option<&str>) -> Rules {
    Rules { token: token.map(Into::into), max_frame_bytes: 120, max_json_depth: 4 }
}

/// Every decision up to the last, and the bytes that the last leaves for a session or a tunnel.
fn decide<'a>(
    pieces: impl IntoIterator<Item = &'a [u8]>,
    rules: &Rules,
) -> (Vec<Decision>, Vec<u8>) {
    let (mut opening, mut decisions) = (Opening::default(), Vec::new());
    let mut pieces = pieces.into_iter();
    while let Some(piece) = pieces.next() {
        opening.feed(piece);
        while let Some(decision) = opening.decide(rules) {
            decisions.push(decision.clone());
            match decision {
                Decision::Correct { .. } => {}
                Decision::Refuse { .. } => return (decisions, Vec::new()),
                _ => {
                    return (
                        decisions,
                        opening
                            .into_unread()
                            .into_iter()
                            .chain(pieces.flatten().copied())
                            .collect(),
                    );
                }
            }
        }
    }
    (decisions, Vec::new())
}

fn code(bytes: &[u8], token: Option<&str>) -> (i32, bool) {
    match &decide([bytes], &rules(token)).0[0] {
        Decision::Correct { refusal, .. } => (refusal.code, false),
        Decision::Refuse { refusal, .. } => (refusal.code, true),
        other => panic!("{other:?} is no refusal"),
    }
}

#[test]
fn a_tunnel_keeps_the_bytes_behind_its_frame() {
    let bytes = b"\n \r\n{\"id\":\"a\",\"method\":\"tunnel.open\",\"params\":{\"capability\":\"x\"}}\r\n\nraw";
    let tunnel = Decision::Tunnel {
        id: RequestId::Given("\"a\"".into()),
        capability: "x".into(),
        tunnel_id: None,
    };
    assert_eq!(decide([&bytes[..]], &rules(None)), (vec![tunnel], b"\nraw".to_vec()));
}

#[test]
fn a_session_keeps_its_first_frame() {
    let bytes = b"{\"method\":\"hello\"}\n{\"me";
    assert_eq!(decide([&bytes[..]], &rules(None)), (vec![Decision::Control], bytes.to_vec()));
}

#[test]
fn each_bad_frame_has_its_code_and_only_some_close() {
    assert_eq!(code(b"{oops\n", None), (-32700, false));
    assert_eq!(code(b"\"\xff\"\n", None), (-32700, false));
    assert_eq!(code(b"[[[[[]]]]]\n", None), (-32700, false));
    assert_eq!(code(b"[1]\n", None), (-32600, false));
    assert_eq!(code(b"{oops\n", Some("t")), (-32700, true));
    assert_eq!(code(b"POST / HTTP/1.1\r\n", None), (-32700, true));
    assert_eq!(code(b"{\"id\":1,\"method\":\"tunnel.open\"}\n", None), (-32602, true));
    assert_eq!(code(&[b' '; 121], None), (-32000, true));
}

#[test]
fn the_limit_leaves_out_the_line_ending() {
    let frame = format!("{:<120}\r\n", "{\"method\":\"hello\"}");
    assert_eq!(decide(frame.as_bytes().chunks(1), &rules(None)).0, [Decision::Control]);
    assert_eq!(code(format!(" {frame}").as_bytes(), None), (-32000, true));
}

#[test]
fn only_the_exact_token_passes() {
    for params in [
        json!(null),
        json!({}),
        json!({"token": "secre"}),
        json!({"token": "secret!"}),
        json!(["secret"]),
    ] {
        let frame = format!("{}\n", json!({"id": 1, "method": "ping", "params": params}));
        assert_eq!(code(frame.as_bytes(), Some("secret")), (-32001, true));
    }
    let escaped = b"{\"method\":\"hello\",\"params\":{\"tok\\u0065n\":\"s\\u0065cret\"}}\n";
    assert_eq!(decide([&escaped[..]], &rules(Some("secret"))).0, [Decision::Control]);
}

fn fragment() -> impl Strategy<Value = Vec<u8>> {
    let known = prop::sample::select(vec![
        "\n",
        "\r\n",
        "\r",
        "[[[[[",
        "[]\n",
        r#"{"id":1,"method":"hello"}"#,
        r#"{"id":2,"method":"ping","params":{"token":"t"}}"#,
        r#"{"id":3,"method":"tunnel.open","params":{"capability":"c","token":"t"}}"#,
    ]);
    prop_oneof![
        6 => known.prop_map(Vec::from),
        1 => prop::collection::vec(any::<u8>(), 0..20),
        1 => (40..125usize).prop_map(|count| vec![b' '; count]),
    ]
}

fn value() -> impl Strategy<Value = Value> {
    let text = prop::collection::vec(prop::sample::select(vec!['[', '{', '"', '\\', ']']), 0..5);
    let leaf = text.prop_map(|text| Value::String(text.into_iter().collect()));
    leaf.prop_recursive(6, 30, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::Array),
            inner.prop_map(|member| json!({"}\"": member})),
        ]
    })
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn the_decision_is_the_same_however_the_bytes_are_split(
        fragments in prop::collection::vec(fragment(), 0..10),
        sizes in prop::collection::vec(1..40usize, 1..10),
        has_token: bool,
    ) {
        let (bytes, rules) = (fragments.concat(), rules(has_token.then_some("t")));
        let mut rest = &bytes[..];
        let pieces = sizes.iter().cycle().map_while(|&size| {
            rest.split_off(..size.min(rest.len())).filter(|piece| !piece.is_empty())
        });
        let whole = decide([&bytes[..]], &rules);
        prop_assert_eq!(&decide(pieces, &rules), &whole);
        prop_assert_eq!(&decide(bytes.chunks(1), &rules), &whole);
    }

    #[test]
    fn nesting_is_counted_outside_strings_only(value in value(), limit in 0..6usize) {
        let text = value.to_string();
        prop_assert_eq!(nests_deeper_than(text.as_bytes(), limit), depth(&value) > limit);
    }
}
