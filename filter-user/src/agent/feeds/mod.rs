//! Puts new versions of feeds in force, and stores them.

mod commands;
mod needed;
mod state;

use log::{debug, info, warn};
use tokio::sync::mpsc;

pub use self::{commands::list, needed::Downloads, state::FeedState};
use super::{Database, guard, lists::Lists};
use crate::{
    feeds::{Backoff, FetchResult, Fetcher},
    host::heap,
    policy::Feed,
    text::{counted, quoted},
};

pub struct Fetchers {
    /// One for each of the policy's feeds, with its name.
    running: Vec<(String, Fetcher)>,
    results: (mpsc::Sender<FetchResult>, mpsc::Receiver<FetchResult>),
}

impl Fetchers {
    pub fn new() -> Self {
        Self { running: Vec::new(), results: mpsc::channel(1) }
    }

    /// Sets the feeds of the policy in force going.
    pub fn start(&mut self, lists: &mut Lists) {
        let start = |(feed, state): (&Feed, &FeedState)| {
            let (held, backoff) = (state.facts.as_ref(), state.backoff.clone());
            (feed.name.clone(), Fetcher::resume(feed, held, backoff, self.results.0.clone()))
        };
        self.running = lists.active().feeds().map(start).collect();
        store(lists);
    }

    pub async fn next(&mut self) -> Option<FetchResult> {
        self.results.1.recv().await
    }
}

pub fn receive(lists: &mut Lists, result: FetchResult) {
    let FetchResult { key, fetched, force, receipt, backoff, is_from_origin } = result;
    let seen = lists.active();
    let Some(index) = seen.policy.feeds.iter().position(|feed| feed.key() == key) else { return };
    let taken = lists.amend(&seen, |active| {
        let (feed, state) = (&mut active.policy.feeds[index], &mut active.feed_states[index]);
        if is_from_origin {
            (state.error, state.backoff) = (None, None);
        }
        state.take(feed, fetched?, force)
    });
    let taken = taken.map_err(|error| format!("{error:#}"));
    let backoff = backoff.zip(taken.as_ref().err()).map(|(it, error)| it.because(error));
    let before = &seen.feed_states[index];
    if let Err(error) = &taken
        && (before.error.as_ref() != Some(error) || before.backoff != backoff)
    {
        // After a revert there is nobody to tell.
        let _ = lists.amend(&seen, |active| {
            let state = &mut active.feed_states[index];
            (state.error, state.backoff) = (Some(error.clone()), backoff.clone());
            let trouble = state.trouble(&active.policy.feeds[index]);
            trouble.filter(|_| before.error != state.error).inspect(|trouble| warn!("{trouble}"));
            Ok(false)
        });
    }
    if before.backoff != backoff {
        store_backoff(&mut lists.database, &key, backoff.as_ref());
    }
    // CrowdSec's decisions may change with every poll.
    let is_routine = seen.policy.feeds[index].is_crowdsec() && before.facts.is_some();
    drop(seen);
    let active = lists.active();
    if let Some((feed, state)) = active.feeds().find(|it| it.0.key() == key)
        && taken == Ok(true)
        && !is_routine
    {
        let entries = counted(state.entries() as usize, "entry", "entries");
        info!("feed {} is in force: {entries}", quoted(&feed.name));
        active.notes_on(feed, state).iter().for_each(|note| warn!("{note}"));
    }
    // A reload may have ended the fetcher.
    let _ = receipt.send(taken);
    store(lists);
    heap::release_unused();
}

fn store_backoff(database: &mut Database, key: &str, backoff: Option<&Backoff>) {
    if let Err(error) = database.get_mut().and_then(|it| it.save_backoff(key, backoff)) {
        debug!("a restart may ask a feed's publisher too soon: {error:#}");
    }
}

/// Has each feed stored again, since the database may be another one now.
pub fn mark_unstored(lists: &Lists) {
    // After a revert they are stored with their next version.
    let _ = lists.amend(&lists.active(), |active| {
        for state in &mut active.feed_states {
            (state.metadata_is_stored, state.contents_are_stored) = (false, false);
        }
        Ok(false)
    });
}

fn store(lists: &mut Lists) {
    let (seen, mut stored) = (lists.active(), Vec::new());
    for (index, (feed, state)) in seen.feeds().enumerate() {
        let Some(facts) = state.facts.as_ref().filter(|_| !state.metadata_is_stored) else {
            continue;
        };
        let contents = (!state.contents_are_stored).then_some(&*feed.contents);
        match lists.database.get_mut().and_then(|it| it.save_feed(&feed.key(), facts, contents)) {
            Ok(()) => stored.push(index),
            Err(error) => {
                warn!("feed {} applies, but is not cached: {error:#}", quoted(&feed.name));
            }
        }
    }
    if !stored.is_empty() {
        // After a revert they are only stored once more.
        let _ = lists.amend(&seen, |active| {
            for index in stored {
                let state = &mut active.feed_states[index];
                (state.metadata_is_stored, state.contents_are_stored) = (true, true);
            }
            Ok(false)
        });
    }
}

/// Follows changes to the gateways, resolvers and SSH clients that feeds must not block.
pub fn spare_essential_peers(lists: &Lists) {
    let seen = lists.active();
    let before = &seen.policy.spared;
    let spared =
        match seen.policy.blocks_by_feed().then(|| guard::essential_addresses(&seen.policy)) {
            Some(Ok(spared)) if spared != *before => spared,
            Some(Err(error)) => return debug!("cannot list the gateways: {error:#}"),
            _ => return,
        };
    let amended = lists.amend(&seen, |active| {
        active.policy.spared.clone_from(&spared);
        let mut changed =
            before.iter().chain(&spared).filter(|it| before.contains(it) != spared.contains(it));
        Ok(changed.any(|&it| seen.policy.feeds.iter().any(|feed| feed.contents.overlaps(it))))
    });
    if let Err(error) = amended {
        warn!("a feed may be blocking a gateway, a resolver or an SSH client: {error:#}");
    }
}
