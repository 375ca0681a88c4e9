//! Finds the outer connections of sessions that arrive through a tunnel.

use super::{
    Router, interface, relays,
    session::{Session, SessionKind},
    tunnel_devices,
};

/// Adds the tunnels that carry the sessions, and those that carry these in turn. One that cannot be
/// read is left out, since that is no cause to refuse every change.
pub fn add_outer(sessions: &mut Vec<Session>) {
    let Ok(router) = Router::new() else { return };
    let mut next = 0;
    while let Some(&Session { connection: inner, .. }) = sessions.get(next) {
        let peer = inner.peer.ip();
        let outer = if peer.is_loopback() || peer == inner.local.ip() {
            relays::beside(inner)
        } else {
            match router.interface_for(peer).and_then(|index| interface(index).ok()?) {
                Some(device) if device.is_a("tun") => relays::behind_device(&device.name),
                Some(device) => {
                    let outer = tunnel_devices::outer(&device, inner);
                    let kind = SessionKind::Tunnel;
                    Vec::from_iter(outer.map(|connection| Session {
                        connection,
                        kind,
                        is_outgoing: false,
                    }))
                }
                None => Vec::new(),
            }
        };
        for session in outer {
            if sessions.iter().all(|known| known.connection != session.connection) {
                sessions.push(session);
            }
        }
        next += 1;
    }
}
