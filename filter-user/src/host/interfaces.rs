//! Network interfaces, and news of their coming and going.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, io,
    os::fd::AsFd,
};

use anyhow::{Context, Result};
use netlink_packet_route::{
    RouteNetlinkMessage,
    link::{
        BondMode, BondXmitHashPolicy, InfoBond, InfoData, LinkAttribute, LinkFlags, LinkInfo,
        LinkLayerType, LinkMessage, LinkXdp,
    },
};
use netlink_sys::{Socket, SocketAddr, protocols::NETLINK_ROUTE};
use nix::libc::{
    ENODEV, RTM_DELROUTE, RTM_NEWROUTE, RTMGRP_IPV4_ROUTE, RTMGRP_IPV6_ROUTE, RTMGRP_LINK,
};
use serde::{Deserialize, Serialize};
use tokio::net::UnixDatagram;

use super::{netlink::Netlink, route_netlink::Lenient};

/// What a frame starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Ethernet,
    Ip,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum XdpMode {
    /// In the driver, before the kernel has built a socket buffer.
    Native,
    Generic,
}

impl fmt::Display for XdpMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Native => "native",
            Self::Generic => "generic",
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Xdp {
    pub program: u32,
    pub mode: XdpMode,
}

#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub index: u32,
    pub name: String,
    pub mtu: u32,
    /// `None` for a kind of link that the filter cannot parse.
    pub framing: Option<Framing>,
    pub xdp: Option<Xdp>,
    pub is_up: bool,
    /// A virtual device's type, as `ip link` names it.
    pub kind: Option<String>,
    /// Whether this is a bond in a mode that has no native XDP.
    pub bond_refuses_xdp: bool,
    /// The device that a VLAN or the like sits on.
    pub parent: Option<u32>,
    /// The bond or bridge that this is a member of.
    pub controller: Option<u32>,
    /// Where the hardware is, as in `/sys/bus/BUS/devices/DEVICE`.
    pub bus: Option<String>,
    pub bus_device: Option<String>,
}

impl Interface {
    pub fn is_a(&self, kind: &str) -> bool {
        self.kind.as_deref() == Some(kind)
    }

    fn note(&mut self, info: LinkInfo) {
        match info {
            LinkInfo::Kind(kind) => self.kind = Some(kind.to_string()),
            LinkInfo::Data(InfoData::Bond(settings)) => {
                self.bond_refuses_xdp = !bond_has_xdp(&settings);
            }
            _ => {}
        }
    }
}

/// As the kernel's `bond_xdp_check` decides.
fn bond_has_xdp(settings: &[InfoBond]) -> bool {
    let by_vlan = settings.contains(&InfoBond::XmitHashPolicy(BondXmitHashPolicy::VlanSrcMac));
    settings.iter().any(|setting| match setting {
        InfoBond::Mode(BondMode::BalanceRr | BondMode::ActiveBackup) => true,
        InfoBond::Mode(BondMode::Ieee8023Ad | BondMode::BalanceXor) => !by_vlan,
        _ => false,
    })
}

impl From<LinkMessage> for Interface {
    fn from(message: LinkMessage) -> Self {
        let framing = match message.header.link_layer_type {
            LinkLayerType::Ether | LinkLayerType::Loopback => Some(Framing::Ethernet),
            LinkLayerType::None
            | LinkLayerType::Rawip
            | LinkLayerType::Tunnel
            | LinkLayerType::Tunnel6
            | LinkLayerType::Sit => Some(Framing::Ip),
            // Without one remote address, a GRE device shows its hooks the outer headers too.
            LinkLayerType::Ipgre | LinkLayerType::Ip6gre
                if message.header.flags.contains(LinkFlags::Pointopoint) =>
            {
                Some(Framing::Ip)
            }
            _ => None,
        };
        let is_up = message.header.flags.contains(LinkFlags::Up);
        let mut interface = Self { index: message.header.index, framing, is_up, ..Self::default() };
        let mut parent_is_elsewhere = false;
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => interface.name = name,
                LinkAttribute::Mtu(mtu) => interface.mtu = mtu,
                LinkAttribute::Link(parent) => interface.parent = Some(parent),
                LinkAttribute::LinkNetNsId(_) => parent_is_elsewhere = true,
                LinkAttribute::Controller(controller) => interface.controller = Some(controller),
                LinkAttribute::ParentDevBusName(bus) => interface.bus = Some(bus),
                LinkAttribute::ParentDevName(device) => interface.bus_device = Some(device),
                LinkAttribute::LinkInfo(infos) => {
                    infos.into_iter().for_each(|it| interface.note(it));
                }
                LinkAttribute::Xdp(parts) => {
                    interface.xdp = parts.iter().find_map(|part| match *part {
                        LinkXdp::DrvProgId(program) => Some(Xdp { program, mode: XdpMode::Native }),
                        LinkXdp::SkbProgId(program) => {
                            Some(Xdp { program, mode: XdpMode::Generic })
                        }
                        _ => None,
                    });
                }
                _ => {}
            }
        }
        interface.parent.take_if(|_| parent_is_elsewhere);
        interface
    }
}

pub fn interfaces() -> Result<Vec<Interface>> {
    let dump = Lenient(RouteNetlinkMessage::GetLink(LinkMessage::default()));
    Netlink::open(NETLINK_ROUTE)
        .and_then(|netlink| netlink.dump(&dump, described))
        .context("cannot list the network interfaces")
}

pub fn interface(index: u32) -> Result<Option<Interface>> {
    let (mut message, mut found) = (LinkMessage::default(), None);
    message.header.index = index;
    let request = Lenient(RouteNetlinkMessage::GetLink(message));
    match Netlink::open(NETLINK_ROUTE)?.request(request, 0, |answer| found = described(answer)) {
        Err(error) if error.raw_os_error() != Some(ENODEV) => Err(error.into()),
        _ => Ok(found),
    }
}

fn described(answer: Lenient) -> Option<Interface> {
    match answer.0 {
        RouteNetlinkMessage::NewLink(link) => Some(link.into()),
        _ => None,
    }
}

/// Adds the VLANs, bonds and bridges above some interfaces. The stack says that a packet arrived
/// on the topmost of them.
pub fn with_upper_devices(all: &[Interface], mut indexes: BTreeSet<u32>) -> BTreeSet<u32> {
    loop {
        let known = indexes.len();
        for interface in all {
            // The two ends of a veth pair each call the other their parent.
            let is_peer = |parent| {
                all.iter().any(|it| it.index == parent && it.parent == Some(interface.index))
            };
            if interface.parent.is_some_and(|parent| indexes.contains(&parent) && !is_peer(parent))
            {
                indexes.insert(interface.index);
            }
            if indexes.contains(&interface.index) {
                indexes.extend(interface.controller);
            }
        }
        if indexes.len() == known {
            return indexes;
        }
    }
}

/// Those that a pattern stands for. It leaves out the loopback interface, links that cannot be read,
/// and a device above another that matches, whose packets would be charged twice.
pub(crate) fn matching<'a>(
    all: impl Iterator<Item = &'a Interface>,
    matches: impl Fn(&str) -> bool,
) -> Vec<&'a Interface> {
    let all = all.filter(|it| it.framing.is_some() && it.name != "lo" && matches(&it.name));
    let all: BTreeMap<_, _> = all.map(|it| (it.index, it)).collect();
    let controllers: BTreeSet<_> = all.values().filter_map(|it| it.controller).collect();
    let is_above = |it: &Interface| {
        let parent = it.parent.and_then(|index| all.get(&index));
        controllers.contains(&it.index)
            || parent.is_some_and(|below| below.parent != Some(it.index))
    };
    all.values().copied().filter(|it| !is_above(it)).collect()
}

/// The names of some interfaces, by index. A bond's program runs on its members, which get its name.
pub(crate) fn with_bond_members(
    all: &[Interface],
    indexes: &BTreeSet<u32>,
) -> BTreeMap<u32, String> {
    let chosen = all.iter().filter(|it| indexes.contains(&it.index));
    let members = chosen.clone().filter(|it| it.is_a("bond")).flat_map(|bond| {
        all.iter().filter(|it| it.controller == Some(bond.index)).map(|it| (it.index, &bond.name))
    });
    members
        .chain(chosen.map(|it| (it.index, &it.name)))
        .map(|(index, name)| (index, name.clone()))
        .collect()
}

/// Wakes when any interface appears, changes or goes, and when a default route does.
pub struct Watcher(UnixDatagram);

impl Watcher {
    pub fn new() -> Result<Self> {
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        let groups = RTMGRP_LINK | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE;
        socket.bind(&SocketAddr::new(0, groups.cast_unsigned()))?;
        socket.set_non_blocking(true)?;
        // Waiting for a datagram is the same on any kind of socket.
        Ok(Self(UnixDatagram::from_std(socket.as_fd().try_clone_to_owned()?.into())?))
    }

    /// The caller lists the interfaces anew, so the news itself is dropped, and the only error,
    /// that some of it was lost, does no harm.
    pub async fn changed(&self) {
        let mut start = [0; _];
        while self.0.recv(&mut start).await.is_ok() && is_about_a_lesser_route(start) {}
        while !self.0.try_recv(&mut [0]).is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock) {}
    }
}

/// A router has news of those all the time. `start` is a netlink header, and then a route's family
/// and prefix length.
fn is_about_a_lesser_route(start: [u8; 18]) -> bool {
    let [_, _, _, _, low, high, .., prefix_length] = start;
    matches!(u16::from_ne_bytes([low, high]), RTM_NEWROUTE | RTM_DELROUTE) && prefix_length != 0
}
