//! The copy of the kernel's bans that outlives a reboot.

use std::{collections::HashMap, time::Duration};

use anyhow::{Result, anyhow};
use rusqlite::Row;

use super::{
    Store,
    columns::{millis, time},
};
use crate::bans::Ban;

/// The kernel's clock moves in ticks, so the same ban reads a little differently each time.
const SAME_END: Duration = Duration::from_millis(100);
/// Few bans in a row leave the kernel's table between two readings.
const LOOK_AHEAD: usize = 8;

impl Store {
    pub fn bans(&self) -> Result<Vec<Ban>> {
        self.read(|db| {
            let mut query =
                db.prepare("SELECT rule, source, until, offences, syns_only FROM bans")?;
            query.query_and_then([], ban)?.collect()
        })
    }

    /// Makes the copy equal to `bans`, and writes nothing if it already is. Returns the new ones.
    pub fn set_bans<'a>(&mut self, bans: &'a [Ban]) -> Result<Vec<&'a Ban>> {
        Ok(self.replace_bans(&self.bans()?, bans)?.1)
    }

    /// [`Self::set_bans`] for a caller that knows what is `stored`. Returns first those that went.
    pub(crate) fn replace_bans<'a, 'b>(
        &mut self,
        stored: &'b [Ban],
        bans: &'a [Ban],
    ) -> Result<(Vec<&'b Ban>, Vec<&'a Ban>)> {
        let (gone, new) = differences(stored, bans);
        if new.is_empty() && gone.is_empty() {
            return Ok((gone, new));
        }
        self.write(|db| {
            let mut delete = db.prepare("DELETE FROM bans WHERE rule = ? AND source = ?")?;
            for Ban { rule, source, .. } in &gone {
                delete.execute((rule, source.to_string()))?;
            }
            let mut insert = db.prepare("REPLACE INTO bans VALUES (?, ?, ?, ?, ?)")?;
            for Ban { rule, source, until, offences, syns_only } in &new {
                insert.execute((rule, source.to_string(), millis(*until), offences, syns_only))?;
            }
            Ok(())
        })?;
        Ok((gone, new))
    }
}

/// The bans that only `old` has, and those that only `new` has. It is quick if both are in the
/// order of the kernel's table, and right in any order.
fn differences<'a, 'b>(mut old: &'a [Ban], new: &'b [Ban]) -> (Vec<&'a Ban>, Vec<&'b Ban>) {
    let is_same = |old: &Ban, new: &Ban| {
        (old.source, &old.rule, old.offences) == (new.source, &new.rule, new.offences)
            && old.until.duration_since(new.until).unwrap_or_else(|it| it.duration()) < SAME_END
    };
    let (mut gone, mut added) = (Vec::new(), Vec::new());
    for ban in new {
        match old.iter().take(LOOK_AHEAD).position(|it| is_same(it, ban)) {
            Some(skipped) => {
                gone.extend(&old[..skipped]);
                old = &old[skipped + 1..];
            }
            None => added.push(ban),
        }
    }
    let key = |ban: &Ban| (ban.rule.clone(), ban.source);
    let mut gone: HashMap<_, _> = gone.into_iter().chain(old).map(|it| (key(it), it)).collect();
    added.retain(|ban| !gone.remove(&key(ban)).is_some_and(|old| is_same(old, ban)));
    (gone.into_values().collect(), added)
}

fn ban(row: &Row) -> Result<Ban> {
    Ok(Ban {
        rule: row.get(0)?,
        source: row.get_ref(1)?.as_str()?.parse().map_err(|_| anyhow!(super::DAMAGED))?,
        until: time(row.get(2)?),
        offences: row.get(3)?,
        syns_only: row.get(4)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn differences_are_the_same_in_any_order() {
        let ban = |n: u8, offences| Ban {
            rule: "r".to_owned(),
            source: std::net::IpAddr::from([192, 0, 2, n]).into(),
            until: time(1000),
            offences,
            syns_only: false,
        };
        let old: Vec<_> = (0..60).map(|n| ban(n, 1)).collect();
        let mut new: Vec<_> = (1..20).chain(40..61).map(|n| ban(n, 1 + u8::from(n == 5))).collect();
        for _ in 0..2 {
            let (gone, added) = differences(&old, &new);
            assert_eq!((gone.len(), added.len()), (21, 2));
            assert!(gone.iter().all(|gone| new.iter().all(|it| it.source != gone.source)));
            assert!(added.contains(&&ban(5, 2)) && added.contains(&&ban(60, 1)));
            new.reverse();
        }
    }
}
