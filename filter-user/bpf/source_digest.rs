//! Ties the committed kernel object to its source. The build script and `xtask` both use this.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

/// What the object is made from, relative to the workspace.
pub const SOURCES: [&str; 3] = ["filter-common", "filter-engine", "filter-ebpf"];
/// Holds the digest of the source as it was when the object was built.
pub const DIGEST_FILE: &str = "filter-user/bpf/source.sha256";

/// The text that [`DIGEST_FILE`] should hold.
pub fn source_digest(workspace: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    let mut pending: Vec<PathBuf> = SOURCES.iter().map(PathBuf::from).collect();
    while let Some(name) = pending.pop() {
        let path = workspace.join(&name);
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                pending.push(name.join(entry?.file_name()));
            }
            pending.sort();
        } else if name.extension().is_some_and(|it| it == "rs" || it == "toml") {
            hasher.update(name.as_os_str().as_encoded_bytes());
            hasher.update(Sha256::digest(fs::read(path)?));
        }
    }
    let digits: Vec<_> = hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(digits.concat() + "\n")
}
