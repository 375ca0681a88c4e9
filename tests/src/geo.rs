//! Makes databases in `MaxMind`'s format.

use std::{collections::HashMap, net::IpAddr};

use maxminddb_writer::{Database, metadata::IpVersion, paths::IpAddrWithMask};
use serde_json::Value;

/// Each network is an address and the length of its prefix. Wider ones must come first.
pub fn database(networks: impl IntoIterator<Item = ((IpAddr, u8), Value)>) -> Vec<u8> {
    let (mut database, mut records) = (Database::default(), HashMap::new());
    database.metadata.ip_version = IpVersion::V6;
    database.metadata.binary_format_major_version = 2;
    for ((address, length), record) in networks {
        let network = match address {
            IpAddr::V4(it) => IpAddrWithMask::new(it.to_ipv6_compatible().into(), 96 + length),
            IpAddr::V6(_) => IpAddrWithMask::new(address, length),
        };
        let data = *records.entry(record.to_string()).or_insert_with(|| {
            // JSON's numbers would be written with 64 bits.
            match record["autonomous_system_number"].as_u64() {
                Some(number) => database
                    .insert_value(HashMap::from([("autonomous_system_number", number as u32)])),
                None => database.insert_value(&record),
            }
            .unwrap()
        });
        database.insert_node(network, data);
    }
    database.write_to(Vec::new()).unwrap()
}
