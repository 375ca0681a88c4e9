//! The tables of the services that the autopilot watches. See [`filter_common::service`].

use filter_common::{
    address::{Address, Family},
    application::UdpPort,
    branchless::at,
    flow::{Flow, flow_time},
    hash::{absorb, mix},
    limit::{EPOCH_MASK, bucket_time},
    protocol::{TCP, UDP},
    rank::PRESSURE_MEMORY,
    resemblance::{self, Features},
    service::{Ceiling, Count, HOST, PortEntry, SLOTS, address_hash},
    table::Table,
};

use super::{flows::FlowSet, summaries, totals::Total};
use crate::platform::{self, HalfWord, Tables, Word};

/// `None` for a protocol without ports.
pub fn port_word(tables: Tables<'_>, protocol: u8, port: u16) -> Option<&HalfWord> {
    let [tcp, udp] = tables.word(Table::ServicePorts, port.into())?.halves();
    match protocol {
        TCP => Some(tcp),
        UDP => Some(udp),
        _ => None,
    }
}

pub(crate) fn port_entry(tables: Tables, protocol: u8, port: u16) -> PortEntry {
    PortEntry(port_word(tables, protocol, port).map_or(0, HalfWord::load))
}

/// Whether a UDP port has a total or a service. `policy` is what the generation says of it.
pub(crate) fn tracks_sessions(tables: Tables, policy: UdpPort, port: u16) -> bool {
    policy.has(UdpPort::TRACKED) || port_entry(tables, UDP, port).is_watched()
}

/// The ways in which the entry for an [`address_hash`] may lie.
pub fn address_set(tables: Tables<'_>, hash: u64) -> Option<&[Word; 8]> {
    tables.words(Table::ServiceAddresses, hash >> 16)
}

/// The slot of the service that a flow belongs to, or [`HOST`].
pub(crate) fn find(tables: Tables, flow: &Flow) -> u16 {
    let port = port_entry(tables, flow.protocol, flow.local_port);
    if port.has(PortEntry::BY_ADDRESS) {
        let local = (flow.family, flow.local);
        let hash = address_hash(tables.secret(), local, flow.protocol, flow.local_port);
        let Some(ways) = address_set(tables, hash) else { return port.slot() };
        for way in ways {
            let entry = way.load();
            if (entry ^ hash) >> 16 == 0 {
                return entry as u16;
            }
        }
    }
    port.slot()
}

/// Those of a service on one group of CPUs, two to a word.
pub fn counts(tables: Tables<'_>, slot: u16, group: u32) -> Option<&[Word; 8]> {
    tables.words(Table::ServiceCounts, u64::from(group) * SLOTS as u64 + u64::from(slot))
}

/// What a service makes of a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Proxy,
    Capped,
}

/// One service's record. Only the agent writes it, and each field stands by itself.
#[derive(Clone, Copy)]
pub struct Service<'a> {
    tables: Tables<'a>,
    pub slot: u16,
    /// In flow time.
    pub protected_until: &'a HalfWord,
    /// See [`filter_common::service::IS_BUSY`].
    pub flags: &'a HalfWord,
    /// Those of the ceiling, in bucket time. A cost of 0 means that there is none.
    pub cost: &'a Word,
    pub depth: &'a Word,
    /// See [`filter_common::service::is_sampled`].
    pub stranger_mask: &'a HalfWord,
    pub answer_mask: &'a HalfWord,
    /// In milliseconds. An answer that takes longer is late.
    pub patience: &'a HalfWord,
    pub scores_slot: &'a HalfWord,
    /// For the next agent.
    pub name: &'a [Word; 3],
}

impl<'a> Service<'a> {
    pub fn at(tables: Tables<'a>, slot: u16) -> Option<Self> {
        let [state, cost, depth, masks, other, name @ ..] =
            tables.words::<8>(Table::Services, slot.into())?;
        let ([protected_until, flags], [stranger_mask, answer_mask], [patience, scores_slot]) =
            (state.halves(), masks.halves(), other.halves());
        Some(Self {
            tables,
            slot,
            protected_until,
            flags,
            cost,
            depth,
            stranger_mask,
            answer_mask,
            patience,
            scores_slot,
            name,
        })
    }

    pub(crate) fn is_protected(self, now_ns: u64) -> bool {
        self.protected_until.load() > flow_time(now_ns)
    }

    pub(crate) fn has(self, flag: u32) -> bool {
        self.flags.load() & flag != 0
    }

    pub(crate) fn is_host(self) -> bool {
        self.slot == HOST
    }

    fn own_count(self, count: Count) -> Option<&'a HalfWord> {
        Some(
            &counts(self.tables, self.slot, platform::cpu())?[count as usize / 2].halves()
                [count as usize % 2],
        )
    }

    /// Returns this CPU's new count.
    pub(crate) fn add(self, count: Count, amount: u32) -> u32 {
        self.own_count(count).map_or(0, |it| it.fetch_add(amount).wrapping_add(amount))
    }

    pub(crate) fn count(self, count: Count) -> u32 {
        self.add(count, 1)
    }

    pub(crate) fn last_count(self, count: Count) -> u32 {
        self.own_count(count).map_or(0, HalfWord::load)
    }

    /// `source` is a prefix, here and below.
    fn source_hash(self, (family, source): (Family, Address)) -> u64 {
        mix(absorb(mix(self.tables.secret() ^ u64::from(self.slot)), family, source))
    }

    fn sources(self, hash: u64) -> Option<FlowSet<'a>> {
        FlowSet::by_hash(self.tables, Table::ServiceSources, hash)
    }

    pub(crate) fn standing(self, source: (Family, Address), now: u32) -> Option<Standing> {
        let is_proxy = self.sources(self.source_hash(source))?.find(now)?.entry.flag();
        Some(if is_proxy { Standing::Proxy } else { Standing::Capped })
    }

    /// Whether it has none, which the summary mostly settles.
    pub(crate) fn lacks_standing(self, source: (Family, Address), now: u32) -> bool {
        let hash = self.source_hash(source);
        let search = || self.sources(hash)?.find(now);
        summaries::lacks(self.tables, (Table::ServiceSources, hash), now, search)
    }

    pub fn set_standing(self, source: (Family, Address), standing: Standing, until: u32) {
        let (hash, flag) = (self.source_hash(source), standing == Standing::Proxy);
        let Some(set) = self.sources(hash) else { return };
        match set.find(0) {
            Some(found) => found.renew(flag, until),
            None => drop(set.insert(flag, until)),
        }
        summaries::include(self.tables, Table::ServiceSources, hash);
    }

    /// The sum of a datagram's scores. See [`resemblance`].
    pub(crate) fn score(self, features: Features) -> i32 {
        let slot = self.scores_slot.load().into();
        let Some(all) = self.tables.words::<{ resemblance::WORDS }>(Table::Scores, slot) else {
            return 0;
        };
        let score = |(words, value): (&[Word; 32], u8)| {
            i32::from((at(words, usize::from(value / 8)).load() >> (value % 8 * 8)) as i8)
        };
        all.as_chunks().0.iter().zip(features).map(score).sum()
    }

    pub(crate) fn total(self, ceiling: Ceiling) -> Option<Total<'a>> {
        let index = 2 * u64::from(self.slot) + ceiling as u64;
        self.tables.words(Table::Ceilings, index).map(Total::in_words)
    }

    /// Begins its ceilings as totals that a flood has been pressing since `calm_at`. A full bucket
    /// would let that flood have another burst.
    pub fn start_ceilings(self, depth: u64, calm_at: u32, now_ns: u64) {
        let owing = |debt| bucket_time(now_ns).wrapping_add(debt) & !EPOCH_MASK;
        for total in
            [Ceiling::Own, Ceiling::BeforeHellos].into_iter().filter_map(|it| self.total(it))
        {
            for bucket in [total.bucket, total.share, total.trial] {
                bucket.full_at.store(owing(depth / 8 * 5));
            }
            total.demand.full_at.store(owing(2 * depth));
            total.calm_at.update(calm_at);
            total.refusal_until.update(flow_time(now_ns) + 1);
            total.senior_until.update(flow_time(now_ns) + PRESSURE_MEMORY);
        }
        self.depth.store(depth);
    }

    /// In flow time: when the pressure on its ceiling began.
    pub fn calm_at(self) -> u32 {
        self.total(Ceiling::Own).map_or(0, |it| it.calm_at.load())
    }
}
