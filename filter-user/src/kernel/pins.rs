//! Where links and maps outlive the agent.
//!
//! ```text
//! links/INDEX-xdp, links/INDEX-tcx    one pair for each interface
//! links/INDEX-clsact                  an empty folder, if floodwall added that qdisc
//! stages/INDEX/ID                     the array of stages that the interface's program calls
//! maps/NAME-vVERSION                  a map
//! maps/NAME-vVERSION-LENGTH[+FIRST]   a table, and where it starts if its array holds others too
//! ```
//!
//! A map of another version or length has another path, so it is never opened by mistake.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use filter_common::{
    generation,
    sample::COUNTER_VERSION,
    table::{Kind, Table},
};
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sys::statfs::{BPF_FS_MAGIC, statfs},
};

use super::{maps_v4, tables};
use crate::{home::Home, policy::TableSizes};

const STAGES: &str = "stages";

/// A name and a version.
pub type Versioned = (&'static str, u32);

/// The kernel object's maps that the next agent takes over, besides the tables.
pub const SHARED_MAPS: [Versioned; 5] = [
    ("GENERATION", generation::VERSION),
    ("CELLS", generation::VERSION),
    ("INTERFACES", generation::VERSION),
    ("FILTERED", 1),
    ("COUNTS", COUNTER_VERSION),
];
/// Maps that only the agent reads.
pub const SECRET: Versioned = ("SECRET", 1);
pub const LABELS: Versioned = ("LABELS", COUNTER_VERSION);
pub const EXTRA_LABELS: Versioned = ("EXTRA_LABELS", COUNTER_VERSION);

#[derive(Clone, Debug)]
pub struct Pins {
    bpffs: PathBuf,
    root: PathBuf,
    /// Whether the file system is inside a `--home`, so that nothing else uses it.
    private: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hook {
    Xdp,
    Tcx,
    Clsact,
}

pub(super) struct MapPins {
    dir: PathBuf,
    /// What was pinned when the folder was read.
    found: Vec<PathBuf>,
}

pub(super) struct TablePin {
    pub path: PathBuf,
    pub first: u32,
}

impl MapPins {
    pub fn path(&self, (name, version): Versioned) -> PathBuf {
        self.dir.join(format!("{name}-v{version}"))
    }

    /// `None` for a table that is not pinned.
    pub fn table(&self, table: Table, length: u32) -> Option<TablePin> {
        let (Kind::Pinned { version } | Kind::Staged { version } | Kind::OnDemand { version }) =
            table.kind()
        else {
            return None;
        };
        let name = format!("{}-v{version}-{length}", table.name());
        let in_shared_array = self.found.iter().find_map(|path| {
            let first = path.file_name()?.to_str()?.strip_prefix(&name)?.strip_prefix('+')?;
            Some(TablePin { path: path.clone(), first: first.parse().ok()? })
        });
        in_shared_array.or(Some(TablePin { path: self.dir.join(name), first: 0 }))
    }
}

impl Pins {
    pub fn new(home: &Home) -> Self {
        Self { bpffs: home.bpffs.clone(), root: home.pins.clone(), private: home.chosen.is_some() }
    }

    pub fn is_mounted(&self) -> bool {
        is_bpffs(&self.bpffs)
    }

    /// Mounts a BPF file system if there is none, and makes the folders.
    pub(super) fn prepare_maps(&self) -> Result<MapPins> {
        create_dir(&self.bpffs)?;
        if !is_bpffs(&self.bpffs) {
            let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
            mount(Some("bpf"), &self.bpffs, Some("bpf"), flags, Some("mode=0700")).with_context(
                || {
                    format!(
                        "cannot mount a BPF file system on {}; run as root, or mount one there",
                        self.bpffs.display()
                    )
                },
            )?;
        }
        create_dir(&self.links())?;
        if !self.maps()?.dir.exists() {
            // The folder appears whole, or not at all.
            let new = self.root.join("maps-new");
            remove_dir(&new)?;
            create_dir(&new)?;
            let old = entries(&self.root.join(maps_v4::FOLDER))?;
            old.iter().try_for_each(|pin| maps_v4::link(pin, &new))?;
            fs::rename(new, self.maps()?.dir)?;
        }
        self.maps()
    }

    /// Unpins maps of other versions and sizes. Call it once no link runs an older program.
    pub fn remove_outdated(&self, sizes: TableSizes) -> Result<()> {
        let maps = self.maps()?;
        for dir in entries(&self.root)? {
            if ![&maps.dir, &self.links(), &self.root.join(STAGES)].contains(&&dir) {
                fs::remove_dir_all(dir)?;
            }
        }
        let tables = Table::ALL.map(|it| maps.table(it, tables::length(it, sizes)));
        let mut current: Vec<_> = tables.into_iter().flatten().map(|pin| pin.path).collect();
        current.extend(
            SHARED_MAPS.into_iter().chain([SECRET, LABELS, EXTRA_LABELS]).map(|it| maps.path(it)),
        );
        for pin in maps.found.iter().filter(|pin| !current.contains(pin)) {
            fs::remove_file(pin)?;
        }
        Ok(())
    }

    /// Returns whether there was anything to remove.
    pub(super) fn remove_all(&self) -> Result<bool> {
        let existed = self.root.exists();
        remove_dir(&self.root)?;
        let inside_another = self.bpffs.parent().is_some_and(is_bpffs);
        if self.private && is_bpffs(&self.bpffs) && !inside_another {
            umount2(&self.bpffs, MntFlags::MNT_DETACH)?;
            // In a read-only home the empty folder stays.
            let _ = fs::remove_dir(&self.bpffs);
        }
        Ok(existed)
    }

    pub(super) fn link(&self, interface: u32, hook: Hook) -> PathBuf {
        self.links().join(match hook {
            Hook::Xdp => format!("{interface}-xdp"),
            Hook::Tcx => format!("{interface}-tcx"),
            Hook::Clsact => format!("{interface}-clsact"),
        })
    }

    /// The indexes of the interfaces that have a pinned link.
    pub fn linked_interfaces(&self) -> Result<Vec<u32>> {
        let index = |pin: &PathBuf| pin.file_name()?.to_str()?.split_once('-')?.0.parse().ok();
        let mut indexes: Vec<_> = entries(&self.links())?.iter().filter_map(index).collect();
        indexes.sort_unstable();
        indexes.dedup();
        Ok(indexes)
    }

    fn links(&self) -> PathBuf {
        self.root.join("links")
    }

    pub(super) fn stages(&self, interface: u32) -> PathBuf {
        self.root.join(STAGES).join(interface.to_string())
    }

    pub(super) fn maps(&self) -> Result<MapPins> {
        let dir = self.root.join("maps");
        Ok(MapPins { found: entries(&dir)?, dir })
    }
}

fn is_bpffs(path: &Path) -> bool {
    statfs(path).is_ok_and(|it| it.filesystem_type() == BPF_FS_MAGIC)
}

pub(super) fn remove_dir(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}

pub(super) fn create_dir(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))
}

/// What a folder holds; nothing if it is not there.
pub(super) fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listing => listing?.map(|entry| Ok(entry?.path())).collect(),
    }
}
