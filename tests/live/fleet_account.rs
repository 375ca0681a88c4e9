//! A NATS account with limits, as hosted services have.

use std::fs;

use rig::{Cluster, eventually};

#[test]
fn the_buckets_are_created_where_every_stream_must_give_its_size() {
    let cluster = Cluster::new(2);
    for node in 0..3 {
        let path = cluster.path().join(format!("nats{node}.conf"));
        let usual = fs::read_to_string(&path).unwrap();
        let strict = usual.replace("jetstream: enabled", "jetstream { max_bytes_required: true }");
        assert_ne!(strict, usual);
        fs::write(path, strict).unwrap();
    }
    cluster.start();
    let homes = [0, 1].map(|member| cluster.home(member, &cluster.section(&[0, 1, 2])));
    let _agents = homes.each_ref().map(rig::Home::start);
    eventually("the host has joined", || homes[0].try_cli("status").code == Some(0));
    homes[0].cli("block add 203.0.113.7 --fleet");
    eventually("the other host has the block", || homes[1].listed("block") == ["203.0.113.7"]);

    let info = cluster.request(&[("$JS.API.STREAM.INFO.KV_floodwall-edge", "")]).unwrap();
    assert_eq!(info[0]["config"]["max_bytes"], 256_000_000);
}
