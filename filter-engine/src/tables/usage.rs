//! The table of who has used how much of a total. See [`filter_common::usage`].

use filter_common::{hash::mix, table::Table, usage};

use super::flows::FlowSet;
use crate::platform::{self, Tables};

#[derive(Clone, Copy)]
pub struct Usage<'a>(Option<FlowSet<'a>>);

impl<'a> Usage<'a> {
    /// `user` must hold a secret.
    pub fn of(tables: Tables<'a>, limit_salt: u64, user: u64) -> Self {
        Self(FlowSet::by_hash(tables, Table::Usage, mix(limit_salt ^ user)))
    }

    pub fn get(self, now: u32) -> u32 {
        self.0.and_then(|set| set.find(now)).map_or(0, |it| it.entry.expiry() - now)
    }

    pub fn add_one(self, now: u32) {
        let (Some(set), raised) = (self.0, |it| now + usage::raised(it, platform::random)) else {
            return;
        };
        match set.find(now) {
            Some(found) => found.renew(false, raised(found.entry.expiry() - now)),
            None => drop(set.insert(false, raised(0))),
        }
    }
}
