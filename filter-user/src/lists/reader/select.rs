//! Applies a [`Select`] while records stream past, and explains one that matches nothing.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use super::Select;
use crate::text::quoted;

/// A bit for each selected field.
pub type Fields = u16;

/// How many existing names or values an error offers.
const MAX_EXAMPLES: usize = 12;

/// What one object has of the selected fields.
#[derive(Default)]
pub struct Held {
    pub present: Fields,
    pub matching: Fields,
}

struct Wanted<'a> {
    field: &'a str,
    /// Each value, and whether it has been seen.
    values: Vec<(&'a str, bool)>,
    examples: Examples,
}

pub struct Selector<'a> {
    wanted: Vec<Wanted<'a>>,
    /// The fields that were on or around some entry.
    applied: Fields,
    names: Examples,
}

impl<'a> Selector<'a> {
    pub fn new(select: &'a Select) -> Result<Self> {
        ensure!(
            select.0.len() <= Fields::BITS as usize,
            "`select` takes at most {} fields",
            Fields::BITS
        );
        let wanted = select.0.iter().map(|(field, values)| {
            ensure!(!values.is_empty(), "`select` has no value for {}; give one", quoted(field));
            let values = values.iter().map(|value| (value.as_str(), false)).collect();
            Ok(Wanted { field, values, examples: Examples::default() })
        });
        Ok(Self { wanted: wanted.collect::<Result<_>>()?, applied: 0, names: Examples::default() })
    }

    pub fn all(&self) -> Fields {
        !Fields::MAX.unbounded_shl(self.wanted.len() as u32)
    }

    /// Notes a value of an object's field.
    pub fn see(&mut self, name: &str, value: &str, held: &mut Held) {
        if !self.wanted.is_empty() {
            self.names.add(name);
        }
        for (bit, wanted) in self.wanted.iter_mut().enumerate() {
            if wanted.field.eq_ignore_ascii_case(name) {
                held.present |= 1 << bit;
                wanted.examples.add(value);
                for (_, seen) in
                    wanted.values.iter_mut().filter(|it| it.0.eq_ignore_ascii_case(value))
                {
                    *seen = true;
                    held.matching |= 1 << bit;
                }
            }
        }
    }

    /// Judges a row that has all its fields at hand.
    pub fn admits<'f>(&mut self, fields: impl IntoIterator<Item = (&'f str, &'f str)>) -> bool {
        let mut held = Held::default();
        if !self.wanted.is_empty() {
            fields.into_iter().for_each(|(name, value)| self.see(name, value, &mut held));
        }
        self.note_applied(held.present);
        held.matching == self.all()
    }

    pub fn note_applied(&mut self, fields: Fields) {
        self.applied |= fields;
    }

    /// A slip in a name must not pass for a short list.
    pub fn check(&self, kept: usize) -> Result<()> {
        ensure!(
            self.wanted.is_empty() || !self.names.0.is_empty(),
            "`select` picks records by their named fields, and these have none; add a header to the \
             file, or leave `select` out"
        );
        for (bit, Wanted { field, values, examples }) in self.wanted.iter().enumerate() {
            let field = quoted(field);
            if self.applied & (1 << bit) == 0 {
                bail!("no record with an address has the field {field}; {}", self.names.offer());
            }
            if let Some((value, _)) = values.iter().find(|(_, seen)| !seen) {
                bail!("no record has {field} = {}; {}", quoted(value), examples.offer());
            }
        }
        ensure!(
            kept > 0 || self.wanted.is_empty(),
            "no record with an address has all that `select` asks for; ask for less"
        );
        Ok(())
    }
}

#[derive(Default)]
struct Examples(BTreeSet<String>);

impl Examples {
    fn add(&mut self, text: &str) {
        if self.0.len() < MAX_EXAMPLES && !self.0.contains(text) {
            self.0.insert(text.to_owned());
        }
    }

    fn offer(&self) -> String {
        let examples: Vec<_> = self.0.iter().map(|it| quoted(it)).collect();
        format!("select one that exists, such as {}", examples.join(", "))
    }
}
