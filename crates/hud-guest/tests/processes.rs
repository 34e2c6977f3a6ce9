//! Real commands, run by the real guest. The Python tests add bubblewrap and Docker.
#![cfg(target_os = "linux")]

mod support;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;

use support::{Guest, eventually, is_running, list, number, string};

const DAEMON: &str = "setsid sh -c 'sleep 600 & echo $!'";

#[test]
fn a_command_has_its_streams_folder_variables_and_exit_code() {
    let guest = Guest::start();
    let mut command = guest.shell("cat; pwd; echo $PLANNED $CARGO_PKG_NAME >&2; exit 3");
    command.send(b'i', b"input\n");
    command.send(b'c', b"");
    let output = format!("input\n{}\n", guest.folder.0.display());
    assert_eq!(command.finish(), (3, output, "yes\n".into()));
}

#[test]
fn a_command_inherits_no_descriptor_and_no_signal_settings() {
    let guest = Guest::start();
    let run = |argv: &[&str]| guest.spawn("pipes", "", argv).unwrap().finish().1;
    // The listing itself takes the fourth.
    assert_eq!(run(&["ls", "/proc/self/fd"]), "0\n1\n2\n3\n");
    let masks = run(&["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]);
    assert_eq!(masks.lines().count(), 2);
    // The C library keeps the two after the first 31 to itself.
    let mask = |line: &str| u64::from_str_radix(&line[8..], 16).unwrap() & !(0b11 << 31);
    assert!(masks.lines().all(|line| mask(line) == 0), "{masks}");
}

#[test]
fn a_command_that_is_not_run_has_a_shells_exit_code() {
    let guest = Guest::start();
    fs::write(guest.folder.0.join("text"), "").unwrap();
    let failure = |folder, program| guest.spawn("pipes", folder, &[program]).err().unwrap();
    assert!(failure("", "no-such-program").starts_with("127\nno-such-program: No such file"));
    assert!(failure("", "./text").starts_with("126\n./text: Permission denied"));
    assert!(failure("absent", "true").starts_with("126\n"));
}

#[test]
fn a_private_command_talks_on_descriptor_3() {
    let guest = Guest::start();
    let script = "read word <&3; echo $word >&3; echo printed";
    let mut command = guest.spawn("private", "", &["sh", "-c", script]).unwrap();
    command.send(b'i', b"secret\n");
    assert_eq!(command.finish(), (0, "secret\n".into(), "printed\n".into()));
}

#[test]
fn sigkill_reaches_a_child_that_has_left_the_session() {
    let guest = Guest::start();
    let mut command = guest.shell("setsid sh -c 'echo $$; exec sleep 600' & wait");
    let child = command.output();
    assert!(is_running(&child));
    command.send(b's', &number(9));
    assert_eq!(command.finish().0, -9);
    eventually(|| !is_running(&child));
}

#[test]
fn a_terminal_is_hung_up_even_on_a_command_that_ignores_the_signal() {
    let guest = Guest::start();
    let argv = ["sh", "-c", "trap '' HUP; echo $$; exec cat"];
    let pid = guest.spawn("terminal", "", &argv).unwrap().output();
    eventually(|| !is_running(&pid));
}

#[test]
fn a_daemon_outlives_its_command_and_ends_on_request() {
    let guest = Guest::start();
    let daemon = guest.shell(DAEMON).finish().1;
    assert!(is_running(&daemon));
    eventually(|| guest.ask(&[string("status")]).contains("process sleep"));
    guest.ask(&[string("end")]);
    assert!(!is_running(&daemon));
    assert_eq!(guest.shell("exit 4").finish().0, 4);
}

#[test]
fn nothing_is_left_once_the_host_has_gone() {
    let mut guest = Guest::start();
    let daemon = guest.shell(DAEMON).finish().1;
    assert!(guest.stop().success());
    assert!(!is_running(&daemon));
}

#[test]
fn nothing_is_left_even_if_the_keeper_was_killed() {
    let mut guest = Guest::start();
    let daemon = guest.shell(DAEMON).finish().1;
    guest.keeper.kill().unwrap();
    guest.keeper.wait().unwrap();
    assert!(is_running(&daemon));
    guest.stop();
    eventually(|| !is_running(&daemon));
}

#[test]
fn a_port_is_dialled() {
    let (guest, listener) = (Guest::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    let mut line = guest.request(&[string("dial"), number(port.into())]).unwrap();
    listener.accept().unwrap().0.write_all(b"hello").unwrap();
    let mut heard = String::new();
    line.read_to_string(&mut heard).unwrap();
    assert_eq!(heard, "hello");
}

#[test]
fn a_bad_request_is_refused_and_the_guest_serves_on() {
    let guest = Guest::start();
    for request in [vec![], vec![string("dance")], vec![string("spawn"), string("pipes")]] {
        assert_eq!(guest.request(&request).unwrap_err(), "the message is malformed");
    }
    let names = list(&["no-such-program", "sh"]);
    assert_eq!(guest.ask(&[string("which"), names, string("/nowhere:/bin")]), "/bin/sh");
}
