//! The far ends of the kernel's own tunnels.

use std::net::{IpAddr, SocketAddr};

use filter_common::{address::Family, protocol::UDP};
use netlink_packet_core::NLM_F_DUMP;
use netlink_sys::protocols::NETLINK_ROUTE;
use nix::libc::{
    IFLA_INFO_DATA, IFLA_LINKINFO, IPPROTO_GRE, IPPROTO_IPIP, IPPROTO_IPV6, RTM_GETLINK,
};

use super::{
    Connection, Interface, generic_netlink,
    raw_message::{RawMessage, address, attribute, attributes, encode},
};
use crate::range::{AddressRange, Span};

const IFLA_VXLAN_GROUP: u16 = 2;
const IFLA_VXLAN_PORT: u16 = 15;
const IFLA_VXLAN_GROUP6: u16 = 16;
const IFLA_GRE_REMOTE: u16 = 7;
const IFLA_IPTUN_REMOTE: u16 = 3;
const WG_CMD_GET_DEVICE: u8 = 0;
const WGDEVICE_A_IFINDEX: u16 = 1;
const WGDEVICE_A_LISTEN_PORT: u16 = 6;
const WGDEVICE_A_PEERS: u16 = 8;
const WGPEER_A_PUBLIC_KEY: u16 = 1;
const WGPEER_A_ENDPOINT: u16 = 4;
const WGPEER_A_ALLOWEDIPS: u16 = 9;
const WGALLOWEDIP_A_IPADDR: u16 = 2;
const WGALLOWEDIP_A_CIDR_MASK: u16 = 3;

/// The packets that bring those of `inner` to a device, if it is a tunnel with a known far end.
pub fn outer(device: &Interface, inner: Connection) -> Option<Connection> {
    let remote = |settings: &[u8], kind| address(attribute(settings, kind)?);
    let without_ports = |protocol: i32, kind| {
        arriving(protocol.try_into().ok()?, (remote(&settings(device)?, kind)?, 0).into(), 0)
    };
    match device.kind.as_deref()? {
        "vxlan" => {
            let settings = settings(device)?;
            let peer =
                remote(&settings, IFLA_VXLAN_GROUP).or(remote(&settings, IFLA_VXLAN_GROUP6))?;
            let port = u16::from_be_bytes(*attribute(&settings, IFLA_VXLAN_PORT)?.first_chunk()?);
            // The source port differs for each flow inside.
            arriving(UDP, (peer, u16::MAX).into(), port)
        }
        "gre" | "gretap" | "ip6gre" | "ip6gretap" => without_ports(IPPROTO_GRE, IFLA_GRE_REMOTE),
        "ipip" | "sit" | "ip6tnl" => without_ports(
            if inner.peer.is_ipv4() { IPPROTO_IPIP } else { IPPROTO_IPV6 },
            IFLA_IPTUN_REMOTE,
        ),
        "wireguard" => wireguard_peer(&wireguard_settings(device)?, inner.peer.ip()),
        _ => None,
    }
}

/// The far end of a device whose packets `[[tunnel]]` can look into.
pub(crate) fn tunnel_peer(device: &Interface) -> Option<IpAddr> {
    let kind = match device.kind.as_deref()? {
        "gre" | "ip6gre" => IFLA_GRE_REMOTE,
        "ipip" | "sit" | "ip6tnl" => IFLA_IPTUN_REMOTE,
        _ => return None,
    };
    address(attribute(&settings(device)?, kind)?).filter(|it| !it.is_unspecified())
}

fn arriving(protocol: u8, peer: SocketAddr, port: u16) -> Option<Connection> {
    let any = AddressRange::all(Family::of(peer.ip().to_canonical())).first();
    (!peer.ip().is_unspecified() && !peer.ip().is_multicast())
        .then(|| Connection::new(protocol, (any, port).into(), peer))
}

/// The attributes that are particular to a device's kind.
fn settings(device: &Interface) -> Option<Vec<u8>> {
    // An `ifinfomsg`.
    let payload = [[0; 4], device.index.to_ne_bytes(), [0; 4], [0; 4]].concat();
    let link = RawMessage { kind: RTM_GETLINK, payload }.ask(NETLINK_ROUTE, 0, 16).ok()?;
    Some(attribute(attribute(&link, IFLA_LINKINFO)?, IFLA_INFO_DATA)?.to_vec())
}

fn wireguard_settings(device: &Interface) -> Option<Vec<u8>> {
    let index = encode(WGDEVICE_A_IFINDEX, &device.index.to_ne_bytes());
    Some(generic_netlink::ask("wireguard", WG_CMD_GET_DEVICE, &index, NLM_F_DUMP).ok()?.0)
}

/// The peer that has the longest of the allowed prefixes around an address.
fn wireguard_peer(settings: &[u8], inner: IpAddr) -> Option<Connection> {
    let length_if_around = |(_, prefix)| {
        let network = AddressRange::from(address(attribute(prefix, WGALLOWEDIP_A_IPADDR)?)?);
        let length = *attribute(prefix, WGALLOWEDIP_A_CIDR_MASK)?.first()?;
        let span = Span::prefix(network.span().first, length.into());
        AddressRange::from_span(network.family(), span).contains(inner).then_some(length)
    };
    let lists = attributes(settings).filter(|it| it.0 == WGDEVICE_A_PEERS);
    let (mut endpoint, mut key, mut candidates) = (None, None, Vec::new());
    for (_, peer) in lists.flat_map(|it| attributes(it.1)) {
        // A peer with many prefixes comes in parts, and only the first has its endpoint.
        let own_key = attribute(peer, WGPEER_A_PUBLIC_KEY);
        if own_key != key {
            (endpoint, key) = (attribute(peer, WGPEER_A_ENDPOINT), own_key);
        }
        let prefixes = attributes(attribute(peer, WGPEER_A_ALLOWEDIPS).unwrap_or_default());
        candidates.extend(prefixes.filter_map(length_if_around).map(|length| (length, endpoint)));
    }
    // A `sockaddr_in`, or a `sockaddr_in6`.
    let endpoint = candidates.into_iter().max()?.1?;
    let peer = address(endpoint.get(8..24).or(endpoint.get(4..8))?)?;
    let peer_port = u16::from_be_bytes(*endpoint.get(2..)?.first_chunk()?);
    let port = u16::from_ne_bytes(*attribute(settings, WGDEVICE_A_LISTEN_PORT)?.first_chunk()?);
    arriving(UDP, (peer, peer_port).into(), port)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peer(key: u8, endpoint: &[u8], network: &[u8], length: u8) -> Vec<u8> {
        let prefix =
            [encode(WGALLOWEDIP_A_IPADDR, network), encode(WGALLOWEDIP_A_CIDR_MASK, &[length])];
        let parts = [
            encode(WGPEER_A_PUBLIC_KEY, &[key; 32]),
            encode(WGPEER_A_ENDPOINT, endpoint),
            encode(WGPEER_A_ALLOWEDIPS, &encode(0, &prefix.concat())),
        ];
        encode(0, &parts.concat())
    }

    #[test]
    fn the_wireguard_peer_with_the_longest_prefix_carries_a_session() {
        let v6: std::net::Ipv6Addr = "2001:db8::2".parse().unwrap();
        let peers = [
            peer(1, &[&[2, 0, 0, 7, 192, 0, 2, 1][..], &[0; 8]].concat(), &[10, 0, 0, 0], 8),
            peer(
                2,
                &[&[10, 0, 0, 9, 0, 0, 0, 0][..], &v6.octets(), &[0; 4]].concat(),
                &[10, 1, 0, 0],
                16,
            ),
        ];
        let port = encode(WGDEVICE_A_LISTEN_PORT, &51820_u16.to_ne_bytes());
        let settings = [port, encode(WGDEVICE_A_PEERS, &peers.concat())].concat();
        let found = |inner: &str| {
            let outer = wireguard_peer(&settings, inner.parse().unwrap())?;
            Some(format!("{} {}", outer.peer, outer.local))
        };
        assert_eq!(found("10.2.0.1").unwrap(), "192.0.2.1:7 0.0.0.0:51820");
        assert_eq!(found("10.1.0.1").unwrap(), "[2001:db8::2]:9 [::]:51820");
        assert_eq!(found("11.0.0.1"), None);
    }
}
