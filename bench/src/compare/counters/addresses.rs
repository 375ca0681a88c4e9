//! The few addresses, ports and names that both policies and traffic draw from, so that they meet.

use std::net::IpAddr;

use fastrand::Rng;
use rig::{Family, in_subnet};

pub const PORTS: [u16; 8] = [22, 53, 80, 123, 443, 500, 8080, 27_015];
pub const NAMES: [&str; 5] =
    ["good.example", "www.shop.example", "A.b.Shop.example", "shop.example", "evil.test"];
/// Addresses that the example policies name.
const NAMED: [[&str; 2]; 2] =
    [["192.0.2.3", "198.51.100.7"], ["2001:db8:cd00::3", "2001:db8:7::1"]];

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// One of some fifty sources in each family, in six subnets.
pub fn regular(random: &mut Rng, family: Family) -> IpAddr {
    if random.u8(..10) == 0 {
        let named = pick(random, &NAMED[usize::from(family == Family::V6)]);
        return named.parse().expect("the constant holds addresses");
    }
    in_subnet(family, random.u32(1..=6), random.u32(2..10))
}

/// A source that is unlikely to come again.
pub fn stranger(random: &mut Rng, family: Family) -> IpAddr {
    in_subnet(family, random.u32(1..500), random.u32(..256))
}

/// A regular source, its subnet, or a span of its neighbours, as a policy spells it.
pub fn range(random: &mut Rng) -> String {
    let family = pick(random, &Family::ALL);
    let (subnet, first) = (random.u32(1..=6), random.u32(2..8));
    let at = |n| in_subnet(family, subnet, n);
    match (random.u8(..4), family) {
        (0, Family::V4) => format!("{}/24", at(0)),
        (0, Family::V6) => format!("2001:db8:{subnet}::/48"),
        (1, _) => format!("{}-{}", at(first), at(first + 2)),
        _ => at(first).to_string(),
    }
}
