//! Each packet is counted once, and a few are sampled. See [`filter_common::sample`].

use core::cell::Cell;

use filter_common::{
    destination::Key,
    generation::Budget,
    protocol::TCP,
    sample::{LoggedDrop, Pace, PacketSample, QUOTA, Sampling, position},
    table::Table,
    verdict::{Decision, Outcome},
};

use super::context::Context;
use crate::{
    parse::{Packet, Role},
    platform::{self, subprogram, write_words},
    tables::{destinations::Recent, samples, token_bucket::Pass},
};

pub fn count(cx: &Context, outcome: Outcome) {
    let is_due = match cx.tables().counter(outcome.counter) {
        Some(counter) => is_sample_due(cx, counter),
        None => count_extra(cx, outcome.counter),
    };
    count_destination(cx, outcome.counter);
    if is_due {
        sample_packet(cx, outcome.counter);
    }
}

/// Counts the packet first.
fn is_sample_due(cx: &Context, counter @ [packets, _, due]: &[Cell<u64>; 3]) -> bool {
    add(counter, cx.packet.length);
    platform::takes_samples() && position(cx.now_ns(), packets.get()) >= due.get()
}

pub fn add([packets, bytes, _]: &[Cell<u64>; 3], length: u32) {
    packets.set(packets.get() + 1);
    bytes.set(bytes.get() + u64::from(length));
}

subprogram!(
    fn count_extra(cx: &Context, counter: u16) -> bool {
        cx.tables().extra_counter(counter).is_some_and(|it| is_sample_due(cx, it))
    }
);

fn recent_destination<'a>(cx: &Context<'a>, counter: u16) -> Option<(Recent<'a>, Key)> {
    let key = Key::new(cx.packet.family, cx.packet.destination, counter);
    Some((Recent::of(cx.tables(), key)?, key))
}

fn count_destination(cx: &Context, counter: u16) {
    // Guests send to anywhere, and that is not this host's to count.
    match recent_destination(cx, counter).filter(|_| !cx.packet.is_from_inside()) {
        Some((recent, key)) if recent.is_for(key) => recent.add(cx.packet.length),
        Some(_) => count_new_destination(cx, counter),
        None => {}
    }
}

subprogram!(
    fn count_new_destination(cx: &Context, counter: u16) {
        if let Some((recent, key)) = recent_destination(cx, counter) {
            recent.hand_over(cx.tables(), key);
            recent.add(cx.packet.length);
        }
    }
);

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
    let [packets, _, due] =
        cx.tables().counter(counter).or_else(|| cx.tables().extra_counter(counter))?;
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
