//! Logs drops for `run --debug`. Otherwise the verifier removes all of this.

use core::net::{Ipv4Addr, Ipv6Addr};

use aya_log_ebpf::{
    debug,
    macro_support::{Level, level_enabled},
};
use filter_common::{address::Family, generation::Budget, verdict::Decision};

use super::{Arrival, out_of_line};
use crate::meter;

#[inline(always)]
pub fn log(arrival: &Arrival, decision: Decision) {
    if level_enabled(Level::Debug) {
        log_drop(arrival, decision.0.into());
    }
}

out_of_line! {
    fn log_drop(arrival, decision) -> u32 {
        if meter::spend(arrival.generation, Budget::DebugLog as u32, arrival.now_ns) {
            write(arrival, Decision(decision as u32));
        }
        0
    }
}

/// The agent puts these five fields into words.
#[inline(always)]
fn write(arrival: &Arrival, decision: Decision) {
    let packet = arrival.packet;
    let source = match packet.family {
        Family::V4 => Ipv4Addr::from_bits((packet.source.high >> 32) as u32).to_ipv6_mapped(),
        Family::V6 => Ipv6Addr::from_bits(packet.source.to_bits()),
    };
    debug!(
        arrival.ctx,
        "{} {} {:i} {} {}",
        decision.rule(),
        decision.reason(),
        source,
        packet.protocol,
        packet.destination_port
    );
}
