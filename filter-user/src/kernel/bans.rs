//! Reads and edits the kernel's table of bans. See [`filter_common::ban`].

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use bytemuck::{Zeroable, must_cast, must_cast_mut};
use filter_common::{
    address::{Address, Family},
    ban::{self, Record, Sentence, WAYS},
    ledger::{Line, Table},
};

use super::Filter;
use crate::{
    bans::Ban,
    policy::{Policy, PrefixLengths},
    tables::ladder_salt,
};

/// A rule that bans.
struct Judge<'a> {
    rule: &'a str,
    salt: u64,
    prefix: PrefixLengths,
    forgive_after: Duration,
}

/// One moment on the kernel's clock and on the wall's.
#[derive(Clone, Copy)]
struct Now(Duration, SystemTime);

impl Now {
    fn by_the_wall(self, kernel_ns: u64) -> SystemTime {
        self.1 + Duration::from_nanos(kernel_ns) - self.0
    }

    fn by_the_kernel(self, time: SystemTime) -> u64 {
        (time + self.0).duration_since(self.1).unwrap_or_default().as_nanos() as u64
    }
}

impl Filter {
    /// Changes whenever the kernel imposes a ban.
    pub fn bans_imposed(&self) -> Result<u64> {
        Ok(self.ledger.read(Table::Events, 0)?[0])
    }

    /// The bans of the policy's rules, with the ended ones that are not yet forgiven.
    pub fn bans(&self, policy: &Policy) -> Result<Vec<Ban>> {
        let mut bans = Vec::new();
        self.visit_bans(policy, |ban, _| bans.push(ban))?;
        Ok(bans)
    }

    /// Ends and forgives the bans that `goes` picks, and returns them.
    pub fn remove_bans(
        &mut self,
        policy: &Policy,
        goes: impl Fn(&Ban) -> bool,
    ) -> Result<Vec<Ban>> {
        let mut removed = Vec::new();
        self.visit_bans(policy, |ban, record| {
            if goes(&ban) {
                *record = Record::zeroed();
                removed.push(ban);
            }
        })?;
        Ok(removed)
    }

    /// Puts back the bans that are missing, unless their places have gone to later ones.
    pub fn restore_bans(&mut self, policy: &Policy, bans: &[Ban]) -> Result<()> {
        let Some(mut lines) = self.ledger.map()? else { return Ok(()) };
        let judges: HashMap<_, _> = self.judges(policy).map(|it| (it.rule, it)).collect();
        let now = self.now()?;
        for ban in bans {
            let first = ban.source.first();
            let judge = judges.get(ban.rule.as_str());
            let Some(judge) = judge.filter(|it| it.prefix.around(first) == ban.source) else {
                continue;
            };
            let hash = ban::hash(judge.salt, ban.source.family(), first.into());
            let until = now.by_the_kernel(ban.until);
            let record = Record {
                tag: ban::tag(hash, judge.salt),
                sentence: Sentence::new(until, ban.offences.into(), ban.syns_only),
            };

            let index = self.ledger.index(Table::Bans, hash);
            let set: ban::Set = must_cast(lines[index]);
            let way = (0..WAYS).min_by_key(|&way| set[way].sentence).unwrap_or(0);
            if set.iter().all(|it| it.tag != record.tag) && set[way].sentence < record.sentence {
                let addresses = &mut lines[self.ledger.index(Table::BannedAddresses, hash)];
                must_cast_mut::<Line, [Address; WAYS]>(addresses)[way] = first.into();
                must_cast_mut::<Line, ban::Set>(&mut lines[index])[way] = record;
            }
        }
        Ok(())
    }

    fn visit_bans(&self, policy: &Policy, mut visit: impl FnMut(Ban, &mut Record)) -> Result<()> {
        let Some(mut lines) = self.ledger.map()? else { return Ok(()) };
        let mut by_hint = HashMap::<_, Vec<_>>::new();
        for judge in self.judges(policy) {
            by_hint.entry(ban::rule_hint(judge.salt)).or_default().push(judge);
        }
        let now = self.now()?;
        for set in 0..self.ledger.line_count(Table::Bans) {
            let addresses: [Address; WAYS] =
                must_cast(lines[self.ledger.index(Table::BannedAddresses, set)]);
            let records: &mut ban::Set =
                must_cast_mut(&mut lines[self.ledger.index(Table::Bans, set)]);
            for (record, address) in records.iter_mut().zip(addresses).filter(|it| it.0.tag != 0) {
                let mut judges = by_hint.get(&ban::rule_hint(record.tag)).into_iter().flatten();
                if let Some(ban) = judges.find_map(|judge| judge.read(*record, address, now)) {
                    visit(ban, record);
                }
            }
        }
        Ok(())
    }

    fn judges<'a>(&self, policy: &'a Policy) -> impl Iterator<Item = Judge<'a>> {
        policy.defences().filter_map(|(rule, limiting)| {
            Some(Judge {
                rule: &rule.name,
                salt: ladder_salt(self.secret, &rule.name, limiting.source_prefix),
                prefix: limiting.source_prefix,
                forgive_after: limiting.ban.as_ref()?.forgive_after.0,
            })
        })
    }

    fn now(&self) -> Result<Now> {
        Ok(Now(Duration::from_nanos(self.probe()?.now_ns), SystemTime::now()))
    }
}

impl Judge<'_> {
    /// The ban, if it is this rule's and not forgiven. The tag also tells the address's family,
    /// and shows up a record that the kernel is halfway through writing.
    fn read(&self, record: Record, address: Address, now: Now) -> Option<Ban> {
        let fits = |&family: &Family| {
            ban::tag(ban::hash(self.salt, family, address), self.salt) == record.tag
        };
        let family = Family::ALL.into_iter().find(fits)?;
        let (sentence, until) = (record.sentence, now.by_the_wall(record.sentence.until_ns()));
        (sentence.offences() > 0 && until + self.forgive_after > now.1).then(|| Ban {
            rule: self.rule.to_owned(),
            source: self.prefix.around(address.to_ip(family)),
            until,
            offences: sentence.offences() as u8,
            syns_only: sentence.syns_only(),
        })
    }
}
