//! How long a mount will last.

use std::{os::unix::fs::MetadataExt, path::Path};

use anyhow::Result;
use nix::sys::stat::{major, minor};
use procfs::process::Process;

/// Whether the file system at `path` is mounted only in a namespace made for this process, as
/// under `ip netns exec` or a sandboxed service.
pub fn mount_ends_with_process(path: &Path) -> Result<bool> {
    let device = path.metadata()?.dev();
    let device = format!("{}:{}", major(device), minor(device));
    // The first process outlives every other. If it is hidden, there is no telling.
    let Ok(mounts) = Process::new(1).and_then(|init| init.mountinfo()) else { return Ok(false) };
    Ok(!mounts.iter().any(|mount| mount.majmin == device))
}
