//! Reads and edits the kernel's table of bans. See [`filter_common::ban`].

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use filter_common::{address::Family, ban, table::Table};
use filter_engine::tables::bans::{BanSet, Stored};

use super::Filter;
use crate::{
    bans::Ban,
    policy::{Policy, PrefixLengths},
    tables::ladder_salt,
};

const TABLES: [Table; 2] = [Table::Bans, Table::BannedAddresses];

struct BanningRule<'a> {
    name: &'a str,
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
        let mapped = self.map_tables(&[Table::BanCount])?;
        Ok(mapped.tables().words::<8>(Table::BanCount, 0).map_or(0, |[count, ..]| count.load()))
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
        self.visit_bans(policy, |ban, stored| {
            if goes(&ban) {
                stored.remove();
                removed.push(ban);
            }
        })?;
        Ok(removed)
    }

    /// Puts back the bans that are missing, unless their places have gone to later ones.
    pub fn restore_bans(&mut self, policy: &Policy, bans: &[Ban]) -> Result<()> {
        let mapped = self.map_tables(&TABLES)?;
        let rules: HashMap<_, _> = self.banning_rules(policy).map(|it| (it.name, it)).collect();
        let now = self.now()?;
        for ban in bans {
            let first = ban.source.first();
            let rule = rules.get(ban.rule.as_str());
            let Some(rule) = rule.filter(|it| it.prefix.around(first) == ban.source) else {
                continue;
            };
            let restored =
                ban::Ban::new(now.by_the_kernel(ban.until), ban.offences.into(), ban.syns_only);
            if let Some(set) =
                BanSet::of(mapped.tables(), rule.salt, ban.source.family(), first.into())
            {
                set.restore(first.into(), restored, now.0.as_nanos() as u64);
            }
        }
        Ok(())
    }

    fn visit_bans(&self, policy: &Policy, mut visit: impl FnMut(Ban, &Stored)) -> Result<()> {
        let mapped = self.map_tables(&TABLES)?;
        let mut by_hint = HashMap::<_, Vec<_>>::new();
        for rule in self.banning_rules(policy) {
            by_hint.entry(ban::rule_hint(rule.salt)).or_default().push(rule);
        }
        let now = self.now()?;
        let sets = 0..self.tables.length(Table::Bans) as u64;
        for stored in sets.flat_map(|set| Stored::in_set(mapped.tables(), set)) {
            let mut rules = by_hint.get(&ban::rule_hint(stored.tag)).into_iter().flatten();
            if let Some(ban) = rules.find_map(|rule| rule.read(&stored, now)) {
                visit(ban, &stored);
            }
        }
        Ok(())
    }

    fn banning_rules<'a>(&self, policy: &'a Policy) -> impl Iterator<Item = BanningRule<'a>> {
        policy.defences().filter_map(|(rule, limiting)| {
            Some(BanningRule {
                name: &rule.name,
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

impl BanningRule<'_> {
    /// The ban, if it is this rule's and not forgiven. The tag also tells the address's family,
    /// and shows up a way that the kernel is halfway through writing.
    fn read(&self, stored: &Stored, now: Now) -> Option<Ban> {
        let fits = |&family: &Family| {
            ban::tag(ban::hash(self.salt, family, stored.source), self.salt) == stored.tag
        };
        let family = Family::ALL.into_iter().find(fits)?;
        let (ban, until) = (stored.ban, now.by_the_wall(stored.ban.until_ns()));
        (ban.offences() > 0 && until + self.forgive_after > now.1).then(|| Ban {
            rule: self.name.to_owned(),
            source: self.prefix.around(stored.source.to_ip(family)),
            until,
            offences: ban.offences() as u8,
            syns_only: ban.syns_only(),
        })
    }
}
