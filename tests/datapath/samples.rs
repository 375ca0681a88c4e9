//! Samples, and the rankings and figures that come from them.

use floodwall::{insight::Rankings, kernel::Cursor};
use rig::{Family, Offline, Packet, address, rule};

use crate::millis;

fn rankings(filter: &Offline) -> Rankings {
    let filter = &filter.filter;
    let packets = filter.sampled_packets(&mut Cursor::default()).unwrap();
    Rankings::new(
        filter.time().unwrap(),
        &packets,
        &filter.sampled_hellos(&mut Cursor::default()).unwrap(),
    )
}

#[test]
fn five_real_sources_stand_out_of_a_forged_flood_under_the_same_reason() {
    let mut filter = Offline::new(&rule("closed", "ports = 9\naction = \"drop\""));
    let mut frame = Packet::udp(address(Family::V4, 2), 7, 9).frame();
    // Each 10 ms has 2,000 packets, in a fixed order that a fixed gap would fall into step with.
    let shares = [200, 160, 120, 100, 80];
    let sources: Vec<_> = (2_u32..).zip(shares).flat_map(|(n, share)| vec![n; share]).collect();
    for step in 0..170 {
        for n in 0..2000 {
            let source =
                sources.get(n as usize).map_or((step * 2000 + n + 1) << 11, |it| 0xc612_0000 + it);
            frame[26..30].copy_from_slice(&source.to_be_bytes());
            assert!(!filter.passes(&frame));
        }
        assert!(filter.passes(&Packet::udp(address(Family::V6, 2), 7, 53).frame()));
        filter.advance(millis(10));
    }

    let Rankings { sources, ports, source_ports, .. } = rankings(&filter);
    assert_eq!(sources.len(), 6, "{sources:#?}");
    for (n, share) in (2..).zip(shares) {
        let source =
            sources.iter().find(|it| it.name == address(Family::V4, n).to_string()).unwrap();
        let error = source.rates.dropped.packets_per_second / (share * 100) as f64 - 1.0;
        assert!(source.estimated && error.abs() < 0.2, "{source:?}");
    }
    // What passes has a pace of its own, so the flood does not blur it.
    assert_eq!((sources[5].name.as_str(), sources[5].estimated), ("2001:db8:0:2::/64", false));
    assert!((sources[5].rates.passed.packets_per_second - 100.0).abs() < 1.0);
    assert_eq!(
        [&ports[0].name, &ports[1].name, &source_ports[0].name],
        ["udp/9", "udp/53", "udp/7"]
    );
    let taken = filter.filter.sampled_packets(&mut Cursor::default()).unwrap();
    assert!(!taken.is_cut && taken.samples.len() < 20_000, "{} samples", taken.samples.len());
}

#[test]
fn a_lone_packet_after_a_flood_is_sampled() {
    let mut filter = Offline::new("block = \"198.18.0.0/16\"");
    filter.admitted(&Packet::udp(address(Family::V4, 2), 7, 9).frame(), 50_000);
    filter.advance(millis(2000));
    filter.passes(&Packet::udp(address(Family::V4, 3), 7, 9).frame());
    let names: Vec<_> = rankings(&filter).sources.into_iter().map(|it| it.name).collect();
    assert_eq!(names, ["198.18.0.3"]);
}

mod every_kernel {
    use super::*;

    #[test]
    fn a_full_table_shows_its_fill_and_its_evictions() {
        let filter = Offline::new(&format!(
            "tables.buckets = 256\n{}",
            rule("all", "per-source.packets = \"1/s\"")
        ));
        let buckets = || filter.filter.table_fill().unwrap().swap_remove(0);
        let send = |sources: std::ops::Range<u32>| {
            sources.for_each(|n| {
                assert!(filter.passes(&Packet::raw(address(Family::V4, n), 47).frame()));
            });
        };
        send(2..4);
        assert_eq!(
            (buckets().name, (buckets().fill * 256.0).to_string(), buckets().evictions),
            ("buckets", "2".to_owned(), 0)
        );
        send(4..20_000);
        assert!(
            buckets().fill > 0.99 && (14_000..26_000).contains(&buckets().evictions),
            "{}",
            buckets().evictions
        );
        assert_eq!(rankings(&filter).ports[0].name, "protocol 47");
    }
}
