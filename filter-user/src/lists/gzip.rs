//! Lists that are published in gzip.

use std::io::Read;

use anyhow::{Context, Result};
use flate2::bufread::MultiGzDecoder;

pub fn is_packed(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x1f\x8b")
}

/// Stops at one byte more than `max_bytes`.
pub fn unpack(bytes: &[u8], max_bytes: u64) -> Result<Vec<u8>> {
    let mut unpacked = Vec::new();
    let read = MultiGzDecoder::new(bytes).take(max_bytes + 1).read_to_end(&mut unpacked);
    read.context("its gzip is cut off or damaged; get the whole file")?;
    Ok(unpacked)
}
