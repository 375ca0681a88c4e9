//! The autopilot's side of the services' tables. See [`filter_common::service`].

use std::{
    net::{IpAddr, SocketAddr},
    time::Instant,
};

use anyhow::Result;
use filter_common::{
    address::{Address, Family},
    flow::flow_time,
    limit::bucket_time,
    proof::PROOF_IDLE,
    resemblance::{FEATURES, Features, WORDS},
    service::{
        COUNTS, Count, HOST, IS_BUSY, LAPSE, MOST_SERVICES, Origin, PortEntry, SHARES_BY_NAME,
        SLOTS, ServiceSample, address_hash,
    },
    table::Table,
};
pub(crate) use filter_engine::tables::services::Standing;
use filter_engine::{
    platform::{Memory, Word, read_words, write_words},
    tables::{
        proofs, samples,
        services::{Service, address_set, counts, port_word},
        sessions::SessionSet,
    },
};

use super::{Filter, tables::MappedTables};
use crate::{
    policy::{Policy, ServiceName},
    range::AddressRange,
    tables,
};

/// Mapped for as long as the autopilot runs, so that it needs no lock and no system call. Times are
/// seconds since they were.
pub(crate) struct ServiceTables {
    mapped: MappedTables,
    cpu_groups: u32,
    opened_at: Instant,
    opened_at_ns: u64,
    samples_read: u64,
}

/// What the packets are to know of a service.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Orders {
    pub is_protected: bool,
    pub ceiling: Option<f64>,
    pub is_busy: bool,
    pub shares_by_name: bool,
    pub patience: f64,
    /// One in about this many is sampled.
    pub stranger_gap: f64,
    pub answer_gap: f64,
}

/// What an earlier agent left in a slot.
pub(crate) struct Inherited {
    pub slot: u16,
    pub name: ServiceName,
    /// If it is protected: the time at which its surge began, and its ceiling.
    pub protection: Option<(f64, Option<f64>)>,
}

/// A source that has been answered.
#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Client {
    pub address: IpAddr,
    /// The address of the guest that answered it. It is known nowhere else.
    pub only_at: Option<IpAddr>,
}

pub(crate) enum Sample {
    Stranger { session: u64, features: Features },
    Answer { protocol: u8, local: SocketAddr, peer: IpAddr, origin: Origin },
}

const SECOND: f64 = bucket_time(1_000_000_000) as f64;

#[expect(
    clippy::cast_sign_loss,
    reason = "times and rates are not negative, and the casts saturate"
)]
impl ServiceTables {
    pub fn now(&self) -> f64 {
        self.opened_at.elapsed().as_secs_f64()
    }

    fn ns(&self, time: f64) -> u64 {
        self.opened_at_ns.wrapping_add_signed((time * 1e9) as i64)
    }

    fn record(&self, slot: u16) -> Option<Service<'_>> {
        Service::at(self.mapped.tables(), slot)
    }

    pub fn inherited(&self) -> Vec<Inherited> {
        let read = |slot| {
            let record = self.record(slot)?;
            let [key, high, low] = read_words(record.name);
            let [port, protocol, version, _] = bytemuck::must_cast::<u64, [u16; 4]>(key);
            let family = if version == 4 { Family::V4 } else { Family::V6 };
            let address = (version != 0).then(|| Address { high, low }.to_ip(family));
            let name = ServiceName { protocol: protocol as u8, port, address };
            let calm_at =
                (u64::from(record.calm_at()) << 30).wrapping_sub(self.opened_at_ns).cast_signed();
            let ceiling =
                Some(record.cost.load()).filter(|&it| it != 0).map(|it| SECOND / it as f64);
            let is_protected = record.protected_until.load() > flow_time(self.opened_at_ns);
            let protection = is_protected.then_some((calm_at as f64 / 1e9, ceiling));
            (key != 0 || slot == HOST).then_some(Inherited { slot, name, protection })
        };
        (0..=MOST_SERVICES as u16).filter_map(read).collect()
    }

    /// Gives a service a slot. [`Self::set_port`] then lets packets find it.
    pub fn add(&self, slot: u16, name: ServiceName) -> Option<()> {
        let version = name.address.map_or(0, |it| if it.is_ipv4() { 4 } else { 6 });
        let key: u64 = bytemuck::must_cast([name.port, name.protocol.into(), version, 0]);
        let Address { high, low } = name.address.map_or(Address { high: 0, low: 0 }, Address::from);
        if let Some((ways, hash)) = self.address_entry(name) {
            let free = ways
                .iter()
                .find(|it| it.load() >> 16 == hash >> 16)
                .or(ways.iter().find(|it| it.load() == 0));
            free?.store(hash >> 16 << 16 | u64::from(slot));
        }
        write_words(self.record(slot)?.name, [key, high, low]);
        Some(())
    }

    pub fn remove(&self, slot: u16, name: ServiceName) {
        if let Some((ways, hash)) = self.address_entry(name) {
            ways.iter().filter(|it| it.load() >> 16 == hash >> 16).for_each(|it| it.store(0));
        }
        self.mapped
            .element(Table::Services, slot.into())
            .into_iter()
            .flatten()
            .for_each(|it| it.store(0));
    }

    fn address_entry(&self, name: ServiceName) -> Option<(&[Word; 8], u64)> {
        let local = name.address.map(|it| (Family::of(it), it.into()))?;
        let hash = address_hash(self.mapped.secret(), local, name.protocol, name.port);
        Some((address_set(self.mapped.tables(), hash)?, hash))
    }

    pub fn set_port(&self, name: ServiceName, entry: PortEntry) {
        port_word(self.mapped.tables(), name.protocol, name.port).inspect(|it| it.update(entry.0));
    }

    /// By [`Count`], over all CPUs. They wrap.
    pub fn counts(&self, slot: u16) -> [u32; COUNTS] {
        let mut sums = [0_u32; COUNTS];
        for words in (0..self.cpu_groups).filter_map(|it| counts(self.mapped.tables(), slot, it)) {
            let own: [u32; 16] = read_words(words);
            sums.iter_mut().zip(own).for_each(|(sum, count)| *sum = sum.wrapping_add(count));
        }
        sums
    }

    /// The sum of [`Count::Strangers`] and [`Count::Regulars`], which share a word.
    pub fn arrivals(&self, slot: u16) -> u32 {
        const { assert!(Count::Strangers as u8 == 0 && Count::Regulars as u8 == 1) };
        let of_group = |it| Some(counts(self.mapped.tables(), slot, it)?[0].load());
        let halves = (0..self.cpu_groups).filter_map(of_group).flat_map(|it| [it, it >> 32]);
        halves.fold(0, |sum, it| sum.wrapping_add(it as u32))
    }

    /// `calm_at` matters only when a ceiling begins.
    pub fn give(&self, slot: u16, orders: &Orders, calm_at: f64, now: f64) {
        let (Some(record), now_ns) = (self.record(slot), self.ns(now)) else { return };
        if let Some(rate) = orders.ceiling.filter(|_| record.cost.load() == 0) {
            // Ranks and turns need tokens between them. A flood never gets to spend those.
            let depth = (80.0 / rate).clamp(0.25, 4.0);
            record.start_ceilings((depth * SECOND) as u64, flow_time(self.ns(calm_at)), now_ns);
        }
        record.cost.update(orders.ceiling.map_or(0, |rate| (SECOND / rate) as u64));
        record.protected_until.update(if orders.is_protected {
            flow_time(now_ns) + LAPSE
        } else {
            0
        });
        let flag = |flag, is_set: bool| flag * u32::from(is_set);
        record
            .flags
            .update(flag(IS_BUSY, orders.is_busy) | flag(SHARES_BY_NAME, orders.shares_by_name));
        record.patience.update((orders.patience * 1000.0) as u32);
        let mask = |gap: f64| (gap.min(1e6) as u32).next_power_of_two() - 1;
        record.stranger_mask.update(mask(orders.stranger_gap));
        record.answer_mask.update(mask(orders.answer_gap));
    }

    /// A standing lapses as a ceiling does. `None` ends it.
    pub fn set_standing(&self, slot: u16, source: AddressRange, standing: Option<Standing>) {
        let until = standing.map_or(0, |_| flow_time(self.ns(self.now())) + LAPSE);
        let (source, standing) =
            ((source.family(), source.first().into()), standing.unwrap_or(Standing::Capped));
        self.record(slot).inspect(|it| it.set_standing(source, standing, until));
    }

    /// `None` makes all strangers alike again.
    pub fn set_scores(&self, slot: u16, scores: Option<(u16, &[[i8; 256]; FEATURES])>) {
        if let Some((place, scores)) = scores
            && let Some(words) = self.mapped.tables().words::<WORDS>(Table::Scores, place.into())
        {
            write_words(words, *scores);
        }
        self.record(slot).inspect(|it| it.scores_slot.update(scores.map_or(0, |it| it.0.into())));
    }

    /// Those taken since the last call, each with its service's slot.
    pub fn take_samples(&mut self) -> Vec<(u16, Sample)> {
        let (tables, ring) = (self.mapped.tables(), samples::SERVICES);
        let end = ring.written(tables).map_or(0, Word::load);
        let length = ring.table.fixed_length().unwrap_or(0) as u64;
        let first = std::mem::replace(&mut self.samples_read, end).max(end.saturating_sub(length));
        let describe = |[_, words @ ..]: [u64; 8]| {
            let it: ServiceSample = bytemuck::must_cast(words);
            let family = Family::from_number(it.family);
            let sample = match it.is_answer {
                0 => Sample::Stranger { session: it.session, features: it.features },
                _ => Sample::Answer {
                    protocol: it.protocol,
                    local: (it.local.to_ip(family), it.local_port).into(),
                    peer: it.peer.to_ip(family),
                    origin: Origin::from_number(it.origin),
                },
            };
            (it.slot, sample)
        };
        (first..end).filter_map(|index| ring.read(tables, index)).map(describe).collect()
    }

    pub fn is_session(&self, hash: u64, now: f64) -> bool {
        let set = SessionSet::of(self.mapped.tables(), hash, flow_time(self.ns(now)));
        set.and_then(SessionSet::find).is_some_and(|it| it.entry.is_session())
    }
}

impl Filter {
    /// The policy in force must have the autopilot on.
    pub(crate) fn service_tables(&self) -> Result<ServiceTables> {
        use Table as T;
        let own = [T::ServicePorts, T::ServiceAddresses, T::Services, T::ServiceCounts, T::Scores];
        let more = [T::Ceilings, T::ServiceSources, T::ServiceSamples, T::Sampling, T::Sessions];
        Ok(ServiceTables {
            mapped: self.map_tables(&[own, more].concat())?,
            cpu_groups: (self.tables.length(T::ServiceCounts) / SLOTS) as u32,
            opened_at_ns: self.probe()?.now_ns,
            opened_at: Instant::now(),
            samples_read: 0,
        })
    }

    /// Makes clients from before a reboot known again. Each comes with its seconds of absence.
    pub(crate) fn restore_proofs(
        &self,
        policy: &Policy,
        clients: impl Iterator<Item = (Client, u64)>,
    ) -> Result<()> {
        let (mapped, masks) =
            (self.map_tables(&[Table::ProvenSources])?, tables::proof_masks(policy));
        let now = flow_time(self.probe()?.now_ns);
        for (client, absent) in clients {
            let left = PROOF_IDLE.saturating_sub(absent.try_into().unwrap_or(u32::MAX));
            let typed = |address| (Family::of(address), address.into());
            let proof = (typed(client.address), client.only_at.map(typed));
            proofs::restore(mapped.tables(), &masks, proof, now, left);
        }
        Ok(())
    }
}
