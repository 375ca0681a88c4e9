//! The lock-out guard: refuses changes that would cut the operator off from the host.

use std::{borrow::Cow, net::IpAddr, time::SystemTime};

use anyhow::{Result, bail};

use super::Database;
use crate::{
    control::Addition,
    fleet::{Admission, EssentialPeer},
    host::{self, Interface, Session},
    kernel::EntrySource,
    lists::{Entry, List, Listed, Tag},
    policy::{Fleet, Inbound, Policy, Side, any_matches},
    range::{AddressRange, AddressSet, Span},
    text::quoted,
};

/// One through a NAT64 meets the rules as its IPv4 address, and the lists as either address.
fn sessions(policy: &Policy) -> Result<Vec<Session>> {
    let mut sessions = host::sessions()?;
    let mut for_lists = Vec::new();
    for session in &mut sessions {
        let client = policy.client_address(session.peer());
        if client != session.peer() {
            for_lists.push(Session { is_outgoing: true, ..*session });
            session.connection.peer.set_ip(client);
        }
    }
    Ok([sessions, for_lists].concat())
}

fn essential_peers(sessions: &[Session]) -> Result<Vec<EssentialPeer>> {
    let gateways = host::default_routes()?.into_iter().filter_map(|route| route.gateway);
    let essential_peers = (gateways.map(|address| (address, "the default gateway")))
        .chain(
            host::resolvers().into_iter().map(|address| (address, "a DNS resolver of this host")),
        )
        .chain(sessions.iter().map(|session| (session.peer(), session.kind.role())));
    Ok(essential_peers.map(|(address, role)| EssentialPeer { address, role }).collect())
}

/// The addresses that no feed may block.
pub fn essential_addresses(policy: &Policy) -> Result<Vec<AddressRange>> {
    let mut addresses: Vec<_> =
        essential_peers(&sessions(policy)?)?.iter().map(|it| it.address.into()).collect();
    addresses.sort_unstable();
    addresses.dedup();
    Ok(addresses)
}

/// The entries of the policy and the database that hold an address.
fn listings(address: IpAddr, policy: &Policy, database: &Database) -> Vec<Listed> {
    let mut found: Vec<_> = policy.listed().filter(|entry| entry.range.contains(address)).collect();
    // Without the database, the policy's own entries are all that is known.
    let _ = database.overlapping(address.into(), &mut |entry| found.push(entry));
    // Under this policy, the fleet's allows would go.
    if !policy.fleet.as_ref().is_some_and(|fleet| fleet.accept_allows) {
        found.retain(|entry| entry.list != List::Allow);
        found.extend(own_allows(address, policy, database));
    }
    if policy.is_proxy(address) {
        found.retain(|entry| entry.list != List::Block);
    }
    found
}

/// The allows that hold an address and that no other host can take away.
fn own_allows(address: IpAddr, policy: &Policy, database: &Database) -> Vec<Listed> {
    let stored = database.get().and_then(|store| store.entries(List::Allow, address.into()));
    let listed = policy.listed().filter(|it| it.list == List::Allow && it.range.contains(address));
    listed.chain(stored.into_iter().flatten().map(|it| it.listed)).collect()
}

/// What the fleet may do to this host just now. A block of a NATS server could never be taken back.
pub fn admission(
    fleet: &Fleet,
    servers: &[IpAddr],
    policy: &Policy,
    database: &Database,
) -> Result<Admission> {
    let sessions = sessions(policy)?;
    let mut all = essential_peers(&sessions)?;
    let servers = servers.iter().filter(|it| !it.is_loopback());
    all.extend(
        servers.map(|&address| EssentialPeer { address, role: "a NATS server of the fleet" }),
    );
    all.sort_unstable();
    all.dedup();

    let (mut exposed, mut dependent) = (Vec::new(), Vec::new());
    for peer @ EssentialPeer { address, .. } in all {
        if own_allows(address, policy, database).iter().any(|it| it.expires_at.is_none()) {
            continue;
        }
        if needs_an_allow(address, &sessions, policy, database) {
            dependent.push(peer);
        }
        if !policy.is_proxy(address) {
            exposed.push(peer);
        }
    }
    let Fleet { accept_allows, widest_prefix, .. } = *fleet;
    Ok(Admission { accept_allows, widest_prefix, exposed, dependent })
}

fn is_on(list: List, listings: &[Listed]) -> bool {
    listings.iter().any(|entry| entry.list == list)
}

/// Why a session's packets would be dropped, if they would.
fn cut_off(session: &Session, policy: &Policy, listings: &[Listed]) -> Option<String> {
    let Session { connection: session, is_outgoing, .. } = *session;
    let is_in_feed = policy.allowing_feed(session.peer.ip()).is_some();
    if is_on(List::Allow, listings) || is_in_feed || !policy.enforces(None) {
        return None;
    }
    if is_on(List::Block, listings) {
        return Some("the block list".to_owned());
    }
    if is_outgoing {
        // Replies meet no rule.
        return None;
    }
    let packet =
        Inbound { protocol: session.protocol, source: session.peer, destination: session.local };
    let interface = interface_of(session.peer.ip(), policy);
    let ingress = interface.as_deref().map(|it| policy.ingress(it));
    let rule = policy.rules.iter().find(|rule| rule.matches_on(ingress, &packet, &policy.feeds))?;
    (rule.drops_all() && policy.enforces(Some(rule)))
        .then(|| format!("rule {}", quoted(&rule.name)))
}

/// The name by which rules know the interface that leads to a peer, if the policy tells any apart.
/// The route may name a bridge, a bond or a VLAN above the device that is filtered.
fn interface_of(peer: IpAddr, policy: &Policy) -> Option<String> {
    (policy.names_interfaces_in_rules() || !policy.inside.is_empty()).then_some(())?;
    let (all, routed) = (host::interfaces().ok()?, host::Router::new().ok()?.interface_for(peer)?);
    let is_named = |it: &&Interface| {
        policy.ingress(&it.name).side == Side::Outside
            && policy.rules.iter().any(|rule| any_matches(&rule.interfaces, &it.name))
    };
    let leads_there =
        |it: &&Interface| host::with_upper_devices(&all, [it.index].into()).contains(&routed);
    let named = all.iter().filter(is_named).find(leads_there);
    named.or(all.iter().find(|it| it.index == routed)).map(|it| it.name.clone())
}

/// Whether an address would be cut off if no entry allowed it.
fn needs_an_allow(
    address: IpAddr,
    sessions: &[Session],
    policy: &Policy,
    database: &Database,
) -> bool {
    let mut own_sessions = sessions.iter().filter(|session| session.peer() == address);
    is_on(List::Block, &listings(address, policy, database))
        || own_sessions.any(|it| cut_off(it, policy, &[]).is_some())
}

/// The essential peers on which a block would take effect at any time before it expires.
pub fn exposed_to(
    ranges: &[AddressRange],
    expires_at: Option<SystemTime>,
    policy: &Policy,
    database: &Database,
) -> Result<Vec<EssentialPeer>> {
    let keeps_allowed = |entry: &Listed| {
        entry.list == List::Allow
            && entry.expires_at.is_none_or(|end| expires_at.is_some_and(|own| own <= end))
    };
    let mut peers = essential_peers(&sessions(policy)?)?;
    peers.retain(|&EssentialPeer { address, .. }| {
        ranges.iter().any(|range| range.contains(address))
            && !policy.is_proxy(address)
            && !listings(address, policy, database).iter().any(keeps_allowed)
    });
    Ok(peers)
}

/// Refuses a block that covers one of the `exposed` peers.
pub fn check_block(ranges: &[AddressRange], exposed: &[EssentialPeer]) -> Result<()> {
    for &EssentialPeer { address, role } in exposed {
        if let Some(range) = ranges.iter().find(|range| range.contains(address)) {
            bail!(
                "{range} covers {address}, {role}, so nothing was blocked; allow {address} first, or add --force"
            );
        }
    }
    Ok(())
}

/// For an import of blocks that covers `exposed` peers: the import without them, and a note on each.
pub fn leave_out(request: &Addition, exposed: &[EssentialPeer]) -> Option<(Addition, Vec<String>)> {
    if !request.is_import || request.force || request.list != List::Block {
        return None;
    }
    let (mut ranges, mut notes) = (Cow::from(&request.ranges), Vec::new());
    for &EssentialPeer { address, role } in exposed {
        let Some(range) = ranges.iter().find(|range| range.contains(address)) else { continue };
        let within =
            if *range == address.into() { String::new() } else { format!(", from {range}") };
        notes.push(format!("left out {address}, {role}{within}; --force blocks it too"));
        let covering: Vec<_> = ranges.to_mut().extract_if(.., |it| it.contains(address)).collect();
        ranges.to_mut().extend(covering.into_iter().flat_map(|it| on_either_side(it, address)));
    }
    let Cow::Owned(ranges) = ranges else { return None };
    let (tag, comment) = (request.tag.clone(), request.comment.clone());
    Some((Addition { ranges, tag, comment, ..*request }, notes))
}

/// What is left of a range without one of its addresses.
fn on_either_side(range: AddressRange, address: IpAddr) -> impl Iterator<Item = AddressRange> {
    let (whole, gap) = (range.span(), AddressRange::from(address).span());
    let below = (whole.first < gap.first).then(|| Span { last: gap.first - 1, ..whole });
    let above = (gap.last < whole.last).then(|| Span { first: gap.last + 1, ..whole });
    below.into_iter().chain(above).map(move |span| AddressRange::from_span(range.family(), span))
}

/// Refuses to take away the allows that keep an essential peer working. `goes` says which of a tag's
/// entries would be removed.
pub fn check_disallow(
    tag: &Tag,
    goes: impl Fn(AddressRange) -> bool,
    comes: &[AddressRange],
    policy: &Policy,
    database: &Database,
) -> Result<()> {
    let sessions = sessions(policy)?;
    let comes = AddressSet::new(comes);
    for EssentialPeer { address, role } in essential_peers(&sessions)? {
        let allows = database.get()?.entries(List::Allow, address.into())?;
        let is_removed = |entry: &Entry| entry.tag == tag.as_str() && goes(entry.listed.range);
        let stays_allowed =
            comes.covers(address.into()) || policy.allow.iter().any(|it| it.contains(address));
        if allows.is_empty() || !allows.iter().all(is_removed) || stays_allowed {
            continue;
        }
        if needs_an_allow(address, &sessions, policy, database) {
            bail!(
                "without its allow, {address}, {role}, would be cut off, so nothing was changed; add --force to do it anyway"
            );
        }
    }
    Ok(())
}

/// Refuses a policy that would cut off a session which works under the `current` one.
pub fn check_policy(
    new: &Policy,
    current: Option<&Policy>,
    database: &Database,
    remedy: &str,
) -> Result<()> {
    for session in sessions(new)? {
        let cause = |policy| cut_off(&session, policy, &listings(session.peer(), policy, database));
        if let Some(cause) = cause(new).filter(|_| current.and_then(cause).is_none()) {
            bail!(
                "the policy would cut off {} from {} by {cause}; {remedy}",
                session.kind.name(),
                session.peer()
            );
        }
    }
    Ok(())
}

/// A warning for each gateway or resolver that the policy's own list blocks.
pub fn blocked_essential_peers(policy: &Policy, database: &Database) -> Result<Vec<String>> {
    let blocked = essential_peers(&[])?.into_iter().filter(|it| {
        policy.block.iter().any(|range| range.contains(it.address))
            && !policy.is_proxy(it.address)
            && !is_on(List::Allow, &listings(it.address, policy, database))
    });
    Ok(blocked
        .map(|EssentialPeer { address, role }| format!("the policy blocks {address}, {role}"))
        .collect())
}
