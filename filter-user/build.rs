//! Warns when the kernel object is older than its source. `cargo xtask test object` fails on that.

use std::{fs, io, path::Path};

#[path = "bpf/source_digest.rs"]
mod source_digest;

use source_digest::{DIGEST_FILE, SOURCES, source_digest};

fn main() -> io::Result<()> {
    // Cargo runs build scripts in the package's folder.
    let workspace = Path::new("..");
    for path in SOURCES.iter().chain(&[DIGEST_FILE]) {
        println!("cargo::rerun-if-changed={}", workspace.join(path).display());
    }
    if fs::read_to_string(workspace.join(DIGEST_FILE))? != source_digest(workspace)? {
        println!(
            "cargo::warning=the source of filter-user/bpf/floodwall.o has changed, and this build \
             still embeds the old object. Run `cargo xtask build-ebpf`."
        );
    }
    Ok(())
}
