//! Deletes the records that have been replaced or have ended.
//!
//! Every host knows which they are, and the one that holds the lease does the work. Deleting twice
//! is harmless, so the lease needs no lock.

use std::convert::Infallible;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{
    Call, Sweep, Writes,
    session::{BEAT, Session},
};
use crate::fleet::{Millis, decode, encode};

const LEASE_KEY: &str = "sweeper";
const LEASE_LIFETIME: Millis = 15_000;
/// Hosts note the same record as due at slightly different times.
const NOTING_MARGIN: Millis = 60_000;

#[derive(Default, Serialize, Deserialize)]
struct Lease {
    host: String,
    /// See [`Sweep::swept_until`].
    swept_until: Millis,
}

impl Session<'_> {
    pub async fn keep_sweeping(&self, own_id: &str) -> Result<Infallible> {
        self.is_current.wait().await;
        let (mut deleted, mut was_refused) = (Vec::new(), false);
        loop {
            if deleted.is_empty() {
                sleep(BEAT).await;
            }
            let lease = self.lease().await?;
            let read_until = self.read_until.get();
            let mut swept_until = lease.as_ref().map_or(0, |it| it.swept_until.min(read_until));
            let sweep = Sweep { read_until, swept_until, deleted: std::mem::take(&mut deleted) };
            let due = self.agent.ask(|answer| Call::Sweep(sweep, answer)).await?;
            if lease.is_some_and(|it| it.host != own_id) {
                continue;
            }

            if due.is_empty() {
                swept_until = read_until - NOTING_MARGIN;
            }
            let lease = encode(&Lease { host: own_id.to_owned(), swept_until })?;
            self.hosts.put(LEASE_KEY, lease).await?.context("cannot report to the fleet")?;
            let outcomes = try_join_all(due.iter().map(|&it| self.changes.delete(it))).await?;
            let refusal = outcomes.into_iter().find_map(Result::err);
            let refusal = refusal.map(|error| format!("cannot delete old records: {error}"));
            if refusal.is_none() {
                deleted = due;
            }
            was_refused = self.agent.tell_refusal(Writes::Deletions, refusal, was_refused).await;
        }
    }

    async fn lease(&self) -> Result<Option<Lease>> {
        let held = self.hosts.get(LEASE_KEY).await?;
        let fresh = held.filter(|it| (self.now() - it.stored_at).abs() < LEASE_LIFETIME);
        Ok(fresh.and_then(|it| decode(&it.payload).ok()))
    }
}
