//! `floodwall why`.

use std::net::IpAddr;

use anyhow::Result;
use clap::{Args, CommandFactory, error::ErrorKind};
use filter_common::{
    protocol::{TCP, UDP},
    verdict::Verdict,
};

use super::{args::Cli, output::Output};
use crate::{
    control::{Request, client},
    explain::{Case, Explanation, Listing, Question, SampledDrop},
    home::Home,
    policy::{Pattern, Protocol, canonical},
    range::AddressRange,
    text::{counted, printable, quoted},
};

/// The JSON has all.
const SHOWN_CASES: usize = 12;

#[derive(Debug, Args)]
pub struct Arguments {
    /// The sender
    #[arg(value_name = "ADDR", value_parser = first_address, required_unless_present = "hostname")]
    address: Option<IpAddr>,
    /// tcp, udp, icmp or a number [default: any]
    #[arg(long, value_name = "P")]
    protocol: Option<Protocol>,
    /// The destination port [default: any, or with --hostname that of TLS]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// The sender's port [default: any]
    #[arg(long, value_name = "N")]
    source_port: Option<u16>,
    /// The destination address [default: any]
    #[arg(long, value_name = "ADDR")]
    to: Option<IpAddr>,
    /// The server name in its TLS hello; "" for a hello with none
    #[arg(long, value_name = "NAME")]
    hostname: Option<String>,
}

/// `top` and `ban list` show an IPv6 source as its prefix.
fn first_address(text: &str) -> Result<IpAddr, String> {
    text.parse().map(AddressRange::first)
}

pub fn run(home: &Home, arguments: Arguments, output: Output) -> Result<()> {
    let Arguments { address, protocol, port, source_port, to, hostname } = arguments;
    let has_ports = port.or(source_port).is_some();
    let complaint = match protocol {
        None | Some(Protocol::Number(TCP)) => None,
        Some(other) if hostname.is_some() => Some(format!("only tcp has hostnames, not {other}")),
        Some(Protocol::Number(UDP)) => None,
        Some(other) => has_ports.then(|| format!("protocol {other} has no ports")),
    };
    if let Some(complaint) = complaint {
        Cli::command().error(ErrorKind::ArgumentConflict, complaint).exit();
    }
    // Clients may send what no pattern could be.
    let hostname = hostname
        .map(|it| it.parse::<Pattern>().map_or_else(|_| canonical(&it), |it| it.to_string()));
    let question = Question { address, protocol, port, source_port, to, hostname };
    let explanation: Explanation = client::call(home, &Request::Why(question))?;
    output.show(&explanation, || describe(&explanation))
}

fn describe(explanation: &Explanation) -> String {
    let Explanation { address, hostname, ruling, proxy, listings, cases, sampled_drops } =
        explanation;
    let who = address.iter().map(IpAddr::to_string).chain(hostname.as_deref().map(quoted));
    let reason = ruling.reason.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
    let verdict = ruling.verdict.replace('_', " ");
    let mut lines = vec![(
        "",
        format!("{}: {verdict}{reason}: {}", who.collect::<Vec<_>>().join(" for "), ruling.because),
    )];
    // A bucket that a flood keeps empty still has a token now and then.
    if ruling.verdict == Verdict::Passed.name()
        && sampled_drops.first().is_some_and(|it| it.seconds_ago < 5)
    {
        lines.push(("but", "some of its packets were refused a moment ago".to_owned()));
    }
    lines.extend(ruling.undo.iter().map(|command| ("undo", command.clone())));
    lines.extend(
        proxy.then(|| {
            ("proxy", "it is never blocked or banned, and meets only the totals".to_owned())
        }),
    );
    lines.extend(listings.iter().map(|it| ("listed", listing(it))));
    lines.extend(sampled_drops.iter().map(|it| ("seen", sampled(it))));
    lines.extend(
        sampled_drops.is_empty().then(|| ("seen", "no drop among the recent samples".to_owned())),
    );

    // Those that refuse are the ones to keep.
    let mut shown: Vec<_> = cases.iter().enumerate().collect();
    shown.sort_by_key(|it| it.1.ruling.undo.is_empty());
    shown.truncate(SHOWN_CASES);
    shown.sort_by_key(|it| it.0);
    for (_, Case { packets, ruling, buckets }) in &shown {
        lines.push((
            "rule",
            format!("{packets}: {}: {}", ruling.verdict.replace('_', " "), ruling.because),
        ));
        for bucket in buckets {
            let state = if bucket.refuses { ", refusing" } else { "" };
            lines.push((
                "  bucket",
                format!(
                    "{} {}: {:.0} left{state}",
                    bucket.name,
                    bucket.limit,
                    bucket.tokens.floor()
                ),
            ));
        }
    }
    if cases.len() > shown.len() {
        let more = counted(cases.len() - shown.len(), "more rule", "more rules");
        lines.push(("rule", format!("and {more}; add --protocol and --port")));
    }
    let line = |(label, text): &(&str, String)| match *label {
        "" => format!("{}\n", printable(text)),
        _ => format!("{label:<9} {}\n", printable(text)),
    };
    lines.iter().map(line).collect()
}

fn listing(Listing { list, address, origin, expires_at, comment }: &Listing) -> String {
    let parts = [
        Some(address.map_or(list.to_string(), |range| format!("{list} {range}"))),
        Some(format!("from {origin}")),
        expires_at.as_ref().map(|time| format!("until {time}")),
        comment.as_deref().map(quoted),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn sampled(drop: &SampledDrop) -> String {
    let rule = drop.rule.as_ref().map(|it| format!(" of {}", quoted(it))).unwrap_or_default();
    format!(
        "{} s ago, {}: {}{rule}, {} ({})",
        drop.seconds_ago,
        drop.verdict.replace('_', " "),
        drop.reason,
        drop.service,
        counted(drop.samples as usize, "sample", "samples")
    )
}
