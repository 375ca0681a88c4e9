//! Tells the operator when the policy in force is not the one in the file.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::Error;
use log::{error, warn};

use super::{Settings, policies::Active, publisher::Publisher};
use crate::{
    feeds,
    policy::{DEFAULT_PATH, Sources},
    text::timestamp,
};

pub struct PolicyFile {
    path: PathBuf,
    /// Its own and those of `policy.d`, with their signatures when they were last read.
    signatures: Vec<(Option<String>, PathBuf)>,
    /// Its digest then, or why it has none. `None` while that is not known.
    digest: Option<Result<String, String>>,
    /// Why the latest reload was refused, if it was.
    refusal: Option<String>,
    /// The difference at the last poll, and the last one that was logged.
    polled: Option<String>,
    logged: Option<String>,
}

impl PolicyFile {
    pub fn new(settings: &Settings) -> Self {
        let path = settings.policy.as_deref().unwrap_or(Path::new(DEFAULT_PATH)).to_owned();
        Self {
            path,
            signatures: Vec::new(),
            digest: None,
            refusal: None,
            polled: None,
            logged: None,
        }
    }

    /// Reads the file if it has changed.
    pub fn look(&mut self, settings: &Settings) {
        let paths = Sources::paths(settings.policy.as_deref()).into_iter();
        let signatures: Vec<_> = paths.map(|it| (feeds::signature(&it), it)).collect();
        if signatures == self.signatures && self.digest.is_some() {
            return;
        }
        // Reading a pipe would wait for its writer, and take what a reload should get.
        let is_pipe = self.path.exists() && !self.path.is_file();
        self.signatures = signatures;
        self.digest = (!is_pipe).then(|| {
            Active::from_file(settings).map(|it| it.digest).map_err(|error| format!("{error:#}"))
        });
    }

    /// Logs a difference once it has lasted from one poll to the next, since most edits are
    /// followed by a reload at once.
    pub fn poll(&mut self, publisher: &Publisher) {
        self.look(&publisher.settings);
        let difference = self.difference(publisher);
        if difference == self.polled && difference != self.logged {
            difference.iter().for_each(|it| warn!("{it}"));
            self.logged.clone_from(&difference);
        }
        self.polled = difference;
    }

    pub fn note_reload(&mut self, refusal: Option<&Error>) {
        // It may be valid now only because a file that it names has changed.
        self.digest = None;
        self.refusal = refusal.map(|error| {
            error!("the reload changed nothing: {error:#}");
            format!("the reload at {} changed nothing: {error:#}", timestamp(SystemTime::now()))
        });
    }

    pub fn warning(&self, publisher: &Publisher) -> Option<String> {
        self.refusal.clone().or_else(|| self.difference(publisher))
    }

    /// `None` also if another warning already says so.
    fn difference(&self, publisher: &Publisher) -> Option<String> {
        let active = publisher.active();
        if self.refusal.is_some() || active.instead_of_file.is_some() {
            return None;
        }
        let rest = match self.digest.as_ref()? {
            Ok(digest) if *digest == active.digest => return None,
            Ok(_) => format!("; {} applies it", publisher.settings.home.command("reload")),
            Err(why) => format!(", and a reload would be refused: {why}"),
        };
        let others = if self.signatures.len() > 1 { ", with policy.d," } else { "" };
        Some(format!("{}{others} differs from the policy in force{rest}", self.path.display()))
    }
}
