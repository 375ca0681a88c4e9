//! The table of flows that wait for an answer. See [`filter_common::timing`].

use filter_common::{
    service::Count,
    table::Table,
    timing::{KEPT_FOR, LOST_AFTER, Timing},
};

use super::services::Service;
use crate::platform::{Tables, Word};

/// A flow's place. A change that loses a race leaves the flow untimed.
#[derive(Clone, Copy)]
pub struct Timer<'a> {
    word: &'a Word,
    pub seen: Timing,
    hash: u64,
    now_ns: u64,
}

impl<'a> Timer<'a> {
    pub fn of(tables: Tables<'a>, flow_hash: u64, now_ns: u64) -> Option<Self> {
        let word = tables.word(Table::Timings, flow_hash)?;
        Some(Self { word, seen: Timing(word.load()), hash: flow_hash, now_ns })
    }

    pub fn is_running(self) -> bool {
        self.seen.is_for(self.hash)
    }

    pub fn age(self) -> u32 {
        self.seen.age(self.now_ns)
    }

    /// Returns false for a SYN-ACK that is a repeat.
    pub fn start_handshake(self, acknowledgement: u32) -> bool {
        let is_repeat = self.is_running() && self.seen.received(acknowledgement) == 0;
        let is_taken = self.seen.is_request() && self.age() < KEPT_FOR && !self.is_running();
        if !is_repeat && !is_taken {
            self.set(Timing::handshake(self.hash, acknowledgement, self.now_ns));
        }
        !is_repeat
    }

    /// Returns false if an earlier request keeps the place.
    pub fn start_request(self) -> bool {
        let is_taken = self.seen.is_request() && self.age() < LOST_AFTER;
        !is_taken && self.set(Timing::request(self.hash, self.now_ns))
    }

    pub fn stop(self) -> bool {
        self.set(Timing(0))
    }

    fn set(self, timing: Timing) -> bool {
        self.word.replace(self.seen.0, timing.0)
    }
}

/// Returns the new count of answers.
pub fn count_answer(service: Service, delay: u32) -> u32 {
    if delay > service.patience.load() {
        service.count(Count::LateAnswers);
    }
    service.add(Count::Delay, delay);
    service.count(Count::Answers)
}
