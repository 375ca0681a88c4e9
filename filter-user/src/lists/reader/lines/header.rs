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
    names: Vec<&'a str>,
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
        let mut header = Self { line, separator, names: Vec::new(), columns: Vec::new() };

        let mut names = header.cells(text);
        let rows: Vec<_> = rows.iter().map(|row| header.cells(row)).collect();
        if separator.is_none() && rows.first().is_some_and(|row| row.len() == 1) {
            names = vec![entry::trim(text)];
        }
        if names.iter().any(|name| is_data(name)) {
            return None;
        }
        header.names.clone_from(&names);
        let roles: Vec<_> = names.iter().map(|name| Role::of(name)).collect();
        let holds_addresses = |column: usize| {
            rows.iter().any(|row| row.get(column).is_some_and(|it| entry::resembles(it)))
        };
        if rows.is_empty() {
            // An error message such as "Invalid IP address" must not pass for an empty table.
            let is_table = separator.is_some() || roles.len() == 1;
            header.columns = names.into_iter().zip(roles).collect();
            return (is_table && header.names_address()).then_some(header);
        }
        let named = (0..roles.len()).find(|&at| roles[at].is_address() && holds_addresses(at));
        let fits = rows.iter().any(|row| row.len() == names.len());
        let is_header = match (named, separator) {
            (Some(_), Some(_)) => fits || !is_remark(line),
            (Some(_), None) => fits,
            (None, Some(_)) => fits && !is_remark(line) && (0..names.len()).any(holds_addresses),
            (None, None) => false,
        };

        // Beside a named address, other columns only matter if they look like its extent, or like
        // the address that the row is really about.
        let role = |(column, &role): (usize, &Role)| match named {
            Some(named)
                if role == Role::Unknown
                    && !gives_extents(&rows, named, column)
                    && !gives_subjects(&rows, named, (column, names[column])) =>
            {
                Role::Unrelated
            }
            _ => role,
        };
        if named.is_some() || roles.contains(&Role::Length) || roles.contains(&Role::Address) {
            header.columns =
                names.iter().copied().zip(roles.iter().enumerate().map(role)).collect();
        }
        is_header.then_some(header)
    }

    pub fn names_address(&self) -> bool {
        self.columns.iter().any(|(_, role)| role.is_address())
    }

    /// Files that were joined repeat their header.
    pub fn is(&self, line: &str) -> bool {
        entry::trim(line) == entry::trim(self.line)
    }

    /// Whether a line that starts with `;` is a row whose first cell is empty, and no comment.
    pub fn starts_empty(&self, line: &str) -> bool {
        self.separator == Some(';')
            && !self.line.starts_with(['#', '/'])
            && !self.line.starts_with("; ")
            && line.starts_with(';')
            && line.contains(|c| c != ';')
            && self.cells(line).len() == self.columns.len()
    }

    /// Whether the names apply to this line.
    pub fn describes(&self, line: &str) -> bool {
        if self.columns.len() < 2 {
            return false;
        }
        if let Some(separator) = self.separator {
            return line.contains(separator);
        }
        // Blanks also stand around a comment's `;` and within a range.
        let cells = self.cells(line);
        let continues = |pair: &[&str]| {
            entry::resembles(pair[0]) && (pair[1].starts_with(['/', '-', '–']) || pair[1] == "to")
        };
        cells.len() == self.columns.len() && !line.contains(';') && !cells.windows(2).any(continues)
    }

    /// A row's cells by their columns' names.
    pub fn fields<'l>(&self, line: &'l str) -> Vec<(&'a str, &'l str)> {
        self.names.iter().copied().zip(self.cells(line)).collect()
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

/// Whether a cell is a number or a faulty address, and so no column's name.
fn is_data(cell: &str) -> bool {
    cell.starts_with(|c: char| c.is_ascii_digit())
        || cell.contains("::")
        || (cell.contains('.') && cell.contains(|c: char| c.is_ascii_digit()))
}

/// Whether in most rows a column could be the length, mask or end of the address in another.
fn gives_extents(rows: &[Vec<&str>], addresses: usize, column: usize) -> bool {
    let gives_extent = |row: &&Vec<&str>| {
        let address = row.get(addresses).and_then(|cell| entry::parse(cell).ok());
        address.zip(row.get(column)).is_some_and(|(it, cell)| record::suggests_extent(it, cell))
    };
    2 * rows.iter().filter(gives_extent).count() > rows.len()
}

/// Whether in most rows a column has an address within the network in another.
fn gives_subjects(rows: &[Vec<&str>], networks: usize, (column, name): (usize, &str)) -> bool {
    let gives_subject = |row: &&Vec<&str>| {
        let network = row.get(networks).and_then(|cell| entry::parse(cell).ok());
        network
            .zip(row.get(column))
            .and_then(|(it, cell)| record::subject_in(it, name, cell))
            .is_some()
    };
    2 * rows.iter().filter(gives_subject).count() > rows.len()
}
