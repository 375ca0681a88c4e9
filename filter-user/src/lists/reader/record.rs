//! Finds the entry among named fields: a row under a header, or a JSON object.

use std::{borrow::Cow, net::IpAddr};

use super::{
    entry::{self, Parsed},
    names::Role,
};
use crate::{range::AddressRange, text::quoted};

pub struct Field<'a> {
    pub name: Cow<'a, str>,
    pub role: Role,
    pub value: Cow<'a, str>,
}

/// At most one entry of each family.
#[derive(Default)]
pub struct Record {
    pub entries: [Option<AddressRange>; 2],
    /// Whether the fields that gave them are named as addresses.
    pub named: bool,
}

pub fn read(fields: &[Field]) -> Result<Record, String> {
    let filled = |roles: &[Role]| {
        fields.iter().find(|it| roles.contains(&it.role) && entry::resembles(&it.value))
    };
    let mut record = Record { named: true, ..Record::default() };
    let mut sources: [Option<&Field>; 2] = [None; 2];
    let mut add = |field, range: AddressRange| {
        let family = range.family() as usize;
        match (sources[family].replace(field), record.entries[family].replace(range)) {
            (Some(other), Some(known)) if known != range => Err(ambiguous(other, field)),
            _ => Ok(()),
        }
    };

    let edges = filled(&[Role::First, Role::From]).zip(filled(&[Role::Last]));
    if let Some((first, last)) = edges {
        add(first, range(first, last)?)?;
    }
    // An empty address field must not promote the reporter's address to the entry.
    let has_named = edges.is_some()
        || fields
            .iter()
            .any(|it| it.role.is_address() && (it.value.is_empty() || entry::resembles(&it.value)));
    for field in fields.iter().filter(|it| entry::resembles(&it.value)) {
        let is_entry = match field.role {
            Role::Address => true,
            Role::First | Role::Last => edges.is_none(),
            Role::From | Role::Unknown => !has_named,
            Role::Length | Role::Count | Role::Unrelated => false,
        };
        if is_entry {
            add(field, sized(field, fields)?)?;
        }
    }
    record.named = has_named;
    Ok(record)
}

fn range(first: &Field, last: &Field) -> Parsed {
    let range = entry::parse(&format!("{}-{}", first.value, last.value))?;
    let could_be_a_flow = first.name.eq_ignore_ascii_case("from")
        && !entry::has_network_edges(range)
        && !entry::is_local(range);
    if could_be_a_flow { Err(ambiguous(first, last)) } else { Ok(range) }
}

/// Reads a field's address, with the size that another field gives it.
fn sized(field: &Field, fields: &[Field]) -> Parsed {
    let address = entry::parse(&field.value)?;
    if !entry::is_single(address) || field.value.contains('/') {
        return Ok(address);
    }
    let unclear = |size: &Field| {
        format!(
            "it is unclear whether {} {} is the size of {address}; write a prefix like \
             192.0.2.0/24, or rename the field",
            quoted(&size.name),
            quoted(&size.value)
        )
    };
    for other in fields {
        match (other.role, other.value.trim_start_matches('/').parse::<u64>()) {
            (Role::Length | Role::Address, Ok(length))
                if other.role == Role::Length || length <= 128 =>
            {
                return entry::prefix_at(address, length).ok_or_else(|| unclear(other));
            }
            (Role::Length, _) if !other.value.is_empty() => {
                let mask = entry::parse(&other.value).ok();
                return mask
                    .and_then(|it| entry::masked(address, it))
                    .ok_or_else(|| unclear(other));
            }
            _ => {}
        }
    }
    let count = fields.iter().find(|it| it.role == Role::Count);
    match (field.role, count.and_then(|it| Some((it, it.value.parse::<u64>().ok()?)))) {
        (Role::First, Some((size, count))) => counted(address, count).ok_or_else(|| unclear(size)),
        (Role::First | Role::Last, _) => {
            Err(format!("{} is one end of a range; give both ends", quoted(&field.name)))
        }
        (_, Some((size, count))) if entry::suggests_count(address, count) => Err(unclear(size)),
        _ => Ok(address),
    }
}

/// In IPv6, such a number is as often a prefix length.
fn counted(first: AddressRange, count: u64) -> Option<AddressRange> {
    let IpAddr::V4(first) = first.first() else { return None };
    let last = first.to_bits().checked_add(count.checked_sub(1)?.try_into().ok()?)?;
    AddressRange::new(first.into(), IpAddr::V4(last.into()))
}

fn ambiguous(one: &Field, other: &Field) -> String {
    format!(
        "{} and {} both hold addresses, and either could be the entry; keep one, or name them \
         `start` and `end` if they are a range",
        quoted(&one.name),
        quoted(&other.name)
    )
}
