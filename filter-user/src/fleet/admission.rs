//! Which of the fleet's changes a host lets take effect.

use std::net::IpAddr;

use filter_common::address::Family;

use super::EntryKey;
use crate::{lists::List, policy::PrefixLengths, range::Span};

/// An address that the host must keep hearing from, and what it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EssentialPeer {
    pub address: IpAddr,
    pub role: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admission {
    pub accept_allows: bool,
    pub widest_prefix: PrefixLengths,
    /// The essential peers that a block would cut off.
    pub exposed: Vec<EssentialPeer>,
    /// Those that would be cut off without a shared allow.
    pub dependent: Vec<EssentialPeer>,
}

impl Admission {
    /// Why the policy refuses an entry, if it does.
    pub fn forbids(&self, key: &EntryKey) -> Option<String> {
        if key.list == List::Allow && !self.accept_allows {
            return Some("this host has `accept-allows = false`".to_owned());
        }
        let PrefixLengths { ipv4, ipv6 } = self.widest_prefix;
        let widest = if key.range.family() == Family::V4 { ipv4 } else { ipv6 };
        let Span { first, last } = key.range.span();
        (last - first > Span::prefix(0, widest).last)
            .then(|| format!("it is wider than this host's `widest-prefix` of /{widest}"))
    }

    /// Why an entry is not put in force, if it is not.
    pub fn refuses(&self, key: &EntryKey) -> Option<String> {
        self.forbids(key).or_else(|| {
            let EssentialPeer { address, role } = covered(&self.exposed, List::Block, key)?;
            Some(format!("it covers {address}, {role}"))
        })
    }

    /// Why an entry stays in force after its removal, if it does.
    pub fn keeps(&self, key: &EntryKey) -> Option<String> {
        let EssentialPeer { address, role } = covered(&self.dependent, List::Allow, key)?;
        let is_accepted = self.forbids(key).is_none();
        is_accepted.then(|| format!("without it {address}, {role}, would be cut off"))
    }
}

fn covered(peers: &[EssentialPeer], list: List, key: &EntryKey) -> Option<EssentialPeer> {
    peers.iter().copied().find(|it| key.list == list && key.range.contains(it.address))
}
