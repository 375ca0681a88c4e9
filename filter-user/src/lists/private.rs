//! The ranges that no stranger on the Internet has. Published lists include them, and blocking them
//! would cut a host off from its own network.

use std::sync::{Arc, LazyLock};

use super::Contents;
use crate::range::AddressRange;

const PRIVATE: [&str; 13] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "224.0.0.0/4",
    "255.255.255.255",
    "::/127",
    "fc00::/7",
    "fe80::/10",
    "ff00::/8",
];

pub static RANGES: LazyLock<Vec<AddressRange>> =
    LazyLock::new(|| PRIVATE.iter().filter_map(|range| range.parse().ok()).collect());
pub static CONTENTS: LazyLock<Arc<Contents>> = LazyLock::new(|| Arc::new(Contents::new(&RANGES)));

#[cfg(test)]
mod tests {
    #[test]
    fn every_range_parses() {
        assert_eq!(super::RANGES.len(), super::PRIVATE.len());
    }
}
