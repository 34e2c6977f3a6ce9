//! Whole tunnels on real sockets: a client, the forwarder, the listener and a daemon.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use hud_transport::tls::{Identity, Trust};
use hud_transport::{Forwarder, Limits, Listener, RelayMode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use socket2::SockRef;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Mode {
    Splice,
    Copy,
    Tls,
}

const MODES: [Mode; 3] = [Mode::Splice, Mode::Copy, Mode::Tls];

struct Tunnel {
    daemon: TcpListener,
    forwarder: Forwarder,
    _listener: Listener,
}

impl Tunnel {
    fn new(mode: Mode) -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
        let identity = Identity::new(certificate.as_bytes(), key.as_bytes()).unwrap();
        let trust = Trust::new("127.0.0.1", Some(certificate.as_bytes()), None).unwrap();
        let (identity, trust) = (mode == Mode::Tls).then_some((identity, trust)).unzip();
        let mode = if mode == Mode::Copy { RelayMode::Copy } else { RelayMode::Splice };
        let local = |port| ("127.0.0.1".to_string(), port);
        let limits = Limits {
            first_frame_timeout: 10.0,
            max_json_depth: 128,
            max_connections: 1000,
            max_pending_bytes: 1 << 20,
        };
        let daemon = TcpListener::bind("127.0.0.1:0").unwrap();
        let listener = Listener::bind(&local(0), Some("t".into()), identity, limits, mode).unwrap();
        listener
            .set_capabilities([("d".into(), local(daemon.local_addr().unwrap().port()))].into());
        let forwarder =
            Forwarder::open(local(listener.address().port()), trust, Some("d"), Some("t"), mode)
                .unwrap();
        Self { daemon, forwarder, _listener: listener }
    }

    /// The client's end and the daemon's.
    fn connect(&self) -> (TcpStream, TcpStream) {
        let client = TcpStream::connect(("127.0.0.1", self.forwarder.port())).unwrap();
        let daemon = self.daemon.accept().unwrap().0;
        for end in [&client, &daemon] {
            end.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
            end.set_nodelay(true).unwrap();
        }
        (client, daemon)
    }
}

/// Bytes with no short period, so that a repeat or a swap shows.
fn noise(length: usize, seed: u64) -> Vec<u8> {
    let mut state = seed;
    let words = (0..length.div_ceil(8)).flat_map(|_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        state.to_le_bytes()
    });
    words.take(length).collect()
}

fn send(mut to: &TcpStream, bytes: &[u8], sizes: &[usize]) {
    let mut rest = bytes;
    for &size in sizes {
        to.write_all(rest.split_off(..size).unwrap()).unwrap();
    }
    to.shutdown(Shutdown::Write).unwrap();
}

fn receive(mut from: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    from.read_to_end(&mut bytes).unwrap();
    bytes
}

fn write_sizes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![1..100usize, 16_000..17_000usize, 1..1_500_000usize], 0..8)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn every_byte_arrives_in_order_both_ways_at_once(up in write_sizes(), down in write_sizes()) {
        for mode in MODES {
            let tunnel = Tunnel::new(mode);
            let (client, daemon) = tunnel.connect();
            let (sent_up, sent_down) = (noise(up.iter().sum(), 1), noise(down.iter().sum(), 2));
            let (got_up, got_down) = thread::scope(|threads| {
                threads.spawn(|| send(&client, &sent_up, &up));
                threads.spawn(|| send(&daemon, &sent_down, &down));
                let got_up = threads.spawn(|| receive(&daemon));
                let got_down = receive(&client);
                (got_up.join().unwrap(), got_down)
            });
            prop_assert!(got_up == sent_up && got_down == sent_down);
        }
    }
}

/// Writes until the tunnel takes no more, and gives how much it took.
fn fill(mut end: &TcpStream, bytes: &[u8]) -> usize {
    end.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
    let mut sent = 0;
    while let Ok(count @ 1..) = end.write(&bytes[sent..]) {
        sent += count;
    }
    sent
}

#[test]
fn a_stalled_reader_stops_the_writer_and_loses_nothing() {
    let bytes = noise(256 << 20, 3);
    for mode in MODES {
        let tunnel = Tunnel::new(mode);
        let (client, daemon) = tunnel.connect();
        let sent = fill(&daemon, &bytes);
        assert!(sent < bytes.len(), "{mode:?} buffers without limit");
        drop(daemon);
        assert!(receive(&client) == bytes[..sent]);
    }
}

#[test]
fn bytes_stuck_in_a_broken_tunnel_reach_no_other() {
    for mode in MODES {
        let tunnel = Tunnel::new(mode);
        let keeps_the_pool_open = tunnel.connect();
        fill(&keeps_the_pool_open.1, &vec![b'y'; 128 << 20]);
        let (client, daemon) = tunnel.connect();
        fill(&daemon, &vec![b'x'; 128 << 20]);
        drop((client, daemon));

        let bytes = noise(4 << 20, 4);
        let (client, daemon) = tunnel.connect();
        thread::scope(|threads| {
            threads.spawn(|| send(&daemon, &bytes, &[bytes.len()]));
            assert!(receive(&client) == bytes);
        });
    }
}

#[test]
fn more_bulk_streams_than_pipes_all_arrive() {
    let tunnel = Tunnel::new(Mode::Splice);
    let ends: Vec<_> = (0..32).map(|_| tunnel.connect()).collect();
    let bytes = noise(32 << 20, 5);
    let sent: Vec<_> = thread::scope(|threads| {
        let bytes = &bytes;
        let writers: Vec<_> = (0..)
            .zip(&ends)
            .map(|(i, ends)| threads.spawn(move || fill(&ends.1, &bytes[i..])))
            .collect();
        writers.into_iter().map(|writer| writer.join().unwrap()).collect()
    });
    for (i, (client, daemon)) in ends.into_iter().enumerate() {
        drop(daemon);
        assert!(receive(&client) == bytes[i..i + sent[i]]);
    }
}

#[test]
fn a_reset_arrives_as_a_reset_after_the_last_words() {
    for mode in MODES {
        let tunnel = Tunnel::new(mode);
        let (mut client, mut daemon) = tunnel.connect();
        // A reset that comes before the dial has finished is a failed dial instead.
        client.write_all(b"?").unwrap();
        daemon.read_exact(&mut [0]).unwrap();
        daemon.write_all(b"go away").unwrap();
        SockRef::from(&daemon).set_linger(Some(Duration::ZERO)).unwrap();
        drop(daemon);
        let mut words = Vec::new();
        assert_eq!(client.read_to_end(&mut words).unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(words, b"go away");
    }
}

#[test]
fn closing_ends_the_port_and_its_tunnels() {
    let tunnel = Tunnel::new(Mode::Splice);
    let (mut client, mut daemon) = tunnel.connect();
    drop(tunnel);
    assert_eq!(client.read(&mut [0]).unwrap_or(0), 0);
    assert_eq!(daemon.read(&mut [0]).unwrap(), 0);
}

#[test]
fn the_forwarder_keeps_the_reason_for_a_refusal() {
    let Tunnel { daemon, forwarder, _listener } = Tunnel::new(Mode::Splice);
    drop(daemon);
    let refused =
        TcpStream::connect(("127.0.0.1", forwarder.port())).and_then(|mut it| it.read(&mut [0]));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert!(forwarder.take_failure().unwrap().starts_with("cannot reach capability \"d\""));
}

#[test]
fn a_tunnel_that_alternates_between_bulk_and_chatter_loses_nothing() {
    let bytes = noise(64 << 20, 6);
    for mode in MODES {
        let tunnel = Tunnel::new(mode);
        let (mut client, mut daemon) = tunnel.connect();
        for _ in 0..3 {
            // The chatter moves the tunnel to another thread while the bulk is stuck halfway.
            let sent = fill(&daemon, &bytes);
            for byte in 0..200u8 {
                let mut heard = [0];
                client.write_all(&[byte]).unwrap();
                daemon.read_exact(&mut heard).unwrap();
                assert_eq!(heard, [byte]);
            }
            let mut received = vec![0; sent];
            client.read_exact(&mut received).unwrap();
            assert!(received == bytes[..sent]);
        }
    }
}
