//! The cost of an outgoing packet.

use anyhow::Result;
use rig::{Family, Packet, address};

use crate::{
    contenders::Floodwall,
    report::{self, Targets, alternate},
    rotor::{Kind, Rotor},
    workloads,
};

pub fn run(object: &[u8], rounds: usize, targets: &mut Targets) -> Result<()> {
    let columns = ["Packet", "IPv4, 1 peer", "IPv4, 65,536", "IPv6, 1 peer", "IPv6, 65,536"];
    report::heading("Egress, ns per packet net of the empty program", &columns);
    let mut rotor = Rotor::load(object)?;
    let peers = Family::ALL.map(|family| workloads::addresses(family).1);

    for kind in [
        "A server's TCP segment",
        "A server's UDP answer",
        "A segment of the host's own connection",
        "The host's own UDP",
    ] {
        let mut cells = Vec::new();
        for (family, count) in
            Family::ALL.into_iter().flat_map(|family| [(family, 1), (family, 65_536)])
        {
            let (host, peers) = (address(family, 1), &peers[family as usize][..count]);
            let ours = Floodwall::new("builtin-rules = true", &[])?;
            let packet = match (kind.contains("own"), kind.contains("UDP")) {
                (false, false) => Packet::tcp(host, 443, 40_000, Packet::ACK),
                (true, true) => Packet::udp(host, 40_000, 443),
                (false, true) => {
                    // The socket is what makes the peers' datagrams count as read.
                    let _server = std::net::UdpSocket::bind("[::]:443")?;
                    for &peer in peers {
                        ours.filter.passes(
                            floodwall::host::Framing::Ethernet,
                            &Packet::udp(peer, 40_000, 443).frame(),
                        )?;
                    }
                    Packet::udp(host, 443, 40_000)
                }
                (true, false) => {
                    for &peer in peers {
                        ours.filter.note_sent(
                            &Packet::tcp(host, 40_000, 443, Packet::SYN).to(peer).frame(),
                        )?;
                    }
                    Packet::tcp(host, 40_000, 443, Packet::ACK)
                }
            };
            let frame = packet.to(peers[0]).sized(64).frame();
            let contenders = [rotor.contender("empty_tx", Kind::Egress)?, ours.egress()?];
            rotor.set_addresses(peers)?;
            let [empty, own] = alternate(rounds, |which| rotor.time(&contenders[which], &frame))?;
            let cost = own.minus(&empty).median();
            targets.at_most(
                &format!("egress ns, {kind}, {}", columns[1 + cells.len()]),
                cost,
                40.0,
            );
            cells.push(format!("{cost:.0}"));
        }
        report::row(kind, &cells);
    }
    Ok(())
}
