//! A sandbox's network namespace, and the program outside that carries its packets.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, PipeReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::time::Duration;

use crate::linux::netlink::{self, ACKNOWLEDGE, CREATE, REQUEST, attribute};
use crate::linux::sys;

const NEW_LINK: u16 = 16;
const NEW_ADDRESS: u16 = 20;
const NEW_ROUTE: u16 = 24;
const LOOPBACK: [u8; 4] = 1u32.to_ne_bytes();
const UP: [u8; 4] = 1u32.to_ne_bytes();
/// IPv4, to anywhere, in the main table, by a link.
const DEFAULT_ROUTE: [u8; 12] = [2, 0, 0, 0, 254, 3, 253, 1, 0, 0, 0, 0];
/// What its host name leads to, as it does where there is a helper.
const OWN_ADDRESS: [u8; 4] = [10, 0, 2, 100];
const LOCAL: u16 = 2;
const INTERFACE: u16 = 4;
const SOURCE: u16 = 7;
/// Where a helper that gives up its right to look into /proc finds the namespace.
const MOUNTED: &str = "/dev/shm/network";
const PAUSE: Duration = Duration::from_millis(2);
const MOST_PAUSES: u32 = 30_000;

/// slirp4netns or pasta. It is a child of the process that made the namespace, and ends with that.
pub struct Helper {
    pub pid: i32,
    /// What it prints. This closes when it has ended.
    pub printed: PipeReader,
    end: File,
}

impl Helper {
    /// Moves this process into a new network namespace. With no `argv`, that leads nowhere.
    ///
    /// In `argv`, `{pid}` stands for this process, and `MOUNTED` for the namespace.
    pub fn with_new_network(argv: &[&OsStr]) -> io::Result<Option<Self>> {
        let (waiting, go) = io::pipe()?;
        let helper = (!argv.is_empty()).then(|| Self::fork(argv, waiting, &go)).transpose()?;
        sys::unshare(sys::CLONE_NEWNET)?;
        drop(go);
        let mut kernel = sys::routing_socket()?;
        let link = [[0; 4], LOOPBACK, UP, UP].concat();
        netlink::exchange(&mut kernel, &netlink::message(NEW_LINK, REQUEST | ACKNOWLEDGE, &link))?;
        if helper.is_none() {
            let address = [&[2, 32, 0, 0][..], &LOOPBACK, &attribute(LOCAL, &OWN_ADDRESS)].concat();
            let message = netlink::message(NEW_ADDRESS, REQUEST | ACKNOWLEDGE | CREATE, &address);
            netlink::exchange(&mut kernel, &message)?;
            // Without a route a connection would fail before the firewall could note it.
            let route = [
                &DEFAULT_ROUTE[..],
                &attribute(INTERFACE, &LOOPBACK),
                &attribute(SOURCE, &[127, 0, 0, 1]),
            ];
            let message =
                netlink::message(NEW_ROUTE, REQUEST | ACKNOWLEDGE | CREATE, &route.concat());
            netlink::exchange(&mut kernel, &message)?;
        }
        // As under Docker. The second is refused where few groups are mapped.
        let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
        let _ = fs::write("/proc/sys/net/ipv4/ping_group_range", "0 65535");
        Ok(helper)
    }

    /// Call it inside the namespace. The helper adds a default route last.
    pub fn wait_until_ready(&self) -> io::Result<()> {
        for _ in 0..MOST_PAUSES {
            if fs::read_to_string("/proc/net/route")?.contains("eth0\t00000000") {
                return Ok(());
            }
            if let [true] = sys::readable([self.end.as_raw_fd()], Some(PAUSE)) {
                break;
            }
        }
        Err(io::Error::other("its network did not start"))
    }

    fn fork(argv: &[&OsStr], mut waiting: PipeReader, go: &impl AsRawFd) -> io::Result<Self> {
        let ((printed, output), parent) = (io::pipe()?, process::id().to_string());
        if let Some(pid) = sys::fork()? {
            return Ok(Self { pid, printed, end: sys::watch_process(pid)? });
        }
        let mut run = || -> io::Result<()> {
            sys::die_with_parent()?;
            let nothing = File::open("/dev/null")?;
            let (nothing, output) = (nothing.as_raw_fd(), output.as_raw_fd());
            // The last closes this copy of the pipe, whose end says that the namespace is there.
            let streams = [(nothing, 0), (output, 1), (output, 2), (nothing, go.as_raw_fd())];
            streams.into_iter().try_for_each(|(ours, number)| sys::pass_as(ours, number))?;
            let _ = waiting.read(&mut [0]);
            if argv.contains(&MOUNTED.as_ref()) {
                sys::unshare(sys::CLONE_NEWNS).and_then(|()| sys::keep_mounts_private())?;
                sys::mount("tmpfs", "/dev/shm", 0, "").and_then(|()| File::create(MOUNTED))?;
                sys::bind_read_only(format!("/proc/{parent}/ns/net"), MOUNTED)?;
            }
            let filled = argv[1..].iter().map(|it| it.to_string_lossy().replace("{pid}", &parent));
            Err(Command::new(argv[0]).args(filled).exec())
        };
        let _ = run().inspect_err(|error| eprintln!("{}: {error}", argv[0].display()));
        sys::exit_at_once(1)
    }
}
