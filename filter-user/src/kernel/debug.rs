//! Reads what the kernel program logs under `--debug`.

use anyhow::Result;
use filter_common::{
    address::Family, generation::FIRST_RULE, sample::LoggedDrop, table::Table, verdict::Reason,
};
use filter_engine::{platform::Word, tables::samples::DROP_LOG};

use super::{Filter, tables::MappedTables};
use crate::{policy::Policy, text::quoted};

pub struct DebugLog {
    mapped: MappedTables,
    read: u64,
}

impl DebugLog {
    pub fn new(filter: &mut Filter) -> Result<Self> {
        Ok(Self { mapped: filter.map_tables(&[Table::Sampling, Table::DropLog])?, read: 0 })
    }

    /// A sentence for each drop that was logged since the last call.
    pub fn drain(&mut self, policy: &Policy) -> Vec<String> {
        let tables = self.mapped.tables();
        let written = DROP_LOG.written(tables).map_or(0, Word::load);
        let new = std::mem::replace(&mut self.read, written)..written;
        let drops = new.filter_map(|index| DROP_LOG.read(tables, index));
        drops.filter_map(|[_, drop @ ..]| describe(bytemuck::must_cast(drop), policy)).collect()
    }
}

fn describe(drop: LoggedDrop, policy: &Policy) -> Option<String> {
    let LoggedDrop { source, decision, port, protocol, family } = drop;
    let reason = Reason::ALL.get(decision.reason())?.name();
    let source = source.to_ip(Family::from_number(family));
    let rule =
        decision.rule().checked_sub(FIRST_RULE).and_then(|it| policy.rules.get(usize::from(it)));
    let rule = rule.map(|rule| format!(" of rule {}", quoted(&rule.name))).unwrap_or_default();
    Some(format!("dropped {source}, protocol {protocol}, port {port}: {reason}{rule}"))
}
