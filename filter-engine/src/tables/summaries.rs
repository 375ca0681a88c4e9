//! The summaries of the large tables in which a stranger is looked for. See [`filter_common::summary`].

use filter_common::{
    branchless::{at, less},
    flow::{self, WAYS},
    session, summary,
    table::Table,
};

use crate::platform::{Tables, Word, subprogram, unoptimised};

fn word(tables: Tables<'_>, table: Table, hash: u64) -> Option<&Word> {
    tables.word(table.summary()?, hash >> 1)
}

/// Call it after each insertion, or after an expired entry is renewed. It does nothing for a table without a summary.
pub fn include(tables: Tables, table: Table, hash: u64) {
    let bits = summary::bits(hash);
    if let Some(word) = word(tables, table, hash).filter(|it| it.load() & bits != 0) {
        word.clear_bits(bits);
    }
}

pub fn rules_out(tables: Tables, table: Table, hash: u64) -> bool {
    word(tables, table, hash).is_some_and(|it| it.load() & summary::bits(hash) != 0)
}

/// Whether a table has no entry for a hash. `search` looks in the table itself, and is seldom asked.
pub fn lacks<T>(
    tables: Tables,
    (table, hash): (Table, u64),
    now: u32,
    search: impl FnOnce() -> Option<T>,
) -> bool {
    if rules_out(tables, table, hash) {
        return true;
    }
    core::hint::cold_path();
    let is_absent = search().is_none();
    if is_absent {
        refresh_summary(tables, table as u32, hash as u32, now);
    }
    is_absent
}

subprogram!(
    fn refresh_summary(tables: Tables, table: u32, set: u32, now: u32) {
        let has_not_expired = |it| less(now.into(), flow::Entry(it).expiry().into());
        if table == Table::Sessions as u32 {
            refresh(tables, Table::Sessions, set.into(), |it| session::Entry(it).lives(now));
        } else if table == Table::AcceptedFlows as u32 {
            refresh(tables, Table::AcceptedFlows, set.into(), has_not_expired);
        } else if table == Table::ServiceSources as u32 {
            refresh(tables, Table::ServiceSources, set.into(), has_not_expired);
        } else {
            refresh(tables, Table::ProvenSources, set.into(), has_not_expired);
        }
    }
);

/// `lives` gives 1 or 0 for an entry.
fn refresh(tables: Tables, table: Table, set: u64, lives: impl Fn(u64) -> u64) -> Option<()> {
    let sets = [tables.words::<WAYS>(table, set)?, tables.words(table, set ^ 1)?];
    let in_use = || {
        // The barriers keep this a loop. Unrolled, it would fill the stack.
        let (mut all, mut way) = (0, 0);
        while way < WAYS as u64 {
            for ways in sets {
                let entry = at(ways, way as usize).load();
                all = unoptimised(all | (summary::bits(entry) * lives(entry)));
            }
            way = unoptimised(way + 1);
        }
        all
    };
    let (word, unused) = (word(tables, table, set)?, !in_use());
    if word.load() != unused {
        word.store_in_order(unused);
        // That may have undone the work of an insertion on another CPU, whose entry is there by now.
        word.clear_bits(in_use());
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, collections::HashMap};

    use filter_common::{hash::mix, proof::PROOF_IDLE};

    use super::*;
    use crate::{
        platform::Memory,
        races::in_one_order,
        tables::proofs::{lacks_proof, proof_set},
    };

    const SETS: usize = 1024;

    /// The table of proofs and its summary, with a count of the looks at the table.
    struct Proofs([Vec<Word>; 2], Cell<usize>);

    impl Memory for Proofs {
        fn element(&self, table: Table, hash: u64) -> Option<&[Word]> {
            let which =
                [Table::ProvenSources, Table::ProofSummary].iter().position(|&it| it == table)?;
            self.1.set(self.1.get() + usize::from(which == 0));
            self.0[which].chunks(table.words()).nth(hash as usize % (SETS >> which))
        }

        fn secret(&self) -> u64 {
            1
        }
    }

    /// The table is as full as the default one with 100,000 proofs.
    #[test]
    fn it_agrees_with_a_map_as_proofs_come_and_expire_and_spares_most_strangers_the_table() {
        in_one_order(|| {
            let words = |count| (0..count).map(|_| Word::new(0)).collect();
            let memory = &Proofs([words(SETS * WAYS), words(SETS / 2)], Cell::new(0));
            let tables = Tables { memory, generation: None, far_cells: &[] };
            let (mut expiries, mut hashes) = (HashMap::new(), (1..).map(mix));
            for now in (1..=5).map(|it| it * (PROOF_IDLE / 2 + 1)) {
                for hash in hashes.by_ref().take(3125 / 2) {
                    proof_set(tables, hash).unwrap().prove(now);
                    expiries.insert(hash, now + PROOF_IDLE);
                }
                let mut searches = 0;
                for stranger in hashes.by_ref().take(4000) {
                    let before = memory.1.get();
                    assert!(lacks_proof(tables, stranger, now));
                    searches += usize::from(memory.1.get() != before);
                }
                // Each word's first stranger finds it out of date.
                assert!(searches < SETS / 2 + 4000 / 20, "{searches}");
                let is_wrong = |(&hash, &expiry): (&u64, &u32)| {
                    lacks_proof(tables, hash, now) == (expiry > now)
                };
                assert_eq!(expiries.iter().filter(|&it| is_wrong(it)).count(), 0);
            }
        });
    }
}
