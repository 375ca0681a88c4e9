//! Load balancers, which carry many clients behind one address.

use floodwall::lists::{List, Listed};
use rig::{Caller, Family, Offline, Packet, address, rule};

use crate::web_rule;

#[test]
fn a_proxy_is_not_blocked_banned_challenged_or_limited_but_meets_actions_and_totals() {
    for family in Family::ALL {
        let (proxy, neighbour) = (address(family, 2), address(family, 3));
        let web = web_rule(
            "per-source.connections = \"2/s\"\nper-subnet.connections = \"3/s\"\n\
             total.connections = \"50/s\"\nban = { after = 1, within = \"1m\", for = \"1h\" }",
        );
        let others = rule("ssh", "ports = 22\naction = \"drop\"")
            + &rule("rest", "per-source.packets = \"1/s\"");
        let mut filter =
            Offline::new(&format!("proxies = \"{proxy}\"\nblock = \"{proxy}\"\n{web}{others}"));
        let range = format!("{proxy}-{neighbour}").parse().unwrap();
        filter.add(Listed { list: List::Block, range, expires_at: None });

        assert_eq!(filter.verdict(&Caller::new(neighbour, 1).syn()), "dropped: block-list");
        assert_eq!(filter.admitted(&Packet::udp(proxy, 1, 53).frame(), 100), 100);
        assert_eq!(filter.verdict(&Packet::udp(proxy, 1, 22).frame()), "dropped: rule-drop of ssh");
        assert_eq!((0..100).filter(|&port| Caller::new(proxy, port).connect(&filter)).count(), 50);
        assert_eq!(
            filter.verdict(&Caller::new(proxy, 1).syn()),
            "dropped: total-connections of web"
        );
        assert_eq!(filter.filter.bans(&filter.policy).unwrap(), []);
    }
}
