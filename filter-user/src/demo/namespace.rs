//! Network namespaces with no name and no route out. One ends when its last holder does.

use std::{
    fs::File,
    net::{IpAddr, Ipv4Addr},
    os::fd::AsRawFd,
    thread::{self, ScopedJoinHandle},
};

use anyhow::{Context, Result};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::{
    AddressFamily, RouteNetlinkMessage,
    address::{AddressAttribute, AddressHeaderFlags, AddressMessage},
    link::{InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage},
    route::{RouteAddress, RouteAttribute, RouteMessage, RouteType},
};
use netlink_sys::protocols::NETLINK_ROUTE;
use nix::sched::{CloneFlags, setns, unshare};

use crate::host::{self, netlink::Netlink};

#[derive(Debug)]
pub struct Namespace(File);

impl Namespace {
    pub fn new() -> Result<Self> {
        let namespace = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)
                .context("cannot create a network namespace; run this as root")?;
            anyhow::Ok(Self(File::open("/proc/thread-self/ns/net")?))
        })?;
        namespace.set_up("lo")?;
        Ok(namespace)
    }

    /// Runs `work` on a thread inside. Sockets, threads and processes that it makes stay there.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            setns(&self.0, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }

    /// Joins two namespaces with a veth pair.
    pub fn join(&self, name: &str, other: &Self, other_name: &str) -> Result<()> {
        let mut peer = named(other_name);
        peer.attributes.push(LinkAttribute::NetNsFd(other.0.as_raw_fd()));
        let mut link = named(name);
        let info = vec![
            LinkInfo::Kind(InfoKind::Veth),
            LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(peer))),
        ];
        link.attributes.push(LinkAttribute::LinkInfo(info));
        self.run(|| change(RouteNetlinkMessage::NewLink(link), NLM_F_CREATE | NLM_F_EXCL))
            .context("cannot create a veth pair; the kernel needs the veth module")?;
        self.set_up(name)?;
        other.set_up(other_name)
    }

    pub fn add_addresses(
        &self,
        name: &str,
        addresses: impl IntoIterator<Item = IpAddr> + Send,
        prefix: u8,
    ) -> Result<()> {
        self.run(|| {
            let interface = host::interfaces()?.into_iter().find(|it| it.name == name);
            let index = interface.with_context(|| format!("there is no interface {name}"))?.index;
            addresses.into_iter().try_for_each(|address| {
                let mut message = AddressMessage::default();
                message.header.family =
                    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
                message.header.prefix_len = prefix;
                message.header.index = index;
                // Nobody else is here to have the address, and checking takes a second.
                message.header.flags = AddressHeaderFlags::Nodad;
                message.attributes.push(AddressAttribute::Local(address));
                change(RouteNetlinkMessage::NewAddress(message), NLM_F_CREATE | NLM_F_EXCL)
            })
        })
    }

    /// The gateway must be on a link of this namespace.
    pub fn route_all_through(&self, gateway: Ipv4Addr) -> Result<()> {
        let mut route = RouteMessage::default();
        route.header.address_family = AddressFamily::Inet;
        route.header.kind = RouteType::Unicast;
        route.attributes.push(RouteAttribute::Gateway(RouteAddress::Inet(gateway)));
        self.run(|| change(RouteNetlinkMessage::NewRoute(route), NLM_F_CREATE | NLM_F_EXCL))
    }

    fn set_up(&self, name: &str) -> Result<()> {
        let mut link = named(name);
        link.header.flags = LinkFlags::Up;
        link.header.change_mask = LinkFlags::Up;
        self.run(|| change(RouteNetlinkMessage::SetLink(link), 0))
    }
}

fn named(name: &str) -> LinkMessage {
    let mut link = LinkMessage::default();
    link.attributes.push(LinkAttribute::IfName(name.to_owned()));
    link
}

fn change(message: RouteNetlinkMessage, flags: u16) -> Result<()> {
    Ok(Netlink::open(NETLINK_ROUTE)?.request(message, flags, drop)?)
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| join(scope.spawn(work)))
}

/// Waits for a thread, and passes its panic on.
pub fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
