//! `block add --close`. The command does this itself, because the service may not enter a container.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Context, Result};

use super::ask;
use crate::{
    control::{Blocked, Request},
    home::Home,
    host::{self, Namespace},
    range::AddressRange,
    text::counted,
};

#[derive(Default)]
pub struct Closed {
    pub count: usize,
    /// Why some may still be open.
    pub failure: Option<anyhow::Error>,
}

impl Closed {
    pub fn note(&self) -> String {
        format!("closed {}", counted(self.count, "connection", "connections"))
    }
}

/// Closes the TCP connections of the addresses in `ranges` that the block list now drops.
pub fn close(home: &Home, ranges: &[AddressRange]) -> Closed {
    let blocked = |peers: BTreeSet<IpAddr>| {
        let (ranges, peers) = (ranges.to_vec(), peers.into_iter().collect());
        ask::<Blocked>(home, &Request::Blocked { ranges, peers })
    };
    let mut closed = Closed::default();
    let namespaces =
        blocked(BTreeSet::new()).and_then(|it| Namespace::with_containers(it.namespace));
    let mut close_in = |namespace: &Namespace| -> Result<()> {
        let mut sockets = namespace.run(host::closable_sockets)?;
        let peers = blocked(sockets.iter().map(host::Closable::peer).collect())?.peers;
        sockets.retain(|it| peers.binary_search(&it.peer()).is_ok());
        closed.count += namespace.run(|| host::close_sockets(&sockets))?;
        Ok(())
    };
    // One container that cannot be entered leaves the others to be done.
    let done = namespaces.and_then(|all| all.iter().map(&mut close_in).fold(Ok(()), Result::and));
    closed.failure = done.context("the block is in force, but connections may still be open").err();
    closed
}
