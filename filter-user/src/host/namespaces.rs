//! The network namespaces of a host and of its containers.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use netlink_packet_route::{
    RouteNetlinkMessage,
    nsid::{NsidAttribute, NsidMessage},
};
use netlink_sys::protocols::NETLINK_ROUTE;
use nix::sched::{CloneFlags, setns};

use super::{cpu_time, netlink::Netlink};

const OWN: &str = "/proc/thread-self/ns/net";

#[derive(Clone)]
pub(crate) struct Namespace {
    path: PathBuf,
    pub inode: u64,
}

impl Namespace {
    /// It names the calling thread's namespace to any process.
    pub fn own_inode() -> Result<u64> {
        Ok(fs::metadata(OWN)?.ino())
    }

    pub fn own() -> Result<Self> {
        Ok(Self { path: OWN.into(), inode: Self::own_inode()? })
    }

    /// One of the files in `/proc/net`. Unlike [`Self::run`], this needs no `CAP_SYS_ADMIN`.
    pub fn read_table(&self, name: &str) -> Result<String> {
        ensure!(fs::metadata(&self.path)?.ino() == self.inode, "its process has ended");
        let process = self.path.ancestors().nth(2).context("no process is in it")?;
        Ok(fs::read_to_string(process.join("net").join(name))?)
    }

    /// The namespace with this inode, and then those that it has a link to.
    pub fn with_containers(inode: u64) -> Result<Vec<Self>> {
        let entries =
            |folder| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
        // A later path replaces an earlier one.
        let paths = entries("/run/netns").chain(entries("/proc").map(|it| it.join("ns/net")));
        let found =
            paths.chain([OWN.into()]).filter_map(|it| Some((fs::metadata(&it).ok()?.ino(), it)));
        let mut all: BTreeMap<_, _> = found.collect();
        let path =
            all.remove(&inode).context("the agent's network namespace cannot be seen from here")?;
        let host = Self { path, inode };
        let mut linked = host.run(|| {
            // Listing the links gives an id to the namespace at the other end of each.
            super::interfaces()?;
            let netlink = Netlink::open(NETLINK_ROUTE)?;
            let others = all.into_iter().map(|(inode, path)| Self { path, inode });
            Ok(others.filter(|it| it.has_id(&netlink)).collect::<Vec<_>>())
        })?;
        linked.insert(0, host);
        Ok(linked)
    }

    /// In the namespace of the socket.
    fn has_id(&self, netlink: &Netlink) -> bool {
        let Ok(file) = File::open(&self.path) else { return false };
        let (mut request, mut has_id) = (NsidMessage::default(), false);
        request.attributes.push(NsidAttribute::Fd(file.as_raw_fd().cast_unsigned()));
        let asked = netlink.request(RouteNetlinkMessage::GetNsId(request), 0, |answer| {
            if let RouteNetlinkMessage::NewNsId(answer) = answer {
                has_id = answer.attributes.iter().any(|it| matches!(it, NsidAttribute::Id(0..)));
            }
        });
        asked.is_ok() && has_id
    }

    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        if self.inode == Self::own_inode()? {
            return work();
        }
        cpu_time::in_thread(|| {
            setns(File::open(&self.path)?, CloneFlags::CLONE_NEWNET)
                .context("entering a network namespace needs CAP_SYS_ADMIN; run this with sudo")?;
            work()
        })
    }
}
