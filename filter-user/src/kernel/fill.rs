//! How full the tables are that traffic fills.

use anyhow::Result;
use bytemuck::{Pod, must_cast};
use filter_common::{
    ban, bucket,
    flow::{self, flow_time},
    ledger::{Line, Table},
    limit::bucket_time,
    sample::Forgetful,
};

use super::{Filter, memory::Mapped};

/// A secret hash spreads the entries, so the first sets speak for all.
const SETS_READ: usize = 2048;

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
        let (now, tallies) = (self.probe()?.now_ns, self.tallies()?);
        let is_live = |note: &flow::Note| note.expiry() > flow_time(now);
        let notes =
            |name| anyhow::Ok(share(&Mapped::<flow::Set>::new(self.array(name)?)?, is_live));
        let buckets = share(&Mapped::<bucket::Set>::new(self.array("BUCKETS")?)?, |way| {
            way.worth(bucket_time(now)) > 0
        });
        let mut tables = vec![
            ("buckets", Forgetful::Buckets, buckets),
            ("opened-flows", Forgetful::OpenedFlows, notes("OPENED")?),
            ("heard-flows", Forgetful::HeardFlows, notes("HEARD")?),
        ];
        if let Some(lines) = self.ledger.map()? {
            let first = |table| {
                let count = SETS_READ.min(self.ledger.line_count(table) as usize);
                lines[self.ledger.index(table, 0)..][..count].iter().copied()
            };
            let flows = |table| first(table).map(must_cast::<Line, flow::Set>).collect::<Vec<_>>();
            let bans: Vec<ban::Set> = first(Table::Bans).map(must_cast).collect();
            tables.extend([
                (
                    "accepted-flows",
                    Forgetful::AcceptedFlows,
                    share(&flows(Table::Accepted), is_live),
                ),
                ("proven-sources", Forgetful::ProvenSources, share(&flows(Table::Proven), is_live)),
                ("bans", Forgetful::Bans, share(&bans, |it| it.sentence.until_ns() > now)),
                ("hellos", Forgetful::Hellos, notes("PENDING")?),
            ]);
        }
        let fill = |(name, table, fill): (_, Forgetful, _)| TableFill {
            name,
            fill,
            evictions: tallies[table as usize],
        };
        Ok(tables.into_iter().map(fill).collect())
    }
}

fn share<Way: Pod, const WAYS: usize>(sets: &[[Way; WAYS]], is_used: impl Fn(&Way) -> bool) -> f64 {
    let ways = sets[..sets.len().min(SETS_READ)].as_flattened();
    ways.iter().filter(|way| is_used(way)).count() as f64 / ways.len() as f64
}
