//! What the driver of an interface says about itself.

use std::fs;

use netlink_packet_core::NLA_F_NESTED;

use super::{
    Interface,
    generic_netlink::{self, Answer},
    raw_message::encode,
};

/// With 4 KB pages, the most that drivers without multi-buffer XDP take.
pub const SINGLE_BUFFER_MTU: u32 = 3498;

/// From `linux/ethtool_netlink.h`.
mod ethtool {
    pub const FEATURES_GET: u8 = 11;
    pub const CHANNELS_GET: u8 = 17;
    pub const HEADER: u16 = 1;
    pub const HEADER_DEV_INDEX: u16 = 1;
    pub const RX_MAX: u16 = 2;
    pub const COMBINED_MAX: u16 = 5;
    pub const RX_COUNT: u16 = 6;
    pub const COMBINED_COUNT: u16 = 9;
    /// The active features, their list of bits, each bit, and its name.
    pub const ACTIVE_FEATURE_NAMES: [u16; 4] = [4, 3, 1, 2];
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
        let index = interface.index;
        Self { name: name(interface), xdp: xdp_features(index), queues: queues(index) }
    }
}

/// The offloads with which a card merges received segments itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Offloads {
    pub lro: bool,
    pub hardware_gro: bool,
}

impl Offloads {
    pub fn of(interface: &Interface) -> Self {
        let active = active_features(interface.index);
        let has = |name| active.iter().any(|it| it == name);
        Self { lro: has("rx-lro"), hardware_gro: has("rx-gro-hw") }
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

fn xdp_features(index: u32) -> Option<XdpFeatures> {
    let device = encode(netdev::IFINDEX, &index.to_ne_bytes());
    let answer = generic_netlink::ask("netdev", netdev::DEV_GET, &device, 0).ok()?;
    let features = answer.number(netdev::XDP_FEATURES)?;
    Some(XdpFeatures {
        native: features & netdev::XDP_ACT_BASIC != 0,
        multi_buffer: features & netdev::XDP_ACT_RX_SG != 0,
    })
}

fn ask_ethtool(command: u8, index: u32) -> Option<Answer> {
    let device = encode(ethtool::HEADER_DEV_INDEX, &index.to_ne_bytes());
    let header = encode(ethtool::HEADER | NLA_F_NESTED, &device);
    generic_netlink::ask("ethtool", command, &header, 0).ok()
}

fn active_features(index: u32) -> Vec<String> {
    let Some(answer) = ask_ethtool(ethtool::FEATURES_GET, index) else { return Vec::new() };
    let names = answer.nested(&ethtool::ACTIVE_FEATURE_NAMES).into_iter();
    names.map(|name| String::from_utf8_lossy(name).trim_end_matches('\0').to_owned()).collect()
}

fn queues(index: u32) -> Option<Queues> {
    let answer = ask_ethtool(ethtool::CHANNELS_GET, index)?;
    let read = |used, most, setting| {
        let (used, most) = (answer.number(used)?, answer.number(most)?);
        (used > 0).then_some(Queues { used, most, setting })
    };
    read(ethtool::COMBINED_COUNT, ethtool::COMBINED_MAX, "combined")
        .or_else(|| read(ethtool::RX_COUNT, ethtool::RX_MAX, "rx"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_features_that_are_on_are_listed() {
        const LOOPBACK: u32 = 1;
        let active = super::active_features(LOOPBACK);
        assert!(active.contains(&"loopback".to_owned()), "{active:?}");
        assert!(!active.contains(&"rx-lro".to_owned()), "{active:?}");
    }
}
