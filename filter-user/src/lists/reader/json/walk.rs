//! Streams through JSON and picks out its entries, without building a tree.

use anyhow::{Result, ensure};
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess};

use super::{
    super::{
        Reading, Select, entry,
        marks::{self, Mark},
        names::{self, Role},
        record::{self, Field},
        select::{Held, Selector},
        tally::MAX_REPORTED,
    },
    found::Found,
    value::{Inside, Parent, Value},
};
use crate::{range::AddressRange, text::quoted};

const MAX_DEPTH: usize = 64;
/// An object with more fields that could be its entry is ambiguous whatever the rest are.
const MAX_FIELDS: usize = 64;
/// An object that holds more entries is a list, and no record of one address.
const MAX_RECORD_ENTRIES: usize = 16;
/// How many field names keep their role at hand.
const MAX_KNOWN_NAMES: usize = 32;

pub struct Walker<'a> {
    text: &'a str,
    found: Found<'a>,
    depth: usize,
    /// Where in the text the latest string without escapes is. The parser tells no positions.
    offset: usize,
    roles: Vec<(String, Role)>,
    /// The fields of the open objects that may bear on their entries.
    fields: Vec<Field<'a>>,
    has_values: bool,
    has_empty_array: bool,
}

impl<'a> Walker<'a> {
    pub fn new(text: &'a str, select: &'a Select) -> Result<Self> {
        Ok(Self {
            text,
            found: Found::new(Selector::new(select)?),
            depth: 0,
            offset: 0,
            roles: Vec::new(),
            fields: Vec::new(),
            has_values: false,
            has_empty_array: false,
        })
    }

    /// Reads the values in a part of the text: all, or on an error none.
    pub fn read(&mut self, json: &'a str) -> serde_json::Result<()> {
        let start = self.found.count();
        self.locate(json);
        let mut parser = serde_json::Deserializer::from_str(json);
        let mut values = 0;
        let result = loop {
            let parent = Parent { name: "", held: &mut Held::default(), inside: Inside::Nothing };
            match (Value { walker: self, parent }).deserialize(&mut parser) {
                Ok(Some(text)) => self.take(&text, false),
                Ok(None) => {}
                // Asking for the end costs a search for its line, so that is done only once.
                Err(error) if error.is_eof() && self.depth == 0 && json.ends_with(['}', ']']) => {
                    break Ok(());
                }
                Err(error) => break Err(error),
            }
            values += 1;
            if values == 1 && parser.end().is_ok() {
                break Ok(());
            }
        };
        if result.is_err() {
            self.found.truncate(start);
            self.fields.clear();
            self.depth = 0;
        }
        result
    }

    pub fn skip(&mut self, offset: usize, error: String) -> Result<()> {
        self.found.tally.skip(offset, error);
        self.found.tally.check_limits()
    }

    pub fn finish(self) -> Result<Reading> {
        let may_be_empty = self.has_empty_array || !self.has_values;
        let reading = self.found.finish(self.text)?;
        ensure!(
            may_be_empty || !reading.ranges.is_empty() || reading.skipped > 0,
            "its JSON holds no address, and may be an error message: {}",
            quoted(self.text.trim())
        );
        Ok(reading)
    }

    pub fn locate(&mut self, part: &'a str) {
        self.offset = part.as_ptr().addr() - self.text.as_ptr().addr();
    }

    fn role(&mut self, name: &str) -> Role {
        if let Some(&(_, role)) = self.roles.iter().find(|(known, _)| known == name) {
            return role;
        }
        let role = Role::of(name);
        if self.roles.len() < MAX_KNOWN_NAMES {
            self.roles.push((name.to_owned(), role));
        }
        role
    }

    /// Takes text that should be an entry.
    fn take(&mut self, text: &str, named: bool) {
        match entry::parse(text) {
            Ok(range) => self.found.push(range, named),
            Err(error) => self.report(error),
        }
    }

    fn report(&mut self, error: String) {
        self.found.tally.skip(self.offset, error);
    }

    fn descend<E: Error>(&mut self) -> Result<(), E> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(E::custom(format!("its JSON nests deeper than {MAX_DEPTH}; flatten it")));
        }
        Ok(())
    }

    pub fn array<A: SeqAccess<'a>>(
        &mut self,
        mut items: A,
        parent: Parent,
    ) -> Result<(), A::Error> {
        self.descend()?;
        let Parent { name, held, inside } = parent;
        let (start, role) = (self.found.count(), self.role(name));
        let (mut length, mut addresses, mut first_number) = (0, 0, None);
        // Other text is a fault only if this turns out to be a list of addresses.
        let (mut strays, mut stray_count) = (Vec::new(), 0);
        while let Some(item) = items.next_element_seed(Value {
            walker: self,
            parent: Parent { name, held, inside: Inside::Array },
        })? {
            length += 1;
            if let Some(text) = item {
                self.has_values = true;
                self.found.selector.see(name, &text, held);
                if entry::resembles(&text) && role != Role::Unrelated {
                    addresses += 1;
                    self.take(&text, role.is_address());
                } else if !text.is_empty() {
                    first_number = first_number.or_else(|| text.parse::<u64>().ok());
                    stray_count += 1;
                    if strays.len() < MAX_REPORTED {
                        strays.push((self.offset, text));
                    }
                }
            }
            self.found.tally.check_limits().map_err(A::Error::custom)?;
        }
        self.has_empty_array |= length == 0;
        if (length, addresses) == (2, 2) && names::letters(name).ends_with("range") {
            self.join_ends(start);
        } else if inside == Inside::Array && addresses > 0 {
            self.check_row(start, first_number);
        } else if addresses > 0 {
            self.found.tally.skip_unreported(stray_count - strays.len());
            for (offset, text) in strays {
                self.offset = offset;
                self.take(&text, role.is_address());
            }
        }
        self.found.note_listed(start);
        self.depth -= 1;
        Ok(())
    }

    /// Reads `"range": ["192.0.2.1", "192.0.2.9"]`, as nftables writes it.
    fn join_ends(&mut self, start: usize) {
        if let [first, last] = self.found.tally.ranges[start..]
            && first.is_single()
            && last.is_single()
        {
            self.found.truncate(start);
            self.take(&format!("{first}-{last}"), true);
        }
    }

    /// An array within an array may be a table's row, which has no names to explain it.
    fn check_row(&mut self, start: usize, number: Option<u64>) {
        let unclear = match self.found.tally.ranges[start..] {
            [one, other] => entry::between(one, other).or(entry::masked(one, other)).is_some(),
            [one] => one.is_single() && number.is_some_and(|it| entry::suggests_length(one, it)),
            _ => false,
        };
        if unclear {
            let first = self.found.tally.ranges[start];
            self.found.truncate(start);
            self.report(format!(
                "the array with {first} may be one network or separate values; write a range as \
                 \"a-b\", or use one flat array"
            ));
        }
    }

    pub fn object<A: MapAccess<'a>>(&mut self, mut map: A, inside: Inside) -> Result<(), A::Error> {
        self.descend()?;
        let (start, total, first_field) = (self.found.count(), self.found.total, self.fields.len());
        let (mut held, mut mark, mut offset) = (Held::default(), None, None);
        while let Some(name) = map.next_key_seed(Value {
            walker: self,
            parent: Parent { name: "", held: &mut held, inside: Inside::Nothing },
        })? {
            let name = name.unwrap_or_default();
            let before = self.found.count();
            let is_entry = entry::resembles(&name);
            if is_entry {
                self.take(&name, true);
                self.found.note_listed(before);
            }
            let key = self.found.tally.ranges.get(before).copied();
            let inside = key.map_or(Inside::Object, Inside::Entry);
            let parent = Parent { name: &name, held: &mut held, inside };
            match map.next_value_seed(Value { walker: self, parent })? {
                Some(value) if is_entry && entry::resembles(&value) => {
                    self.found.truncate(before);
                    self.report(format!(
                        "{} maps one address to another; write a range as \"a-b\"",
                        quoted(&name)
                    ));
                }
                Some(value) if is_entry => {
                    let is_off = names::is_one_of(&value, &["false"]);
                    self.found.mark(before, Mark::of_value(&value).or(is_off.then_some(Mark::Off)));
                }
                Some(value) => {
                    self.has_values = true;
                    self.found.selector.see(&name, &value, &mut held);
                    mark = Mark::strongest([mark, Mark::of_field(&name, &value)]);
                    let (role, is_address) = (self.role(&name), entry::resembles(&value));
                    if is_address && !role.is_address() {
                        // As in `{"allow": "192.0.2.7"}`.
                        mark = Mark::strongest([mark, names::group(&name).map(Mark::For)]);
                    }
                    let matters = is_address || !matches!(role, Role::Unknown | Role::Unrelated);
                    if matters && self.fields.len() - first_field < MAX_FIELDS {
                        offset = offset
                            .or(Some(self.offset).filter(|_| is_address || role.is_address()));
                        self.fields.push(Field { name, role, value });
                    }
                }
                None if self.found.count() > before && !is_entry => self.close_group(before, &name),
                None => {}
            }
            self.found.tally.check_limits().map_err(A::Error::custom)?;
        }
        self.offset = offset.unwrap_or(self.offset);
        self.close_record(start, first_field, inside, self.found.total > total);
        // An address that is a key is described by the object that is its value.
        let start = start - usize::from(matches!(inside, Inside::Entry(_)));
        self.found.mark(start, mark);
        self.found.select(start, &held);
        self.depth -= 1;
        Ok(())
    }

    /// Heeds the name of an array or object that holds the entries from `start` on.
    fn close_group(&mut self, start: usize, name: &str) {
        // The last two are the rules of nftables, and its elements that have a port.
        let fault = match Mark::of_group(name) {
            Some(Mark::Off) => marks::switched_off(name),
            _ if ["expr", "concat"].contains(&name) => marks::firewall_rule(name),
            mark => return self.found.mark(start, mark),
        };
        self.found.truncate(start);
        self.report(fault);
    }

    /// Adds an object's own entry, given that those from `start` on lie deeper within it.
    fn close_record(&mut self, start: usize, first_field: usize, inside: Inside, has_deeper: bool) {
        let fields = &self.fields[first_field..];
        let is_listed = matches!(inside, Inside::Array | Inside::Nothing);
        let mut subject = None;
        let record = record::read(fields).and_then(|record| {
            let promised =
                fields.iter().find(|it| it.role == Role::Address && !it.value.is_empty());
            match (record.entries.iter().flatten().next(), promised) {
                (None, Some(field)) if !has_deeper && is_listed => {
                    entry::parse(&field.value).map(|_| record)
                }
                (Some(&own), _) if has_deeper && !record.named => {
                    subject = Some(own).filter(|&it| it.is_single());
                    Err(format!(
                        "{own} stands beside a list, and may only describe it; move it into the \
                         list if it is an entry"
                    ))
                }
                _ => Ok(record),
            }
        });
        self.fields.truncate(first_field);
        match record {
            Ok(record) => {
                for &own in record.entries.iter().flatten() {
                    self.drop_details(start, own);
                }
                record
                    .entries
                    .into_iter()
                    .flatten()
                    .for_each(|it| self.found.push(it, record.named));
            }
            Err(error) => self.report(error),
        }
        if let Inside::Entry(own) = inside {
            self.drop_details(start, own);
        } else if has_deeper
            && self.found.count() - start <= MAX_RECORD_ENTRIES
            && let Some(address) = subject.or_else(|| self.found.lone_address(start))
            && self.found.retain(start, |range, _| !entry::surrounds(range, address)) > 0
        {
            self.report(record::only_its_network(address));
        }
    }

    /// Below an entry, its network or its reporter is no further entry.
    fn drop_details(&mut self, start: usize, own: AddressRange) {
        self.found.retain(start, |range, _| range != own);
        if self.found.retain(start, |range, it| it.named && !entry::surrounds(range, own)) > 0 {
            self.report(format!(
                "the addresses within the record of {own} may only describe it; give them records \
                 of their own if they are entries"
            ));
        }
    }
}
