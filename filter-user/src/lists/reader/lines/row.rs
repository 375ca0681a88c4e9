//! Takes apart a row that has no header to name its columns.

use super::{
    entry,
    marks::{self, Mark},
    names, split,
};
use crate::{lists::List, range::AddressRange, text::quoted};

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
    /// The first word after the entry, and whether it is the row's last.
    pub next: Option<(&'a str, bool)>,
    /// What its label and words such as `allow` say of it.
    pub verb: Option<Mark>,
    /// What the other words say that stand alone in a cell, or after the entry.
    pub value: Option<Mark>,
    /// Whether it names a protocol or a port.
    pub is_narrowed: bool,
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
const MAX_MARKED_CELLS: usize = 3;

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
            return Err(marks::switched_off(text));
        }
        let own_cell = || words.iter().filter(|it| it.cell == cell).map(|it| it.text);
        // The labels are Apache's, and those of csf's `s=` and `d=`.
        let starts_rule = |word: &Word| names::is_one_of(word.text, &["require", "s", "d"]);
        if own_cell().any(marks::is_of_a_rule) || label.iter().any(starts_rule) {
            return Err(marks::firewall_rule(text));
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
        let is_bare = first.is_single() && !spelling.contains('/');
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

        let has_second = rest.first().is_some_and(|word| entry::resembles(word.text));
        let second = has_second.then(|| take_entry(&mut rest)).transpose()?;
        let mut following = rest.iter().filter(|it| it.text.contains(char::is_alphanumeric));
        let next = following.next().map(|it| (it.text, following.next().is_none()));
        let lone = || split::cells(text, split::is_separator).map(entry::trim);
        // hosts.allow puts its verdict last, after a colon.
        let last = text.rsplit_once(':').map(|it| it.1.trim());
        let verbs = lone().chain(last).chain(next.map(|it| it.0)).map(Mark::of_verb);
        let labels = label.iter().map(|it| Mark::of_group(it.text).or(Mark::of_verb(it.text)));
        let verb = Mark::strongest(verbs.chain(labels));
        // In a cell of its own among others, it may be Oklahoma.
        let is_among_words = rest.iter().take(2).all(|it| it.cell == rest[0].cell);
        let is_ok = next.is_some_and(|it| is_ok(it.0)) && is_among_words;
        // In a wide table, such a word is rather the name of a town or a company.
        let is_narrow = second.is_none() && lone().count() <= MAX_MARKED_CELLS;
        let values = lone()
            .filter(|_| is_narrow)
            .chain(next.filter(|it| it.1).map(|it| it.0))
            .map(Mark::of_value);
        let mut row = Self {
            text,
            lead,
            first,
            is_bare,
            second,
            others: Vec::new(),
            numbers: Vec::new(),
            next,
            verb,
            value: Mark::strongest(values.chain([is_ok.then_some(Mark::For(List::Allow))])),
            is_narrowed: own_cell().any(marks::narrows),
        };
        if row.is_narrowed && verb == Some(Mark::For(List::Block)) {
            return Err(marks::firewall_rule(text));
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

    /// The 0, 1, `yes` or the like that is all that follows the entry.
    pub fn flag(&self) -> Option<bool> {
        self.next.filter(|it| it.1).and_then(|it| marks::truth(it.0))
    }

    /// Whether a country's code or an AS number follows, as in tables of ranges.
    pub fn has_owner(&self) -> bool {
        self.next.is_some_and(|(word, _)| match word.as_bytes() {
            [a, b] if a.is_ascii_alphabetic() => b.is_ascii_alphabetic(),
            [b'A' | b'a', b'S' | b's', number @ ..] => number.iter().all(u8::is_ascii_digit),
            _ => false,
        })
    }

    /// Whether a number could well be the size of a network that starts at the address.
    pub fn suggests_size(&self) -> bool {
        self.numbers.iter().any(|&number| {
            entry::suggests_length(self.first, number) || entry::suggests_count(self.first, number)
        })
    }
}

/// Postfix's word for an address that it accepts.
pub fn is_ok(word: &str) -> bool {
    names::is_one_of(word, &["ok"])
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
