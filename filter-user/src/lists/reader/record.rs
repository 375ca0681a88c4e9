//! Finds the entry among named fields: a row under a header, or a JSON object.

use std::{borrow::Cow, net::IpAddr};

use super::{
    entry::{self, Parsed},
    names::{self, Role},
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
    let unnamed = fields.iter().filter(|it| matches!(it.role, Role::From | Role::Unknown));
    for field in unnamed.filter(|_| has_named) {
        let mut entries = record.entries.into_iter().flatten();
        if let Some(address) = entries.find_map(|it| subject_in(it, &field.name, &field.value)) {
            return Err(only_its_network(address));
        }
    }
    record.named = has_named;
    Ok(record)
}

/// The address in a field, if a record could be about it, and only mention the network around it.
pub fn subject_in(network: AddressRange, name: &str, value: &str) -> Option<AddressRange> {
    const DETAILS: [&str; 5] = ["gateway", "router", "reporter", "example", "sample"];
    let address = entry::resembles(value).then(|| entry::parse(value).ok())??;
    let is_inside = address.is_single()
        && entry::surrounds(network, address)
        && ![network.first(), network.last()].contains(&address.first());
    let is_detail = || DETAILS.iter().any(|it| names::letters(name).contains(it));
    (is_inside && !is_detail()).then_some(address)
}

pub fn only_its_network(address: AddressRange) -> String {
    format!(
        "the record of {address} also has a network around it, which may only describe it; keep \
         one of the two"
    )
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
    if !address.is_single() || field.value.contains('/') {
        return Ok(address);
    }
    let unclear = |size: &Field| {
        format!(
            "it is unclear whether {} {} is the size of {address}; write a prefix like \
             192.0.2.0/24, or name the field `length`, `end` or `score`",
            quoted(&size.name),
            quoted(&size.value)
        )
    };
    if let Some(size) = fields.iter().find(|it| it.value != field.value && gives_length(it)) {
        let prefix = match whole_number(&size.value) {
            Some(length) => entry::prefix_at(address, length),
            // A gap is harmless beside an address at which no network can start.
            None if size.value.is_empty() => Some(address).filter(|_| {
                !entry::suggests_length(address, u64::from(address.family().bits()) - 2)
            }),
            // Beside a host's address, a mask only describes its network.
            None => (entry::parse(&size.value).ok())
                .and_then(|mask| entry::masked(address, mask))
                .filter(|it| it.first() == address.first() || field.name.contains("net")),
        };
        return prefix.ok_or_else(|| unclear(size));
    }
    let mut others = fields.iter().filter(|it| matches!(it.role, Role::Unknown | Role::Address));
    if let Some(size) = others.find(|it| suggests_extent(address, &it.value)) {
        return Err(unclear(size));
    }
    let count = fields.iter().find(|it| it.role == Role::Count);
    match (field.role, count.and_then(|it| Some((it, whole_number(&it.value)?)))) {
        (Role::First, Some((size, count))) => counted(address, count).ok_or_else(|| unclear(size)),
        (Role::First | Role::Last, _) => {
            Err(format!("{} is one end of a range; give both ends", quoted(&field.name)))
        }
        (_, Some((size, count))) if entry::suggests_count(address, count) => Err(unclear(size)),
        _ => Ok(address),
    }
}

fn gives_length(field: &Field) -> bool {
    // These two names are used for a whole prefix and for its length alike.
    field.role == Role::Length
        || (names::is_one_of(&field.name, &["prefix", "cidr"]) && !entry::resembles(&field.value))
}

/// Spreadsheets may write 24 as `24.0`.
fn whole_number(text: &str) -> Option<u64> {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, ""));
    whole.trim_start_matches('/').parse().ok().filter(|_| fraction.bytes().all(|it| it == b'0'))
}

/// Whether a value could well be the length, the mask or the end of a network at `address`.
pub fn suggests_extent(address: AddressRange, value: &str) -> bool {
    if !entry::resembles(value) {
        return whole_number(value).is_some_and(|number| entry::suggests_length(address, number));
    }
    entry::parse(value).is_ok_and(|other| {
        entry::masked(address, other).is_some_and(|prefix| prefix != address)
            || entry::between(address, other).is_some_and(entry::has_network_edges)
    })
}

/// In IPv6, such a number is as often a prefix length.
pub fn counted(first: AddressRange, count: u64) -> Option<AddressRange> {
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
