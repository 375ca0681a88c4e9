//! A host's place in the bucket, and how it notices that it has missed something.
//!
//! A record that was deleted before this host read it may have replaced one that it still holds.
//! So after any gap it reads the bucket from the start, and keeps only what it finds.

use super::Stored;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// Of the last message read.
    pub sequence: u64,
    /// False while it is reading from the start. What it held before stays in force until the end.
    pub is_whole: bool,
}

/// What was read in one go.
#[derive(Debug, Default)]
pub struct Batch {
    /// Whether reading starts again with this batch.
    pub starts_over: bool,
    pub records: Vec<Stored>,
    /// The sequence of each message that is no record, and why.
    pub skipped: Vec<(u64, String)>,
    pub position: Position,
    /// Whether all that the bucket held at the start of the connection has now been read.
    pub is_current: bool,
}

#[derive(Debug)]
pub struct Cursor {
    position: Position,
    /// The bucket's last sequence when reading began.
    goal: u64,
    starts_over: bool,
}

impl Cursor {
    pub fn resume(position: Position, goal: u64) -> Self {
        // Records that were read before a pause may have been replaced during it.
        if position.is_whole {
            Self { position, goal, starts_over: false }
        } else {
            Self::from_start(goal)
        }
    }

    pub fn from_start(goal: u64) -> Self {
        Self { position: Position::default(), goal, starts_over: true }
    }

    pub fn next_sequence(&self) -> u64 {
        self.position.sequence + 1
    }

    /// The sequence that it has yet to reach.
    pub fn goal(&self) -> Option<u64> {
        Some(self.goal).filter(|&goal| goal > self.position.sequence)
    }

    /// Moves to a message. Returns false if it must start over instead.
    #[must_use]
    pub fn step(&mut self, sequence: u64) -> bool {
        let follows = sequence == self.next_sequence() || !self.position.is_whole;
        self.position.sequence = sequence;
        follows
    }

    /// For a goal that has been deleted. Returns false if it must start over instead.
    #[must_use]
    pub fn skip_to_goal(&mut self) -> bool {
        self.position.sequence = self.position.sequence.max(self.goal);
        !self.position.is_whole
    }

    /// Ends a batch at the present place.
    pub fn batch(&mut self, records: Vec<Stored>, skipped: Vec<(u64, String)>) -> Batch {
        let is_current = self.goal().is_none();
        self.position.is_whole |= is_current;
        let starts_over = std::mem::take(&mut self.starts_over);
        Batch { starts_over, records, skipped, position: self.position, is_current }
    }
}
