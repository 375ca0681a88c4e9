//! Reads a source's buckets as the kernel program would, and charges none.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, Result};
use bytemuck::{Zeroable, must_cast};
use filter_common::{
    address::{Address, Family},
    bucket::{self, REFUSED},
    defence::{Defence, FIRST_TOTAL, Scope, ScopedLimit},
    flow::{self, flow_time},
    generation::{Generation, Limit},
    hello::{self, Step},
    ledger::{Line, Table, Total},
    limit::{Charge, EPOCH_MASK, bucket_time, debt, era},
    lists::Class,
    proof::source_hash,
    rank::{Rank, Recent, SHARE, TRIAL},
    verdict::{Decision, Reason},
};

use super::{Filter, memory::Mapped};

/// A small packet that is about to arrive.
#[derive(Clone, Copy)]
pub struct Asker {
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
    filter: &'a Filter,
    generation: Mapped<Generation>,
    sets: Mapped<bucket::Set>,
    now_ns: u64,
}

impl Filter {
    pub fn levels(&self) -> Result<Levels<'_>> {
        Ok(Levels {
            filter: self,
            generation: Mapped::new(&self.published()?.generation)?,
            sets: Mapped::new(self.array("BUCKETS")?)?,
            now_ns: self.probe()?.now_ns,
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
    const LENGTH: u16 = 64;

    /// The buckets of a rule that the packet meets, in the order in which it meets them.
    pub fn of_rule(&self, slot: u16, asker: Asker) -> Result<Vec<Level>> {
        let (rule, defence) = (self.generation[0].rule(slot), self.generation[0].defence(slot));
        let own = asker.source.filter(|_| !asker.is_proxy);
        if rule.defended == 0 {
            let limits = &rule.limits[..rule.limits_in_use[usize::from(asker.is_syn)].into()];
            let level = |limit: &Limit| {
                let place = self.place(limit.salt, own?, &rule.source_mask);
                Some(self.plain(limit, self.way(place, 0, 0, limit).0))
            };
            return Ok(limits.iter().filter_map(level).collect());
        }

        let rank = self.rank(defence, asker)?;
        let applies = |scoped: &&ScopedLimit| asker.is_syn || scoped.syns_only == 0;
        let narrow = defence.limits[..defence.narrow_end.into()].iter().filter(applies);
        let mut levels: Vec<_> =
            narrow.filter_map(|it| Some(self.narrow(slot, it, own?, rank))).collect();
        for scoped in
            defence.limits[FIRST_TOTAL.into()..defence.totals_end.into()].iter().filter(applies)
        {
            levels.push(self.total(defence, scoped, rank)?);
        }
        Ok(levels)
    }

    /// The same for a real client's hello, which meets the gate in `slot`.
    pub fn of_hello(&self, rule: u16, slot: u16, name: &str, asker: Asker) -> Vec<Level> {
        let generation = &self.generation[0];
        let shared = |limit: &Limit, high| {
            bucket::place(limit.salt, Family::V4, Address { high, low: 0 }, self.now_ns)
        };
        let level = |step: Step| {
            let limit = Some(&generation.gate(slot).limits[step as usize])
                .filter(|it| it.refusal.0 != 0)?;
            let place = match step {
                Step::Source => {
                    let own = asker.source.filter(|_| !asker.is_proxy)?;
                    self.place(limit.salt, own, &generation.rule(rule).source_mask)
                }
                Step::Each => {
                    shared(limit, hello::hash(generation.gate(rule).salt, name.as_bytes()))
                }
                _ => shared(limit, 0),
            };
            Some(self.plain(limit, self.way(place, 0, 0, limit).0))
        };
        [Step::Source, Step::Each, Step::Total, Step::RuleTotal]
            .into_iter()
            .filter_map(level)
            .collect()
    }

    fn rank(&self, defence: &Defence, asker: Asker) -> Result<Rank> {
        let generation = &self.generation[0];
        if asker.is_proxy {
            return Ok(Rank::PROXY);
        }
        if let Some(source) = asker.source.filter(|_| generation.keeps_proofs != 0) {
            let family = Family::of(source);
            let prefix = Address::from(source).masked(family, &generation.proof_mask);
            let hash = source_hash(self.filter.secret, family, prefix);
            let notes: flow::Set = must_cast(self.filter.ledger.read(Table::Proven, hash)?);
            if notes.iter().any(|it| it.is_for(hash) && it.expiry() > flow_time(self.now_ns)) {
                return Ok(Rank::PROVEN);
            }
        }
        Ok(if asker.is_syn && defence.challenges != 0 { Rank::SUSPECT } else { Rank::NEWCOMER })
    }

    fn narrow(&self, slot: u16, scoped: &ScopedLimit, source: IpAddr, rank: Rank) -> Level {
        let (rule, defence) = (self.generation[0].rule(slot), self.generation[0].defence(slot));
        let (limit, is_subnet) = (&scoped.limit, scoped.scope == Scope::Subnet as u32);
        let place = if is_subnet {
            self.place(defence.subnet_salt, source, &defence.subnet_mask)
        } else {
            self.place(defence.source_salt, source, &rule.source_mask)
        };
        let (owed, has_refused) = self.way(place, scoped.nth, limit.salt, limit);
        let (level, charge) = (self.plain(limit, owed), self.charge(limit));
        let reserve = rank.subnet_reserve(charge.cost, charge.headroom);
        let is_outranked = is_subnet && has_refused && owed > charge.leaving(reserve).headroom;
        Level {
            refuses_as: level.refuses_as.or(is_outranked.then_some(Reason::Challenged)),
            ..level
        }
    }

    fn total(&self, defence: &Defence, scoped: &ScopedLimit, rank: Rank) -> Result<Level> {
        let (limit, charge) = (&scoped.limit, self.charge(&scoped.limit));
        let index = self.generation[0].outcome(limit.refusal).counter();
        let total = must_cast::<Line, Total>(self.filter.ledger.read(Table::Totals, index.into())?);
        if total.owner != limit.salt ^ era(self.now_ns) {
            return Ok(self.plain(limit, 0));
        }
        let admits = |full_at, charge: Charge| debt(full_at, charge.now) <= charge.headroom;
        let now = u64::from(flow_time(self.now_ns));
        let recent = Recent {
            refusal: total.refusal_until > now,
            proven: total.proven_until > now,
            proxies: defence.has_proxies != 0,
        };
        let share = charge.one_part_in(SHARE);
        let is_owed = rank.has_share() && admits(total.share, share.leaving(share.headroom / 2));
        let standing = if is_owed { Rank::WITHIN_SHARE } else { rank };
        let reserve = standing.total_reserve(charge.cost, charge.headroom, recent);
        let fails_trial = scoped.syns_only != 0
            && rank == Rank::SUSPECT
            && !admits(total.demand, charge)
            && !admits(total.trial, charge.one_part_in(TRIAL));

        let refuses = fails_trial || !admits(total.bucket, charge.leaving(reserve));
        let reason = if rank.is_unvouched() { Reason::Challenged } else { reason(limit) };
        let level = self.plain(limit, debt(total.bucket, charge.now));
        Ok(Level { refuses_as: refuses.then_some(reason), ..level })
    }

    fn place(&self, salt: u64, source: IpAddr, masks: &[Address; 2]) -> u64 {
        let family = Family::of(source);
        bucket::place(salt, family, Address::from(source).masked(family, masks), self.now_ns)
    }

    /// The debt of a bucket in the table, and whether it has refused a packet.
    fn way(&self, place: u64, nth: u16, salt: u64, limit: &Limit) -> (u64, bool) {
        let set = self.sets[(place as u32).wrapping_add(nth.into()) as usize % self.sets.len()];
        let key = bucket::key(place ^ salt, limit.scale);
        let way = set.into_iter().find(|way| bucket::is_key(way.key, key));
        let way = way.unwrap_or(bucket::Way { key: 1, ..Zeroable::zeroed() });
        let is_own = (way.key ^ way.full_at) & EPOCH_MASK == 0;
        let owed = if is_own { debt(way.full_at, bucket_time(self.now_ns)) } else { 0 };
        (owed, way.key & REFUSED != 0)
    }

    fn charge(&self, limit: &Limit) -> Charge {
        Charge::new(&limit.rate, Self::LENGTH, 0, self.now_ns)
    }

    fn plain(&self, limit: &Limit, owed: u64) -> Level {
        let charge = self.charge(limit);
        Level {
            refusal: limit.refusal,
            fill: (1.0 - owed as f64 / (charge.headroom + charge.cost) as f64).max(0.0),
            full_in: Duration::from_nanos(owed / bucket_time(1)),
            refuses_as: (owed > charge.headroom).then(|| reason(limit)),
        }
    }
}

fn reason(limit: &Limit) -> Reason {
    Reason::ALL[limit.refusal.reason()]
}
