//! The line that names a table's columns, and the rows under it.

use super::{
    super::record::{self, Field},
    entry, is_remark,
    names::Role,
    row, split,
};
use crate::range::AddressRange;

pub struct Header<'a> {
    line: &'a str,
    /// `None` where blanks part the columns.
    separator: Option<char>,
    /// Empty where no name says which column is the address.
    columns: Vec<(&'a str, Role)>,
}

impl<'a> Header<'a> {
    /// Returns `None` unless the line fits the rows as a header would. It may be a comment.
    pub fn new(line: &'a str, rows: &[&str]) -> Option<Self> {
        let text = line.trim_start_matches(['#', ';', '/', '\u{feff}']);
        let text = if is_remark(line) { text } else { line };
        let separators = split::SEPARATORS.into_iter().filter(|&it| text.contains(it));
        let separator = separators.max_by_key(|&it| text.matches(it).count());
        let mut header = Self { line, separator, columns: Vec::new() };

        let mut names = header.cells(text);
        let rows: Vec<_> = rows.iter().map(|row| header.cells(row)).collect();
        if separator.is_none() && rows.first().is_some_and(|row| row.len() == 1) {
            names = vec![entry::trim(text)];
        }
        if names.iter().any(|name| name.starts_with(|c: char| c.is_ascii_digit())) {
            return None;
        }
        let roles: Vec<_> = names.iter().map(|name| Role::of(name)).collect();
        let holds_addresses = |column: usize| {
            rows.is_empty()
                || rows.iter().any(|row| row.get(column).is_some_and(|it| entry::resembles(it)))
        };
        let is_named = (0..roles.len()).any(|at| roles[at].is_address() && holds_addresses(at));
        let fits = rows.iter().any(|row| row.len() == names.len());
        let mut words = names.iter().flat_map(|name| name.split([' ', '_', '-']));
        let is_header = if is_remark(line) {
            is_named && fits
        } else {
            is_named || (fits && (separator.is_some() || words.any(|it| Role::of(it).is_address())))
        };

        if is_named || roles.contains(&Role::Length) || roles.contains(&Role::Address) {
            let role =
                |role| if is_named && role == Role::Unknown { Role::Unrelated } else { role };
            header.columns = names.into_iter().zip(roles.into_iter().map(role)).collect();
        }
        is_header.then_some(header)
    }

    /// Files that were joined repeat their header.
    pub fn is(&self, line: &str) -> bool {
        entry::trim(line) == entry::trim(self.line)
    }

    /// Whether a line that starts with `;` is a row whose first cell is empty, and no comment.
    pub fn starts_empty(&self, line: &str) -> bool {
        self.separator == Some(';')
            && line.starts_with(';')
            && line.contains(|c| c != ';')
            && self.cells(line).len() == self.columns.len()
    }

    /// Whether the names apply to this line.
    pub fn describes(&self, line: &str) -> bool {
        self.columns.len() > 1
            && match self.separator {
                Some(separator) => line.contains(separator),
                None => self.cells(line).len() == self.columns.len(),
            }
    }

    pub fn read(&self, line: &str) -> Result<impl Iterator<Item = AddressRange>, String> {
        let cells = self.columns.iter().zip(self.cells(line));
        let fields =
            cells.filter(|((_, role), _)| *role != Role::Unrelated).map(|(&(name, role), cell)| {
                let value = entry::trim(split::before_comment(cell)).into();
                Field { name: name.into(), role, value }
            });
        let fields: Vec<_> = fields.collect();
        let entries = record::read(&fields)?.entries;
        if entries == [None; 2] {
            let named = fields.iter().find(|it| it.role.is_address() && !it.value.is_empty());
            return Err(row::no_address(named.map_or(line, |field| &field.value)));
        }
        Ok(entries.into_iter().flatten())
    }

    fn cells<'l>(&self, line: &'l str) -> Vec<&'l str> {
        match self.separator {
            Some(separator) => split::cells(line, |c| c == separator).map(entry::trim).collect(),
            None => split::cells(split::before_comment(line), entry::is_blank)
                .filter(|cell| !cell.is_empty())
                .map(entry::trim)
                .collect(),
        }
    }
}
