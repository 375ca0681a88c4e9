//! Lays the stored rules, proxies and hostnames over a policy. One that does not suit it is left out.

use anyhow::{Context, Result, bail, ensure};

use crate::{
    agent::{Database, guard, policies::Active},
    geo,
    items::{StoredItem, Subject},
    kernel,
    policy::{Addresses, BlockedName, Located, Policy, Rule, Source, read_rules},
    tables,
    text::quoted,
};

/// The parts of a policy that items add to, as its files have them.
pub struct Written {
    pub rules: Vec<Rule>,
    pub proxies: Addresses,
}

impl Written {
    pub fn of(policy: &Policy) -> Self {
        Self { rules: policy.rules.clone(), proxies: policy.proxies.clone() }
    }
}

#[derive(Clone)]
pub struct Applied {
    pub stored: StoredItem,
    /// Why it is not in force, if it is not.
    pub refusal: Option<String>,
}

impl Active {
    pub fn without_items(mut self) -> Self {
        let stored = self.policy.rules.len() - self.written.rules.len();
        self.policy.rules.drain(..stored);
        self.policy.proxies.clone_from(&self.written.proxies);
        (self.policy.blocked_names, self.items) = Default::default();
        self
    }

    pub fn with_items(self, items: Vec<StoredItem>, database: &Database) -> Self {
        let (mut located, mut active) = (self.policy.locations(), self.without_items());
        let mut rules = Vec::new();
        for (index, stored) in items.into_iter().enumerate() {
            let taken = active.take(&stored, &rules);
            let refusal = taken.map(|rule| rules.extend(rule.map(|it| (index, it)))).err();
            active.items.push(Applied { stored, refusal: refusal.map(|it| format!("{it:#}")) });
        }
        active.policy.proxies.ranges.sort_unstable();
        // Halving finds the few that do not fit without compiling the policy for each rule.
        let (own, shared) =
            rules.split_at(rules.partition_point(|it| active.items[it.0].stored.origin.is_none()));
        let mut pending = vec![(shared, true), (own, false)];
        while let Some((group, is_shared)) = pending.pop() {
            if group.is_empty() {
                continue;
            }
            match (active.policy_with(group, is_shared, &mut located, database), group) {
                (Ok(policy), _) => active.policy = policy,
                (Err(error), [(index, _)]) => {
                    active.items[*index].refusal = Some(format!("{error:#}"));
                }
                (Err(_), _) => {
                    let (first, second) = group.split_at(group.len() / 2);
                    pending.extend([(second, is_shared), (first, is_shared)]);
                }
            }
        }
        active
    }

    /// The policy with these after its other stored rules. `located` gains the locations that they need.
    fn policy_with(
        &self,
        rules: &[(usize, Rule)],
        are_shared: bool,
        located: &mut Located,
        database: &Database,
    ) -> Result<Policy> {
        let mut policy = self.policy.clone();
        let end = policy.rules.len() - self.written.rules.len();
        policy.rules.splice(end..end, rules.iter().map(|it| it.1.clone()));
        policy.ensure_room()?;
        if policy.locations().keys().any(|it| !located.contains_key(it)) {
            located.extend(geo::load(&policy)?.located);
        }
        policy.set_locations(located);
        tables::check_fit(&policy)?;
        if are_shared {
            let remedy = "allow that address on this host, and reload";
            guard::check_policy(&policy, Some(&self.policy), database, remedy)?;
        }
        Ok(policy)
    }

    /// Applies a proxy or a hostname, or returns a rule.
    fn take(&mut self, stored: &StoredItem, earlier: &[(usize, Rule)]) -> Result<Option<Rule>> {
        const NO_ALLOWS: &str =
            "it could let traffic in, and this host has `accept-allows = false`";
        let policy = &mut self.policy;
        let may_let_in =
            stored.origin.is_none() || policy.fleet.as_ref().is_some_and(|it| it.accept_allows);
        match &stored.item.subject {
            Subject::Hostname { name } => {
                ensure!(name.ending().is_some(), "it would refuse every TLS client; name a domain");
                let (tag, is_fleets) = (stored.item.tag.clone(), stored.origin.is_some());
                policy.blocked_names.push(BlockedName { pattern: name.clone(), tag, is_fleets });
            }
            Subject::Proxy { address } => {
                ensure!(may_let_in, NO_ALLOWS);
                policy.proxies.ranges.push(*address);
            }
            Subject::Rule { name, text, .. } => {
                let source = Source { name: "its text".to_owned(), text: text.clone() };
                let rule = read_rules(source, policy, kernel::tick()?)?.0.pop();
                let rule = rule
                    .filter(|it| it.name == name.as_str())
                    .context("its text has no such rule")?;
                ensure!(may_let_in || rule.drops_all(), NO_ALLOWS);
                if policy.rules.iter().any(|it| it.name == rule.name) {
                    bail!("the policy has a rule called {}; rename one", quoted(&rule.name));
                }
                if earlier.iter().any(|it| it.1.name == rule.name) {
                    bail!("this host has its own stored rule of that name; remove one");
                }
                return Ok(Some(rule));
            }
        }
        Ok(None)
    }

    pub fn stored_items(&self) -> impl Iterator<Item = &StoredItem> {
        self.items.iter().map(|it| &it.stored)
    }

    pub fn item_warnings(&self) -> impl Iterator<Item = String> {
        const MOST: usize = 10;
        let warning = |Applied { stored, refusal }: &Applied| {
            let whose = if stored.origin.is_some() { "fleet's" } else { "stored" };
            Some(format!("the {whose} {} is not in force: {}", stored.item, refusal.as_ref()?))
        };
        self.items.iter().filter_map(warning).take(MOST)
    }
}
