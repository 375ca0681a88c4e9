//! How ranges and times are kept in columns.

use std::{
    net::IpAddr,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result};
use filter_common::address::Family;
use rusqlite::{Row, ToSql, types::Assign};

use crate::{
    lists::{List, Listed},
    range::AddressRange,
};

pub const LISTED_COLUMNS: &str = "list, first, last, expires_at";

/// The columns `family`, `width`, `first` and `last`.
pub fn key(range: AddressRange) -> (u8, u32, Octets, Octets) {
    let family = if range.family() == Family::V4 { 4 } else { 6 };
    (family, width(range), octets(range.first()), octets(range.last()))
}

/// The bits that the distance from its first address to its last needs.
pub fn width(range: AddressRange) -> u32 {
    range.family().bits() - (range.span().last - range.span().first).leading_zeros()
}

/// An address as a blob, with no allocation for each of an import's millions.
pub enum Octets {
    V4([u8; 4]),
    V6([u8; 16]),
}

pub fn octets(address: IpAddr) -> Octets {
    match address {
        IpAddr::V4(address) => Octets::V4(address.octets()),
        IpAddr::V6(address) => Octets::V6(address.octets()),
    }
}

impl ToSql for Octets {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        match self {
            Self::V4(octets) => octets.to_sql(to),
            Self::V6(octets) => octets.to_sql(to),
        }
    }
}

/// Reads [`LISTED_COLUMNS`].
pub fn listed(row: &Row) -> Result<Listed> {
    let address = |column| {
        let bytes = row.get_ref(column).ok()?.as_blob().ok()?;
        <[u8; 4]>::try_from(bytes)
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
            .ok()
    };
    let range = address(1).zip(address(2)).and_then(|(first, last)| AddressRange::new(first, last));
    let list = row.get_ref(0)?.as_str()?;
    Ok(Listed {
        list: [List::Allow, List::Block]
            .into_iter()
            .find(|&it| it.name() == list)
            .context(super::DAMAGED)?,
        range: range.context(super::DAMAGED)?,
        expires_at: row.get::<_, Option<i64>>(3)?.map(time),
    })
}

pub fn millis(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

pub fn time(millis: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(millis.unsigned_abs())
}

pub fn now() -> i64 {
    millis(SystemTime::now())
}
