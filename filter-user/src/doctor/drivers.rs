//! What is known of common drivers that they do not say themselves.

use crate::host::SINGLE_BUFFER_MTU;

/// A driver with native XDP.
#[derive(Clone, Copy)]
pub struct Traits {
    /// The largest MTU, unless the kernel says that the driver has multi-buffer XDP.
    pub mtu: u32,
    /// Whether it rebuilds its rings for the first program, and again after the last. `None` where
    /// that depends on the card behind it.
    pub resets: Option<bool>,
    /// Whether it needs half of its queues for sending.
    pub halves_queues: bool,
    /// Whether it refuses a program while this offload is on.
    pub refuses_lro: bool,
    pub refuses_hardware_gro: bool,
}

/// Intel's drivers receive into 3 KB buffers, which also hold 26 bytes of Ethernet and tags.
const INTEL_MTU: u32 = 3046;
/// A 2 KB buffer, less the Ethernet header and 2 bytes of padding.
const GVE_MTU: u32 = 2032;
/// A page, less XDP's headroom, the Ethernet header and the kernel's shared info.
const PAGE_MTU: u32 = 3506;

pub fn traits(driver: &str) -> Option<Traits> {
    let (mtu, resets) = match driver {
        "virtio_net" => (PAGE_MTU, Some(false)),
        // It hands the program on to the virtual function of accelerated networking.
        "hv_netvsc" => (PAGE_MTU, None),
        "veth" | "tun" => (u32::MAX, Some(false)),
        "ena" | "bnxt_en" | "mlx4_core" | "mlx5_core" => (SINGLE_BUFFER_MTU, Some(true)),
        "gve" => (GVE_MTU, Some(true)),
        "i40e" | "ice" | "igb" | "ixgbe" | "ixgbevf" => (INTEL_MTU, Some(true)),
        "igc" => (1500, Some(true)),
        _ => return None,
    };
    Some(Traits {
        mtu,
        resets,
        halves_queues: matches!(driver, "ena" | "gve"),
        refuses_lro: matches!(driver, "gve" | "hv_netvsc" | "ixgbe" | "mlx5_core"),
        refuses_hardware_gro: driver == "mlx5_core",
    })
}

/// Whether a driver has no native XDP, unless the kernel says that it has.
pub fn lacks_xdp(driver: &str) -> bool {
    matches!(driver, "8139cp" | "e1000" | "e1000e" | "gve" | "r8169" | "tg3" | "vmxnet3")
}
