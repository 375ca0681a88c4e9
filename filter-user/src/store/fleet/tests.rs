//! Real databases and cursors around a model of the bucket, under random changes, outages, lost
//! receipts, deletions and wrong clocks.

use std::collections::BTreeMap;

use filter_common::address::Family;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;
use crate::{
    fleet::{Admission, Author, Cursor, Edit, Stored, link::Sweep},
    lists::List,
    policy::PrefixLengths,
    range::AddressRange,
    store::columns::millis,
};

const HOSTS: usize = 3;
const ENTRIES: u8 = 3;
const DAY: Millis = 86_400_000;
/// In the year 2200, so that the real clock ends no entry.
const START: Millis = 84_000 * DAY;
static ADMISSION: Admission = Admission {
    accept_allows: true,
    widest_prefix: PrefixLengths { ipv4: 0, ipv6: 0 },
    exposed: Vec::new(),
    dependent: Vec::new(),
};

#[derive(Clone, Copy, Debug)]
enum Step {
    Add { entry: u8, lifetime: Option<Millis> },
    Remove { entry: u8 },
    Send { gets_receipt: bool },
    Read { most: usize },
    Disconnect,
    Sweep,
    Wait(Millis),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (0..ENTRIES, prop::option::of(prop_oneof![1..9000_i64, Just(DAY)]))
            .prop_map(|(entry, lifetime)| Step::Add { entry, lifetime }),
        2 => (0..ENTRIES).prop_map(|entry| Step::Remove { entry }),
        4 => any::<bool>().prop_map(|gets_receipt| Step::Send { gets_receipt }),
        3 => (1..4_usize).prop_map(|most| Step::Read { most }),
        1 => Just(Step::Disconnect),
        3 => Just(Step::Sweep),
        2 => (1..9000_i64).prop_map(Step::Wait),
    ]
}

fn key(entry: u8) -> EntryKey {
    let range = format!("192.0.2.{entry}").parse().unwrap();
    EntryKey { list: List::Block, range, tag: "t".parse().unwrap() }
}

#[derive(Default)]
struct Bucket {
    created: Millis,
    now: Millis,
    last_sequence: u64,
    records: BTreeMap<u64, Stored>,
}

impl Bucket {
    fn put(&mut self, record: Record) -> u64 {
        self.records.retain(|_, old| old.record != record);
        self.last_sequence += 1;
        let sequence = self.last_sequence;
        self.records.insert(sequence, Stored { record, sequence, stored_at: self.now });
        sequence
    }
}

struct Host {
    store: Store,
    author: Author,
    /// How far its wall clock is ahead. It goes by that until its first contact.
    wall_error: Millis,
    is_guess: bool,
    /// How far its reading of the fleet's clock is off.
    drift: Millis,
    cursor: Option<Cursor>,
}

impl Host {
    fn new(number: usize, wall_error: Millis, drift: Millis) -> Self {
        let connection = Connection::open_in_memory().unwrap();
        let mut store = Store { connection, path: "memory".into(), signature: None };
        store.prepare(crate::store::PATIENCE).unwrap();
        store.join_fleet("test").unwrap();
        let author = Author { id: number.to_string().parse().unwrap(), name: "a".parse().unwrap() };
        Self { store, author, wall_error, is_guess: true, drift, cursor: None }
    }

    fn view(&self, bucket: &Bucket) -> View<'static> {
        let error = if self.is_guess { self.wall_error } else { self.drift };
        let (now, skew) = (bucket.now + error, error - self.wall_error);
        View { admission: &ADMISSION, now, is_guess: self.is_guess, skew }
    }

    fn connect(&mut self, bucket: &Bucket) -> Cursor {
        if std::mem::take(&mut self.is_guess) {
            let error = Some(self.drift - self.wall_error);
            self.store.save_fleet_clock(&Clock::resume(None), error).unwrap();
            self.store.review_fleet(&self.view(bucket)).unwrap();
        }
        let (position, _) = self.store.resume_fleet(bucket.created, bucket.last_sequence).unwrap();
        Cursor::resume(position, bucket.last_sequence)
    }

    /// One round of the link's reading. Returns whether it has read everything.
    fn read(&mut self, bucket: &Bucket, most: usize) -> bool {
        let mut cursor = self.cursor.take().unwrap_or_else(|| self.connect(bucket));
        let unread: Vec<_> =
            bucket.records.range(cursor.next_sequence()..).map(|it| it.1).collect();
        let records: Vec<_> = unread.iter().copied().take(most).cloned().collect();
        let is_last = unread.len() <= most;
        let follows = records.iter().all(|it| cursor.step(it.sequence))
            && (!is_last || cursor.goal().is_none() || cursor.skip_to_goal());
        if follows {
            self.store.merge_fleet(&cursor.batch(records, Vec::new()), &self.view(bucket)).unwrap();
        }
        self.cursor = Some(if follows { cursor } else { Cursor::from_start(bucket.last_sequence) });
        follows && is_last
    }

    fn catch_up(&mut self, bucket: &Bucket) {
        while !self.read(bucket, 2) {}
    }

    fn take(&mut self, step: Step, bucket: &mut Bucket) {
        let view = self.view(bucket);
        let mut edit =
            |entry, edit| self.store.edit_fleet([(key(entry), edit)], &self.author, &view);
        match step {
            Step::Add { entry, lifetime } => {
                let expires_at = lifetime.map(|it| view.now + it);
                edit(entry, Edit::Add { comment: None, expires_at, if_different: false }).unwrap();
            }
            Step::Remove { entry } => drop(edit(entry, Edit::Remove).unwrap()),
            Step::Send { gets_receipt } => {
                if self.cursor.as_ref().is_none_or(|it| it.goal().is_some()) {
                    self.catch_up(bucket);
                }
                let unshared = self.store.unshared().unwrap().into_iter();
                let taken: Vec<_> = unshared.map(|(id, record)| (id, bucket.put(record))).collect();
                if gets_receipt {
                    self.store.mark_shared(&taken, &self.view(bucket)).unwrap();
                }
            }
            Step::Read { most } => drop(self.read(bucket, most)),
            Step::Disconnect => self.cursor = None,
            Step::Sweep => {
                self.catch_up(bucket);
                let (view, mut sweep) = (self.view(bucket), Sweep::default());
                sweep.read_until = bucket.now;
                sweep.deleted = self.store.sweep_fleet(&sweep, &view).unwrap().0;
                bucket.records.retain(|sequence, _| !sweep.deleted.contains(sequence));
                self.store.sweep_fleet(&sweep, &view).unwrap();
            }
            Step::Wait(time) => bucket.now += time,
        }
    }

    /// The entries in force, with their expiries on the fleet's clock.
    fn entries(&self, bucket: &Bucket) -> BTreeMap<AddressRange, Option<Millis>> {
        let shared = self.store.shared_entries(List::Block, AddressRange::all(Family::V4)).unwrap();
        let end = |time| millis(time) + self.view(bucket).skew;
        let entries =
            shared.iter().map(|it| it.listed).map(|it| (it.range, it.expires_at.map(end)));
        entries.filter(|(_, end)| end.is_none_or(|end| end > bucket.now)).collect()
    }
}

/// Lets every host send and read, and returns the entries that they and a new host agree on.
fn heal(hosts: &mut [Host], bucket: &mut Bucket) -> BTreeMap<AddressRange, Option<Millis>> {
    for step in [Step::Disconnect, Step::Send { gets_receipt: true }, Step::Sweep, Step::Sweep] {
        hosts.iter_mut().for_each(|host| host.take(step, bucket));
    }
    let mut new = Host::new(HOSTS, 0, 0);
    new.catch_up(bucket);
    for host in hosts {
        assert_eq!(host.entries(bucket), new.entries(bucket));
        assert_eq!(host.store.backlog().unwrap().count, 0);
    }
    new.entries(bucket)
}

fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    prop::collection::vec((0..HOSTS, step()), 0..60)
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_last_change_wins_everywhere_whatever_the_wall_clocks_say(
        steps in steps(),
        wall_errors in prop::array::uniform3(-400 * DAY..400 * DAY),
    ) {
        let mut hosts: Vec<_> = (0..HOSTS).map(|n| Host::new(n, wall_errors[n], 0)).collect();
        let mut bucket = Bucket { now: START, ..Bucket::default() };
        let mut last_end = BTreeMap::new();
        for (host, step) in steps {
            bucket.now += 1;
            match step {
                Step::Add { entry, lifetime } => last_end.insert(entry, Some(lifetime.map(|it| bucket.now + it))),
                Step::Remove { entry } => last_end.insert(entry, None),
                _ => None,
            };
            hosts[host].take(step, &mut bucket);
        }

        let entries = heal(&mut hosts, &mut bucket);
        for (entry, expected) in last_end {
            // One that has expired no longer beats an older addition that arrives late.
            if expected.flatten().is_none_or(|end| end > bucket.now) {
                prop_assert_eq!(entries.get(&key(entry).range), expected.as_ref());
            }
        }

        bucket.now += 8 * DAY;
        let lasting = heal(&mut hosts, &mut bucket);
        prop_assert_eq!(bucket.records.len(), lasting.len());
        let mut replacement = Bucket { created: 1, now: bucket.now, ..Bucket::default() };
        prop_assert_eq!(heal(&mut hosts, &mut replacement), lasting);
    }

    #[test]
    fn hosts_converge_and_a_seen_change_is_replaced_even_if_they_misread_the_fleets_clock(
        steps in steps(),
        drifts in prop::array::uniform3(-3_600_000..3_600_000_i64),
        remover in 0..HOSTS,
    ) {
        let mut hosts: Vec<_> = (0..HOSTS).map(|n| Host::new(n, 0, drifts[n])).collect();
        let mut bucket = Bucket { now: START, ..Bucket::default() };
        for (host, step) in steps {
            hosts[host].take(step, &mut bucket);
        }
        // They differ on when a timed entry ends, by as much as their clocks do.
        bucket.now += 2 * 3_600_000 + 9000;
        heal(&mut hosts, &mut bucket);

        hosts[remover].take(Step::Remove { entry: 0 }, &mut bucket);
        hosts[remover].take(Step::Add { entry: 1, lifetime: None }, &mut bucket);
        let entries = heal(&mut hosts, &mut bucket);
        prop_assert_eq!([0, 1].map(|it| entries.get(&key(it).range)), [None, Some(&None)]);
    }
}

#[test]
fn a_host_that_was_away_until_a_removal_was_forgotten_does_not_bring_the_entry_back() {
    let mut hosts = [Host::new(0, 0, 0), Host::new(1, 0, 0)];
    let mut bucket = Bucket { now: START, ..Bucket::default() };
    hosts[0].take(Step::Add { entry: 0, lifetime: None }, &mut bucket);
    assert_eq!(heal(&mut hosts, &mut bucket).len(), 1);

    hosts[1].take(Step::Remove { entry: 0 }, &mut bucket);
    heal(&mut hosts[1..], &mut bucket);
    bucket.now += 8 * DAY;
    heal(&mut hosts[1..], &mut bucket);
    assert!(bucket.records.is_empty());
    assert!(heal(&mut hosts, &mut bucket).is_empty());
}
