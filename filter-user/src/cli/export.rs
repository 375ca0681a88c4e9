//! `block list --format`, which writes a list for another program.

use std::{
    io::{self, BufWriter, Write},
    net::IpAddr,
};

use anyhow::Result;
use clap::ValueEnum;
use ipnet::{IpSubnets, Ipv4Subnets, Ipv6Subnets};

use super::{ask, output::Output, usage};
use crate::{
    control::{Export, Request},
    home::Home,
    lists::List,
    range::AddressRange,
};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Format {
    /// An address or a prefix on each line
    Plain,
    /// `deny` or `allow` directives, for `include`
    Nginx,
    /// A file of patterns, for `src -f FILE`
    Haproxy,
}

pub fn show(home: &Home, export: Export, format: Format, output: Output) -> Result<()> {
    let list = export.list;
    if output.json {
        return Err(usage::conflict(list.name(), "give either --json or --format").into());
    }
    let ranges: Vec<AddressRange> = ask(home, &Request::Export(export))?;
    let (before, after) = match (format, list) {
        (Format::Nginx, List::Block) => ("deny ", ";"),
        (Format::Nginx, List::Allow) => ("allow ", ";"),
        (Format::Plain | Format::Haproxy, _) => ("", ""),
    };
    let mut out = BufWriter::new(io::stdout().lock());
    for prefix in ranges.into_iter().flat_map(prefixes) {
        writeln!(out, "{before}{prefix}{after}")?;
    }
    Ok(out.flush()?)
}

/// Neither program reads `a-b`.
fn prefixes(range: AddressRange) -> impl Iterator<Item = AddressRange> {
    let subnets: Option<IpSubnets> = match (range.first(), range.last()) {
        (IpAddr::V4(first), IpAddr::V4(last)) => Some(Ipv4Subnets::new(first, last, 0).into()),
        (IpAddr::V6(first), IpAddr::V6(last)) => Some(Ipv6Subnets::new(first, last, 0).into()),
        _ => None,
    };
    subnets.into_iter().flatten().filter_map(|it| AddressRange::new(it.network(), it.broadcast()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_split_into_the_fewest_prefixes_up_to_the_last_address() {
        for (range, expected) in [
            ("192.0.2.1-192.0.2.8", "192.0.2.1 192.0.2.2/31 192.0.2.4/30 192.0.2.8"),
            ("255.255.255.253-255.255.255.255", "255.255.255.253 255.255.255.254/31"),
            ("0.0.0.0/0", "0.0.0.0/0"),
            ("::/0", "::/0"),
        ] {
            let all: Vec<_> = prefixes(range.parse().unwrap()).map(|it| it.to_string()).collect();
            assert_eq!(all.join(" "), expected);
        }
    }
}
