//! What the first rows of a file say about how to read each row.

use super::{
    MAX_ROW_BYTES, entry, has_address,
    header::Header,
    is_remark,
    marks::Mark,
    row::{self, Lead, Row},
    split,
};
use crate::{range::AddressRange, text::quoted};

/// How many lines are surveyed, comments aside.
const SAMPLE_LINES: usize = 200;

#[derive(Clone, Copy, Default)]
struct Votes {
    yes: usize,
    no: usize,
}

impl Votes {
    fn cast(&mut self, yes: bool) {
        *(if yes { &mut self.yes } else { &mut self.no }) += 1;
    }
}

#[derive(Default)]
pub struct Layout<'a> {
    pub header: Option<Header<'a>>,
    /// Whether words come before the address.
    labelled: Votes,
    /// Whether two addresses in a row are the edges of a network.
    ranges: Votes,
    /// Whether a number after an address could be a network's size.
    sizes: Votes,
    /// Whether a row with two addresses has the lower first.
    ascending: Votes,
    /// Whether such a row starts after the one before it has ended.
    sorted: Votes,
    /// Whether all that follows an entry is a 0, a 1 or the like.
    flags: Votes,
    has_true_flag: bool,
}

impl<'a> Layout<'a> {
    pub fn survey(text: &'a str) -> Self {
        let mut lines =
            split(text).map(|line| line.text).filter(|line| line.len() <= MAX_ROW_BYTES).peekable();
        let (mut titles, mut last_comment) = (Vec::new(), None);
        while titles.len() < SAMPLE_LINES
            && let Some(line) = lines.next_if(|line| is_remark(line) || !has_address(line))
        {
            if !is_remark(line) {
                titles.push(line);
            } else if line.contains(char::is_alphabetic) {
                last_comment = Some(line);
            }
        }
        let sample: Vec<_> = lines.filter(|line| !is_remark(line)).take(SAMPLE_LINES).collect();

        // A row of units or of dashes may stand between the header and the entries.
        let candidates = titles.into_iter().rev().take(3).chain(last_comment);
        let headers = candidates.filter_map(|line| Header::new(line, &sample));
        let header = headers.min_by_key(|header| !header.names_address());
        let mut layout = Self { header, ..Self::default() };
        let mut previous: Option<AddressRange> = None;
        for row in sample.iter().filter_map(|line| Row::parse(line).ok()) {
            if row.next.is_some() {
                layout.flags.cast(row.flag().is_some());
                layout.has_true_flag |= row.flag() == Some(true);
            }
            layout.labelled.cast(row.lead == Lead::Words);
            if row.second.is_some() && row.as_masked().is_none() {
                layout.ranges.cast(row.as_range().is_some_and(entry::has_network_edges));
                layout.ascending.cast(row.as_range().is_some());
                if let Some(end) = std::mem::replace(&mut previous, row.second) {
                    layout.sorted.cast(end < row.first);
                }
            } else if row.is_bare && row.second.is_none() && !row.numbers.is_empty() {
                layout.sizes.cast(row.suggests_size());
            }
        }
        layout
    }

    /// Whether a line is neither a remark nor the header.
    pub fn is_content(&self, line: &str) -> bool {
        match &self.header {
            Some(header) => !header.is(line) && (!is_remark(line) || header.starts_empty(line)),
            None => !is_remark(line),
        }
    }

    /// What a row with no header says of its entry. Among other numbers, a 0 is only a score.
    pub fn mark(&self, row: &Row) -> Option<Mark> {
        // `NO` may be Norway, so it needs a row that says yes.
        let is_flag = self.flags.no == 0 && (!row.has_owner() || self.has_true_flag);
        let is_off = is_flag && row.flag() == Some(false);
        Mark::strongest([row.verb, row.value, is_off.then_some(Mark::Off)])
    }

    pub fn resolve(&self, row: &Row) -> entry::Parsed {
        if row.lead == Lead::Words && self.labelled.yes <= self.labelled.no.max(1) {
            return Err(row::among_words(row.text));
        }
        let range = match row.second {
            Some(_) if row.is_bare => self.pair(row),
            _ => Some(row.first),
        };
        // Further addresses may only say the same again.
        let restates = |range: AddressRange, other: AddressRange| {
            other == range
                || entry::masked(range.first().into(), other) == Some(range)
                || [range.first(), range.last()].map(AddressRange::from).contains(&other)
        };
        let range = range
            .filter(|&range| row.second.iter().chain(&row.others).all(|&it| restates(range, it)))
            .ok_or_else(|| {
                format!(
                    "{} holds several addresses; put each on its own line, write a range as a-b, \
                     or add a header that names them, like `start,end` or `ip,reporter`",
                    quoted(row.text)
                )
            })?;
        if row.is_bare
            && row.second.is_none()
            && row.suggests_size()
            && self.sizes.yes >= self.sizes.no
        {
            return Err(format!(
                "{} may give a network's size or just a score; write a prefix like 192.0.2.0/24, \
                 or add a header like `network,length`, `start,count` or `ip,score`",
                quoted(row.text)
            ));
        }
        Ok(range)
    }

    /// Reads two addresses as a network and its mask, or as the ends of a range.
    fn pair(&self, row: &Row) -> Option<AddressRange> {
        let Votes { yes, no } = self.ranges;
        let range = row.as_range();
        if let Some(masked) = row.as_masked() {
            // 255.255.255.255 is a mask, and also where a table of ranges ends.
            let ends_table = range.filter(|&it| entry::has_network_edges(it));
            return match ends_table {
                Some(range) if yes > no => Some(range),
                Some(_) if entry::prefix_at(row.first, 8).is_some() => None,
                _ => Some(masked),
            };
        }
        range.filter(|&range| {
            let is_table = yes > no || (self.sorted.yes >= 2 && self.sorted.no == 0);
            let is_owned = (row.has_owner() && entry::is_local(range))
                || (entry::has_a_network_edge(range)
                    && (row.has_owner() || !row.numbers.is_empty()));
            let confirms = |&length: &u64| entry::prefix_at(row.first, length) == Some(range);
            range.is_single()
                || row.numbers.first().is_some_and(confirms)
                || row.others.contains(&range)
                || (entry::has_network_edges(range) && yes >= no)
                || (entry::is_local(range) && yes > no)
                || (self.ascending.no == 0 && row.next.is_some() && (is_table || is_owned))
        })
    }
}
