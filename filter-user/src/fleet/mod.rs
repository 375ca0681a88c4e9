//! Sharing list changes with other hosts, through a NATS key-value bucket.
//!
//! Each change is a [`Record`] under a key of its own, so no write can undo another and none needs
//! a lock. Every host reads the bucket in order and keeps the winner for each entry. One of them
//! deletes the records that have lost or ended. Only [`link`] does any I/O with NATS.

mod admission;
mod clock;
mod credentials;
mod cursor;
pub mod link;
mod record;
mod report;

pub use self::{
    admission::{Admission, EssentialPeer},
    clock::{Clock, Millis, uptime},
    credentials::Credentials,
    cursor::{Batch, Cursor, Position},
    record::{Author, Edit, EntryKey, Record, Stored},
    report::{Report, ReportedHost},
};

#[deprecated = "renamed to `EssentialPeer`"]
pub type Lifeline = EssentialPeer;

/// The most entries and remembered removals in a fleet. The bucket holds twice as many records,
/// so that removals still fit once additions are refused.
pub const MAX_RECORDS: usize = 500_000;

/// The format of everything in the buckets. A new optional field does not need a new version.
const VERSION: u32 = 1;
/// That of a record with an `item`, which release 1 must skip.
const ITEM_VERSION: u32 = 2;
/// Room for the longest comment, tag and host name with every character escaped.
const MAX_RECORD_BYTES: usize = 8192;

/// JSON with the format's version in it.
fn encode(body: &impl serde::Serialize) -> anyhow::Result<Vec<u8>> {
    let mut value = serde_json::to_value(body)?;
    value["version"] = VERSION.into();
    Ok(serde_json::to_vec(&value)?)
}

/// Reads JSON that anyone with the fleet's credentials may have written.
fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u64,
        item: Option<serde::de::IgnoredAny>,
    }

    if bytes.len() > MAX_RECORD_BYTES {
        return Err(format!("it is larger than {MAX_RECORD_BYTES} bytes"));
    }
    let malformed = |error: serde_json::Error| {
        format!("it is malformed: {}", crate::text::quoted(&error.to_string()))
    };
    let Versioned { version, item } = serde_json::from_slice(bytes).map_err(malformed)?;
    let known = if item.is_some() { ITEM_VERSION } else { VERSION };
    match version {
        0 => Err("it is malformed: there is no version 0".to_owned()),
        version if version > known.into() => {
            Err(format!("it has version {version}, from a newer floodwall; upgrade this host"))
        }
        _ => serde_json::from_slice(bytes).map_err(malformed),
    }
}
