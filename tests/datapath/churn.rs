//! Plain limits under a flood of new sources, where only a sample of packets meets a bucket.

use fastrand::Rng;
use rig::{Family, Offline, Packet, crowd, rule};

use crate::{millis, seconds};

const BURST: usize = 10;

struct Flooded {
    filter: Offline,
    family: Family,
    forged: u32,
}

impl Flooded {
    fn new(family: Family, limits: &str) -> Self {
        let filter = Offline::new(&rule("r", &format!("per-source = {{ {limits} }}")));
        Self { filter, family, forged: 0 }
    }

    /// 10 ms at 200,000 new sources a second.
    fn flood(&mut self) {
        self.filter.advance(millis(10));
        for _ in 0..2000 {
            self.forged += 1;
            let frame = Packet::udp(crowd::forged(self.family, self.forged), 1, 2).frame();
            assert!(self.filter.passes(&frame), "a newcomer was refused");
        }
    }

    fn admitted(&self, client: u32, count: usize) -> usize {
        self.filter
            .admitted(&Packet::udp(crowd::client(self.family, client, 0), 1, 2).frame(), count)
    }
}

fn each_scene(test: impl Fn(Flooded)) {
    let one = format!("packets = \"200/s burst {BURST}\"");
    test(Flooded::new(Family::V4, &one));
    test(Flooded::new(Family::V6, &format!("{one}, bytes = \"1MB/s\"")));
}

#[test]
fn an_earlier_flooder_gains_nothing_and_nobody_within_the_limit_is_refused() {
    // Each CPU counts its own new sources.
    rig::pin_to_cpu(0);
    each_scene(|mut scene| {
        let mut random = Rng::with_seed(1);
        assert_eq!(scene.admitted(0, 50), BURST);
        // Tokens by a naive model, for senders that spend them in bursts of any size.
        let mut tokens = [BURST; 30];
        for _ in 0..40 {
            scene.flood();
            assert_eq!(scene.admitted(0, 50), 2);
            for (held, client) in tokens.iter_mut().zip(1..) {
                *held = BURST.min(*held + 2);
                let count = if random.u8(..4) == 0 { *held } else { 0 };
                assert_eq!(scene.admitted(client, count), count);
                *held -= count;
            }
        }
    });
}

#[test]
fn a_new_flooder_gains_a_few_packets_once_and_only_under_churn() {
    rig::pin_to_cpu(0);
    each_scene(|mut scene| {
        (0..20).for_each(|_| scene.flood());
        let gains: Vec<_> = (0..50).map(|client| scene.admitted(client, 500) - BURST).collect();
        let mean = gains.iter().sum::<usize>() / gains.len();
        assert!((10..60).contains(&mean) && gains.iter().all(|&it| it < 400), "{gains:?}");
        scene.flood();
        (0..50).for_each(|client| assert_eq!(scene.admitted(client, 50), 2));

        scene.filter.advance(seconds(1));
        (50..100).for_each(|client| assert_eq!(scene.admitted(client, 50), BURST));
    });
}
