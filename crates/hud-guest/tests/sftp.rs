//! The guest's SFTP server, packet by packet, on real files.
#![cfg(target_os = "linux")]

mod support;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use support::{Folder, GUEST, number, read_string, string};

const OPEN: u8 = 3;
const CLOSE: u8 = 4;
const READ: u8 = 5;
const WRITE: u8 = 6;
const OPEN_FOLDER: u8 = 11;
const READ_FOLDER: u8 = 12;
const STAT: u8 = 17;
const RENAME: u8 = 18;
const SYMLINK: u8 = 20;
const EXTENDED: u8 = 200;
const READ_WRITE_CREATE: u32 = 11;

struct Server {
    folder: Folder,
    process: Child,
}

impl Server {
    fn start(client: &str) -> Self {
        let (folder, mut command) = (Folder::new(), Command::new(GUEST));
        command.args(["sftp", client]).current_dir(&folder.0);
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut server = Self { folder, process };
        assert_eq!(server.exchange(&[1, 0, 0, 0, 3])[..5], [2, 0, 0, 0, 3]);
        server
    }

    fn exchange(&mut self, packet: &[u8]) -> Vec<u8> {
        self.process.stdin.as_mut().unwrap().write_all(&string(packet)).unwrap();
        read_string(self.process.stdout.as_mut().unwrap())
    }

    /// The body of the reply, or the code of a status. 0 is success and 1 the end of a file.
    fn ask(&mut self, kind: u8, fields: &[Vec<u8>]) -> Result<Vec<u8>, u8> {
        let reply = self.exchange(&[vec![kind], number(77), fields.concat()].concat());
        assert_eq!(reply[1..5], number(77));
        if reply[0] == 101 { Err(reply[8]) } else { Ok(reply[5..].to_vec()) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.wait().unwrap();
    }
}

fn offset(value: u64) -> Vec<u8> {
    value.to_be_bytes().to_vec()
}

#[test]
fn a_file_is_made_written_and_read() {
    let mut server = Server::start("");
    let mode = [number(4), number(0o600)].concat();
    let handle = server.ask(OPEN, &[string("file"), number(READ_WRITE_CREATE), mode]).unwrap();
    assert_eq!(server.ask(WRITE, &[handle.clone(), offset(2), string("data")]), Err(0));
    assert_eq!(server.ask(READ, &[handle.clone(), offset(3), number(u32::MAX)]), Ok(string("ata")));
    assert_eq!(server.ask(READ, &[handle.clone(), offset(6), number(1)]), Err(1));
    let only = [handle];
    assert_eq!([server.ask(CLOSE, &only), server.ask(CLOSE, &only)], [Err(0), Err(4)]);
    let path = server.folder.0.join("file");
    assert_eq!(fs::read(&path).unwrap(), b"\0\0data");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_listing_has_the_mode_size_and_date() {
    for (seconds, date) in [(0, "Jan 01 00:00"), (1_709_210_096, "Feb 29 12:34")] {
        let mut server = Server::start("");
        let file = File::create(server.folder.0.join("file")).unwrap();
        file.set_len(5).unwrap();
        file.set_permissions(PermissionsExt::from_mode(0o640)).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
        let handle = [server.ask(OPEN_FOLDER, &[string(".")]).unwrap()];
        let names = server.ask(READ_FOLDER, &handle).unwrap();
        let mut rest = names.strip_prefix(&number(1)[..]).unwrap();
        assert_eq!(read_string(&mut rest), b"file");
        let line = String::from_utf8(read_string(&mut rest)).unwrap();
        assert!(
            line.starts_with("-rw-r----- ") && line.ends_with(&format!(" 5 {date} file")),
            "{line}"
        );
        assert_eq!(server.ask(READ_FOLDER, &handle), Err(1));
    }
}

#[test]
fn each_client_has_its_own_order_for_a_link() {
    for (client, link, target) in [("SSH-2.0-AsyncSSH", "one", "two"), ("OpenSSH", "two", "one")] {
        let mut server = Server::start(client);
        assert_eq!(server.ask(SYMLINK, &[string("one"), string("two")]), Err(0));
        assert_eq!(server.folder.0.join(link).read_link().unwrap().to_str(), Some(target));
    }
}

#[test]
fn only_the_posix_rename_replaces_a_file() {
    let mut server = Server::start("");
    ["old", "new"].iter().for_each(|it| fs::write(server.folder.0.join(it), it).unwrap());
    let names = [string("old"), string("new")].concat();
    assert_eq!(server.ask(RENAME, std::slice::from_ref(&names)), Err(4));
    assert_eq!(server.ask(EXTENDED, &[string("posix-rename@openssh.com"), names]), Err(0));
    assert_eq!(fs::read(server.folder.0.join("new")).unwrap(), b"old");
}

#[test]
fn each_failure_has_its_status_and_the_server_goes_on() {
    let mut server = Server::start("");
    symlink("loop", server.folder.0.join("loop")).unwrap();
    assert_eq!(server.ask(STAT, &[string("absent")]), Err(2));
    assert_eq!(server.ask(STAT, &[string("loop")]), Err(2));
    assert_eq!(server.ask(OPEN, &[string("cut short")]), Err(5));
    assert_eq!(server.ask(EXTENDED, &[string("unknown@example.invalid")]), Err(8));
    assert!(server.ask(STAT, &[string(".")]).is_ok());
}
