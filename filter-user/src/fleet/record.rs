//! A change to one entry, and which of two changes wins.

use std::net::{IpAddr, Ipv6Addr};

use anyhow::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{ITEM_VERSION, MAX_RECORD_BYTES, Millis, VERSION};
use crate::{
    items::Item,
    lists::{Comment, Label, List, Tag},
    range::AddressRange,
    text::digest,
};

const DAY: Millis = 24 * 60 * 60 * 1000;
/// How long a removal stays in the bucket, to beat older additions that arrive late.
const REMOVAL_MEMORY: Millis = 7 * DAY;
/// A record from further in the future could never be replaced.
const MOST_AHEAD: Millis = DAY;
const LONGEST_LIFETIME: Millis = 101 * 366 * DAY;

/// What a change is to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryKey {
    pub list: List,
    pub range: AddressRange,
    pub tag: Tag,
}

/// An [`Item`] is keyed as if it were a block of this address, under a tag with this start.
const ITEM_ADDRESS: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);
const ITEM_TAG: &str = "item:";

impl EntryKey {
    pub(crate) fn of_item(item: &Item) -> Result<Self> {
        let tag = format!("{ITEM_TAG}{:016x}", digest(&item.key())).parse().map_err(Error::msg)?;
        Ok(Self { list: List::Block, range: ITEM_ADDRESS.into(), tag })
    }

    pub(crate) fn is_of_item(&self) -> bool {
        self.range == ITEM_ADDRESS.into() && self.tag.as_str().starts_with(ITEM_TAG)
    }
}

#[derive(Clone, Debug)]
pub struct Author {
    /// Random, because host names repeat.
    pub id: Label<32>,
    pub name: Label<64>,
}

#[derive(Clone, Copy, Debug)]
pub enum Edit<'a> {
    Add {
        /// Without one, an entry that exists keeps its comment.
        comment: Option<&'a Comment>,
        expires_at: Option<Millis>,
        /// Spares the fleet a repeat, as most of a list is when it is imported again.
        if_different: bool,
    },
    Remove,
    AddItem {
        item: &'a Item,
        comment: Option<&'a Comment>,
        expires_at: Option<Millis>,
    },
    RemoveItem(&'a Item),
}

/// All its times are on the fleet's [`Clock`](super::Clock).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub list: List,
    pub address: AddressRange,
    pub tag: Tag,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub removed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<Comment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Millis>,
    /// The end of a removal's memory. An addition that replaces the removal carries it on.
    #[serde(skip_serializing_if = "Option::is_none")]
    keep_until: Option<Millis>,
    /// When it was made, but always above the stamp of any change that its author had seen.
    pub stamp: Millis,
    host: Label<32>,
    pub origin: Label<64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) item: Option<Box<Item>>,
}

/// A record as the bucket holds it.
#[derive(Clone, Debug)]
pub struct Stored {
    pub record: Record,
    pub sequence: u64,
    pub stored_at: Millis,
}

impl Record {
    pub fn new(key: EntryKey, edit: Edit, by: &Author, now: Millis, seen: Option<&Self>) -> Self {
        let (comment, expires_at, keep_until) = match edit {
            Edit::Add { comment, expires_at, .. } | Edit::AddItem { comment, expires_at, .. } => {
                let kept = seen.filter(|it| it.is_live(now)).and_then(|it| it.comment.as_ref());
                (comment.or(kept).cloned(), expires_at, seen.and_then(|it| it.keep_until))
            }
            Edit::Remove | Edit::RemoveItem(_) => (None, None, Some(now + REMOVAL_MEMORY)),
        };
        let item = match edit {
            Edit::AddItem { item, .. } | Edit::RemoveItem(item) => Some(Box::new(item.clone())),
            Edit::Add { .. } | Edit::Remove => None,
        };
        Self {
            version: if item.is_some() { ITEM_VERSION } else { VERSION },
            item,
            list: key.list,
            address: key.range,
            tag: key.tag,
            removed: matches!(edit, Edit::Remove | Edit::RemoveItem(_)),
            comment,
            expires_at,
            keep_until,
            stamp: now,
            host: by.id.clone(),
            origin: by.name.clone(),
        }
    }

    /// The error says why the record is skipped.
    pub fn decode(bytes: &[u8], stored_at: Millis) -> Result<Self, String> {
        let record: Self = super::decode(bytes)?;
        if record.item.as_ref().is_some_and(|it| EntryKey::of_item(it).ok() != Some(record.key())) {
            return Err("it is malformed: its key is not its item's".to_owned());
        }
        let is_within = |time: Option<Millis>, ahead: Millis| {
            time.is_none_or(|time| (0..=stored_at.saturating_add(ahead)).contains(&time))
        };
        let is_sound = is_within(Some(record.stamp), MOST_AHEAD)
            && is_within(record.expires_at, LONGEST_LIFETIME)
            && is_within(record.keep_until, MOST_AHEAD + REMOVAL_MEMORY)
            && (!record.removed || record.keep_until.is_some());
        is_sound.then_some(record).ok_or_else(|| "its times are impossible".to_owned())
    }

    /// Whether a bucket takes it, even once its times have grown by a few digits.
    pub(crate) fn fits(&self) -> bool {
        serde_json::to_vec(self).is_ok_and(|it| it.len() + 64 <= MAX_RECORD_BYTES)
    }

    pub fn key(&self) -> EntryKey {
        EntryKey { list: self.list, range: self.address, tag: self.tag.clone() }
    }

    /// Whether it puts its entry on the list.
    pub fn is_live(&self, now: Millis) -> bool {
        !self.removed && self.expires_at.is_none_or(|end| end > now)
    }

    /// When it may leave the bucket.
    pub fn ends_at(&self) -> Option<Millis> {
        if self.removed {
            self.keep_until
        } else {
            self.expires_at.and(self.expires_at.max(self.keep_until))
        }
    }

    /// Whether this record, reaching the bucket at `arrival`, takes the place of one that is there.
    /// One that has ended by then gives way to any, since some hosts will have forgotten it.
    pub fn replaces(&self, held: &Self, arrival: Millis) -> bool {
        self.rank() >= held.rank() || held.ends_at().is_some_and(|end| end <= arrival)
    }

    fn rank(&self) -> (Millis, bool, &str) {
        (self.stamp, self.removed, self.host.as_str())
    }

    /// Moves a record that was made while the fleet's clock was a guess, and so off by `error`.
    pub fn correct(&mut self, error: Millis) {
        self.stamp = (self.stamp + error).max(0);
        self.expires_at = self.expires_at.map(|end| (end + error).max(0));
        // What it carries on may have been made by either clock.
        self.keep_until = self.keep_until.map(|_| self.stamp + REMOVAL_MEMORY);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOUND: &str = r#"{"version":1,"list":"block","address":"192.0.2.0/24","tag":"t","expires_at":9000,"stamp":1000,"host":"1f","origin":"web1"}"#;

    #[test]
    fn the_first_version_reads_and_writes_as_documented() {
        let with_news = SOUND.replace('}', r#","news":[1]}"#);
        let record = Record::decode(with_news.as_bytes(), 1000).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), SOUND);
    }

    #[test]
    fn a_bad_record_is_refused_with_its_cause() {
        for (from, to, cause) in [
            (SOUND, "", "malformed"),
            (SOUND, r#"{"version":2,"list":{}}"#, "version 2, from a newer"),
            ("/24", "/33", "malformed"),
            ("block", "grey", "malformed"),
            ("web1", &"w".repeat(65), "malformed"),
            ("web1", &"w".repeat(9000), "larger than"),
            ("1000", "9223372036854775807", "impossible"),
            ("9000", "-1", "impossible"),
            ("\"stamp", "\"removed\":true,\"stamp", "impossible"),
        ] {
            let error = Record::decode(SOUND.replace(from, to).as_bytes(), 1000).unwrap_err();
            assert!(error.contains(cause), "{to}: {error}");
        }
    }

    #[test]
    fn the_longest_record_fits() {
        let text = |length| "\u{1}".repeat(length);
        let by = Author { id: text(32).parse().unwrap(), name: text(64).parse().unwrap() };
        let range =
            "1111:2222:3333:4444:5555:6666:7777:8888-f111:2222:3333:4444:5555:6666:7777:8888";
        let key = EntryKey {
            list: List::Block,
            range: range.parse().unwrap(),
            tag: text(64).parse().unwrap(),
        };
        let (comment, now) = (text(1000).parse().unwrap(), 1 << 42);
        let edit =
            Edit::Add { comment: Some(&comment), expires_at: Some(now), if_different: false };
        let record = Record::new(key, edit, &by, now, None);
        assert_eq!(Record::decode(&serde_json::to_vec(&record).unwrap(), now), Ok(record));
    }
}
