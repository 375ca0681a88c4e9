//! The addresses that are listed, and those that send. None is ever put on a wire.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use rig::Family;

pub const LISTED: usize = 100_000;
pub const KNOWN: usize = 100_000;
pub const SPOOFED: usize = 1 << 20;

pub fn name(family: Family) -> &'static str {
    if family == Family::V4 { "IPv4" } else { "IPv6" }
}

/// Distinct random addresses: [`LISTED`] to list, and others: [`SPOOFED`] and then [`KNOWN`].
///
/// IPv4 addresses come from the whole space. IPv6 ones are each in their own /64, spread over
/// 4,096 providers' /32s that listed and other addresses share.
pub fn addresses(family: Family) -> (Vec<IpAddr>, Vec<IpAddr>) {
    let mut random = fastrand::Rng::with_seed(1);
    let providers: Vec<_> = (0..4096)
        .map(|_| {
            [0x2001, 0x2400, 0x2600, 0x2800, 0x2a00][random.usize(..5)] << 16
                | random.u64(..1 << 19)
        })
        .collect();
    let mut next = || match family {
        Family::V4 => IpAddr::from(Ipv4Addr::from_bits(random.u32(1 << 24..224 << 24))),
        Family::V6 => {
            let network = providers[random.usize(..providers.len())] << 32 | random.u64(..1 << 32);
            Ipv6Addr::from_bits(u128::from(network) << 64 | 1).into()
        }
    };
    let mut seen = HashSet::new();
    let mut listed: Vec<_> = std::iter::repeat_with(&mut next)
        .filter(|it| seen.insert(*it))
        .take(LISTED + SPOOFED + KNOWN)
        .collect();
    let others = listed.split_off(LISTED);
    (listed, others)
}
