//! Feeds of the addresses that DNS gives for some names.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::{net::lookup_host, time::timeout};

use super::{FeedCopy, Version};
use crate::{range::AddressRange, text::quoted};

const PATIENCE: Duration = Duration::from_secs(15);
/// While other names resolve, one that does not keeps its addresses this long. After that they are
/// more likely someone else's.
const KEPT: Duration = Duration::from_hours(24);

/// A feed's [`Version`] holds one for each name.
#[derive(Serialize, Deserialize)]
struct Answer {
    addresses: Vec<IpAddr>,
    failing_since: Option<SystemTime>,
}

fn answers(version: &Version) -> BTreeMap<String, Answer> {
    version.tag.as_ref().and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default()
}

/// The names whose latest lookup failed.
pub fn unresolved(version: &Version) -> Vec<String> {
    answers(version).into_iter().filter(|it| it.1.failing_since.is_some()).map(|it| it.0).collect()
}

/// Fails only if every name does.
pub async fn resolve(names: &[String], known: &Version) -> Result<FeedCopy> {
    let mut found = join_all(names.iter().map(|name| look_up(name))).await;
    if found.iter().all(Result::is_err) {
        found.pop().transpose()?;
    }
    let (mut before, mut now) = (answers(known), BTreeMap::new());
    for (name, found) in names.iter().zip(found) {
        let kept = |_| {
            let last = before.remove(name);
            let since =
                last.as_ref().and_then(|it| it.failing_since).unwrap_or_else(SystemTime::now);
            let last = last.filter(|_| since.elapsed().unwrap_or_default() < KEPT);
            Answer {
                addresses: last.map(|it| it.addresses).unwrap_or_default(),
                failing_since: Some(since),
            }
        };
        now.insert(
            name,
            found.map_or_else(kept, |addresses| Answer { addresses, failing_since: None }),
        );
    }
    let ranges: Vec<AddressRange> =
        now.values().flat_map(|it| &it.addresses).map(|&it| it.into()).collect();
    FeedCopy::of(
        &ranges,
        0,
        Version { tag: Some(serde_json::to_string(&now)?), last_modified: None },
    )
}

async fn look_up(name: &str) -> Result<Vec<IpAddr>> {
    let found = async { anyhow::Ok(timeout(PATIENCE, lookup_host((name, 0))).await??) };
    let found = found.await.with_context(|| format!("cannot look up {}", quoted(name)))?;
    let mut addresses: Vec<_> = found.map(|it| it.ip().to_canonical()).collect();
    addresses.sort_unstable();
    addresses.dedup();
    Ok(addresses)
}
