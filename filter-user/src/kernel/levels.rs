//! Asks the engine what the kernel would do with a packet now. Nothing is charged.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use filter_common::{
    generation::{Generation, Row},
    limit::{Scope, bucket_time},
    lists::{Cell, Class},
    protocol::{TCP, UDP, tcp_flags::SYN},
    table::{Kind, Table},
    verdict::{Decision, Reason},
};
use filter_engine::dry_run::{self, DryRun, Match};

use super::{Filter, example::frame, memory::View, tables::MappedTables};
use crate::{
    policy::{Inbound, Ingress, Shape, Side},
    samples::Cause,
};

/// The sender of a small packet that is about to arrive.
#[derive(Clone, Copy)]
pub struct Sender {
    pub source: Option<IpAddr>,
    pub is_syn: bool,
    pub is_proxy: bool,
}

/// One bucket at this moment.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    /// What a packet that it refuses is counted as.
    pub refusal: Decision,
    /// The share of its burst that is left.
    pub fill: f64,
    pub full_in: Duration,
    /// `None` if it admits the packet.
    pub refuses_as: Option<Reason>,
}

/// The tables of the generation in force.
pub struct Levels<'a> {
    pub(super) filter: &'a Filter,
    generation: View<'a, Generation>,
    far_cells: View<'a, Cell>,
    pub(super) tables: MappedTables,
    pub(super) now_ns: u64,
    /// The addresses and ports of a [`Sender`]'s packets, by which a session is found.
    pub(crate) flow: Option<Inbound>,
    side: Side,
    interface_row: Option<Row>,
}

impl Filter {
    pub fn levels(&self) -> Result<Levels<'_>> {
        // Without the hints of recent refusals, the narrowest of several refusals is the one named.
        let read = |it: &Table| {
            it.kind() != Kind::Transient && !matches!(it, Table::Fragments | Table::CapturedFrames)
        };
        let read: Vec<_> = Table::ALL.into_iter().filter(read).chain([Table::Budgets]).collect();
        Ok(Levels {
            filter: self,
            generation: self.published()?.generation.view()?,
            far_cells: self.published()?.far_cells.view()?,
            tables: self.map_tables(&read)?,
            now_ns: self.probe()?.now_ns,
            flow: None,
            side: Side::Outside,
            interface_row: None,
        })
    }

    /// What the policy and its feeds say of an address, without the entries that commands made.
    pub fn ground_at(&self, address: IpAddr) -> Result<Class> {
        Ok(self.published()?.classes.at(address))
    }

    fn published(&self) -> Result<&super::Published> {
        self.published.as_ref().context("this agent has put no policy in force; see its status")
    }
}

impl Levels<'_> {
    /// Without this, packets come in on an outside interface that every rule for those names.
    pub(crate) fn set_ingress(&mut self, ingress: Ingress) {
        self.side = ingress.side;
        self.interface_row = self.filter.interface_rows.as_ref().map(|it| it.0.row(ingress.name));
    }

    /// The buckets of a rule that the packet meets, in the order in which it meets them.
    pub fn of_rule(&self, slot: u16, sender: Sender) -> Result<Vec<Level>> {
        Ok(sender.levels(self.dry_run(&sender.frame(self.flow), None).levels(sender.meeting(slot))))
    }

    /// The same for a real client's hello. Its name picks the section.
    pub fn of_hello(&self, rule: u16, _section: u16, name: &str, sender: Sender) -> Vec<Level> {
        sender.levels(
            self.dry_run(&sender.frame(self.flow), Some(name)).hello_levels(sender.meeting(rule)),
        )
    }

    /// What a rule would decide, whatever the steps before the rules say.
    pub(crate) fn by_rule(
        &self,
        slot: u16,
        sender: Sender,
        name: Option<&str>,
    ) -> Result<Arc<Cause>> {
        self.cause(self.dry_run(&sender.frame(self.flow), name).decision_by(sender.meeting(slot)))
    }

    /// The decision on a packet, and the slot of its rule unless an earlier step decides.
    pub(crate) fn judge(
        &self,
        packet: &Inbound,
        shape: Shape,
    ) -> Result<(Arc<Cause>, Option<u16>)> {
        // Before the rules, a SYN fares as the rest of its flow does, except that it is never a reply.
        let frame = frame(packet, shape);
        let dry_run = self.dry_run(&frame, None);
        Ok((self.cause(dry_run.decision())?, dry_run.rule().ok().map(|it| it.slot)))
    }

    /// The rule that a flow's packets meet, or the decision of an earlier step.
    pub(crate) fn screen(&self, packet: &Inbound) -> Result<Match, Decision> {
        self.dry_run(&frame(packet, Shape::usual(packet)), None).rule()
    }

    /// Whether the autopilot may refuse a flow.
    pub(crate) fn is_watched(&self, packet: &Inbound) -> bool {
        self.screen(packet)
            .is_ok_and(|it| !it.is_proxy && self.generation().rule(it.slot).is_watched != 0)
    }

    /// Whether the block list drops an address's connections.
    pub(crate) fn is_blocked(&self, address: IpAddr) -> bool {
        let source = SocketAddr::new(address, 0);
        let refusal = self.screen(&Inbound { protocol: TCP, source, destination: source }).err();
        refusal.is_some_and(|it| it.is(Reason::BlockList) && self.generation().outcome(it).drops())
    }

    /// The connections that are open in each scope that has a limit on them, with that limit.
    pub(crate) fn open_counts(&self, slot: u16, sender: Sender) -> Vec<(Reason, [u32; 2])> {
        let counts = self.dry_run(&sender.frame(self.flow), None).open_counts(sender.meeting(slot));
        let is_known =
            |it: &Reason| sender.is_syn && (sender.source.is_some() || *it == Reason::TotalOpen);
        let all = Reason::OPEN.into_iter().zip(counts).filter(|it| is_known(&it.0));
        all.filter_map(|(reason, count)| Some((reason, count?))).collect()
    }

    pub(super) fn generation(&self) -> &Generation {
        &self.generation.values()[0]
    }

    fn cause(&self, decision: Decision) -> Result<Arc<Cause>> {
        let counter = self.generation().outcome(decision).counter;
        self.filter.counters.cause(counter).context("the policy in force has an unknown counter")
    }

    fn dry_run<'a>(&'a self, frame: &'a [u8], name: Option<&'a str>) -> DryRun<'a> {
        DryRun {
            memory: &self.tables,
            generation: self.generation(),
            far_cells: self.far_cells.values(),
            now_ns: self.now_ns,
            frame,
            name: name.map(str::as_bytes),
            side: self.side,
            interface_row: self.interface_row.as_ref(),
        }
    }
}

impl Sender {
    fn meeting(self, slot: u16) -> Match {
        Match { slot, is_proxy: self.is_proxy, ..Match::default() }
    }

    fn frame(self, flow: Option<Inbound>) -> Vec<u8> {
        let source = SocketAddr::new(self.source.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), 0);
        let protocol = if self.is_syn { TCP } else { UDP };
        let flow = flow.unwrap_or(Inbound { protocol, source, destination: source });
        frame(&Inbound { protocol, ..flow }, Shape { tcp_flags: Some(SYN), ..Shape::default() })
    }

    fn levels(self, all: Vec<dry_run::Level>) -> Vec<Level> {
        let is_known = |it: &_| self.source.is_some() || *it == Scope::Total as u16;
        let level = |dry_run::Level { limit, charge, debt, admits, challenges }| {
            let reason = Reason::ALL[limit.refusal.reason()];
            Level {
                refusal: limit.refusal,
                fill: (1.0 - debt as f64 / (charge.headroom + charge.cost) as f64).max(0.0),
                full_in: Duration::from_nanos(debt / bucket_time(1)),
                refuses_as: (!admits).then_some(if challenges {
                    Reason::Challenged
                } else {
                    reason
                }),
            }
        };
        all.into_iter().filter(|it| is_known(&it.limit.scope)).map(level).collect()
    }
}
