//! What is known of common drivers that they do not say themselves.

use crate::host::SINGLE_BUFFER_MTU;

/// A driver with native XDP.
#[derive(Clone, Copy)]
pub struct Traits {
    /// The largest MTU, unless the kernel says that the driver has multi-buffer XDP.
    pub mtu: u32,
    /// Whether it rebuilds its rings for the first program, and again after the last.
    pub resets: bool,
    /// Whether it needs half of its queues for sending.
    pub halves_queues: bool,
}

/// Intel's drivers receive into 3 KB buffers.
const INTEL_MTU: u32 = 3046;

pub fn traits(driver: &str) -> Option<Traits> {
    let (mtu, resets) = match driver {
        "virtio_net" => (3506, false),
        "veth" | "tun" => (u32::MAX, false),
        "ena" | "bnxt_en" | "mlx4_core" | "mlx5_core" => (SINGLE_BUFFER_MTU, true),
        "i40e" | "ice" | "igb" | "ixgbe" | "ixgbevf" => (INTEL_MTU, true),
        "igc" => (1500, true),
        _ => return None,
    };
    Some(Traits { mtu, resets, halves_queues: driver == "ena" })
}

/// For kernels that do not say whether a driver has native XDP.
pub fn lacks_xdp(driver: &str) -> bool {
    matches!(driver, "8139cp" | "e1000" | "e1000e" | "gve" | "r8169" | "tg3" | "vmxnet3")
}
