//! The spellings of one entry, and what the numbers in addresses suggest.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use filter_common::address::Family;

use crate::range::{AddressRange, Span};

/// A range, or why the text is none.
pub type Parsed = Result<AddressRange, String>;

pub const DASHES: [char; 2] = ['-', '–'];

/// Joining two files leaves a byte order mark, and copying from a page a zero-width space.
pub fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}')
}

/// Takes off blanks and quotes.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c| is_blank(c) || matches!(c, '"' | '\'' | '“' | '”' | '‘' | '’'))
}

/// Whether the text starts like an address, be it a faulty one. Dates, times, host names and
/// MAC addresses do not.
pub fn resembles(text: &str) -> bool {
    const LONGEST_ADDRESS: usize = 45;
    let bytes = text.strip_prefix('[').unwrap_or(text).as_bytes();
    let run = |belongs: fn(&u8) -> bool| {
        let length = bytes.iter().take(LONGEST_ADDRESS).take_while(|byte| belongs(byte)).count();
        let goes_on = bytes.get(length).is_some_and(|it| it.is_ascii_alphanumeric() || belongs(it));
        if goes_on { &[] } else { &bytes[..length] }
    };
    let parts = |run: &[u8], between: u8| run.split(|&byte| byte == between).count();
    let dotted = run(|byte| byte.is_ascii_digit() || *byte == b'.');
    if parts(dotted, b'.') >= 4 {
        return dotted[0] != b'.';
    }
    let hex = run(|byte| byte.is_ascii_hexdigit() || b":.".contains(byte));
    hex.windows(2).any(|pair| pair == b"::") || parts(hex, b':') >= 7
}

/// Reads what [`AddressRange`] does, and the spellings that only lists use.
pub fn parse(text: &str) -> Parsed {
    text.parse().or_else(|error| {
        with_netmask(text).or_else(|| with_port(text)).or_else(|| padded_range(text)).ok_or(error)
    })
}

fn with_netmask(text: &str) -> Option<AddressRange> {
    let (network, mask) = text.split_once('/')?;
    let network: Ipv4Addr = network.trim().parse().ok()?;
    let mask = mask.trim().parse::<Ipv4Addr>().ok()?.to_bits();
    // A mask of nothing but zeros is everything to some tools, and one address to others.
    let length = mask.leading_ones();
    (length > 0 && length == mask.count_ones()).then(|| widen(IpAddr::V4(network).into(), length))
}

fn with_port(text: &str) -> Option<AddressRange> {
    Some(text.parse::<SocketAddr>().ok()?.ip().to_canonical().into())
}

/// Tables of ranges pad every number to three digits so that they sort, which rules out octal.
fn padded_range(text: &str) -> Option<AddressRange> {
    let address = |text: &str| {
        let octets = text.trim().split('.').map(|it| it.parse().ok().filter(|_| it.len() == 3));
        let octets: [u8; 4] = octets.take(5).collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(IpAddr::from(octets))
    };
    let (first, last) = text.split_once(DASHES)?;
    AddressRange::new(address(first)?, address(last)?)
}

/// Whether a range holds all of another, and more.
pub fn surrounds(outer: AddressRange, inner: AddressRange) -> bool {
    outer != inner && outer.overlaps(inner) && outer.span().covers(inner.span())
}

/// The prefix of this length around an address.
pub fn widen(address: AddressRange, length: u32) -> AddressRange {
    AddressRange::from_span(address.family(), Span::prefix(address.span().first, length))
}

/// The prefix of this length that starts at an address.
pub fn prefix_at(address: AddressRange, length: u64) -> Option<AddressRange> {
    let length = u32::try_from(length).ok().filter(|&it| it <= address.family().bits())?;
    Some(widen(address, length)).filter(|prefix| prefix.first() == address.first())
}

/// Applies a netmask or a wildcard mask of 8 bits or more. Shorter ones could be addresses.
pub fn masked(address: AddressRange, mask: AddressRange) -> Option<AddressRange> {
    let (IpAddr::V4(_), IpAddr::V4(bits)) = (address.first(), mask.first()) else { return None };
    let length =
        |bits: u32| Some(bits.count_ones()).filter(|&n| n >= 8 && n == bits.leading_ones());
    let wildcard = || prefix_at(address, length(!bits.to_bits())?.into());
    let netmask = length(bits.to_bits()).map(|length| widen(address, length));
    netmask.or_else(wildcard).filter(|_| address.is_single() && mask.is_single())
}

/// The range between two single addresses.
pub fn between(first: AddressRange, last: AddressRange) -> Option<AddressRange> {
    AddressRange::new(first.first(), last.last()).filter(|_| first.is_single() && last.is_single())
}

/// Whether a range starts and ends where networks do, as two unrelated addresses hardly would.
pub fn has_network_edges(range: AddressRange) -> bool {
    let Span { first, last } = range.span();
    let (subnet, smallest) = if range.family() == Family::V4 { (24, 29) } else { (64, 125) };
    let shared = (first ^ last).leading_zeros();
    (Span::prefix(first, subnet).first == first && Span::prefix(last, subnet).last == last)
        || (shared <= smallest && Span::prefix(first, shared) == range.span())
}

/// Whether a range starts or ends where a network does.
pub fn has_a_network_edge(range: AddressRange) -> bool {
    let Span { first, last } = range.span();
    let subnet = if range.family() == Family::V4 { 24 } else { 64 };
    Span::prefix(first, subnet).first == first || Span::prefix(last, subnet).last == last
}

/// Whether a range lies within what one site might hold.
pub fn is_local(range: AddressRange) -> bool {
    let Span { first, last } = range.span();
    (first ^ last).leading_zeros() >= if range.family() == Family::V4 { 16 } else { 48 }
}

/// Whether a number beside an address could well be its network's prefix length.
pub fn suggests_length(address: AddressRange, number: u64) -> bool {
    (8..u64::from(address.family().bits()) - 1).contains(&number)
        && prefix_at(address, number).is_some()
}

/// Whether a number beside an address could well be how many addresses start there.
pub fn suggests_count(address: AddressRange, number: u64) -> bool {
    number > 0 && number.is_multiple_of(256) && prefix_at(address, 24).is_some()
}
