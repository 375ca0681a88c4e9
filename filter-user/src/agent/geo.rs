//! Keeps the `[geo]` files in force as they change. A bad version leaves the last good one.

use std::{sync::Arc, time::SystemTime};

use anyhow::{Context, Result, bail};
use log::{info, warn};

use super::{Database, lists::Lists, policies::Active};
use crate::{
    feeds::{self, FeedMetadata, PolledFile, Version},
    geo::{self, Databases, Loaded},
    host::heap,
    policy::{Located, Location, Policy},
};

#[derive(Clone, Default)]
pub struct GeoState {
    files: Vec<PolledFile>,
    pub databases: Arc<Databases>,
    /// Why the files as they are now are not in force.
    pub warning: Option<String>,
}

/// A location's addresses are stored as a feed's are.
fn key(location: Location) -> String {
    location.to_string()
}

impl Active {
    /// Gives each location its addresses. Only the last good policy falls back on the stored ones,
    /// so that a bad file fails a reload.
    pub fn with_locations(mut self, database: &Database) -> Result<Self> {
        let files =
            self.policy.geo.files.iter().map(|it| PolledFile::new(it, feeds::signature(it)));
        self.geo = GeoState { files: files.collect(), ..GeoState::default() };
        match geo::load(&self.policy).with_context(|| self.source.name.clone()) {
            Ok(loaded) => drop(self.take_locations(loaded)),
            Err(error) => match stored(&self.policy, database) {
                Some(located) if self.instead_of_file.is_some() => {
                    self.policy.set_locations(&located);
                    self.geo.warning = Some(keeps_last_good(&error));
                }
                _ => return Err(error),
            },
        }
        heap::release_unused();
        Ok(self)
    }

    /// Returns whether any addresses changed.
    fn take_locations(&mut self, Loaded { databases, located }: Loaded) -> bool {
        let changed = located != self.policy.locations();
        self.policy.set_locations(&located);
        (self.geo.databases, self.geo.warning) = (Arc::new(databases), None);
        changed
    }

    pub fn location_keys(&self) -> impl Iterator<Item = String> {
        self.policy.locations().into_keys().map(key)
    }

    pub fn store_locations(&self, database: &mut Database) -> Result<()> {
        let (checked_at, version) = (SystemTime::now(), Version::default());
        let facts =
            FeedMetadata { entries: 0, skipped: 0, checked_at, version, expiries: [].into() };
        let store = database.get_mut()?;
        for (location, contents) in self.policy.locations() {
            if store.feed(&key(location)).ok().flatten().is_none_or(|it| it.contents != contents) {
                store.save_feed(&key(location), &facts, Some(&contents))?;
            }
        }
        Ok(())
    }
}

fn stored(policy: &Policy, database: &Database) -> Option<Located> {
    let store = database.get().ok()?;
    let contents = |location| Some((location, store.feed(&key(location)).ok()??.contents));
    policy.locations().into_keys().map(contents).collect()
}

fn keeps_last_good(error: &anyhow::Error) -> String {
    format!("the last good countries and autonomous systems stay in force: {error:#}")
}

/// Watches the files of the policy in force.
#[derive(Default)]
pub struct GeoFiles(Vec<PolledFile>);

impl GeoFiles {
    pub fn of(active: &Active) -> Self {
        Self(active.geo.files.clone())
    }

    pub fn poll(&mut self, lists: &mut Lists) {
        if self.0.iter_mut().fold(false, |any, file| file.has_changed() | any)
            && let Err(error) = take_files(lists)
        {
            warn!("{error:#}");
        }
    }
}

fn take_files(lists: &mut Lists) -> Result<()> {
    let seen = lists.active();
    let taken = lists.amend(&seen, |active| {
        let loaded = geo::load(&active.policy)?;
        // Autonomous systems come and go, but a country that is lost means half a database.
        for (location, before) in active.policy.locations() {
            if location.is_country() && !before.is_empty() && loaded.located[&location].is_empty() {
                bail!(
                    "geo.files: `{location}` has no addresses any more; if that is right, reload"
                );
            }
        }
        Ok(active.take_locations(loaded))
    });
    if let Err(error) = taken {
        let warning = keeps_last_good(&error);
        lists.amend(&seen, |active| {
            active.geo.warning = Some(warning.clone());
            Ok(false)
        })?;
        bail!(warning);
    }
    drop(seen);
    heap::release_unused();
    info!("the new geo files are in force");
    // A policy on trial must not take the last good one's copies away.
    let state = lists.publisher.state();
    if state.trial.is_some() { Ok(()) } else { state.active.store_locations(&mut lists.database) }
}
