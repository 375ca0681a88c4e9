//! How full the tables are that traffic fills.

use anyhow::Result;
use bytemuck::Pod;
use filter_common::{
    ban::Ban,
    bucket::Way,
    flow::{Entry, flow_time},
    limit::bucket_time,
    session,
    table::Table,
};
use filter_engine::platform::{Tables, Word, read_words};

use super::Filter;

/// A secret hash spreads the entries, so the first sets speak for all.
const SETS_READ: usize = 2048;

const TABLES: [(&str, Table); 8] = [
    ("buckets", Table::Buckets),
    ("opened-flows", Table::OpenedFlows),
    ("heard-flows", Table::HeardFlows),
    ("accepted-flows", Table::AcceptedFlows),
    ("proven-sources", Table::ProvenSources),
    ("sessions", Table::Sessions),
    ("bans", Table::Bans),
    ("hellos", Table::PendingHellos),
];

pub struct TableFill {
    /// Its key under `[tables]`.
    pub name: &'static str,
    /// From 0 to 1.
    pub fill: f64,
    /// Entries forgotten before their time, since this agent started.
    pub evictions: u64,
}

impl Filter {
    pub fn table_fill(&self) -> Result<Vec<TableFill>> {
        let now = self.probe()?.now_ns;
        let mapped =
            self.map_tables(&[&TABLES.map(|it| it.1)[..], &[Table::Evictions]].concat())?;
        let tables = mapped.tables();
        // All but the first three come into use together.
        let in_use = if tables.words::<8>(Table::Bans, 0).is_some() { TABLES.len() } else { 3 };
        let fill = |&(name, table)| {
            let sets = SETS_READ.min(self.tables.length(table));
            let fill = match table {
                Table::Buckets => {
                    share(tables, table, sets, |it: Way| it.worth(bucket_time(now)) > 0)
                }
                Table::Sessions => share(tables, table, sets, |it: session::Entry| {
                    it.is_session() && it.lives(flow_time(now)) != 0
                }),
                Table::Bans => share(tables, table, sets, |[_, it]: [Ban; 2]| it.until_ns() > now),
                _ => share(tables, table, sets, |it: Entry| it.expiry() > flow_time(now)),
            };
            let evictions = tables.word(Table::Evictions, table as u64).map_or(0, Word::load);
            TableFill { name, fill, evictions }
        };
        Ok(TABLES[..in_use].iter().map(fill).collect())
    }
}

fn share<T: Pod>(tables: Tables, table: Table, sets: usize, is_used: impl Fn(T) -> bool) -> f64 {
    let sets = (0..sets as u64).filter_map(|index| tables.words::<8>(table, index));
    let sets: Vec<[u64; 8]> = sets.map(read_words).collect();
    let ways: &[T] = bytemuck::cast_slice(&sets);
    ways.iter().filter(|&&way| is_used(way)).count() as f64 / ways.len() as f64
}
