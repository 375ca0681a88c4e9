//! Other users of an interface's tc hooks. Before Linux 6.6 they share one with the egress program.

mod every_kernel {
    use floodwall::host::KernelVersion;
    use rig::{
        Family, Home, Network, address, eventually, rule,
        traffic::{self, Echo, PATIENCE},
    };

    /// A classic BPF filter that ends the search, and lets the packet go.
    const OTHER_FILTER: &str = "protocol all bpf bytecode '1,6 0 0 4294967295'";

    fn has_tcx() -> bool {
        KernelVersion::current().unwrap().has_tcx()
    }

    fn closed_to_udp(network: &Network) -> Home<'_> {
        Home::new(&network.server, &rule("all", "protocol = \"udp\"\naction = \"drop\""))
    }

    fn gets_replies(network: &Network) -> bool {
        Family::ALL.into_iter().all(|family| {
            let _resolver = Echo::on(traffic::udp_socket(&network.clients, address(family, 2), 53));
            let socket = traffic::udp_socket(&network.server, address(family, 1), 0);
            traffic::echoes(&socket, (address(family, 2), 53).into(), 10, PATIENCE)
        })
    }

    #[test]
    fn a_plain_ingress_qdisc_never_gets_the_egress_program() {
        let network = Network::default();
        network.server.sh("tc qdisc add dev eth0 ingress");
        let home = closed_to_udp(&network);
        if !has_tcx() {
            home.try_cli("run eth0").fails_with("tc qdisc add dev eth0 clsact");
            assert!(home.try_cli("doctor eth0").stdout.contains("`ingress` qdisc"));
            assert_eq!(network.server.sh("tc filter show dev eth0 ingress"), "");
            network.server.sh("tc qdisc del dev eth0 ingress; tc qdisc add dev eth0 clsact");
        }
        let _agent = home.start();
        assert!(gets_replies(&network));
    }

    #[test]
    fn a_deleted_qdisc_is_put_back_and_other_filters_are_told_of() {
        let network = Network::default();
        network.server.sh("tc qdisc add dev eth0 clsact");
        let home = closed_to_udp(&network);
        let _agent = home.start();
        let says = |command, text| home.try_cli(command).stdout.contains(text);
        assert!(!says("status", "tc program") && !says("doctor eth0", "tc program"));

        network.server.sh("tc qdisc del dev eth0 clsact");
        eventually("the egress program is there", || {
            has_tcx() || network.server.sh("tc filter show dev eth0 egress").contains("floodwall")
        });
        assert!(gets_replies(&network));

        network.server.sh(&format!(
            "tc qdisc replace dev eth0 clsact; tc filter add dev eth0 egress prio 7 {OTHER_FILTER}"
        ));
        eventually("status tells", || says("status", "If it translates addresses"));
        assert!(says("doctor eth0", "If it translates addresses"));
        if !has_tcx() {
            network.server.sh(&format!("tc filter add dev eth0 egress prio 1 {OTHER_FILTER}"));
            eventually("status tells", || says("status", "has egress priority 1"));
            assert!(says("doctor eth0", "has egress priority 1"));
        }
    }
}
