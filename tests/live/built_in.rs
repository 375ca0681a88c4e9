//! The built-in policy, and the demo.

use std::{
    io::Write,
    net::TcpListener,
    thread,
    time::{Duration, Instant},
};

use rig::{
    Family, Home, Network, Packet, address, eventually,
    traffic::{self, PATIENCE, Wire},
};

use crate::server;

fn with_built_in_policy(test: impl FnOnce(&Network, &Home)) {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    test(&network, &home);
}

#[test]
fn it_stops_a_syn_flood_from_one_source() {
    with_built_in_policy(|network, home| {
        let wire = Wire::new(&network.clients);
        for source in Family::ALL.map(|family| address(family, 2)) {
            let (frame, before) =
                (Packet::tcp(source, 1, 80, Packet::SYN).frame(), home.packets("dropped"));
            let counted = || home.packets("dropped") + home.packets("reasons/within-limits/passed");
            let (counted_before, start) = (counted(), Instant::now());
            (0..100_000).for_each(|_| wire.send(&frame));
            eventually("all are counted", || counted() >= counted_before + 100_000);
            let passed = 100_000 - (home.packets("dropped") - before);
            let allowed = 500.0 + 100.0 * start.elapsed().as_secs_f64();
            assert!(passed as f64 <= allowed + 1.0, "{passed} passed from {source}");
        }
    });
}

#[test]
fn it_leaves_page_loads_a_session_and_a_gigabit_upload_alone() {
    with_built_in_policy(|network, home| {
        let _files = traffic::file_server(&network.server, 80);
        for family in Family::ALL {
            let connect = |port| {
                traffic::connect(
                    &network.clients,
                    address(family, 2),
                    server(family, port),
                    PATIENCE,
                )
                .unwrap()
            };
            (0..300).for_each(|_| traffic::download(&mut connect(80), 30_000).unwrap());
            let mut session = connect(80);
            (0..2000).for_each(|_| traffic::download(&mut session, 40).unwrap());

            let sink = network.server.run(|| TcpListener::bind(server(family, 81)).unwrap());
            let mut upload = connect(81);
            let received = thread::spawn(move || {
                std::io::copy(&mut sink.accept().unwrap().0, &mut std::io::sink()).unwrap()
            });
            let (start, millisecond) = (Instant::now(), vec![0; 125_000]);
            for sent in 0..3000 {
                thread::sleep(Duration::from_millis(sent).saturating_sub(start.elapsed()));
                upload.write_all(&millisecond).unwrap();
            }
            drop(upload);
            assert_eq!(received.join().unwrap(), 375_000_000);
        }
        assert_eq!(home.packets("dropped"), 0);
    });
}

#[test]
fn the_demo_shows_the_difference() {
    let host = rig::Host::default();
    let report = Home::new(&host, "").json("demo");
    let share = |round: &str| {
        report[round]["served"].as_f64().unwrap() / report[round]["requests"].as_f64().unwrap()
    };
    for round in ["calm", "protected", "spoofed_protected"] {
        assert!(share(round) > 0.95, "{report:#}");
    }
    for round in ["unprotected", "spoofed_unprotected"] {
        assert!(share(round) < 0.5, "{report:#}");
    }
}
