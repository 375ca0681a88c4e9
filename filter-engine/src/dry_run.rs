//! Runs the stages on the host, to learn what the kernel would do with a frame.

use std::{cell::OnceCell, ops::ControlFlow};

use filter_common::{
    generation::{Generation, Row, Stage},
    hello::Finding,
    limit::{Charge, Limit, LimitSet},
    lists::Cell,
    table::Table,
    verdict::Decision,
};

pub use crate::stages::{Match, fast_path::Side};
use crate::{
    parse::{Framing, Packet},
    platform::{Memory, Tables, Word, Xdp},
    stages::{self, Next, Scratch, Step, defend, fast_path, tls},
    steps::{context::Context, limits, totals},
    tables::{buckets::BucketKey, token_bucket::Pass, totals::Total},
};

/// Each question starts from the tables as they are, and changes nothing in them.
#[derive(Clone, Copy)]
pub struct DryRun<'a> {
    pub memory: &'a dyn Memory,
    pub generation: &'a Generation,
    pub far_cells: &'a [Cell],
    pub now_ns: u64,
    pub frame: &'a [u8],
    /// The server name in the hello that follows the frame, which must then be a SYN.
    pub name: Option<&'a [u8]>,
    pub side: Side,
    /// The narrow rules that accept the frame's interface, if that is known.
    pub interface_row: Option<&'a Row>,
}

/// One of the buckets that a packet meets.
pub struct Level {
    pub limit: Limit,
    pub charge: Charge,
    pub debt: u64,
    pub admits: bool,
    /// Whether a refusal would be a challenge.
    pub challenges: bool,
}

impl DryRun<'_> {
    /// The rule that the frame meets, or the decision of a step before the rules.
    pub fn rule(self) -> Result<Match, Decision> {
        self.on_copy(|cx| match fast_path::screen(cx, self.side) {
            ControlFlow::Continue(rule) => Ok(rule),
            ControlFlow::Break(decision) => Err(decision),
        })
    }

    pub fn decision(self) -> Decision {
        self.on_copy(|cx| run(cx.xdp, cx.generation, self.side, self.now_ns, self.name))
    }

    /// The decision if the frame were to meet this rule.
    pub fn decision_by(self, rule: Match) -> Decision {
        self.on_copy(|cx| {
            let mut scratch = Scratch::default();
            let next = fast_path::apply(cx, rule, || Some(&mut scratch)).finish(cx);
            run_stages(cx.xdp, cx.generation, next, &mut scratch, self.name)
        })
    }

    /// The buckets of a rule that the frame meets, in their order.
    pub fn levels(self, matched: Match) -> Vec<Level> {
        self.on_copy(|cx| {
            let rule = cx.generation.rule(matched.slot);
            if rule.defended == 0 {
                let request = limits::Request::new(cx, rule, false);
                let met = if matched.is_proxy { LimitSet::NONE } else { request.limits };
                let key = |it: &Limit| request.place(rule, it).nth(cx.tables(), 0, 0, it.scale);
                let level = |(_, limit)| level(cx, limit, key(limit));
                return among(&rule.limits, met).map(level).collect();
            }
            let state = &mut defend::State::default();
            defend::source::look_up(cx, matched, state);
            defend::totals::find_destination(cx, state);
            let totals = state.defence(cx).totals;
            let met = among(&rule.limits, state.limits(cx)).map(|(index, limit)| {
                let level = if totals.contains(index) {
                    level_of_total(cx, limit, defend::totals::total(cx, state, limit))
                } else {
                    level(cx, limit, defend::limits::bucket(cx, state, limit))
                };
                let admits = defend::limits::meeting(cx, state)(index, Pass::Look);
                Level { admits, challenges: defend::challenges::is_due(cx, state), ..level }
            });
            met.collect()
        })
    }

    /// The connections that are open in each scope that has a limit, and that limit.
    pub fn open_counts(self, matched: Match) -> [Option<[u32; 2]>; 4] {
        self.on_copy(|cx| {
            let state = &mut defend::State::default();
            defend::source::look_up(cx, matched, state);
            let count = |scope| defend::open::counter(cx, state, scope);
            [0, 1, 2, 3].map(|scope| count(scope).map(|(counter, limit)| [counter.open(), limit]))
        })
    }

    /// The buckets that the hello which follows meets.
    pub fn hello_levels(self, rule: Match) -> Vec<Level> {
        let name = self.name.filter(|_| self.generation.rule(rule.slot).reads_hellos != 0);
        let Some(name) = name else { return Vec::new() };
        self.on_copy(|cx| {
            let (state, length) = &mut hello_with(cx, rule, name);
            tls::names::find_section(cx, state, *length);
            tls::names::rank_name(cx, state);
            let all = &cx.generation.section(state.section).limits;
            let met = among(all, tls::names::limits(cx, state)).map(|(index, limit)| {
                let admits = tls::names::meet(cx, state, index, Pass::Look);
                if tls::names::totals(state).contains(index) {
                    return Level { admits, ..level_of_total(cx, limit, totals::total(cx, limit)) };
                }
                level(cx, limit, tls::names::bucket(cx, state, limit))
            });
            met.collect()
        })
    }

    fn on_copy<T>(self, ask: impl FnOnce(&Context) -> T) -> T {
        let Self { generation, far_cells, frame, .. } = self;
        let memory = &CopyOnAccess {
            original: self.memory,
            interface_row: self.interface_row,
            copies: [const { OnceCell::new() }; _],
        };
        let tables = Tables { memory, generation: Some(generation), far_cells };
        let (xdp, mut packet) = (Xdp { bytes: frame, tables }, Packet::EMPTY);
        // A frame with no addresses stands for a packet whose fields are all 0.
        fast_path::read(xdp, generation, (Framing::Ethernet, self.side), self.now_ns, &mut packet);
        ask(&Context { xdp, generation, packet: &packet, is_in_memory: true })
    }
}

/// Takes an Ethernet frame through every stage that it needs.
pub(crate) fn run(
    xdp: Xdp,
    generation: &Generation,
    side: Side,
    now_ns: u64,
    name: Option<&[u8]>,
) -> Decision {
    let mut scratch = Scratch::default();
    let mut unused = Some(&mut scratch);
    let next =
        fast_path::run(xdp, generation, (Framing::Ethernet, side), || now_ns, || unused.take());
    run_stages(xdp, generation, next, &mut scratch, name)
}

fn run_stages(
    xdp: Xdp,
    generation: &Generation,
    mut next: Next,
    scratch: &mut Scratch,
    name: Option<&[u8]>,
) -> Decision {
    loop {
        next = match (next, name) {
            (Next::Done { decision, .. }, _) => return decision,
            (Next::Stage(Stage::Tls), Some(name)) => {
                let packet = &scratch.handover.packet;
                let cx = &Context { xdp, generation, packet, is_in_memory: true };
                let (state, length) = &mut hello_with(cx, scratch.handover.rule, name);
                tls::names::judge(cx, state, *length);
                Step::Decided(state.decision).finish(cx)
            }
            (Next::Stage(stage), _) => stages::run(stage, xdp, generation, scratch),
        };
    }
}

/// A real client's hello that has been read, and the length of its name.
fn hello_with(cx: &Context, rule: Match, name: &[u8]) -> (tls::State, u32) {
    let mut state = tls::State {
        finding: Finding::NAMED,
        rule: tls::slot_for(cx, rule),
        is_proven: true,
        is_proxy: rule.is_proxy,
        is_watched: cx.generation.rule(rule.slot).is_watched != 0,
        ..tls::State::default()
    };
    let name = &name[..name.len().min(u8::MAX.into())];
    bytemuck::bytes_of_mut(&mut state.name)[..name.len()].copy_from_slice(name);
    (state, name.len() as u32)
}

fn among(limits: &[Limit], set: LimitSet) -> impl Iterator<Item = (u8, &Limit)> {
    (0..).zip(limits).filter(move |&(index, _)| set.contains(index))
}

fn level(cx: &Context, limit: &Limit, key: Option<BucketKey>) -> Level {
    let (charge, bucket) = (cx.charge(limit), key.and_then(|key| key.find()));
    let debt = bucket.as_ref().map_or(0, |it| it.tokens.owes(charge));
    let admits = bucket.is_none_or(|it| it.tokens.admits(charge));
    Level { limit: *limit, charge, debt, admits, challenges: false }
}

fn level_of_total(cx: &Context, limit: &Limit, total: Option<Total>) -> Level {
    let level = level(cx, limit, None);
    Level { debt: total.map_or(0, |it| it.bucket.owes(level.charge)), ..level }
}

/// Copies each element when it is first asked for.
struct CopyOnAccess<'a> {
    original: &'a dyn Memory,
    interface_row: Option<&'a Row>,
    /// With the original's address. One packet reaches about 30.
    copies: [OnceCell<(usize, Vec<Word>)>; 128],
}

impl Memory for CopyOnAccess<'_> {
    fn element(&self, table: Table, hash: u64) -> Option<&[Word]> {
        let original = self.original.element(table, hash)?;
        let address = original.as_ptr().addr();
        let copy = || (address, original.iter().map(|word| Word::new(word.load())).collect());
        let mut copies = self.copies.iter().map(|it| it.get_or_init(copy));
        copies.find(|it| it.0 == address).map(|it| &it.1[..])
    }

    fn secret(&self) -> u64 {
        self.original.secret()
    }

    fn interface_row(&self) -> Option<&Row> {
        self.interface_row
    }
}
