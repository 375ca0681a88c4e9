//! The addresses and the timing of a drill's clients and floods.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;

use crate::{
    Family, Host, Packet,
    traffic::{Background, Wire},
};

/// Client `n` of a subnet. IPv4 subnets are /20s.
pub fn client(family: Family, subnet: u32, n: u32) -> IpAddr {
    match family {
        Family::V4 => Ipv4Addr::from_bits((10 << 24) + (subnet << 12) + n + 1).into(),
        Family::V6 => ipv6(0, subnet, n),
    }
}

/// One of a million addresses that nobody owns, each in a subnet that few others share.
pub fn forged(family: Family, n: u32) -> IpAddr {
    let scattered = n.wrapping_mul(0x9e37_79b1) % (1 << 20);
    match family {
        Family::V4 => Ipv4Addr::from_bits((32 << 24) + (scattered << 9) + 1).into(),
        Family::V6 => ipv6(1 + (scattered >> 16), scattered & 0xffff, 0),
    }
}

fn ipv6(provider: u32, subnet: u32, n: u32) -> IpAddr {
    Ipv6Addr::new(0x3fff, provider as u16, subnet as u16, n as u16, 0, 0, 0, 1).into()
}

/// Lets a host use every [`client`] address.
pub fn own_client_addresses(host: &Host) {
    own_prefix(host, "10.0.0.0/8");
    own_prefix(host, "3fff::/32");
}

pub fn own_prefix(host: &Host, prefix: &str) {
    host.sh(&format!(
        "ip route replace local {prefix} dev lo; echo 1 > /proc/sys/net/ipv6/ip_nonlocal_bind"
    ));
}

/// When requests are due, in order. Their gaps are random, so that they keep no step with a bucket.
pub fn random_times(random: &mut Rng, per_second: u32, length: Duration) -> Vec<Duration> {
    let count = per_second * length.as_secs() as u32;
    let mut times: Vec<_> = (0..count).map(|_| length.mul_f64(random.f64())).collect();
    times.sort_unstable();
    times
}

pub struct Flooding {
    sender: Background,
    start: Instant,
    per_second: u32,
}

impl Flooding {
    pub fn start(
        from: &Host,
        per_second: u32,
        mut packet: impl FnMut(u32) -> Packet + Send + 'static,
    ) -> Self {
        let (wire, start) = (Wire::new(from), Instant::now());
        let sender = Background::repeat(move |n| {
            let due = Duration::from_secs(1) * n as u32 / per_second;
            if let Some(early) = due.checked_sub(start.elapsed()) {
                thread::sleep(early.max(Duration::from_micros(500)));
            }
            wire.send(&packet(n as u32).frame());
        });
        Self { sender, start, per_second }
    }

    /// Returns the share of its rate that it kept up.
    pub fn finish(self) -> f64 {
        self.sender.finish() as f64
            / self.start.elapsed().as_secs_f64()
            / f64::from(self.per_second)
    }
}
