//! Makes one TOML document of a policy's files.
//!
//! A place is an offset into the texts as if they lay end to end, so it also tells the file.

use std::ops::Range;

use anyhow::{Error, Result};
use serde::Deserialize;
use serde_path_to_error::Segment;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::Reader;
use crate::{
    policy::Source,
    text::{quoted, without_url_secrets},
};

/// A later file adds to these. It replaces any other value.
const LISTS: [&str; 10] = [
    "interfaces",
    "inside",
    "allow",
    "block",
    "proxies",
    "rule",
    "feed",
    "tunnel",
    "auto.except",
    "geo.files",
];
/// The keys that belong above every section.
const TOP_LEVEL: [&str; 10] = [
    "interfaces",
    "inside",
    "mode",
    "attach",
    "builtin-rules",
    "invalid",
    "allow",
    "block",
    "proxies",
    "nat64-prefixes",
];

impl<'a> Reader<'a> {
    /// Each file, and the place at which it starts.
    fn files(&self) -> impl Iterator<Item = (&'a Source, usize)> + use<'a> {
        self.sources.all().scan(0, |next, source| {
            Some((source, std::mem::replace(next, *next + source.text.len() + 1)))
        })
    }

    /// The file of a place, and all of its text before it.
    pub(super) fn locate(&self, place: &Range<usize>) -> (&'a Source, &'a str) {
        let found = self.files().take_while(|it| it.1 <= place.start).last();
        let (source, start) = found.unwrap_or((&self.sources.main, 0));
        (source, &source.text[..source.text.floor_char_boundary(place.start - start)])
    }

    pub(super) fn keys<T: Deserialize<'a>>(&self) -> Result<T> {
        let mut merged = DeTable::new();
        for (source, start) in self.files() {
            let table = DeTable::parse(&source.text).map_err(|error| {
                self.syntax_error(
                    &shifted(error.span().unwrap_or_default(), start),
                    error.message(),
                )
            })?;
            let table = table.into_inner();
            merged = if start == 0 { table } else { merge(merged, shift_table(table, start), "") };
        }
        let document = toml::Deserializer::from(Spanned::new(0..0, merged));
        serde_path_to_error::deserialize(document).map_err(|error| {
            let keys = error.path().iter().filter_map(|segment| match segment {
                // `Spanned` adds a level of its own.
                Segment::Map { key } if !key.starts_with("$__") => Some(key.as_str()),
                _ => None,
            });
            let key = keys.collect::<Vec<_>>().join(".");
            let message = explain(&key, error.inner().message());
            self.error(
                &error.inner().span().unwrap_or_default(),
                &without_url_secrets(&key),
                message,
            )
        })
    }

    /// Gives the line's key and the column, and never a value, which may be a secret.
    fn syntax_error(&self, place: &Range<usize>, cause: &str) -> Error {
        let (source, before) = self.locate(place);
        let line_start = before.rfind('\n').map_or(0, |at| at + 1);
        let column = before[line_start..].chars().count() + 1;
        let line = source.text[line_start..].lines().next().unwrap_or_default().trim();

        let key = line.split_once('=').map(|it| it.0.trim_end());
        let is_plain =
            |it: &&str| it.chars().all(|c| c.is_ascii_lowercase() || "[]._-".contains(c));
        let key = key.or(line.starts_with('[').then_some(line)).filter(is_plain);
        let place_in_line = match key {
            Some(key) if !key.is_empty() => format!("{}, column {column}", quoted(key)),
            _ => format!("column {column}"),
        };
        self.error(place, &place_in_line, format!("this is not TOML: {cause}"))
    }
}

fn explain(key: &str, message: &str) -> String {
    let is_section = |key| ["rule", "feed", "tunnel", "rule.hostname"].contains(&key);
    if message == "invalid type: map, expected a sequence" && is_section(key) {
        return format!("write [[{key}]], with two brackets");
    }
    match key.rsplit_once('.') {
        Some((section, own))
            if message.starts_with("unknown field") && TOP_LEVEL.contains(&own) =>
        {
            let header =
                if is_section(section) { format!("[[{section}]]") } else { format!("[{section}]") };
            format!(
                "`{own}` is a key of the whole policy, but below {header} it belongs to that; \
                 move it above the file's first section"
            )
        }
        _ => {
            let message = without_url_secrets(message).replace("unknown field", "unknown key");
            with_likely_key(&message).unwrap_or(message)
        }
    }
}

/// serde lists every key that it knows after an unknown one. For a slip, the nearest says more.
fn with_likely_key(message: &str) -> Option<String> {
    const SIMILAR: f64 = 0.8;
    let (unknown, known) = message.strip_prefix("unknown key `")?.rsplit_once("`, expected ")?;
    let typed = unknown.to_lowercase();
    let known = known.split('`').skip(1).step_by(2);
    let (likely, similarity) =
        known.map(|it| (it, strsim::jaro(it, &typed))).max_by(|a, b| a.1.total_cmp(&b.1))?;
    (similarity > SIMILAR).then(|| format!("unknown key `{unknown}`; did you mean `{likely}`?"))
}

fn shifted(place: Range<usize>, by: usize) -> Range<usize> {
    place.start + by..place.end + by
}

fn shift_table(table: DeTable, by: usize) -> DeTable {
    let entries = table.into_iter();
    entries
        .map(|(key, value)| {
            (Spanned::new(shifted(key.span(), by), key.into_inner()), shift(value, by))
        })
        .collect()
}

fn shift(value: Spanned<DeValue>, by: usize) -> Spanned<DeValue> {
    let place = shifted(value.span(), by);
    Spanned::new(
        place,
        match value.into_inner() {
            DeValue::Table(table) => DeValue::Table(shift_table(table, by)),
            DeValue::Array(items) => {
                DeValue::Array(items.into_iter().map(|it| shift(it, by)).collect())
            }
            other => other,
        },
    )
}

fn merge<'a>(mut earlier: DeTable<'a>, later: DeTable<'a>, section: &str) -> DeTable<'a> {
    let items = |value: Spanned<DeValue<'a>>| match (value.span(), value.into_inner()) {
        (_, DeValue::Array(items)) => items.into_iter().collect(),
        (place, one) => vec![Spanned::new(place, one)],
    };
    for (key, value) in later {
        let (path, place) = (format!("{section}{}", key.get_ref()), value.span());
        let value = match earlier.remove(&key) {
            None => value.into_inner(),
            Some(old) if LISTS.contains(&&*path) => {
                DeValue::Array(items(old).into_iter().chain(items(value)).collect())
            }
            Some(old) => match (old.into_inner(), value.into_inner()) {
                (DeValue::Table(old), DeValue::Table(new)) => {
                    DeValue::Table(merge(old, new, &format!("{path}.")))
                }
                (_, new) => new,
            },
        };
        earlier.insert(key, Spanned::new(place, value));
    }
    earlier
}
