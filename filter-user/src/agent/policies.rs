//! Reads a policy, and decides which one to start with.

use std::{fmt, sync::Arc};

use anyhow::{Context, Result, bail};
use log::{error, warn};

use super::{
    Database, Settings,
    feeds::FeedState,
    geo::GeoState,
    guard,
    items::{Applied, Written},
    names::NameFile,
};
use crate::{
    geo, kernel,
    policy::{Checked, Feed, Mode, Policy, Source, Sources},
    store::{Role, Store},
    tables,
    text::counted,
};

/// A policy that is ready to apply.
#[derive(Clone)]
pub struct Active {
    pub source: Source,
    pub policy: Policy,
    pub digest: String,
    /// One for each of the policy's feeds.
    pub feed_states: Vec<FeedState>,
    pub name_files: Vec<NameFile>,
    pub geo: GeoState,
    /// `policy` has these too. `source` and `digest` do not.
    pub items: Vec<Applied>,
    pub written: Arc<Written>,
    warnings: Vec<String>,
    /// Why this is not what the policy file says.
    pub instead_of_file: Option<String>,
}

impl Active {
    fn new(sources: Sources, settings: &Settings) -> Result<Self> {
        let Checked { mut policy, warnings } = Policy::parse_all(&sources, kernel::tick()?)?;
        let source = sources.main;
        tables::check_fit(&policy).with_context(|| source.name.clone())?;
        if settings.observe {
            policy.mode = Mode::Observe;
            policy.auto.mode = policy.auto_mode();
        }
        // What is stored is what ran. A file that was only observed has not proved itself.
        let source = Source { text: policy.to_toml()?, ..source };
        Ok(Self {
            digest: Policy::digest_of(&source.text),
            source,
            items: Vec::new(),
            written: Arc::new(Written::of(&policy)),
            policy,
            feed_states: Vec::new(),
            name_files: Vec::new(),
            geo: GeoState::default(),
            warnings,
            instead_of_file: None,
        })
    }

    pub fn from_file(settings: &Settings) -> Result<Self> {
        Self::new(Sources::find(settings.policy.as_deref(), None)?, settings)
    }

    /// Fills in all that the policy's text leaves out: feeds, files of names, locations and stored items.
    pub fn loaded(self, current: Option<&Self>, database: &Database) -> Result<Self> {
        let active = self.without_items().with_feeds(current, database)?;
        let held = || current.iter().flat_map(|it| it.stored_items()).cloned().collect();
        let items = database.get().and_then(Store::items).unwrap_or_else(|_| held());
        Ok(active
            .with_names(current, database)?
            .with_locations(database)?
            .with_items(items, database))
    }

    /// The file's policy, or else the last good one.
    pub fn at_start(settings: &Settings, database: &Database) -> Result<Self> {
        Self::or_last_good(Self::from_file(settings), None, settings, database)
    }

    /// What an agent that started with this policy would have chosen, had it had the database.
    pub fn reconsidered(&self, settings: &Settings, database: &Database) -> Result<Self> {
        Self::or_last_good(Ok(self.clone()), Some(self), settings, database)
    }

    fn or_last_good(
        from_file: Result<Self>,
        current: Option<&Self>,
        settings: &Settings,
        database: &Database,
    ) -> Result<Self> {
        let stored = |role| database.get().ok().and_then(|store| store.policy(role).ok().flatten());
        let stored = |role| stored(role).and_then(|source| Self::new(source.into(), settings).ok());
        let last_good = stored(Role::LastGood);

        let from_file = from_file.and_then(|new| {
            let new = new.loaded(current, database)?;
            if settings.force || last_good.as_ref().is_some_and(|good| good.digest == new.digest) {
                return Ok(new);
            }
            if stored(Role::Unconfirmed).is_some_and(|tried| tried.digest == new.digest) {
                bail!(
                    "{} was tried with --revert-after and never confirmed; {} applies it",
                    new.source.name,
                    settings.home.command("reload")
                );
            }
            // A stored rule that was forced must not be held against the file.
            let items = || new.stored_items().cloned().collect();
            let good_with_items = last_good.clone().map(|it| it.with_items(items(), database));
            guard::check_policy(
                &new.policy,
                good_with_items.as_ref().map(|good| &good.policy),
                database,
                "start with --observe to try it, or with --force",
            )?;
            Ok(new)
        });
        let active = match (from_file, last_good) {
            (Ok(new), _) => new,
            (Err(error), Some(good)) => {
                let why = format!("running the last good policy, because {error:#}");
                error!("{why}");
                Self { instead_of_file: Some(why), ..good }.loaded(current, database)?
            }
            (Err(error), None) => return Err(error),
        };
        active.remarks().iter().for_each(|remark| warn!("{remark}"));
        Ok(active)
    }

    /// All that the operator should hear when it is applied.
    pub fn remarks(&self) -> Vec<String> {
        let (problems, warnings) = self.feed_troubles();
        [
            self.warnings.clone(),
            self.file_warnings().chain(self.item_warnings()).collect(),
            geo::warning(&self.policy).into_iter().collect(),
            problems,
            warnings,
            self.feed_notes(),
        ]
        .concat()
    }

    /// About the files of names and the `[geo]` files.
    pub fn file_warnings(&self) -> impl Iterator<Item = String> {
        self.name_files
            .iter()
            .map(|file| &file.warning)
            .chain([&self.geo.warning])
            .flatten()
            .cloned()
    }

    /// Stores this as the last good policy. Returns a warning if it cannot.
    pub fn remember(&self, database: &mut Database) -> Option<String> {
        if self.instead_of_file.is_some() {
            return None;
        }
        self.save_as_last_good(database).err().map(|error| {
            format!("the policy applies, but is not saved as the last good one: {error:#}")
        })
    }

    pub fn save_as_last_good(&self, database: &mut Database) -> Result<()> {
        let feeds: Vec<_> =
            self.policy.feeds.iter().map(Feed::key).chain(self.location_keys()).collect();
        let store = database.get_mut()?;
        store.save_policy(Role::LastGood, &self.source)?;
        store.keep_only_feeds(&feeds)?;
        self.store_locations(database)?;
        self.store_names(database)
    }
}

impl fmt::Display for Active {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rules = counted(self.written.rules.len(), "rule", "rules");
        write!(
            f,
            "policy {} is in force: {rules}, {} mode, digest {}",
            self.source.name, self.policy.mode, self.digest
        )
    }
}
