//! The first bytes of a port with TLS: any at all, or a real greeting with some of it changed.
//! The server never panics, never finishes a handshake or gives plain text, and says little.

#![no_main]

use std::sync::LazyLock;

use hud_transport::tls::{Identity, Trust};
use libfuzzer_sys::fuzz_target;

const MAX_ANSWER_BYTES: usize = 8192;

/// A server, and a client's greeting to it.
static PARTIES: LazyLock<(Identity, Vec<u8>)> = LazyLock::new(|| {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    let trust = Trust::new("localhost", Some(certificate.as_bytes()), None).unwrap();
    let mut greeting = Vec::new();
    trust.session().unwrap().seal(&[], &mut greeting).unwrap();
    (Identity::new(certificate.as_bytes(), key.as_bytes()).unwrap(), greeting)
});

fuzz_target!(|data: &[u8]| {
    let [settings, changes, rest @ ..] = data else { return };
    let (identity, greeting) = &*PARTIES;
    let (changes, rest) = rest.split_at(rest.len().min(2 * usize::from(changes % 8)));
    let mut wire = if settings & 1 == 1 { greeting.clone() } else { Vec::new() };
    for change in changes.chunks_exact(2) {
        if let Some(byte) = wire.get_mut(usize::from(change[0])) {
            *byte = change[1];
        }
    }
    wire.extend(rest);

    let (mut session, mut plain, mut answer) = (identity.session().unwrap(), vec![], vec![]);
    let opened = wire.chunks(1 + usize::from(settings >> 1).pow(2)).try_for_each(|piece| {
        let opened = session.open(piece, &mut plain);
        session.seal(b"secret", &mut answer).and(opened)
    });
    assert!(session.is_handshaking(), "{opened:?}");
    assert!(plain.is_empty() && answer.len() <= MAX_ANSWER_BYTES);
    assert!(!answer.windows(6).any(|it| it == b"secret"));
});
