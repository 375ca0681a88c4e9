//! Takes over the pins of release 1, which had one version for all maps, in `maps-v4`.
//!
//! Each map gets a second name, so the earlier program goes on using it until its link is swapped.

use std::{fs, path::Path};

use anyhow::Result;
use filter_common::verdict::COUNTERS;

pub const FOLDER: &str = "maps-v4";

pub fn link(old: &Path, new_folder: &Path) -> Result<()> {
    let name = old.file_name().unwrap_or_default().to_string_lossy();
    let mut parts = name.split('-');
    let (name, sizes): (_, Vec<u32>) = (parts.next(), parts.flat_map(str::parse).collect());
    let table = |name: &str, length: u32| format!("{name}-v1-{length}");
    let new_names = match (name.unwrap_or_default(), &sizes[..]) {
        (same @ ("SECRET" | "COUNTS" | "LABELS" | "FILTERED"), []) => vec![format!("{same}-v1")],
        (same @ ("PORTS" | "FRAGMENTS"), []) => vec![table(same, 1 << 16)],
        ("CALLERS", []) => vec![table("CONNECTIONS", 1024)],
        ("BUCKETS", [size]) => vec![table("BUCKETS", size / 4)],
        ("OPENED", [size]) => vec![table("OPENED_FLOWS", size / 8)],
        ("HEARD", [size]) => vec![table("HEARD_FLOWS", size / 8)],
        ("PENDING", [size]) => vec![table("PENDING_HELLOS", size / 8)],
        // This one array held ten tables, end to end.
        ("LEDGER_LINES", &[accepted, proven, challenges, bans, hellos]) => {
            let mut end = 0;
            let tables = [
                ("BAN_COUNT", 1),
                ("TOTALS", COUNTERS as u32),
                ("HANDSHAKES", accepted.div_ceil(64)),
                ("ACCEPTED_FLOWS", accepted / 8),
                ("PROVEN_SOURCES", proven / 8),
                ("CHALLENGES", challenges / 8),
                ("BANS", bans / 4),
                ("BANNED_ADDRESSES", bans / 4),
                ("HELLO_PROGRESS", hellos),
                ("PAST_HELLOS", accepted / 8),
            ];
            Vec::from(tables.map(|(name, length)| {
                end += length;
                format!("{}+{}", table(name, length), end - length)
            }))
        }
        _ => Vec::new(),
    };
    Ok(new_names.iter().try_for_each(|name| fs::hard_link(old, new_folder.join(name)))?)
}
