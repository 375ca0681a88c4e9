//! The history of incidents and bans, as files in a folder.
//!
//! They are kept out of the database so that they can be deleted on a full disk, and never hold up
//! a block. Each file's modification time is its age.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use log::warn;
use nix::sys::statvfs::statvfs;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Incident;
use crate::{capture::Frame, home::Home, policy::Incidents, range::AddressRange, text::timestamp};

const INCIDENT: &str = ".incident.json";
const EVIDENCE: &str = ".packets.json";
const BANS: &str = ".bans.jsonl";
/// Files take whole blocks.
const BLOCK: u64 = 4096;
/// The free space below which a change to the database may fail.
const FULL: u64 = 256 * 1024;
/// Nothing is written that would leave less than this free, or an eighth of a smaller disk.
const RESERVE: u64 = 64_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoggedBan {
    pub address: AddressRange,
    pub rule: String,
    pub offence: u8,
    pub new_connections_only: bool,
    /// `None` in the line that tells of its early end.
    pub start: Option<SystemTime>,
    pub end: SystemTime,
}

pub struct Archive {
    folder: PathBuf,
}

struct StoredFile {
    modified: SystemTime,
    path: PathBuf,
    bytes: u64,
}

impl Archive {
    pub fn of(home: &Home) -> Self {
        Self { folder: home.database.with_file_name("incidents") }
    }

    pub fn save(
        &self,
        incident: &Incident,
        evidence: &[Frame],
        limits: &Incidents,
        now: SystemTime,
    ) -> Result<()> {
        let id = &incident.summary.id;
        let mut files = vec![(INCIDENT, serde_json::to_vec(incident)?)];
        files.extend(
            (!evidence.is_empty())
                .then(|| serde_json::to_vec(evidence))
                .transpose()?
                .map(|it| (EVIDENCE, it)),
        );
        let mut room = if limits.keeps_any() { limits.max_size } else { 0 };
        files.retain(|it| {
            room.checked_sub(blocks(it.1.len() as u64)).map(|left| room = left).is_some()
        });
        if files.is_empty() {
            return Ok(());
        }
        self.prune(&Incidents { max_size: room, ..*limits }, now, id)?;
        for (ending, bytes) in files {
            // A reader sees the old version or the new one.
            let draft = self.folder.join(format!("{id}.draft"));
            let written = self.write(&draft, &bytes, false, now);
            let renamed = written
                .and_then(|_| Ok(fs::rename(&draft, self.folder.join(format!("{id}{ending}")))?));
            renamed.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        }
        Ok(())
    }

    pub fn log_bans(&self, bans: &[LoggedBan], limits: &Incidents, now: SystemTime) -> Result<()> {
        if bans.is_empty() || !limits.keeps_any() {
            return Ok(());
        }
        let mut lines = Vec::new();
        for ban in bans {
            serde_json::to_writer(&mut lines, ban)?;
            lines.push(b'\n');
        }
        let hour = timestamp(now).replace('-', "").replace('T', "-");
        let path =
            self.folder.join(format!("{}{BANS}", hour.split(':').next().unwrap_or_default()));
        let length = self.write(&path, &lines, true, now)?;
        if blocks(length) > blocks(length.saturating_sub(lines.len() as u64)) {
            self.prune(limits, now, "")?;
        }
        Ok(())
    }

    /// Returns the file's length.
    fn write(&self, path: &Path, bytes: &[u8], appends: bool, now: SystemTime) -> Result<u64> {
        let written = (|| {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            let (free, size) = self.space()?;
            ensure!(
                free >= bytes.len() as u64 + RESERVE.min(size / 8),
                "its disk is nearly full; free some space"
            );
            let mut options = OpenOptions::new();
            let mut file = options
                .create(true)
                .write(true)
                .append(appends)
                .truncate(!appends)
                .mode(0o600)
                .open(path)?;
            file.write_all(bytes)?;
            file.set_modified(now)?;
            Ok(file.metadata()?.len())
        })();
        written.with_context(|| format!("cannot write to {}", self.folder.display()))
    }

    /// The disk's free bytes, and all of them.
    fn space(&self) -> Result<(u64, u64)> {
        let disk = statvfs(&self.folder)?;
        Ok((disk.blocks_available() * disk.fragment_size(), disk.blocks() * disk.fragment_size()))
    }

    /// Deletes the oldest files until the rest are within the limits. Those of the incident `spared` are left aside.
    pub fn prune(&self, limits: &Incidents, now: SystemTime, spared: &str) -> Result<()> {
        let mut files = self.files()?;
        files.retain(|it| {
            spared.is_empty()
                || !it
                    .path
                    .file_name()
                    .is_some_and(|name| name.to_string_lossy().starts_with(spared))
        });
        let mut size: u64 = files.iter().map(|it| it.bytes).sum();
        for file in files {
            let is_old =
                now.duration_since(file.modified).is_ok_and(|age| age >= limits.keep_for.0);
            if size > limits.max_size || is_old || !limits.keeps_any() {
                remove(&file.path)?;
                size -= file.bytes;
            }
        }
        Ok(())
    }

    /// Deletes the oldest history, so that the database can be written.
    pub fn give_up_space_if_full(&self) {
        let is_below = |least| self.space().is_ok_and(|(free, _)| free < least);
        if is_below(FULL) {
            let files =
                self.files().unwrap_or_default().into_iter().take_while(|_| is_below(4 * FULL));
            if files.filter(|it| remove(&it.path).is_ok()).count() > 0 {
                warn!(
                    "the disk is full, so the oldest history in {} was deleted",
                    self.folder.display()
                );
            }
        }
    }

    /// The oldest first, and an incident's packets before the rest of it.
    fn files(&self) -> Result<Vec<StoredFile>> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                anyhow::bail!("only root may read {}; run this with sudo", self.folder.display())
            }
            entries => entries.with_context(|| format!("cannot read {}", self.folder.display()))?,
        };
        let file = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            [INCIDENT, EVIDENCE, BANS, ".draft"].iter().find(|it| name.ends_with(*it))?;
            let facts = entry.metadata().ok()?;
            Some(StoredFile {
                modified: facts.modified().ok()?,
                path: entry.path(),
                bytes: blocks(facts.len()),
            })
        };
        let mut files: Vec<_> = entries.flatten().filter_map(file).collect();
        files.sort_by(|a, b| a.modified.cmp(&b.modified).then(b.path.cmp(&a.path)));
        Ok(files)
    }

    /// In the order of their names, which is that of their times.
    fn paths(&self, ending: &str) -> Result<Vec<PathBuf>> {
        let mut paths: Vec<_> = self
            .files()?
            .into_iter()
            .map(|it| it.path)
            .filter(|it| it.to_string_lossy().ends_with(ending))
            .collect();
        paths.sort();
        Ok(paths)
    }

    /// The oldest first. A file that a power cut has damaged is left out.
    pub fn incidents(&self) -> Result<impl DoubleEndedIterator<Item = Incident> + use<>> {
        Ok(self.paths(INCIDENT)?.into_iter().filter_map(|it| read(&it)))
    }

    pub fn evidence(&self, incident: &Incident) -> Vec<Frame> {
        read(&self.folder.join(format!("{}{EVIDENCE}", incident.summary.id))).unwrap_or_default()
    }

    /// Those that were in force at some time since then, in the order of their starts.
    pub fn bans(&self, since: SystemTime) -> Result<Vec<LoggedBan>> {
        let (mut bans, mut latest) = (Vec::<LoggedBan>::new(), std::collections::HashMap::new());
        for text in self.paths(BANS)?.iter().filter_map(|it| fs::read_to_string(it).ok()) {
            for ban in text.lines().filter_map(|it| serde_json::from_str::<LoggedBan>(it).ok()) {
                let key = (ban.address, ban.rule.clone());
                if ban.start.is_some() {
                    latest.insert(key, bans.len());
                    bans.push(ban);
                } else if let Some(&index) = latest.get(&key) {
                    bans[index].end = ban.end.min(bans[index].end);
                }
            }
        }
        bans.retain(|it| it.end >= since);
        Ok(bans)
    }
}

fn blocks(bytes: u64) -> u64 {
    bytes.next_multiple_of(BLOCK)
}

/// Another thread may have been quicker.
fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot delete {}", path.display()))
        }
        _ => Ok(()),
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_reader(io::BufReader::new(File::open(path).ok()?)).ok()
}
