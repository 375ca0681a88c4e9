//! Finds the connections that were opened before the filter was there to see it.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use filter_common::protocol::UDP;
use log::{debug, warn};

use super::publisher::Publisher;
use crate::{
    host::{self, Router},
    kernel::Filter,
    policy::Policy,
};

/// `outward` holds the filtered interfaces and the devices above them.
pub fn catch_up(filter: &mut Filter, policy: &Policy, outward: &BTreeSet<u32>) -> Result<()> {
    // Some UDP servers connect their socket to a client, so a socket alone leaves it unknown who
    // opened the flow.
    let mut opened = host::connected_sockets()?;
    let mut serving = host::bound_udp_sockets()?;
    let is_service = |port| policy.named_udp_ports().any(|ports| ports.contains(port));
    let answering = opened.extract_if(.., |it| it.protocol == UDP && is_service(it.local.port()));
    serving.extend(answering.map(|it| it.local));

    // Connection tracking knows the containers' flows too. A stranger is one whom the host
    // reaches through a filtered interface.
    let router = Router::new()?;
    let mut is_ours = HashMap::new();
    let tracked = host::tracked_connections(|host::Tracked { opener, connection, .. }| {
        let ours = || router.interface_for(opener).is_some_and(|index| !outward.contains(&index));
        if *is_ours.entry(opener).or_insert_with(ours) {
            opened.push(connection);
        }
    });
    if let Err(error) = tracked {
        // A kernel without connection tracking has no NAT either.
        debug!("no connection tracking to read: {error:#}");
    }

    filter.note_opened(&opened)?;
    filter.note_serving_at(&serving)
}

/// What the policy before needed to know of open connections.
#[derive(Default)]
pub struct EarlierConnections {
    kept_proofs: bool,
    read_hellos: bool,
}

impl EarlierConnections {
    /// Their peers keep their place at a total, and they are past their hellos.
    pub fn follow_policy(&mut self, publisher: &Publisher) {
        let (policy, filter) = (&publisher.active().policy, || publisher.filter.lock());
        let now = Self { kept_proofs: policy.keeps_proofs(), read_hellos: policy.reads_hellos() };
        if now.kept_proofs
            && !self.kept_proofs
            && let Err(error) =
                host::connected_peers().and_then(|it| filter().note_proven(policy, &it))
        {
            warn!("the peers of open connections count as unknown: {error:#}");
        }
        if now.read_hellos
            && !self.read_hellos
            && let Err(error) = host::established().and_then(|open| filter().note_greeted(&open))
        {
            warn!("data of open connections may be taken for hellos: {error:#}");
        }
        *self = now;
    }
}
