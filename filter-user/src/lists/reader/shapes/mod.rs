//! Files that one program writes, each read by that program's own syntax.

mod nftables;
mod nginx_geo;
mod registry;
mod routeros;
mod tor;

use anyhow::{Result, bail};

use super::{Reading, Select, entry, lines, marks::Mark, select::Selector, tally::Tally};
use crate::{range::AddressRange, text::quoted};

#[derive(Clone, Copy)]
pub enum Shape {
    Nftables,
    NginxGeo,
    /// The `delegated` files of the regional registries.
    Registry,
    RouterOs,
    TorExits,
}

/// How many lines may come before the one that tells the shape.
const SAMPLE_LINES: usize = 50;
/// Enough of a line to tell it by.
const SAMPLE_BYTES: usize = 200;

impl Shape {
    pub fn of(text: &str) -> Option<Self> {
        statements(text).take(SAMPLE_LINES).find_map(|(_, line)| {
            let line = line[..line.floor_char_boundary(SAMPLE_BYTES)].to_ascii_lowercase();
            [
                (nftables::recognises as fn(&str) -> bool, Self::Nftables),
                (nginx_geo::recognises, Self::NginxGeo),
                (registry::recognises, Self::Registry),
                (routeros::recognises, Self::RouterOs),
                (tor::recognises, Self::TorExits),
            ]
            .into_iter()
            .find_map(|(recognises, shape)| recognises(&line).then_some(shape))
        })
    }

    pub fn read(self, text: &str, select: &Select) -> Result<Reading> {
        let selector = Selector::new(select)?;
        let mut found = Found { tally: Tally::default(), selector, sets: [None, None] };
        match self {
            Self::Nftables => nftables::read(text, &mut found),
            Self::NginxGeo => nginx_geo::read(text, &mut found),
            Self::Registry => registry::read(text, &mut found),
            Self::RouterOs => routeros::read(text, &mut found),
            Self::TorExits => tor::read(text, &mut found),
        }?;
        found.selector.check(found.tally.ranges.len())?;
        found.tally.finish(text)
    }
}

/// Each line that is no comment, without its own comment, and its offset.
fn statements(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = lines::split(text).filter(|line| !lines::is_remark(line.text));
    lines.map(|line| (line.offset, lines::before_comment(line.text).trim_matches(entry::is_blank)))
}

struct Found<'a> {
    tally: Tally,
    selector: Selector<'a>,
    /// The named set from which each family's entries come.
    sets: [Option<String>; 2],
}

impl Found<'_> {
    fn take(&mut self, offset: usize, text: &str, mark: Option<Mark>) -> Result<()> {
        let taken =
            entry::parse(entry::trim(text)).and_then(|it| self.tally.take(text, [it], mark));
        if let Err(error) = taken {
            self.tally.skip(offset, error);
        }
        self.tally.check_limits()
    }

    fn skip(&mut self, offset: usize, error: String) -> Result<()> {
        self.tally.skip(offset, error);
        self.tally.check_limits()
    }

    /// Takes an entry of a firewall's set. Two sets of one family may have opposite purposes.
    fn take_from(&mut self, (field, set): (&str, &str), offset: usize, text: &str) -> Result<()> {
        let before = self.tally.ranges.len();
        self.take(offset, text, Mark::of_group(set))?;
        let Some(family) = self.tally.ranges.get(before).copied().map(AddressRange::family) else {
            return Ok(());
        };
        let first = self.sets[family as usize].get_or_insert_with(|| set.to_owned());
        if first != set {
            bail!(
                "it has the {field}s {} and {}, which may serve opposite purposes; export one of \
                 them, or in a feed `select` one by `{field}`",
                quoted(first),
                quoted(set)
            );
        }
        Ok(())
    }

    /// Reports a line that is no part of the shape, if an address would otherwise be lost.
    fn pass_over(&mut self, offset: usize, line: &str, entries: &str) -> Result<()> {
        if !lines::has_address(line) {
            return Ok(());
        }
        let error = format!("{} is none of {entries}; remove it, or list it apart", quoted(line));
        self.skip(offset, error)
    }
}
