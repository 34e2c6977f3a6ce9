//! A host for the tests: it starts the real guest, and speaks its protocol.
#![allow(dead_code, reason = "each test program uses a part of it")]

use std::io::{IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

pub const GUEST: &str = env!("CARGO_BIN_EXE_hud-guest");
const PATIENCE: Duration = Duration::from_secs(60);

pub fn number(value: u32) -> Vec<u8> {
    value.to_be_bytes().to_vec()
}

pub fn string(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&number(bytes.as_ref().len() as u32), bytes.as_ref()].concat()
}

pub fn list(items: &[&str]) -> Vec<u8> {
    [number(items.len() as u32), items.iter().flat_map(string).collect()].concat()
}

pub fn read_string(source: &mut impl Read) -> Vec<u8> {
    let mut size = [0; 4];
    source.read_exact(&mut size).unwrap();
    let mut bytes = vec![0; u32::from_be_bytes(size) as usize];
    source.read_exact(&mut bytes).unwrap();
    bytes
}

pub fn eventually(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "it never became true");
        thread::sleep(Duration::from_millis(5));
    }
}

pub fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|it| !it.contains(") Z "))
}

/// A new folder, which is removed when this is dropped.
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn new() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!("hud-guest-test-{}-{}", process::id(), MADE.fetch_add(1, Relaxed));
        let path = env::temp_dir().canonicalize().unwrap().join(name);
        fs::create_dir(&path).unwrap();
        Self(path)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// A guest with no isolation, whose commands start in a folder of their own.
pub struct Guest {
    pub folder: Folder,
    pub keeper: Child,
    control: UnixStream,
}

impl Guest {
    pub fn start() -> Self {
        let ((mut control, far_end), folder) = (UnixStream::pair().unwrap(), Folder::new());
        let keeper = Command::new(GUEST).arg("keep").stdin(OwnedFd::from(far_end)).spawn().unwrap();
        let variables = list(&["PATH", "/usr/bin:/bin", "PLANNED", "yes"]);
        let cwd = string(folder.0.to_str().unwrap());
        let plan = [list(&[]), number(0).repeat(5), cwd, variables, list(&[])];
        control.write_all(&string(plan.concat())).unwrap();
        Self { folder, keeper, control }
    }

    /// A connection on which the request was granted, or the refusal.
    pub fn request(&self, fields: &[Vec<u8>]) -> Result<UnixStream, String> {
        let (mut line, far_end) = UnixStream::pair().unwrap();
        let (passed, mut space) = ([far_end.as_fd()], [MaybeUninit::uninit(); 64]);
        let mut rights = SendAncillaryBuffer::new(&mut space);
        assert!(rights.push(SendAncillaryMessage::ScmRights(&passed)));
        sendmsg(&self.control, &[IoSlice::new(b"+")], &mut rights, SendFlags::empty()).unwrap();
        line.set_read_timeout(Some(PATIENCE)).unwrap();
        line.write_all(&string(fields.concat())).unwrap();
        let (mut refusal, mut byte) = (String::new(), [0]);
        while line.read_exact(&mut byte).map(|()| byte != *b"\n").unwrap() {
            refusal.push(byte[0].into());
        }
        if refusal.is_empty() { Ok(line) } else { Err(refusal) }
    }

    pub fn ask(&self, fields: &[Vec<u8>]) -> String {
        String::from_utf8(read_string(&mut self.request(fields).unwrap())).unwrap()
    }

    /// The running command, or the answer that says why it was not run.
    pub fn spawn(&self, wiring: &str, folder: &str, argv: &[&str]) -> Result<Running, String> {
        let (size, user) = ([number(80), number(24)].concat(), string(""));
        let request =
            [string("spawn"), string(wiring), size, user, string(folder), list(&[]), list(argv)];
        let mut line = self.request(&request).unwrap();
        match String::from_utf8(read_string(&mut line)).unwrap() {
            answer if answer.starts_with("0\n") => Ok(Running(line)),
            failure => Err(failure),
        }
    }

    pub fn shell(&self, script: &str) -> Running {
        self.spawn("pipes", "", &["sh", "-c", script]).unwrap()
    }

    pub fn stop(&mut self) -> ExitStatus {
        let _ = self.control.shutdown(Shutdown::Both);
        self.keeper.wait().unwrap()
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.stop();
    }
}

pub struct Running(UnixStream);

impl Running {
    pub fn send(&mut self, kind: u8, value: &[u8]) {
        self.0.write_all(&string([&[kind], value].concat())).unwrap();
    }

    /// The next frame, which must be output.
    pub fn output(&mut self) -> String {
        let frame = read_string(&mut self.0);
        assert_eq!(frame[0], b'o');
        String::from_utf8_lossy(&frame[1..]).into()
    }

    /// The exit code and the two outputs.
    pub fn finish(mut self) -> (i32, String, String) {
        let (mut output, mut errors) = (String::new(), String::new());
        loop {
            match read_string(&mut self.0).split_first().unwrap() {
                (b'o', text) => output += &String::from_utf8_lossy(text),
                (b'e', text) => errors += &String::from_utf8_lossy(text),
                (b'x', code) => {
                    return (i32::from_be_bytes(code.try_into().unwrap()), output, errors);
                }
                (kind, _) => assert_eq!(*kind, b't'),
            }
        }
    }
}
