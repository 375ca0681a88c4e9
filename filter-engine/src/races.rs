//! Races between CPUs. Each access to a [`Word`] lets another thread take its turn, and the orders
//! of turns are either all tried or drawn from a fixed seed, so every run is the same.

use std::sync::{Arc, LazyLock};

use etherparse::PacketBuilder;
use filter_common::{
    address::{Address, Family},
    ban::{Ban, Ladder},
    bucket,
    generation::{FIRST_RULE, Generation},
    limit::{Charge, Limit, LimitSet, Rate, Scope, bucket_time},
    protocol::UDP,
    table::Table,
    verdict::{Decision, Outcome, Reason, Verdict},
};
use shuttle::{Runner, scheduler::RandomScheduler};

use crate::{
    dry_run,
    platform::{Memory, Tables, Word, Xdp},
    tables::{
        bans::Stored,
        buckets::PrefixBuckets,
        open::{Counter, Record, release},
        proofs::{Connection, lacks_proof, proof_set},
        samples::PACKETS,
        sessions::SessionSet,
        token_bucket::{Pass, TokenBucket, take_from_all},
    },
};

const NOW_NS: u64 = 1 << 40;
const HOUR_NS: u64 = 3600 * 1_000_000_000;

/// Every table with one element, so that all keys meet in it.
struct Crowded([Vec<Word>; Table::ALL.len()]);

impl Crowded {
    fn new() -> Arc<Self> {
        Arc::new(Self(Table::ALL.map(|table| (0..table.words()).map(|_| Word::new(0)).collect())))
    }

    fn tables(&self) -> Tables<'_> {
        Tables { memory: self, generation: None, far_cells: &[] }
    }
}

impl Memory for Crowded {
    fn element(&self, table: Table, _: u64) -> Option<&[Word]> {
        Some(&self.0[table as usize])
    }

    fn secret(&self) -> u64 {
        1
    }
}

/// Runs `work` on several threads, and returns their results.
fn on_cpus<S: Send + Sync + 'static, T: Send + 'static>(
    count: u8,
    shared: &Arc<S>,
    work: fn(&S, u8) -> T,
) -> Vec<T> {
    let spawn = |cpu| {
        let shared = shared.clone();
        shuttle::thread::spawn(move || work(&shared, cpu))
    };
    let threads: Vec<_> = (0..count).map(spawn).collect();
    threads.into_iter().map(|it| it.join().unwrap()).collect()
}

fn in_seeded_orders(test: fn()) {
    let mut config = shuttle::Config::new();
    config.stack_size = 1 << 18;
    Runner::new(RandomScheduler::new_from_seed(1, 3000), config).run(test);
}

/// For a test with one thread. Words work only under a scheduler.
pub(crate) fn in_one_order(test: fn()) {
    let mut config = shuttle::Config::new();
    (config.stack_size, config.max_steps) = (1 << 18, shuttle::MaxSteps::None);
    Runner::new(RandomScheduler::new_from_seed(1, 1), config).run(test);
}

fn one_of(burst: u64) -> Charge {
    Charge::one_packet(&Rate::packets(1, HOUR_NS, burst), NOW_NS)
}

fn tokens_taken(bucket: TokenBucket) -> usize {
    bucket.owes(one_of(1)).div_ceil(one_of(1).cost) as usize
}

fn admitted(results: &[bool]) -> usize {
    results.iter().filter(|&&it| it).count()
}

#[test]
fn a_bucket_admits_exactly_its_burst() {
    fn check<const CPUS: u8, const BURST: u64>() {
        let word = Arc::new(Word::new(0));
        let results = on_cpus(CPUS, &word, |word, _| TokenBucket::alone(word).take(one_of(BURST)));
        assert_eq!(
            [admitted(&results), tokens_taken(TokenBucket::alone(&word))],
            [BURST as usize; 2]
        );
    }
    shuttle::check_dfs(check::<2, 1>, None);
    in_seeded_orders(check::<5, 3>);
}

#[test]
fn a_packet_that_one_limit_refuses_takes_nothing_from_the_others() {
    in_seeded_orders(|| {
        let words = Arc::new([0; 3].map(Word::new));
        let results = on_cpus(4, &words, |words, _| {
            let meet = |index: u8, pass| {
                let index = usize::from(index);
                TokenBucket::alone(&words[index]).meet(pass, one_of([9, 3, 2][index]))
            };
            take_from_all::<3>(LimitSet(0b111), meet).is_ok()
        });
        assert_eq!(admitted(&results), 2);
        assert_eq!(words.each_ref().map(|it| tokens_taken(TokenBucket::alone(it))), [2; 3]);
    });
}

fn take_as(source: u8, tables: Tables) -> bool {
    let buckets = PrefixBuckets::new(1, Family::V4, Address::from_v4([source; 4]), NOW_NS);
    let scale = bucket::scale(&Rate::packets(1, HOUR_NS, 1));
    buckets.nth(tables, 0, 0, scale).unwrap().meet(Pass::Take, one_of(1))
}

#[test]
fn a_new_source_on_several_cpus_gets_one_bucket() {
    in_seeded_orders(|| {
        assert_eq!(admitted(&on_cpus(3, &Crowded::new(), |it, _| take_as(1, it.tables()))), 1);
    });
}

#[test]
fn sources_that_push_each_other_out_inherit_no_debt() {
    in_seeded_orders(|| {
        let memory = Crowded::new();
        assert!((10..14).all(|source| take_as(source, memory.tables())));
        assert_eq!(admitted(&on_cpus(4, &memory, |it, cpu| take_as(cpu, it.tables()))), 4);
    });
}

#[test]
fn a_handshake_finishes_once() {
    fn connection(memory: &Crowded) -> Connection<'_> {
        Connection { tables: memory.tables(), flow_hash: 7 << 40, now: 1000 }
    }
    in_seeded_orders(|| {
        let memory = Crowded::new();
        connection(&memory).await_handshake(5);
        assert_eq!(admitted(&on_cpus(3, &memory, |it, _| connection(it).finishes_handshake(5))), 1);
    });
}

#[test]
fn a_sample_is_read_whole_or_not_at_all() {
    fn write(memory: &Crowded, value: u64) {
        PACKETS.write(memory.tables(), |[_, rest @ ..]| rest.iter().for_each(|it| it.store(value)));
    }
    in_seeded_orders(|| {
        let memory = Crowded::new();
        write(&memory, 7);
        assert_eq!(PACKETS.read(memory.tables(), 0), Some([1, 7, 7, 7, 7, 7, 7, 7]));
        on_cpus(2, &memory, |memory, cpu| match cpu {
            0 => write(memory, 8),
            _ => assert!(PACKETS.read(memory.tables(), 0).is_none_or(|it| it[1..] == [7; 7])),
        });
    });
}

/// UDP meets a limit of one packet for each source, and two refusals by it earn a ban.
static BANNING: LazyLock<Box<Generation>> = LazyLock::new(|| {
    let mut generation: Box<Generation> = bytemuck::zeroed_box();
    let (slot, rate) = (usize::from(FIRST_RULE), Rate::packets(1, HOUR_NS, 1));
    generation.matcher.by_port[1][usize::from(UDP)].rule = FIRST_RULE;
    let rule = &mut generation.rules[slot];
    (rule.decision, rule.defended) = (Decision::new(FIRST_RULE, Reason::WithinLimits), 1);
    rule.limits[0] = Limit {
        rate,
        salt: 1 << 60,
        overdraft: 0,
        scale: bucket::scale(&rate),
        refusal: Decision::new(FIRST_RULE, Reason::SourcePackets),
        scope: Scope::Source as u16,
        nth: 0,
        counts_connections: 0,
    };
    generation.defences[slot].limits = [LimitSet::FIRST; 2];
    generation.defences[slot].ladder = Ladder {
        after: 2,
        spoofable: 1,
        salt: 2 << 60,
        within: bucket_time(HOUR_NS),
        strikes_scale: bucket::scale(&rate).into(),
        forgive_ns: HOUR_NS,
        lengths_ns: [HOUR_NS; _],
    };
    generation.set_outcome(
        FIRST_RULE,
        Reason::Banned,
        Outcome::new(0, Reason::Banned, Verdict::Dropped),
    );
    generation
});

#[test]
fn refusals_on_several_cpus_make_one_offence() {
    fn send(memory: &Crowded, _: u8) -> Decision {
        let mut frame = Vec::new();
        let ip = PacketBuilder::ethernet2([2; 6], [2; 6]).ipv4([192, 0, 2, 2], [192, 0, 2, 1], 64);
        ip.udp(1, UDP.into()).write(&mut frame, &[]).unwrap();
        dry_run::run(
            Xdp { bytes: &frame, tables: memory.tables() },
            &BANNING,
            dry_run::Side::Outside,
            NOW_NS,
            None,
        )
    }
    in_seeded_orders(|| {
        let memory = Crowded::new();
        assert!(send(&memory, 0).is(Reason::WithinLimits));
        assert!(send(&memory, 0).is(Reason::SourcePackets));
        on_cpus(2, &memory, send);
        assert!(send(&memory, 0).is(Reason::Banned));
        let bans: Vec<Ban> = Stored::in_set(memory.tables(), 0).map(|it| it.ban).collect();
        assert_eq!(bans.iter().map(|it| it.offences()).collect::<Vec<_>>(), [1]);
    });
}

#[test]
fn connections_that_end_on_several_cpus_at_once_are_each_released_once() {
    fn counter(tables: Tables<'_>) -> Counter<'_> {
        static GENERATION: LazyLock<Box<Generation>> = LazyLock::new(|| {
            let mut generation: Box<Generation> = bytemuck::zeroed_box();
            generation.defences[0].open[2] = 9;
            generation
        });
        let source = (Family::V4, Address::from_v4([0; 4]));
        Counter::of(tables, &GENERATION, (0, false), 2, [source; 2], 1).unwrap().0
    }
    in_seeded_orders(|| {
        let memory = Crowded::new();
        on_cpus(3, &memory, |memory, cpu| {
            let record = Record::claim(memory.tables(), u64::from(cpu + 1) << 32, 9, 1).unwrap();
            record.positions.add(counter(memory.tables()).raise().packed(2));
        });
        assert_eq!(counter(memory.tables()).open(), 3);
        on_cpus(4, &memory, |memory, cpu| {
            release(memory.tables(), u64::from(cpu / 2 + 1) << 32, 1);
        });
        assert_eq!(counter(memory.tables()).open(), 1);
    });
}

#[test]
fn no_candidate_replaces_a_session_that_is_kept() {
    in_seeded_orders(|| {
        let memory = Crowded::new();
        let set = |memory, n: u64| SessionSet::of(Crowded::tables(memory), n << 42, 1).unwrap();
        for n in 1..=6 {
            let found = set(&memory, n).insert(0).unwrap();
            set(&memory, n).update(found, found.entry.echoed(1));
        }
        on_cpus(4, &memory, |memory, cpu| {
            let set = SessionSet::of(memory.tables(), u64::from(cpu + 7) << 42, 2).unwrap();
            set.insert(0).inspect(|&found| set.update(found, found.entry.echoed(2)));
        });
        assert!((1..=6).all(|n| set(&memory, n).find().is_some()));
    });
}

#[test]
fn a_summary_that_is_written_anew_keeps_a_proof_that_another_cpu_adds() {
    const PROVEN: u64 = u64::MAX;
    in_seeded_orders(|| {
        let memory = Crowded::new();
        on_cpus(2, &memory, |it, cpu| match cpu {
            0 => proof_set(it.tables(), PROVEN).unwrap().prove(1),
            _ => lacks_proof(it.tables(), 1 << 50, 1),
        });
        assert!(!lacks_proof(memory.tables(), PROVEN, 1));
    });
}
