//! Headings that say what the entries under them are for, as in YAML and INI files.

use super::{
    entry,
    marks::{self, Mark},
    split,
};

/// A longer line is a sentence.
const MAX_HEADING_WORDS: usize = 3;

#[derive(Default)]
pub struct Sections {
    /// The outermost heading that marks its entries, and how far it is indented.
    open: Option<(Mark, usize)>,
}

impl Sections {
    pub fn mark(&self) -> Option<Mark> {
        self.open.map(|it| it.0)
    }

    /// Heeds a line with no address. Returns a mark that applies to entries which it cannot name.
    pub fn note(&mut self, line: &str) -> Option<Mark> {
        let indent = line.len() - line.trim_start().len();
        let text = split::before_comment(line).trim();
        let is_gap = |c| entry::is_blank(c) || "\"'[]{}():=,;".contains(c);
        let words = text.split(is_gap).filter(|it| !matches!(*it, "" | "-"));
        let words: Vec<_> = words.take(MAX_HEADING_WORDS + 1).collect();
        if let [name, value] = words[..]
            && marks::is_action(name)
        {
            return Mark::of_field(name, value);
        }
        let is_delimiter = text.ends_with([':', '{', '}', '[', ']', '=']);
        if is_delimiter && self.open.is_some_and(|it| indent <= it.1) {
            self.open = None;
        }
        // Apache's `Order allow,deny` is no heading, and neither is `allow: none`.
        let is_heading = words.len() <= MAX_HEADING_WORDS
            && (is_delimiter || !text.contains([':', '=', ',', ';']));
        if is_heading && self.open.is_none() {
            let own = words.iter().map(|it| Mark::of_group(it));
            self.open = Mark::strongest(own).map(|mark| (mark, indent));
        }
        None
    }
}
