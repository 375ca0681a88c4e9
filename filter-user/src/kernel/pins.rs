//! Where links and maps outlive the agent.
//!
//! ```text
//! links/INDEX-xdp, links/INDEX-tcx    one pair for each interface
//! links/INDEX-clsact                  an empty folder, if floodwall added that qdisc
//! maps-vVERSION/NAME                  a table whose size the policy sets is NAME-SIZE
//! ```
//!
//! A map of another layout or size has another path, so it is never opened by mistake.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use filter_common::LAYOUT_VERSION;
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sys::statfs::{BPF_FS_MAGIC, statfs},
};

use crate::{home::Home, policy::TableSizes};

/// The kernel object's maps that the next agent takes over.
pub const SHARED_MAPS: [&str; 13] = [
    "GENERATION",
    "CELLS",
    "LEDGER",
    "CALLERS",
    "BUCKETS",
    "BUDGETS",
    "OPENED",
    "HEARD",
    "PENDING",
    "PORTS",
    "FRAGMENTS",
    "FILTERED",
    "COUNTS",
];
/// Maps that only the agent reads.
pub const SECRET: &str = "SECRET";
pub const LABELS: &str = "LABELS";
/// The array inside `LEDGER`, which could otherwise be opened only by its id.
pub const LEDGER_LINES: &str = "LEDGER_LINES";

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
    sizes: TableSizes,
}

impl MapPins {
    pub fn path(&self, name: &str) -> PathBuf {
        let TableSizes { accepted_flows, proven_sources, challenges, bans, hellos, .. } =
            self.sizes;
        let size = match name {
            "BUCKETS" => self.sizes.buckets.to_string(),
            "OPENED" => self.sizes.opened_flows.to_string(),
            "HEARD" => self.sizes.heard_flows.to_string(),
            "PENDING" => hellos.to_string(),
            "LEDGER" | LEDGER_LINES => {
                format!("{accepted_flows}-{proven_sources}-{challenges}-{bans}-{hellos}")
            }
            _ => return self.dir.join(name),
        };
        self.dir.join(format!("{name}-{size}"))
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
    pub(super) fn prepare_maps(&self, sizes: TableSizes) -> Result<MapPins> {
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
        let maps = self.maps(sizes);
        create_dir(&maps.dir)?;
        create_dir(&self.links())?;
        Ok(maps)
    }

    /// Unpins maps of other layouts and sizes. Call it once no link runs an older program.
    pub fn remove_outdated(&self, sizes: TableSizes) -> Result<()> {
        let maps = self.maps(sizes);
        for dir in entries(&self.root)? {
            if dir != maps.dir && dir != self.links() {
                fs::remove_dir_all(dir)?;
            }
        }
        let current: Vec<_> = SHARED_MAPS
            .iter()
            .chain(&[SECRET, LABELS, LEDGER_LINES])
            .map(|name| maps.path(name))
            .collect();
        for pin in entries(&maps.dir)?.iter().filter(|pin| !current.contains(pin)) {
            fs::remove_file(pin)?;
        }
        Ok(())
    }

    /// Returns whether there was anything to remove.
    pub(super) fn remove_all(&self) -> Result<bool> {
        let existed = self.root.exists();
        if existed {
            fs::remove_dir_all(&self.root)
                .with_context(|| format!("cannot remove {}", self.root.display()))?;
        }
        let inside_another = self.bpffs.parent().is_some_and(is_bpffs);
        if self.private && is_bpffs(&self.bpffs) && !inside_another {
            umount2(&self.bpffs, MntFlags::MNT_DETACH)?;
            fs::remove_dir(&self.bpffs)?;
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

    fn maps(&self, sizes: TableSizes) -> MapPins {
        MapPins { dir: self.root.join(format!("maps-v{LAYOUT_VERSION}")), sizes }
    }
}

fn is_bpffs(path: &Path) -> bool {
    statfs(path).is_ok_and(|it| it.filesystem_type() == BPF_FS_MAGIC)
}

fn create_dir(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))
}

/// What a folder holds; nothing if it is not there.
fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listing => listing?.map(|entry| Ok(entry?.path())).collect(),
    }
}
