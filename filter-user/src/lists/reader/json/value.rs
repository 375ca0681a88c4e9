//! The glue to serde: hands arrays and objects to the [`Walker`], and returns the rest as text.

use std::{borrow::Cow, fmt};

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{super::select::Held, walk::Walker};
use crate::range::AddressRange;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inside {
    Nothing,
    Array,
    Object,
    /// The value of a key that is an entry.
    Entry(AddressRange),
}

/// Where a value stands.
pub struct Parent<'p> {
    /// The field that holds it, or holds its array.
    pub name: &'p str,
    /// Belongs to the object with that field.
    pub held: &'p mut Held,
    pub inside: Inside,
}

pub struct Value<'p, 'a> {
    pub walker: &'p mut Walker<'a>,
    pub parent: Parent<'p>,
}

impl<'a> DeserializeSeed<'a> for Value<'_, 'a> {
    /// `None` for an array or an object.
    type Value = Option<Cow<'a, str>>;

    fn deserialize<D: Deserializer<'a>>(self, from: D) -> Result<Self::Value, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Value<'_, 'a> {
    type Value = Option<Cow<'a, str>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Self::Value, E> {
        self.walker.locate(text);
        Ok(Some(text.trim().into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Some(text.trim().to_owned().into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(Some(number.to_string().into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Some(number.to_string().into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
        Ok(Some(number.to_string().into()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Some(if value { "true" } else { "false" }.into()))
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Some("".into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, items: A) -> Result<Self::Value, A::Error> {
        self.walker.array(items, self.parent).map(|()| None)
    }

    fn visit_map<A: MapAccess<'a>>(self, map: A) -> Result<Self::Value, A::Error> {
        self.walker.object(map, self.parent.inside).map(|()| None)
    }
}
