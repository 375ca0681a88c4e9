//! The committed kernel object.

use std::fs;

use anyhow::{Result, ensure};

use crate::{host, toolchain::Toolchain};

#[path = "../../filter-user/bpf/source_digest.rs"]
mod source_digest;

use source_digest::{DIGEST_FILE, source_digest};

const OBJECT: &str = "filter-user/bpf/floodwall.o";

/// Compiles the kernel programs and replaces the committed object.
pub fn regenerate(toolchain: &Toolchain) -> Result<()> {
    let workspace = host::workspace();
    fs::write(workspace.join(OBJECT), compile(toolchain)?)?;
    fs::write(workspace.join(DIGEST_FILE), source_digest(&workspace)?)?;
    println!("wrote {OBJECT}");
    Ok(())
}

/// Fails unless compiling the source gives exactly the committed object.
pub fn verify(toolchain: &Toolchain) -> Result<()> {
    ensure!(
        compile(toolchain)? == fs::read(host::workspace().join(OBJECT))?,
        "{OBJECT} is not what the source compiles to. Run `cargo xtask build-ebpf`."
    );
    println!("{OBJECT} matches its source");
    Ok(())
}

fn compile(toolchain: &Toolchain) -> Result<Vec<u8>> {
    Ok(fs::read(toolchain.build("filter-ebpf")?)?)
}
