//! Puts new versions of feeds in force, and stores them.

mod commands;
mod needed;
mod state;

use log::{debug, info, warn};
use tokio::sync::mpsc;

pub use self::{commands::list, needed::Downloads, state::FeedState};
use super::{guard, lists::Lists};
use crate::{
    feeds::{FetchResult, Fetcher},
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
            (feed.name.clone(), Fetcher::start(feed, state.facts.as_ref(), self.results.0.clone()))
        };
        self.running = lists.active().feeds().map(start).collect();
        store(lists);
    }

    pub async fn next(&mut self) -> Option<FetchResult> {
        self.results.1.recv().await
    }
}

pub fn receive(lists: &mut Lists, FetchResult { key, fetched, force, receipt }: FetchResult) {
    let seen = lists.active();
    let Some(index) = seen.policy.feeds.iter().position(|feed| feed.key() == key) else { return };
    let taken = lists.amend(&seen, |active| {
        let (feed, state) = (&mut active.policy.feeds[index], &mut active.feed_states[index]);
        state.error = None;
        state.take(feed, fetched?, force)
    });
    let taken = taken.map_err(|error| format!("{error:#}"));
    if let Err(error) = &taken
        && seen.feed_states[index].error.as_ref() != Some(error)
    {
        // After a revert there is nobody to tell.
        let _ = lists.amend(&seen, |active| {
            let state = &mut active.feed_states[index];
            state.error = Some(error.clone());
            state.trouble(&active.policy.feeds[index]).inspect(|trouble| warn!("{trouble}"));
            Ok(false)
        });
    }
    drop(seen);
    let active = lists.active();
    if let (Ok(true), Some((feed, state))) = (&taken, active.feeds().find(|it| it.0.key() == key)) {
        let entries = counted(state.entries() as usize, "entry", "entries");
        info!("feed {} is in force: {entries}", quoted(&feed.name));
        active.notes_on(feed, state).iter().for_each(|note| warn!("{note}"));
    }
    // A reload may have ended the fetcher.
    let _ = receipt.send(taken);
    store(lists);
    heap::release_unused();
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
