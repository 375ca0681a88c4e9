//! The real kernel program, attached to nothing, on a clock that the test sets.

use std::time::Duration;

use floodwall::{
    host::Framing,
    kernel::{self, Clock, Fate, Filter, Options, Pins},
    lists::Listed,
    policy::{Policy, Source},
    stats::{Stats, Verdicts},
};

/// Parses a policy without the built-in rules, unless it asks for them.
pub fn policy(text: &str) -> Policy {
    let prefix = if text.contains("builtin-rules") { "" } else { "builtin-rules = false\n" };
    let source = Source { name: "test".to_owned(), text: format!("{prefix}{text}") };
    Policy::parse(&source, kernel::tick().unwrap()).unwrap().policy
}

pub struct Offline {
    pub filter: Filter,
    pub policy: Policy,
    /// What commands would have stored.
    pub entries: Vec<Listed>,
    now: Duration,
}

impl Offline {
    pub fn new(text: &str) -> Self {
        Self::pinned(text, None)
    }

    pub fn pinned(text: &str, pins: Option<Pins>) -> Self {
        let policy = policy(text);
        let options = Options { pins, clock: Clock::Manual, ..Options::default() };
        let mut filter = Filter::open(policy.tables, options).expect("these tests need root");
        filter.load(Framing::Ethernet).unwrap();
        filter.publish(&policy, &[]).unwrap();
        let mut offline = Self { filter, policy, entries: Vec::new(), now: Duration::ZERO };
        offline.advance(Duration::from_hours(1));
        offline
    }

    pub fn reload(&mut self, text: &str) {
        self.policy = policy(text);
        self.filter.publish(&self.policy, &self.entries).unwrap();
    }

    pub fn add(&mut self, entry: Listed) {
        self.entries.push(entry);
        self.filter.update(&self.policy, &self.entries, &[entry.range]).unwrap();
    }

    pub fn advance(&mut self, time: Duration) {
        self.now += time;
        self.filter.manual_clock().unwrap().set(self.now);
    }

    pub fn passes(&self, frame: &[u8]) -> bool {
        self.filter.passes(Framing::Ethernet, frame).unwrap()
    }

    pub fn judge(&self, frame: &[u8]) -> Fate {
        self.filter.judge(Framing::Ethernet, frame).unwrap()
    }

    /// How many of `count` copies of a frame pass.
    pub fn admitted(&self, frame: &[u8], count: usize) -> usize {
        (0..count).filter(|_| self.passes(frame)).count()
    }

    /// Shows the egress program a frame that the host sends.
    pub fn send(&self, frame: &[u8]) {
        self.filter.note_sent(frame).unwrap();
    }

    pub fn stats(&self) -> Stats {
        self.filter.stats(&self.policy).unwrap()
    }

    /// Runs a frame and says what became of it, as in "dropped: rule-drop of web". Checks that it
    /// moved exactly one counter, and that this agrees with the program's verdict.
    #[track_caller]
    pub fn verdict(&self, frame: &[u8]) -> String {
        let before = self.stats();
        let passed = self.passes(frame);
        let after = self.stats();

        let mut moved = Vec::new();
        for (reason, now) in &after.all.reasons {
            let then =
                before.all.reasons.get(reason).map_or(Verdicts::default().named(), Verdicts::named);
            for ((verdict, now), (_, then)) in now.named().into_iter().zip(then) {
                moved.extend((then.packets..now.packets).map(|_| format!("{verdict}: {reason}")));
            }
        }
        let [moved] = &moved[..] else { panic!("one packet moved these counters: {moved:?}") };
        assert_eq!(passed, !moved.starts_with("dropped"), "counted as {moved}");
        let rules = after.rules.iter().zip(&before.rules);
        match rules.chain(after.feeds.iter().zip(&before.feeds)).find(|(now, then)| now != then) {
            Some((now, then)) => {
                let section = now.hostnames.iter().zip(&then.hostnames).find(|(a, b)| a != b);
                let section = section.map(|it| format!(": {}", it.0.name)).unwrap_or_default();
                format!("{moved} of {}{section}", now.name)
            }
            None => moved.clone(),
        }
    }
}
