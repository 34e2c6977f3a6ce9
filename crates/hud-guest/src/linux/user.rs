//! Who a command runs as, and with what powers.

use std::os::fd::AsFd;
use std::os::unix::fs::fchown;
use std::{fs, io};

use super::sys;

#[derive(Clone)]
pub struct User {
    /// The user and group, unless they are the guest's own.
    pub identity: Option<(u32, u32)>,
    groups: Vec<u32>,
    pub home: Option<String>,
    powers: Powers,
}

#[derive(Clone, Copy, PartialEq)]
enum Powers {
    /// Those that the user has anywhere, with `sudo` and its kin.
    Usual,
    /// The usual ones, and one capability that keeps the other container's processes out of its own.
    Marked,
    /// No program gives it more than it starts with.
    Fixed,
    /// It has no capability, even as root, and can gain none.
    None,
}

impl User {
    /// The user of a sandbox on the host.
    pub fn on_host(identity: Option<(u32, u32)>, is_isolated: bool) -> Self {
        let powers = match identity {
            _ if is_isolated => Powers::None,
            Some(_) => Powers::Fixed,
            None => Powers::Usual,
        };
        Self { identity, groups: Vec::new(), home: None, powers }
    }

    /// A container's user, by Docker's rules for `USER`.
    ///
    /// `spec` is empty, or a name or number, with a group after a colon if wanted.
    pub fn find(spec: &str, keeps_home: bool) -> io::Result<Self> {
        let (name, group) = spec.split_once(':').unwrap_or((spec, ""));
        let name = if name.is_empty() { "0" } else { name };
        let (accounts, groups) = (table("/etc/passwd", 6), table("/etc/group", 4));
        let account = accounts.iter().find(|row| row[0] == name || row[2] == name);
        let number = |text: &str, file: &str| {
            text.parse().map_err(|_| io::Error::other(format!("there is no {text:?} in {file}")))
        };
        let uid = number(account.map_or(name, |row| &row[2]), "/etc/passwd")?;
        let gid = match groups.iter().find(|row| row[0] == group) {
            Some(row) => number(&row[2], "/etc/group")?,
            None if group.is_empty() => number(account.map_or("0", |row| &row[3]), "/etc/passwd")?,
            None => number(group, "/etc/group")?,
        };
        let is_member = |row: &&Vec<String>| {
            group.is_empty()
                && account.is_some_and(|it| row[3].split(',').any(|name| name == it[0]))
        };
        let others = groups.iter().filter(is_member).filter_map(|row| row[2].parse().ok());
        let home = (!keeps_home).then(|| account.map_or("/", |row| &row[5]).to_owned());
        let groups = [gid].into_iter().chain(others).collect();
        Ok(Self { identity: Some((uid, gid)), groups, home, powers: Powers::Usual })
    }

    /// The same user, in a guest that has private folders.
    pub fn marked(self, is_marked: bool) -> Self {
        if is_marked { Self { powers: Powers::Marked, ..self } } else { self }
    }

    /// Becomes this user, in a child that is about to exec. It makes only system calls.
    pub fn assume(&self) -> io::Result<()> {
        let is_usual = matches!(self.powers, Powers::Usual | Powers::Marked);
        if self.powers == Powers::None {
            sys::empty_bounding_set()?;
        }
        if let Some((uid, gid)) = self.identity {
            match sys::set_groups(&self.groups) {
                // A container's user namespace may forbid it, which is harmless.
                Err(error) if !is_usual => return Err(error),
                _ if self.powers == Powers::Marked && uid != 0 => {
                    sys::become_marked_user(uid, gid)?
                }
                _ => sys::become_user(uid, gid)?,
            }
        }
        if self.powers == Powers::None {
            sys::give_up_capabilities()?;
        }
        if is_usual { Ok(()) } else { sys::forbid_new_privileges() }
    }

    pub fn give(&self, stream: impl AsFd) {
        if let Some((uid, gid)) = self.identity {
            let _ = fchown(stream, Some(uid), Some(gid));
        }
    }
}

fn table(path: &str, least_columns: usize) -> Vec<Vec<String>> {
    let text = fs::read(path).unwrap_or_default();
    String::from_utf8_lossy(&text)
        .lines()
        .map(|line| line.split(':').map(String::from).collect::<Vec<_>>())
        .filter(|row| row.len() >= least_columns)
        .collect()
}
