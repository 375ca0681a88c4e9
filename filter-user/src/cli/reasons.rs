//! What the reasons mean, for someone who has not read the manual.

use filter_common::verdict::Reason;

use crate::text::quoted;

/// `None` for a reason that only a newer agent knows.
pub(crate) fn meaning(name: &str) -> Option<&'static str> {
    use Reason as R;
    Some(match Reason::ALL.iter().find(|it| it.name() == name)? {
        R::NotIp => "not an IP packet, such as ARP",
        R::Malformed => "headers that are cut short or inconsistent",
        R::TooManyHeaders => "too many VLAN tags or IPv6 extension headers",
        R::Invalid => "TCP flags or a source address that no real host sends",
        R::AllowList => "from an address on the allow list",
        R::BlockList => "from an address on the block list",
        R::Upkeep => "needed by the network itself, such as neighbour discovery or DHCP",
        R::Reply => "a reply to this host's own traffic",
        R::NoRule => "matched by no rule",
        R::RulePass => "matched by a rule that passes",
        R::RuleDrop => "matched by a rule that drops",
        R::WithinLimits => "within the rule's limits",
        R::Banned => "from a source that was banned for exceeding its limit",
        R::SourcePackets => "too many packets from one source",
        R::SourceBytes => "too many bytes from one source",
        R::SourceConnections => "too many new connections from one source",
        R::SourceOpen => "too many open connections from one source",
        R::SourceHandshakes => "too many TLS handshakes from one source",
        R::SubnetPackets => "too many packets from one subnet",
        R::SubnetBytes => "too many bytes from one subnet",
        R::SubnetConnections => "too many new connections from one subnet",
        R::SubnetOpen => "too many open connections from one subnet",
        R::DestinationPackets => "too many packets to one address",
        R::DestinationBytes => "too many bytes to one address",
        R::DestinationConnections => "too many new connections to one address",
        R::DestinationOpen => "too many open connections to one address",
        R::TotalPackets => "too many packets from all senders together",
        R::TotalBytes => "too many bytes from all senders together",
        R::TotalConnections => "too many new connections from all senders together",
        R::TotalOpen => "too many open connections from all senders together",
        R::TotalHandshakes => "too many TLS handshakes from all senders together",
        R::EachHandshakes => "too many TLS handshakes for one name",
        R::Challenged => "asked to prove its address, which a real client does by itself",
        R::ChallengeBudget => "from an unproven address, when no more challenges could be sent",
        R::ChallengeAnswer => "a client's proof of its address, which the server does not need",
        R::OrphanFragment => "a fragment whose first fragment was not seen",
        R::OrphanBudget => "too many fragments whose first fragment was not seen",
        R::Hello => "the start of a TLS connection that was admitted",
        R::HelloUnfollowed => "the start of a TLS connection whose name could not be read",
        R::UnfollowedBudget => "too many TLS connections whose name could not be read",
        R::HelloDeferred => "part of a TLS hello, which the client will send again",
        R::HostnameDrop => "a TLS connection for a name that is refused",
        R::RefusedConnection => "more data on a TLS connection that was refused",
        R::ServiceCeiling => "more than the autopilot lets through to a failing service",
        R::ServiceHandshakes => "more TLS handshakes than the autopilot lets through",
        R::ServiceOpen => "from a source that the autopilot found holding too many connections",
        R::StageMissing => "not judged, because part of the filter was still loading",
    })
}

/// A reason in words, followed by its name and by what the RULE column of `stats` would hold.
pub(crate) fn describe(name: &str, decider: Option<&str>) -> String {
    let by = decider.map(|it| match it.strip_prefix('@') {
        Some(feed) => format!(", feed {}", quoted(feed)),
        None => format!(", rule {}", quoted(it)),
    });
    let names = name.to_owned() + &by.unwrap_or_default();
    meaning(name).map_or_else(|| names.clone(), |meaning| format!("{meaning} ({names})"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_keeps_the_names_that_other_commands_show() {
        assert_eq!(
            describe("per-source-bytes", Some("web")),
            "too many bytes from one source (per-source-bytes, rule `web`)"
        );
        assert!(describe("block-list", Some("@drop")).ends_with("(block-list, feed `drop`)"));
        assert_eq!(describe("from-a-newer-agent", None), "from-a-newer-agent");
    }
}
