//! What the steps of the TLS stage know of a segment.

use bytemuck::Zeroable;
use filter_common::{
    hello::{Buffer, Finding, Progress, Search},
    limit::Limit,
    verdict::Decision,
};

use crate::{
    steps::{context::Context, totals::Sender},
    tables::{hellos::Hello, token_bucket::Pass},
};

#[derive(Zeroable)]
pub struct State {
    pub name: [u64; 64],
    pub search: Search,
    /// A copy of the connection's, if its hello is pending.
    pub progress: Progress,
    pub flow_hash: u64,
    /// The name, as the totals see it.
    pub sender: Sender,
    /// Those of a service that the autopilot shares by name.
    pub ceiling: Limit,
    pub service: u16,
    pub finding: Finding,
    pub decision: Decision,
    /// The offset in the frame of position 0, and the position at which the segment ends.
    pub origin: u32,
    pub end: u32,
    /// The rule's slot, and that of the section which the hello meets.
    pub rule: u16,
    pub section: u16,
    /// Whether the sender has shown that it saw the SYN-ACK.
    pub is_proven: bool,
    pub is_proxy: bool,
    /// Whether its rule leaves it to the autopilot.
    pub is_watched: bool,
    /// The index of the limit that it is meeting, and what for.
    pub limit: u8,
    pub pass: Pass,
}

impl Default for State {
    fn default() -> Self {
        Self::zeroed()
    }
}

impl State {
    pub fn hello<'a>(&self, cx: &Context<'a>) -> Hello<'a> {
        Hello { tables: cx.tables(), flow_hash: self.flow_hash }
    }

    /// Whether the hello was read to its name, or to its end.
    pub fn is_followed(&self) -> bool {
        matches!(self.finding, Finding::NAMED | Finding::NAMELESS)
    }

    pub fn name_length(&self) -> u32 {
        if self.finding == Finding::NAMED { self.progress.reader.name_length() } else { 0 }
    }

    /// A sender that has not seen the SYN-ACK can neither settle nor end the connection.
    pub fn speaks_for_connection(&self) -> bool {
        self.is_proven || self.progress.answered == 0
    }
}

pub fn as_buffer(name: &mut [u64; 64]) -> &mut Buffer {
    bytemuck::must_cast_mut(name)
}
