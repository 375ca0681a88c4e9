//! A frame meets the same fate wherever its buffers split.

use std::{
    fs,
    os::fd::{AsFd, AsRawFd},
};

use aya::programs::{ProgramFd, ProgramInfo, TestRun, TestRunOptions, Xdp, loaded_programs};
use aya_obj::programs::XdpAttachType;
use floodwall::host::Framing;
use rig::{Caller, Family, Offline, Packet, address, hello, rule, tagged};

/// Runs a frame with this many bytes in its first buffer. Returns the action and what is left of it.
pub fn run(program: &Xdp, frame: &[u8], first_buffer: usize) -> (u32, Vec<u8>) {
    // `xdp_md` starts with the offsets of the first buffer's start and end.
    let context = [0, first_buffer as u32, 0, 0, 0, 0].map(u32::to_ne_bytes).concat();
    let mut out = vec![0; frame.len()];
    let options = TestRunOptions {
        data_in: Some(frame),
        data_out: Some(&mut out),
        ctx_in: Some(&context),
        ..TestRunOptions::default()
    };
    let result = program.test_run(options).expect("this test needs Linux 6.18");
    out.truncate(result.data_size_out as usize);
    (result.return_value, out)
}

pub fn program_info(program: &ProgramFd) -> ProgramInfo {
    let fd = program.as_fd().as_raw_fd();
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).unwrap();
    let id: u32 =
        info.lines().find_map(|it| it.strip_prefix("prog_id:")?.trim().parse().ok()).unwrap();
    loaded_programs().flatten().find(|it| it.id() == id).unwrap()
}

pub fn fast_path(filter: &Offline) -> Xdp {
    let info = program_info(filter.filter.ingress_fd(Framing::Ethernet).unwrap());
    Xdp::from_program_info(info, "floodwall".into(), XdpAttachType::Interface).unwrap()
}

#[test]
fn every_kind_of_frame_gets_the_verdict_of_a_whole_one() {
    for family in Family::ALL {
        let [allowed, blocked, other] = [2, 3, 4].map(|n| address(family, n));
        let filter = Offline::new(&format!(
            "allow = \"{allowed}\"\nblock = \"{blocked}\"\n{}{}{}",
            rule("dns", "ports = 53\naction = \"drop\""),
            rule("full", "protocol = \"tcp\"\nports = 81\ntotal.connections = \"1/h burst 1\""),
            crate::web_rule("hostname = [{ match = \"bad.example\", action = \"drop\" }]"),
        ));
        let program = fast_path(&filter);
        let syn = Packet::tcp(other, 1, 81, Packet::SYN).frame();
        assert!(filter.passes(&syn));
        let arp = [&[0xff; 12][..], &[8, 6], &[0; 28]].concat();
        let mut cut = Packet::udp(other, 1, 2).frame();
        cut.truncate(cut.len() - 1);
        for frame in [
            arp,
            cut,
            syn,
            Packet::udp(allowed, 1, 53).frame(),
            Packet::udp(blocked, 1, 2).frame(),
            tagged(&Packet::udp(other, 1, 53).extras(3).frame(), 2),
            Packet::udp(other, 1, 2).sized(9000).frame(),
            Packet::too_big(blocked, &Packet::udp(blocked, 1, 2).reversed()).frame(),
        ] {
            let whole = run(&program, &frame, frame.len());
            for split in (0..frame.len().min(140)).filter(|&it| it == 0 || it >= 14) {
                assert_eq!(run(&program, &frame, split), whole, "{split} bytes of {frame:02x?}");
            }
        }
        for (port, split) in (1000..).zip([0, 14, 30, 54, 60, 80]) {
            for (port, name, is_whole) in
                [(port, "good.example", true), (port + 100, "bad.example", false)]
            {
                let caller = Caller::new(other, port);
                assert!(caller.connect(&filter));
                let frame = caller.ack().carrying(hello::short(name)).frame();
                assert_eq!(run(&program, &frame, split).1 == frame, is_whole, "{name}, {split}");
            }
        }
    }
}
