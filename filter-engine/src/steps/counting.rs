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

use super::{capture, context::Context};
use crate::{
    parse::{Fragment, Packet, Role},
    platform::{self, Tables, subprogram, write_words},
    tables::{destinations::Recent, samples, token_bucket::Pass},
};

pub fn count(cx: &Context, outcome: Outcome) {
    let (length, now_ns) = (cx.packet.length, cx.now_ns());
    let is_due = match cx.tables().counter(outcome.counter) {
        Some(counter) => is_sample_due(counter, length, now_ns),
        None => count_extra(cx.tables(), outcome.counter, length, &Time { ns: now_ns }),
    };
    // Guests send to anywhere, and that is not this host's to count.
    if !cx.packet.is_from_inside() {
        count_destination(cx, outcome.counter);
    }
    if is_due {
        sample_packet(cx, outcome.counter);
    }
}

/// Counts the packet first.
fn is_sample_due(counter @ [packets, _, due]: &[Cell<u64>; 3], length: u32, now_ns: u64) -> bool {
    add(counter, length);
    platform::takes_samples() && position(now_ns, packets.get()) >= due.get()
}

pub fn add([packets, bytes, _]: &[Cell<u64>; 3], length: u32) {
    packets.set(packets.get() + 1);
    bytes.set(bytes.get() + u64::from(length));
}

/// A subprogram takes a 64-bit number only by its address.
struct Time {
    ns: u64,
}

subprogram!(
    fn count_extra(tables: Tables, counter: u16, length: u32, now: &Time) -> bool {
        tables.extra_counter(counter).is_some_and(|it| is_sample_due(it, length, now.ns))
    }
);

fn count_destination(cx: &Context, counter: u16) {
    let key = Key::new(cx.packet.family, cx.packet.destination, counter);
    match Recent::of(cx.tables(), key) {
        Some(recent) if recent.is_for(key) => recent.add(cx.packet.length),
        _ => count_new_destination(cx.tables(), &{ key }, cx.packet.length),
    }
}

subprogram!(
    fn count_new_destination(tables: Tables, key: &Key, length: u32) {
        if let Some(recent) = Recent::of(tables, *key) {
            recent.hand_over(tables, *key);
            recent.add(length);
        }
    }
);

/// A random number below `bound`.
pub fn random(bound: u32) -> u32 {
    ((u64::from(platform::random()) * u64::from(bound)) >> 32) as u32
}

subprogram!(
    fn sample_packet(cx: &Context, counter: u16) {
        let weight = weigh(cx, counter).unwrap_or(0);
        if weight != 0 {
            write_sample(cx, counter, weight);
        }
        if capture::offer(cx, counter, weight)
            && let Some([.., due]) = any_counter(cx, counter)
        {
            // Each packet is then taken for a window's first, which is sampled by chance.
            due.set(0);
        }
    }
);

fn any_counter<'a>(cx: &Context<'a>, counter: u16) -> Option<&'a [Cell<u64>; 3]> {
    cx.tables().counter(counter).or_else(|| cx.tables().extra_counter(counter))
}

fn write_sample(cx: &Context, counter: u16, weight: u32) {
    let packet = cx.packet;
    let opens = packet.is_syn() || (packet.role == Role::Datagram && cx.payload_opens_connection());
    let flags = packet.family as u8
        | (PacketSample::OPENS * u8::from(opens))
        | (PacketSample::LATER_FRAGMENT * u8::from(packet.fragment == Fragment::Later));
    let at = if packet.protocol == TCP { 13 } else { 0 };
    let kind = packet.transport_byte(&cx.xdp.frame(), at).unwrap_or(0);
    samples::PACKETS.write(cx.tables(), |[_, sample @ ..]| {
        write_words(
            sample,
            PacketSample {
                time_ns: packet.time_ns,
                source: packet.source,
                destination: packet.destination,
                weight,
                length: packet.length.min(u16::MAX.into()) as u16,
                ttl: packet.hop_limit,
                kind,
                source_port: packet.source_port,
                destination_port: packet.destination_port,
                counter,
                protocol: packet.protocol,
                flags,
            },
        );
    });
}

/// Sets when the next sample is due. Returns how many packets this one stands for, if it is taken.
fn weigh(cx: &Context, counter: u16) -> Option<u32> {
    let [packets, _, due] = any_counter(cx, counter)?;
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
