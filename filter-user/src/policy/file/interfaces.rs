//! Where packets come in: a rule's `interfaces`, and `[[tunnel]]`.

use std::ops::Range;

use anyhow::Result;
use toml::Spanned;

use super::{Reader, keys::TunnelKeys};
use crate::{
    policy::{InterfaceName, Rule, Tunnel},
    text::quoted,
};

impl Reader<'_> {
    pub(super) fn tunnels(&mut self, all: Vec<Spanned<TunnelKeys>>) -> Result<Vec<Tunnel>> {
        let tunnel = |keys: Spanned<TunnelKeys>| {
            let (section, from) = (keys.span(), keys.into_inner().from);
            let place = from.as_ref().map_or(section, Spanned::span);
            let peers = self.addresses("tunnel.from", from)?;
            if peers.is_empty() || !peers.are_all_written() {
                let message = "give the addresses of its far end, like from = [\"198.51.100.1\"]";
                return Err(self.error(&place, "tunnel.from", message));
            }
            Ok(Tunnel { from: peers.ranges })
        };
        all.into_iter().map(tunnel).collect()
    }

    /// `filtered` is empty if the policy leaves those to `run` or to the routes.
    pub(super) fn warn_of_interfaces(
        &mut self,
        rule: &Rule,
        place: &Range<usize>,
        filtered: &[InterfaceName],
        inside: &[InterfaceName],
    ) {
        let key = format!("rule {}", quoted(&rule.name));
        let is_unfiltered = |it: &&InterfaceName| {
            !filtered.is_empty() && !filtered.iter().chain(inside).any(|other| other.overlaps(it))
        };
        if let Some(name) = rule.interfaces.iter().find(is_unfiltered) {
            let message = format!(
                "{name} is not filtered; add it to `inside` if it faces guests, or else to the \
                 policy's `interfaces`"
            );
            self.warn(place, &key, message);
        }
        let needs_handshakes = rule.limiting().is_some_and(|it| {
            it.limits_open() || it.ban.as_ref().is_some_and(|ban| !ban.spoofable)
        });
        if rule.is_only_inside && needs_handshakes {
            let message = "guests' handshakes are not followed, so `open` counts nothing, and `ban` \
                           needs spoofable = true; limit `connections` instead";
            self.warn(place, &key, message);
        }
    }
}
