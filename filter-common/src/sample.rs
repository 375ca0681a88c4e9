//! Samples of packets, from which the agent estimates who is sending what.
//!
//! Each counter is sampled at its own pace, so a flood under one reason never hides the few packets
//! under another. The samples go round a ring that nobody waits for.

use bytemuck::{Pod, Zeroable};

use crate::{
    address::Address,
    verdict::{COUNTERS, Count, Decision, EXTRA_COUNTERS},
};

/// A pace is set anew every 134 ms.
pub const WINDOW_BITS: u32 = 27;
/// The samples of one counter in a window: 7,600 a second. A source with 2% of the counter's packets
/// is then known to within 7% after a second and a half.
pub const QUOTA: u32 = 1024;
/// Each time all counters together take this many more in a window, their gaps double.
const SHARED_QUOTA: u32 = 4096;
/// In a window, for hellos that pass and again for the rest: 950 a second.
pub const HELLO_QUOTA: u32 = 128;
pub const HELLO_SAMPLES: usize = 2048;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PacketSample {
    pub time_ns: u64,
    pub source: Address,
    pub destination: Address,
    /// The packets that it stands for.
    pub weight: u32,
    pub length: u16,
    pub ttl: u8,
    /// TCP's flags, or ICMP's type.
    pub kind: u8,
    pub source_port: u16,
    pub destination_port: u16,
    pub counter: u16,
    pub protocol: u8,
    /// The number of the family, and the bits below.
    pub flags: u8,
}

impl PacketSample {
    /// The packet opens a connection.
    pub const OPENS: u8 = 2;
    pub const LATER_FRAGMENT: u8 = 4;
}

/// The server name follows it in the ring.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct HelloSample {
    pub time_ns: u64,
    pub source: Address,
    pub weight: u32,
    pub counter: u16,
    /// 0 for a hello with no name.
    pub length: u8,
    pub family: u8,
}

/// For `run --debug`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LoggedDrop {
    pub source: Address,
    pub decision: Decision,
    pub port: u16,
    pub protocol: u8,
    pub family: u8,
}

/// Part of the pins' names of the counters and of their labels.
pub const COUNTER_VERSION: u32 = 1;

/// One CPU's count, and when its next sample is due.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Counter {
    pub count: Count,
    /// A [`position`].
    pub due: u64,
}

/// The cache lines that one CPU's extra counters take, two to a line.
pub const EXTRA_LINES: usize = (EXTRA_COUNTERS / 2).next_power_of_two();

/// Where a CPU has a counter past the first [`COUNTERS`]: the line, and the half of it.
pub const fn extra_counter(index: u16, cpu: u32) -> (u64, usize) {
    let extra = (index as u64).wrapping_sub(COUNTERS as u64);
    (cpu as u64 * EXTRA_LINES as u64 + extra / 2, extra as usize % 2)
}

/// Rises by one with each packet, and leaps past any gap with each window. So one comparison finds
/// both the packet to sample and the first of a window.
pub const fn position(now_ns: u64, packets: u64) -> u64 {
    (now_ns >> WINDOW_BITS << WINDOW_BITS) + packets
}

/// From the top: 16 bits of the window's number, 16 of the gap that the window before called for,
/// and the packets that this window's samples stand for. CPUs share it, and a lost write only
/// brings a few more samples.
#[derive(Clone, Copy, Debug)]
pub struct Pace(pub u64);

impl Pace {
    #[must_use]
    pub fn at(self, now_ns: u64, quota: u32) -> Self {
        let window = (now_ns >> WINDOW_BITS) as u16;
        let gap = match window.wrapping_sub((self.0 >> 48) as u16) {
            0 => return self,
            1 => (self.0 as u32 / quota).min(0xffff),
            _ => 0,
        };
        Self(u64::from(window) << 48 | u64::from(gap) << 32)
    }

    /// One packet in this many is sampled. It grows within the window if a flood sets in.
    pub fn gap(self, quota: u32) -> u32 {
        u32::from((self.0 >> 32) as u16).max(self.0 as u32 / quota).min(0xffff) + 1
    }

    /// For the pace of all samples together: how often to double each gap.
    pub fn doublings(self) -> u32 {
        (self.0 as u32 / SHARED_QUOTA).min(9)
    }

    #[must_use]
    pub fn after(self, weight: u32) -> Self {
        Self(self.0 + u64::from(weight))
    }
}

/// The words of [`crate::table::Table::Sampling`].
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Sampling {
    /// How many of each kind have been written.
    Packets,
    Hellos,
    LoggedDrops,
    PaceOfAll,
    PaceOfPassedHellos,
    PaceOfRefusedHellos,
    Services,
    CapturedFrames,
    EvidenceFrames,
    HelloFrames,
    /// Until when the first two of those are wanted. An agent that dies stops renewing them.
    CaptureUntil,
    EvidenceUntil,
}
