mod every_kernel {
    use floodwall::{
        host::Framing,
        kernel::{Clock, Filter, Options},
    };
    use rig::{Family, Packet, address};

    #[test]
    fn every_program_loads_with_every_feature_on() {
        let policy = rig::policy("block = [\"198.18.0.2\"]");
        let packet = Packet::udp(address(Family::V4, 2), 1, 2);
        for (clock, debug) in [(Clock::Kernel, true), (Clock::Manual, true), (Clock::Kernel, false)]
        {
            let mut filter =
                Filter::open(policy.tables, Options { clock, debug, ..Options::default() })
                    .unwrap();
            filter.load(Framing::Ethernet).unwrap();
            filter.load(Framing::Ip).unwrap();
            assert!(
                filter.passes(Framing::Ip, &packet.ip()).unwrap(),
                "without a policy, all passes"
            );

            filter.publish(&policy, &[]).unwrap();
            assert!(!filter.passes(Framing::Ethernet, &packet.frame()).unwrap());
            assert!(!filter.passes(Framing::Ip, &packet.ip()).unwrap());
        }
    }
}
