//! A sandbox's network namespace, and the program outside that carries its packets.

use std::ffi::{OsStr, OsString};
use std::io::{self, PipeReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::{fs, mem};

use crate::linux::netlink::{self, ACKNOWLEDGE, CREATE, REQUEST, attribute};
use crate::linux::sys;

const NEW_LINK: u16 = 16;
const NEW_ROUTE: u16 = 24;
const LOOPBACK: [u8; 4] = 1u32.to_ne_bytes();
const UP: [u8; 4] = 1u32.to_ne_bytes();
/// IPv4, to anywhere, in the main table, by a link.
const DEFAULT_ROUTE: [u8; 12] = [2, 0, 0, 0, 254, 3, 253, 1, 0, 0, 0, 0];
const INTERFACE: u16 = 4;
const SOURCE: u16 = 7;
const READY_DESCRIPTOR: i32 = 3;

/// slirp4netns or pasta. It is a child of the process that made the namespace, and ends with that.
pub struct Helper {
    pub pid: i32,
    /// What it prints. This closes when it has ended.
    pub printed: PipeReader,
    ready: PipeReader,
}

impl Helper {
    /// Moves this process into a new network namespace. With no `argv`, that leads nowhere.
    ///
    /// In `argv`, `{pid}` stands for this process. The program writes to descriptor 3 once it is ready.
    pub fn with_new_network(argv: &[&OsStr]) -> io::Result<Option<Self>> {
        let (waiting, go) = io::pipe()?;
        let helper = (!argv.is_empty()).then(|| Self::fork(argv, waiting, &go)).transpose()?;
        sys::unshare(sys::CLONE_NEWNET)?;
        drop(go);
        let mut kernel = sys::routing_socket()?;
        let link = [[0; 4], LOOPBACK, UP, UP].concat();
        netlink::exchange(&mut kernel, &netlink::message(NEW_LINK, REQUEST | ACKNOWLEDGE, &link))?;
        if helper.is_none() {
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

    pub fn wait_until_ready(&mut self) -> io::Result<()> {
        self.ready.read_exact(&mut [0]).map_err(|_| io::Error::other("its network did not start"))
    }

    fn fork(argv: &[&OsStr], mut waiting: PipeReader, go: &impl AsRawFd) -> io::Result<Self> {
        let ((ready, announcer), (printed, output)) = (io::pipe()?, io::pipe()?);
        let pid = process::id().to_string();
        if let Some(pid) = sys::fork()? {
            return Ok(Self { pid, printed, ready });
        }
        let filled =
            |it: &&OsStr| it.to_str().map_or(it.into(), |it| it.replace("{pid}", &pid).into());
        let argv: Vec<OsString> = argv.iter().map(filled).collect();
        let mut run = || -> io::Result<()> {
            sys::die_with_parent()?;
            sys::pass_as(waiting.as_raw_fd(), go.as_raw_fd())?;
            let _ = waiting.read(&mut [0]);
            let (nothing, output) =
                (fs::File::open("/dev/null")?, sys::duplicate_from(output.as_raw_fd(), 10)?);
            sys::pass_as(
                sys::duplicate_from(announcer.as_raw_fd(), 10)?.as_raw_fd(),
                READY_DESCRIPTOR,
            )?;
            [(&nothing, 0), (&output, 1), (&output, 2)]
                .iter()
                .try_for_each(|it| sys::pass_as(it.0.as_raw_fd(), it.1))?;
            mem::forget(nothing);
            Err(Command::new(&argv[0]).args(&argv[1..]).exec())
        };
        let _ = run().inspect_err(|error| eprintln!("{}: {error}", argv[0].display()));
        sys::exit_at_once(1)
    }
}
