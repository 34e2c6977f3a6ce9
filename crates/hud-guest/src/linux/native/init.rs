//! What a sandbox is to be, and its first process, which builds it and then is its guest.

use std::ffi::OsStr;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use super::cgroups::Cgroup;
use super::confine::confine;
use super::network::Helper;
use super::root;
use crate::linux::container::{self, Surroundings};
use crate::linux::limits::Inherited;
use crate::linux::unkept::Unkept;
use crate::linux::wire::Fields;
use crate::linux::{private, sys};

pub const HOST_NAME: &str = "sandbox";

pub struct Plan<'a> {
    /// Its own, in the engine's.
    pub folder: &'a str,
    pub layers: &'a str,
    /// The saved layer that its upper folder begins as a copy of, or nothing.
    pub copied: &'a str,
    /// The first process of the sandbox whose network it shares, or 0.
    pub beside: u32,
    /// With any, it shares that one's files, processes and cgroups too.
    pub private: Vec<&'a OsStr>,
    pub network: Vec<&'a OsStr>,
    pub cgroups: Vec<Cgroup<'a>>,
    /// Its port that the host reaches without the guest's token, or 0.
    pub published: u16,
    unkept: Option<Unkept>,
    inherited: Option<Inherited>,
    filter: &'a [u8],
    workdir: &'a Path,
    /// Docker makes the folders of an image's volumes, if no layer has them.
    volumes: Vec<&'a OsStr>,
    variables: Vec<&'a OsStr>,
    guests_plan: Fields<'a>,
}

/// The sockets on the host's loopback by which the guest and the published port are reached.
pub struct Doors {
    pub guest: TcpListener,
    pub published: Option<TcpListener>,
}

impl<'a> Plan<'a> {
    pub fn read(mut fields: Fields<'a>) -> io::Result<Self> {
        Ok(Self {
            folder: fields.text()?,
            layers: fields.text()?,
            copied: fields.text()?,
            beside: fields.number()?,
            private: fields.list()?,
            network: fields.list()?,
            cgroups: (0..fields.number()?)
                .map(|_| Cgroup::read(&mut fields))
                .collect::<Result<_, _>>()?,
            published: fields.number()? as u16,
            unkept: Unkept::read(&mut fields)?,
            inherited: Some(Inherited {
                since: fields.wide_number()? as i64,
                megabytes: fields.number()?,
            })
            .filter(|it| it.since > 0),
            filter: fields.bytes()?,
            workdir: fields.name()?.as_ref(),
            volumes: fields.list()?,
            variables: fields.list()?,
            guests_plan: fields,
        })
    }

    /// A failure here is the machine's, and not the image's.
    pub fn build(&self, helper: Option<Helper>) -> io::Result<()> {
        sys::die_with_parent()?;
        sys::forbid_tracing()?;
        sys::detach();
        self.cgroups.iter().try_for_each(Cgroup::join)?;
        sys::unshare(
            sys::CLONE_NEWNS | sys::CLONE_NEWIPC | sys::CLONE_NEWUTS | sys::CLONE_NEWCGROUP,
        )?;
        sys::keep_mounts_private()?;
        let is_served = self.published != 0;
        if self.private.is_empty() {
            sys::set_host_name(HOST_NAME)?;
            root::enter(self.folder, self.layers, &self.cgroups, is_served)?;
        } else {
            let namespaces = PathBuf::from(format!("/proc/{}/ns", self.beside));
            private::enter(&self.private, self.folder.as_ref(), &namespaces)?;
        }
        helper.into_iter().try_for_each(|it| it.wait_until_ready())?;
        if is_served {
            sys::forbid_new_privileges()?;
        }
        // The guest keeps the one for its firewall, and marks its commands with the other.
        let extra = if self.private.is_empty() { sys::CAP_NET_ADMIN } else { sys::CAP_LEASE };
        confine(self.filter, Some(extra))?;
        sys::withhold(sys::CAP_NET_ADMIN)
    }

    /// Returns only if it fails.
    pub fn serve(self, doors: Doors) -> io::Result<()> {
        // One that can't be made is under a folder of the kernel's, or is a file.
        self.volumes.iter().for_each(|it| drop(fs::create_dir_all(it)));
        fs::create_dir_all(self.workdir)
            .and_then(|()| env::set_current_dir(self.workdir))
            .map_err(|error| io::Error::other(format!("{}: {error}", self.workdir.display())))?;
        let surroundings = Surroundings {
            listener: doors.guest,
            variables: self
                .variables
                .chunks_exact(2)
                .map(|it| (it[0].into(), it[1].into()))
                .collect(),
            published: doors.published.map(|it| (it, self.published)),
            unkept: self.unkept,
            inherited: self.inherited,
            fence_failure: None,
        };
        container::serve(container::Plan::read(self.guests_plan)?, surroundings)
    }
}
