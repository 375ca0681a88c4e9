//! What the driver of an interface says about itself.

use std::fs;

use netlink_packet_core::{DefaultNla, NLA_F_NESTED};

use super::{Interface, generic_netlink};

/// With 4 KB pages, the most that drivers without multi-buffer XDP take.
pub const SINGLE_BUFFER_MTU: u32 = 3498;

/// From `linux/ethtool_netlink.h`.
mod ethtool {
    pub const CHANNELS_GET: u8 = 17;
    pub const HEADER: u16 = 1;
    pub const HEADER_DEV_INDEX: u16 = 1;
    pub const RX_MAX: u16 = 2;
    pub const COMBINED_MAX: u16 = 5;
    pub const RX_COUNT: u16 = 6;
    pub const COMBINED_COUNT: u16 = 9;
}

/// From `linux/netdev.h`.
mod netdev {
    pub const DEV_GET: u8 = 1;
    pub const IFINDEX: u16 = 1;
    pub const XDP_FEATURES: u16 = 3;
    pub const XDP_ACT_BASIC: u64 = 1;
    pub const XDP_ACT_RX_SG: u64 = 32;
}

#[derive(Clone, Debug, Default)]
pub struct Driver {
    /// For a virtual device, its kind.
    pub name: Option<String>,
    /// Kernels before 6.3 do not say.
    pub xdp: Option<XdpFeatures>,
    pub queues: Option<Queues>,
}

#[derive(Clone, Copy, Debug)]
pub struct XdpFeatures {
    pub native: bool,
    /// Whether a frame may be larger than a page.
    pub multi_buffer: bool,
}

/// Receive queues.
#[derive(Clone, Copy, Debug)]
pub struct Queues {
    pub used: u64,
    pub most: u64,
    /// Which of `ethtool -L`'s settings changes them.
    pub setting: &'static str,
}

impl Driver {
    pub fn of(interface: &Interface) -> Self {
        let index = interface.index.to_ne_bytes().to_vec();
        Self { name: name(interface), xdp: xdp_features(index.clone()), queues: queues(index) }
    }
}

/// `/sys/class/net` may show another network namespace, and `/sys/bus` is the same in all.
fn name(interface: &Interface) -> Option<String> {
    let of_hardware = || {
        let (bus, device) = (interface.bus.as_ref()?, interface.bus_device.as_ref()?);
        let driver = fs::read_link(format!("/sys/bus/{bus}/devices/{device}/driver")).ok()?;
        Some(driver.file_name()?.to_string_lossy().into_owned())
    };
    interface.kind.clone().or_else(of_hardware)
}

fn xdp_features(index: Vec<u8>) -> Option<XdpFeatures> {
    let device = DefaultNla::new(netdev::IFINDEX, index);
    let answer = generic_netlink::ask("netdev", netdev::DEV_GET, &device).ok()?;
    let features = answer.get(&netdev::XDP_FEATURES)?;
    Some(XdpFeatures {
        native: features & netdev::XDP_ACT_BASIC != 0,
        multi_buffer: features & netdev::XDP_ACT_RX_SG != 0,
    })
}

fn queues(index: Vec<u8>) -> Option<Queues> {
    let device = generic_netlink::encoded(&DefaultNla::new(ethtool::HEADER_DEV_INDEX, index));
    let header = DefaultNla::new(ethtool::HEADER | NLA_F_NESTED, device);
    let answer = generic_netlink::ask("ethtool", ethtool::CHANNELS_GET, &header).ok()?;
    let read = |used, most, setting| {
        let (used, most) = (*answer.get(&used)?, *answer.get(&most)?);
        (used > 0).then_some(Queues { used, most, setting })
    };
    read(ethtool::COMBINED_COUNT, ethtool::COMBINED_MAX, "combined")
        .or_else(|| read(ethtool::RX_COUNT, ethtool::RX_MAX, "rx"))
}
