//! Lines of firewall configuration: `deny 192.0.2.7;` and `add SET 192.0.2.7`.

use std::collections::HashMap;

use super::{
    Layout, Row, Tally, entry, marks, names,
    row::{self, Lead},
    split,
};
use crate::{lists::List, text::quoted};

/// Far more sets than ipset holds.
const MAX_SETS: usize = 100_000;

#[derive(Default)]
pub struct Statements<'a> {
    /// The sets that were created to widen each address to a prefix of this length.
    netmasks: HashMap<&'a str, u32>,
    /// The last set that was added to, and the list that its name suggests.
    last_set: (&'a str, Option<List>),
}

impl<'a> Statements<'a> {
    /// Returns `None` if the line is no statement.
    pub fn read(
        &mut self,
        line: &'a str,
        layout: &Layout,
        tally: &mut Tally,
    ) -> Option<Result<(), String>> {
        let text = entry::trim(split::before_comment(line));
        let (verb, rest) = first_word(after(text, &["ipset"]));
        if names::is_one_of(verb, &["create", "flush"]) && !rest.is_empty() {
            self.create(rest)
        } else if names::is_one_of(verb, &["add"]) && !entry::resembles(rest) {
            Some(self.add(text, rest, tally))
        } else if rest.is_empty() || rest.starts_with(['=', ':', '{', '[']) {
            // It may be a heading.
            None
        } else {
            names::verb(verb).map(|_| access_rules(text, layout, tally))
        }
    }

    fn create(&mut self, rest: &'a str) -> Option<Result<(), String>> {
        let (set, options) = first_word(rest);
        if !options.is_empty() && !first_word(options).0.contains(':') {
            return None;
        }
        let mut options =
            options.split_whitespace().skip_while(|it| !names::is_one_of(it, &["netmask"]));
        if let Some(netmask) = options.nth(1) {
            let Some(length) = netmask.parse().ok().filter(|_| self.netmasks.len() < MAX_SETS)
            else {
                return Some(Err(format!(
                    "the netmask of {} is not applied; write its entries as prefixes",
                    quoted(set)
                )));
            };
            self.netmasks.insert(set, length);
        }
        Some(Ok(()))
    }

    fn add(&mut self, text: &str, rest: &'a str, tally: &mut Tally) -> Result<(), String> {
        let (set, rest) = first_word(after(rest, &["-exist", "-!"]));
        let (element, options) = first_word(rest);
        let options = options.split('"').next().unwrap_or_default();
        if options.split_whitespace().any(|option| names::is_one_of(option, &["nomatch"])) {
            return Err(marks::switched_off(text));
        }
        if options.split_whitespace().take(2).any(entry::resembles) || element.is_empty() {
            return Err(row::among_words(text));
        }
        let range = entry::parse(entry::trim(element.trim_end_matches([',', ';'])))?;
        tally.ranges.push(match self.netmasks.get(set) {
            Some(&length) if range.is_single() => entry::widen(range, length),
            _ => range,
        });
        if self.last_set.0 != set {
            self.last_set = (set, names::group(set));
        }
        tally.mark(self.last_set.1);
        Ok(())
    }
}

/// Reads `deny A; deny from B;`. What follows a `;` and is no such rule is a comment.
fn access_rules(text: &str, layout: &Layout, tally: &mut Tally) -> Result<(), String> {
    for (verb, rest) in text.split(';').map(first_word) {
        let Some(list) = names::verb(verb) else { break };
        let rest = after(rest, &["from", "host"]);
        if names::is_one_of(rest, &["all", "any"]) {
            return Err(format!(
                "{} sets a default, which a list cannot hold; use a rule in the policy for it",
                quoted(text)
            ));
        }
        let row = Row::parse(rest)?;
        if row.lead != Lead::Nothing {
            return Err(row::among_words(text));
        }
        if row.is_narrowed {
            return Err(marks::firewall_rule(text));
        }
        tally.ranges.push(layout.resolve(&row)?);
        tally.mark(Some(list));
    }
    Ok(())
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start_matches(entry::is_blank);
    let (word, rest) = text.split_once(entry::is_blank).unwrap_or((text, ""));
    (word, rest.trim_matches(entry::is_blank))
}

/// Passes over a first word that is one of `optional`.
fn after<'t>(text: &'t str, optional: &[&str]) -> &'t str {
    let (word, rest) = first_word(text);
    if names::is_one_of(word, optional) { rest } else { text }
}
