//! What the autopilot has learned, in a file that outlasts a reboot. It holds rates, counts and
//! clients' addresses, and no payloads. Losing it costs only the learning.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Result, ensure};
use log::warn;
use serde::{Deserialize, Serialize};

use super::{
    Autopilot, background::Due, control::Usual, held::UsualOpen, proxies::HeaviestSources,
    resemblance::Histograms,
};
use crate::{kernel::Client, policy::ServiceName};

/// Add fields freely. Raise it only when an older agent would misread one.
const VERSION: u32 = 1;
const MOST_CLIENTS: usize = 65_536;
/// As long as a proof lasts.
const CLIENT_MEMORY: u64 = 24 * 3600;
/// The first pause between two saves. It doubles up to the second.
const PERIOD: [f64; 2] = [5.0, 300.0];

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub usual: Usual,
    pub open: UsualOpen,
    pub callers: HeaviestSources,
    pub first_datagrams: Histograms,
    pub is_forwarded: bool,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    services: BTreeMap<ServiceName, Profile>,
    clients: Vec<(Client, u64)>,
}

pub struct Saver {
    file: Option<PathBuf>,
    /// When each was last answered in calm, in Unix time.
    clients: HashMap<Client, u64>,
    due: Due,
    has_failed: bool,
}

fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Saver {
    pub fn new(file: Option<PathBuf>) -> Self {
        Self { file, clients: HashMap::new(), due: Due(PERIOD[0]), has_failed: false }
    }

    pub fn note_client(&mut self, client: Client) {
        if self.clients.len() >= MOST_CLIENTS {
            let mut all: Vec<_> = self.clients.drain().collect();
            all.select_nth_unstable_by_key(MOST_CLIENTS / 4, |it| it.1);
            self.clients.extend(all.drain(MOST_CLIENTS / 4..));
        }
        self.clients.insert(client, unix_time());
    }

    /// Each with its seconds of absence.
    pub fn clients(&self) -> impl Iterator<Item = (Client, u64)> {
        let now = unix_time();
        self.clients.iter().map(move |(&client, &seen)| (client, now.saturating_sub(seen)))
    }
}

impl Autopilot {
    pub(super) fn load(&mut self) -> BTreeMap<ServiceName, Profile> {
        let Some(file) = self.saver.file.as_ref().filter(|it| it.exists()) else {
            return BTreeMap::new();
        };
        let read = || -> Result<Saved> {
            let saved: Saved = serde_json::from_slice(&fs::read(file)?)?;
            ensure!(saved.version <= VERSION, "a later floodwall wrote it");
            Ok(saved)
        };
        match read() {
            Ok(Saved { services, clients, .. }) => {
                self.saver.clients = clients.into_iter().collect();
                services
            }
            Err(error) => {
                warn!("cannot read {}: {error:#}; the autopilot learns anew", file.display());
                BTreeMap::new()
            }
        }
    }

    pub(super) fn save_if_due(&mut self) {
        if self.saver.due.take(self.now) {
            let work = self.writer();
            self.background.run(work, |it, written, _| {
                it.saver.due.0 = it.now + it.now.clamp(PERIOD[0], PERIOD[1]);
                it.note_saved(written);
            });
        }
    }

    pub fn save(&mut self) {
        let written = self.writer()();
        self.note_saved(written);
    }

    fn writer(&mut self) -> impl FnOnce() -> io::Result<()> + use<> {
        let now = unix_time();
        self.saver.clients.retain(|_, seen| now.saturating_sub(*seen) < CLIENT_MEMORY);
        let services = self.services.iter().map(|(&name, it)| {
            (name, Profile { usual: it.controller.usual.clone(), ..it.profile.clone() })
        });
        let saved = Saved {
            version: VERSION,
            services: services.collect(),
            clients: self.saver.clients.iter().map(|(&client, &seen)| (client, seen)).collect(),
        };
        let file = self.saver.file.clone();
        move || file.map_or(Ok(()), |file| replace(&file, &serde_json::to_vec(&saved)?))
    }

    fn note_saved(&mut self, written: io::Result<()>) {
        let had_failed = std::mem::replace(&mut self.saver.has_failed, written.is_err());
        if let (Err(error), Some(file), false) = (written, &self.saver.file, had_failed) {
            warn!(
                "cannot write {}: {error}; after a restart the autopilot will learn anew",
                file.display()
            );
        }
    }
}

fn replace(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let new = file.with_extension("new");
    let write = || {
        let mut out =
            OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&new)?;
        out.write_all(bytes)?;
        out.sync_data()?;
        fs::rename(&new, file)
    };
    write().inspect_err(|_| drop(fs::remove_file(&new)))
}
