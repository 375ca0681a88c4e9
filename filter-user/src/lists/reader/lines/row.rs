//! Takes apart a row that has no header to name its columns.

use super::{entry, names, split};
use crate::{range::AddressRange, text::quoted};

/// What stands before a row's first address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lead {
    Nothing,
    Cells,
    /// Words in the same cell, which may be a label or a sentence.
    Words,
}

pub struct Row<'a> {
    pub text: &'a str,
    pub lead: Lead,
    pub first: AddressRange,
    /// Whether `first` is one address, written with no length.
    pub is_bare: bool,
    /// The address right after the first.
    pub second: Option<AddressRange>,
    /// Addresses further on.
    pub others: Vec<AddressRange>,
    /// The numbers after the first address.
    pub numbers: Vec<u64>,
}

#[derive(Clone, Copy)]
struct Word<'a> {
    text: &'a str,
    /// The place of its cell in the row, and its own in the cell.
    cell: usize,
    place: usize,
}

/// More words than this before an address make a sentence.
const MAX_LABEL_WORDS: usize = 2;

impl<'a> Row<'a> {
    pub fn parse(line: &'a str) -> Result<Self, String> {
        let text = split::before_comment(line).trim_matches(entry::is_blank);
        let words = words(text);
        let Some(at) = words.iter().position(|word| entry::resembles(word.text)) else {
            return Err(no_address(text));
        };
        let (before, mut rest) = words.split_at(at);
        let Word { cell, place, text: spelling } = rest[0];
        let label = &before[at - place..];
        if label.iter().any(|word| names::excludes(word.text)) {
            return Err(format!("{} {}", quoted(text), names::EXCEPTION));
        }
        let is_word = |word: &&Word| word.text.contains(char::is_alphabetic);
        if label.iter().filter(is_word).count() > MAX_LABEL_WORDS {
            return Err(among_words(text));
        }
        let lead = match (at, place) {
            (0, _) => Lead::Nothing,
            (_, 0) => Lead::Cells,
            _ => Lead::Words,
        };

        let first = take_entry(&mut rest)?;
        let is_bare = entry::is_single(first) && !spelling.contains('/');
        if let [word, after @ ..] = rest
            && names::is_one_of(word.text, &["mask", "netmask"])
        {
            rest = after;
        }
        let is_sink = first.first().is_unspecified() || first.first().is_loopback();
        if is_bare && is_sink && rest.first().is_some_and(is_host_name) {
            return Err(format!(
                "{} blocks a name, as a hosts file does; use a list of addresses",
                quoted(text)
            ));
        }

        let (others, numbers) = (Vec::new(), Vec::new());
        let mut row = Self { text, lead, first, is_bare, second: None, others, numbers };
        if rest.first().is_some_and(|word| entry::resembles(word.text)) {
            row.second = Some(take_entry(&mut rest)?);
        }
        while let [word, after @ ..] = rest {
            // An address in the middle of a later cell is part of a remark.
            if (word.cell == cell || word.place == 0) && entry::resembles(word.text) {
                row.others.push(take_entry(&mut rest)?);
            } else {
                row.numbers.extend(word.text.trim_start_matches('/').parse::<u64>());
                rest = after;
            }
        }
        Ok(row)
    }

    /// The range, if the row's addresses can be the two ends of one.
    pub fn as_range(&self) -> Option<AddressRange> {
        entry::between(self.first, self.second?)
    }

    /// The prefix, if the second address can be a mask.
    pub fn as_masked(&self) -> Option<AddressRange> {
        entry::masked(self.first, self.second?)
    }

    /// Whether a number could well be the size of a network that starts at the address.
    pub fn suggests_size(&self) -> bool {
        self.numbers.iter().any(|&number| {
            entry::suggests_length(self.first, number) || entry::suggests_count(self.first, number)
        })
    }
}

fn words(text: &str) -> Vec<Word<'_>> {
    let mut words = Vec::new();
    for (cell, text) in split::cells(text, split::is_separator).enumerate() {
        let texts = text.split(entry::is_blank).map(entry::trim).flat_map(split_label);
        let texts = texts.filter(|text| !text.is_empty());
        words.extend(texts.enumerate().map(|(place, text)| Word { text, cell, place }));
    }
    words
}

/// Parts `label:192.0.2.0/24` and `label=192.0.2.0/24`.
fn split_label(word: &str) -> [&str; 2] {
    match word.split_once([':', '=']) {
        Some((label, rest)) if entry::resembles(entry::trim(rest)) && !entry::resembles(word) => {
            // An IPv6 address with a slip in its first group is no label.
            let is_slip = label.len() <= 5 && rest.contains(':') && !word.contains('=');
            if is_slip { [word, ""] } else { [label, entry::trim(rest)] }
        }
        _ => [word, ""],
    }
}

/// Takes the first word, and those that blanks around a `-` or a `/` have parted from it.
fn take_entry(words: &mut &[Word]) -> entry::Parsed {
    let is_joint = |c| c == '/' || entry::DASHES.contains(&c);
    let continues =
        |text: &str| text.starts_with(|c: char| c.is_ascii_digit()) || entry::resembles(text);
    let (parsed, taken) = match **words {
        [first, joint, last, ..]
            if first.cell == last.cell
                && continues(last.text)
                && joint.text.chars().all(is_joint) =>
        {
            (entry::parse(&[first.text, joint.text, last.text].concat()), 3)
        }
        [first, joint, last, ..]
            if first.cell == last.cell
                && entry::resembles(last.text)
                && names::is_one_of(joint.text, &["to"]) =>
        {
            (entry::parse(&[first.text, "-", last.text].concat()), 3)
        }
        [first, last, ..]
            if first.cell == last.cell
                && (first.text.ends_with(is_joint)
                    || last.text.strip_prefix(is_joint).is_some_and(continues)) =>
        {
            (entry::parse(&[first.text, last.text].concat()), 2)
        }
        _ => (entry::parse(words[0].text), 1),
    };
    *words = &words[taken..];
    parsed
}

fn is_host_name(word: &Word) -> bool {
    word.text.contains("localhost")
        || (word.text.contains('.') && word.text.contains(char::is_alphabetic))
}

pub fn no_address(text: &str) -> String {
    let text = entry::trim(text);
    entry::parse(text).err().unwrap_or_else(|| among_words(text))
}

pub fn among_words(text: &str) -> String {
    format!(
        "{} has an address among other words, and may be no entry; put the address first, or \
         start the line with `#`",
        quoted(text)
    )
}
