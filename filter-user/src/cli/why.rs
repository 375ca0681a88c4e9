//! `floodwall why`.

use std::net::IpAddr;

use anyhow::Result;
use filter_common::{
    protocol::{ICMP, ICMPV6, TCP, UDP},
    verdict::{Reason, Verdict},
};

use super::{
    args::Why,
    ask,
    output::{self, Output},
    reasons, times, usage,
};
use crate::{
    control::Request,
    explain::{Explanation, Listing, Question, RuleVerdict, Ruling, SampledDrop},
    home::Home,
    policy::{Pattern, Protocol, canonical},
    text::{abridged, counted, printable, quoted},
};

/// The JSON has all.
const SHOWN_CASES: usize = 12;

pub fn run(home: &Home, arguments: Why, output: Output) -> Result<()> {
    let Why { address, protocol, port, source_port, to, ttl, hostname, .. } = arguments;
    let Why { length, tcp_flags, icmp_type, fragment, payload, .. } = arguments;
    let implied = tcp_flags.map(|_| Protocol::Number(TCP)).or(icmp_type.map(|_| Protocol::Icmp));
    let protocol = protocol.or(implied);
    let has_ports = port.or(source_port).is_some();
    let complaint = match protocol {
        Some(other) if tcp_flags.is_some() && !other.matches(TCP) => {
            Some(format!("protocol {other} has no flags"))
        }
        Some(other) if icmp_type.is_some() && !other.matches(ICMP) && !other.matches(ICMPV6) => {
            Some(format!("protocol {other} has no types"))
        }
        None | Some(Protocol::Number(TCP)) => None,
        Some(other) if hostname.is_some() => Some(format!("only tcp has hostnames, not {other}")),
        Some(Protocol::Number(UDP)) => None,
        Some(other) => has_ports.then(|| format!("protocol {other} has no ports")),
    };
    if let Some(complaint) = complaint {
        return Err(usage::conflict("why", &complaint).into());
    }
    // Clients may send what no pattern could be.
    let hostname = hostname
        .map(|it| it.parse::<Pattern>().map_or_else(|_| canonical(&it), |it| it.to_string()));
    let payload = payload.map(|it| it.0).unwrap_or_default();
    let question = Question {
        address,
        interface: arguments.interface.map(|it| it.to_string()),
        protocol,
        port,
        source_port,
        to,
        ttl,
        length,
        tcp_flags,
        icmp_type,
        fragment,
        payload,
        hostname,
    };
    let explanation: Explanation = ask(home, &Request::Why(question))?;
    output.show(&explanation, || describe(&explanation))
}

fn describe(explanation: &Explanation) -> String {
    let Explanation {
        address,
        hostname,
        ruling,
        proxy,
        whereabouts,
        listings,
        cases,
        connections,
        services,
        sampled_drops,
    } = explanation;
    let who = address.iter().map(IpAddr::to_string).chain(hostname.as_deref().map(quoted));
    let reason = ruling.reason.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
    let verdict = ruling.verdict.replace('_', " ");
    let who = who.collect::<Vec<_>>().join(" for ");
    let headline = format!("{who}: {verdict}{reason}: {}", ruling.because);
    let mut lines = Vec::new();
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
    lines.extend(Some(("from", whereabouts.to_string())).filter(|it| !it.1.is_empty()));
    lines.extend(services.iter().take(SHOWN_CASES).map(|it| ("service", it.summary.clone())));
    lines.extend(listings.iter().map(|it| ("listed", listing(it))));
    lines.extend(connections.iter().filter(|it| it.open > 0 || it.per_second > 0.0).map(|it| {
        let open = counted(it.open as usize, "connection", "connections");
        ("holds", format!("{open} open, and opens about {} a second", abridged(it.per_second)))
    }));
    lines.extend(sampled_drops.iter().map(|it| ("seen", sampled(it))));
    lines.extend(
        sampled_drops.is_empty().then(|| ("seen", "no drop among the recent samples".to_owned())),
    );

    lines.extend(rules(cases, ruling));
    format!("{}\n{}", printable(&headline), output::labelled(&lines))
}

fn rules(cases: &[RuleVerdict], overall: &Ruling) -> Vec<(&'static str, String)> {
    let refuses = |case: &RuleVerdict| !case.ruling.undo.is_empty();
    // Under a block, rules that would pass read like a contradiction.
    let is_blocked = overall.reason.as_deref() == Some(Reason::BlockList.name());
    let mut shown: Vec<_> =
        cases.iter().filter(|case| !is_blocked || refuses(case)).enumerate().collect();
    let (count, mut lines) = (shown.len(), Vec::new());
    // Those that refuse are the ones to keep.
    shown.sort_by_key(|it| !refuses(it.1));
    shown.truncate(SHOWN_CASES);
    shown.sort_by_key(|it| it.0);
    for (_, RuleVerdict { packets, ruling, buckets }) in &shown {
        lines.push((
            "rule",
            format!("{packets}: {}: {}", ruling.verdict.replace('_', " "), ruling.because),
        ));
        for bucket in buckets {
            let state = match (bucket.refuses, bucket.tokens >= 1.0) {
                (false, _) => "",
                (true, false) => ", refusing",
                // What is left may be kept for senders of a higher rank.
                (true, true) => ", but refusing this sender",
            };
            lines.push((
                "  limit",
                format!(
                    "{} {}: {:.0} left{state}",
                    bucket.name,
                    bucket.limit,
                    bucket.tokens.floor()
                ),
            ));
        }
    }
    if count > shown.len() {
        let more = counted(count - shown.len(), "more rule", "more rules");
        lines.push(("rule", format!("and {more}; add --protocol and --port")));
    }
    lines
}

fn listing(Listing { list, address, feed, tag, origin, expires_at, comment }: &Listing) -> String {
    let holder = match (feed, tag) {
        (Some(feed), _) => format!("feed {}", quoted(feed)),
        (None, Some(tag)) => format!("tag {}", quoted(tag)),
        (None, None) => "the policy".to_owned(),
    };
    let parts = [
        Some(address.map_or(list.to_string(), |range| format!("{list} {range}"))),
        Some(format!("from {holder}")),
        origin.as_ref().map(|host| format!("shared by {}", quoted(host))),
        expires_at.as_ref().map(|time| format!("until {}", times::deadline(time))),
        comment.as_deref().map(quoted),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn sampled(drop: &SampledDrop) -> String {
    format!(
        "{} ago, {} at {}, in {}: {}",
        times::span(drop.seconds_ago),
        drop.verdict.replace('_', " "),
        drop.service,
        counted(drop.samples as usize, "sample", "samples"),
        reasons::describe(&drop.reason, drop.rule.as_deref())
    )
}
