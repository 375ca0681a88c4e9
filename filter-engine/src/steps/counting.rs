//! Each packet is counted once, and a few are sampled. See [`filter_common::sample`].

use filter_common::{
    generation::Budget,
    protocol::TCP,
    sample::{LoggedDrop, Pace, PacketSample, QUOTA, Sampling, position},
    table::Table,
    verdict::{Decision, Outcome},
};

use super::context::Context;
use crate::{
    parse::{Packet, Role},
    platform::{self, Tables, subprogram, write_words},
    tables::{samples, token_bucket::Pass},
};

pub fn count(cx: &Context, outcome: Outcome) {
    if let Some((packets, due)) = add(cx.tables(), outcome, cx.packet.length)
        && platform::takes_samples()
        && position(cx.now_ns(), packets) >= due
    {
        sample_packet(cx, outcome.counter);
    }
}

/// Counts a frame without sampling it. Returns the counter's packets, and when a sample is due.
pub fn add(tables: Tables, outcome: Outcome, length: u32) -> Option<(u64, u64)> {
    let [packets, bytes, due] = tables.counter(outcome.counter)?;
    packets.set(packets.get() + 1);
    bytes.set(bytes.get() + u64::from(length));
    Some((packets.get(), due.get()))
}

/// A random number below `bound`.
pub fn random(bound: u32) -> u32 {
    ((u64::from(platform::random()) * u64::from(bound)) >> 32) as u32
}

subprogram!(
    fn sample_packet(cx: &Context, counter: u16) {
        let Some(weight) = weigh(cx, counter) else { return };
        let is_datagram = cx.packet.role == Role::Datagram;
        let opens = cx.packet.is_syn() || (is_datagram && cx.payload_opens_connection());
        let has_flags = cx.packet.protocol == TCP && cx.packet.role != Role::Other;
        let tcp_flags = if has_flags { cx.packet.tcp_flags(&cx.xdp.frame()) } else { 0 };
        samples::PACKETS.write(cx.tables(), |[_, sample @ ..]| {
            let packet = cx.packet;
            write_words(
                sample,
                PacketSample {
                    time_ns: packet.time_ns,
                    source: packet.source,
                    destination: packet.destination,
                    weight,
                    length: packet.length.min(u16::MAX.into()) as u16,
                    ttl: packet.hop_limit,
                    tcp_flags,
                    source_port: packet.source_port,
                    destination_port: packet.destination_port,
                    counter,
                    protocol: packet.protocol,
                    flags: packet.family as u8 | (PacketSample::OPENS * u8::from(opens)),
                },
            );
        });
    }
);

/// Sets when the next sample is due. Returns how many packets this one stands for, if it is taken.
fn weigh(cx: &Context, counter: u16) -> Option<u32> {
    let [packets, _, due] = cx.tables().counter(counter)?;
    let own_pace = cx.tables().word(Table::Paces, counter.into())?;
    let pace_of_all = cx.tables().word(Table::Sampling, Sampling::PaceOfAll as u64)?;
    let pace = Pace(own_pace.load()).at(cx.now_ns(), QUOTA);
    let all = Pace(pace_of_all.load()).at(cx.now_ns(), u32::MAX);
    let weight = pace.gap(QUOTA) << all.doublings();

    // The gaps are random, or a flood that takes its sources in turn could fall into step.
    let here = position(cx.now_ns(), packets.get());
    let begins_window = here != due.replace(here + 1 + u64::from(random(2 * weight - 1)));
    if begins_window && random(weight) != 0 {
        return None;
    }
    own_pace.store(pace.after(weight).0);
    pace_of_all.store(all.after(1).0);
    Some(weight)
}

subprogram!(
    pub fn log_drop(cx: &Context, decision: Decision) {
        if cx.meet_budget(Budget::DebugLog, Pass::Take) {
            let Packet { source, destination_port: port, protocol, family, .. } = *cx.packet;
            let drop = LoggedDrop { source, decision, port, protocol, family: family as u8 };
            samples::DROP_LOG.write(cx.tables(), |[_, rest @ ..]| write_words(rest, drop));
        }
    }
);
