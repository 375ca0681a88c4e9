//! Says how two policies differ, for `reload --dry-run`.

use anyhow::Result;
use toml::{Table, Value};

use crate::text::{quoted, without_url_secrets};

/// The most items of a list that are named.
const NAMED: usize = 10;

/// Both are as [`Policy::to_toml`](super::Policy::to_toml) prints them.
pub fn changes(old: &str, new: &str) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    compare_tables("", &old.parse()?, &new.parse()?, &mut lines);
    Ok(lines.iter().map(|it| without_url_secrets(it)).collect())
}

fn compare_tables(prefix: &str, old: &Table, new: &Table, lines: &mut Vec<String>) {
    for key in new.keys().chain(old.keys().filter(|it| !new.contains_key(*it))) {
        let (path, old, new) = (format!("{prefix}{key}"), old.get(key), new.get(key));
        let table = |it: Option<&Value>| it.and_then(Value::as_table).cloned().unwrap_or_default();
        let items = |it: Option<&Value>| it.and_then(Value::as_array).cloned().unwrap_or_default();
        let shown = |it: Option<&Value>| it.map_or("not set".to_owned(), Value::to_string);
        match (&*path, new.or(old)) {
            _ if old == new => {}
            ("rule" | "feed", _) => compare_sections(key, &items(old), &items(new), lines),
            ("allow" | "block" | "proxies", _) => {
                compare_lists(key, &items(old), &items(new), lines);
            }
            (_, Some(Value::Table(_))) => {
                compare_tables(&format!("{path}."), &table(old), &table(new), lines);
            }
            // Their paths and arguments may be secrets.
            ("alerts.webhook" | "alerts.command", _) => lines.push(format!("{path} changes")),
            _ if path.contains(": headers.") => lines.push(format!("{path} changes")),
            _ => lines.push(format!("{path} changes from {} to {}", shown(old), shown(new))),
        }
    }
}

fn compare_sections(kind: &str, old: &[Value], new: &[Value], lines: &mut Vec<String>) {
    fn named(all: &[Value]) -> Vec<(&str, &Table)> {
        all.iter().filter_map(|it| Some((it.get("name")?.as_str()?, it.as_table()?))).collect()
    }
    fn find<'a>(all: &[(&str, &'a Table)], name: &str) -> Option<&'a Table> {
        all.iter().find(|it| it.0 == name).map(|it| it.1)
    }
    let (old, new) = (named(old), named(new));
    for &(name, section) in &new {
        match find(&old, name) {
            None => lines.push(format!("{kind} {} is added", quoted(name))),
            Some(before) => {
                compare_tables(&format!("{kind} {}: ", quoted(name)), before, section, lines);
            }
        }
    }
    let (kept, gone): (Vec<_>, Vec<_>) =
        old.iter().map(|it| it.0).partition(|it| find(&new, it).is_some());
    lines.extend(gone.iter().map(|name| format!("{kind} {} is removed", quoted(name))));
    if !new.iter().map(|it| it.0).filter(|it| find(&old, it).is_some()).eq(kept) {
        lines.push(format!("the order of the {kind}s changes"));
    }
}

fn compare_lists(key: &str, old: &[Value], new: &[Value], lines: &mut Vec<String>) {
    for (verb, these, others) in [("gains", new, old), ("loses", old, new)] {
        let others: std::collections::HashSet<_> = others.iter().map(Value::as_str).collect();
        let only: Vec<_> =
            these.iter().map(Value::as_str).filter(|it| !others.contains(it)).flatten().collect();
        match only.split_at(only.len().min(NAMED)) {
            ([], _) => {}
            (first, []) => lines.push(format!("{key} {verb} {}", first.join(", "))),
            (first, rest) => {
                lines.push(format!("{key} {verb} {} and {} more", first.join(", "), rest.len()));
            }
        }
    }
}
