//! Seeded simulations: a server with one queue, clients at random gaps, and a ceiling that serves
//! real clients first.

use std::collections::VecDeque;

use fastrand::Rng;

use super::*;

const TICK: f64 = 0.05;
const STEP: f64 = 0.002;

/// The rates at one moment.
#[derive(Clone, Copy)]
struct Load {
    real: f64,
    flood: f64,
    capacity: f64,
    /// Added to each answer, however short the queue is.
    extra_delay: f64,
}

struct Server {
    random: Rng,
    transport: Transport,
    controller: Controller,
    now: f64,
    /// When each arrived, and whether it is real.
    queue: VecDeque<(f64, bool)>,
    work: f64,
    tokens: f64,
    /// Real clients that will try again, and how often they have.
    retries: Vec<(f64, u32)>,
    tally: Tally,
}

#[derive(Debug, Default)]
struct Tally {
    real: f64,
    served: f64,
    completed: f64,
    refused: f64,
    protected_at: Option<f64>,
    changes: u32,
    ceilings: Vec<f64>,
}

impl Server {
    /// It has had ten calm seconds.
    fn new(seed: u64, transport: Transport) -> (Self, Load) {
        let (mut server, calm) = Self::without_history(seed, transport);
        server.run(10.0, calm);
        (server, calm)
    }

    fn without_history(seed: u64, transport: Transport) -> (Self, Load) {
        let mut random = Rng::with_seed(seed);
        let least = if transport == Transport::Tcp { 100.0 } else { 1500.0 };
        let capacity = least * (1.0 + 9.0 * random.f64());
        let real = capacity * (0.05 + 0.25 * random.f64());
        let controller = Controller::new(0.0, transport, Usual::default());
        let (now, queue, work, tokens, retries, tally) = Default::default();
        let server =
            Self { random, transport, controller, now, queue, work, tokens, retries, tally };
        (server, Load { real, flood: 0.0, capacity, extra_delay: 0.0 })
    }

    fn flood(&mut self, calm: Load) -> Load {
        Load { flood: calm.capacity * (5.0 + 5.0 * self.random.f64()), ..calm }
    }

    fn run(&mut self, seconds: f64, load: Load) -> Tally {
        self.run_with(seconds, load, |_, _| {})
    }

    /// `distort` may falsify each step's signals.
    fn run_with(
        &mut self,
        seconds: f64,
        load: Load,
        distort: impl Fn(&mut Signals, &mut Rng),
    ) -> Tally {
        let start = self.now;
        while self.now < start + seconds {
            let (mut reading, mut dropped) = (Reading { seconds: TICK, ..Reading::default() }, 0.0);
            for _ in 0..25 {
                self.now += STEP;
                dropped += self.arrive(load, &mut reading);
                self.serve(load, &mut reading);
            }
            let queue = Queue { dropped, bytes: self.queue.len() as f64 * 800.0 };
            let is_seen = self.transport == Transport::Udp && self.controller.is_alert();
            let mut signals =
                Signals { reading, queue: is_seen.then_some(queue), ..Signals::default() };
            distort(&mut signals, &mut self.random);
            let was_protected = self.controller.protection.is_some();
            self.controller.step(self.now, &signals, Permission::Enforce);
            self.tally.changes += u32::from(was_protected != self.controller.protection.is_some());
            if let Some(ceiling) = self.ceiling() {
                self.tally.protected_at.get_or_insert(self.now - start);
                self.tally.ceilings.push(ceiling);
            }
        }
        std::mem::take(&mut self.tally)
    }

    fn ceiling(&self) -> Option<f64> {
        self.controller.protection.as_ref()?.ceiling()
    }

    fn poisson(&mut self, rate: f64) -> usize {
        let gaps = std::iter::repeat_with(|| -self.random.f64().ln() / rate);
        gaps.scan(0.0, |time, gap| (*time + gap < STEP).then(|| *time += gap)).count()
    }

    /// Returns how many found the queue full.
    fn arrive(&mut self, load: Load, reading: &mut Reading) -> f64 {
        let (real, flood, now) = (self.poisson(load.real), self.poisson(load.flood), self.now);
        self.tally.real += real as f64;
        let mut all = [vec![Some(0); real], vec![None; flood]].concat();
        all.extend(self.retries.extract_if(.., |it| it.0 <= now).map(|it| Some(it.1)));
        self.random.shuffle(&mut all);
        let burst = self.ceiling().map_or(0.0, |rate| (rate / 4.0).max(40.0));
        self.tokens = self.ceiling().map_or(20.0, |rate| (self.tokens + rate * STEP).min(burst));
        let (is_tcp, mut dropped) = (self.transport == Transport::Tcp, 0.0);
        for tries in all {
            reading.arrivals += 1.0;
            reading.regulars += f64::from(tries.is_some() && !is_tcp);
            let reserve = if tries.is_some() { 1.0 } else { burst / 2.0 };
            let is_refused = self.ceiling().is_some() && self.tokens < reserve;
            let is_full = self.queue.len() >= if is_tcp { 511 } else { 256 };
            if is_refused {
                (reading.refused, self.tally.refused) =
                    (reading.refused + 1.0, self.tally.refused + 1.0);
            } else {
                (reading.passed, self.tokens) = (reading.passed + 1.0, self.tokens - 1.0);
                dropped += f64::from(is_full);
            }
            if !is_refused && !is_full {
                self.queue.push_back((now, tries.is_some()));
                reading.replies += f64::from(is_tcp);
                reading.requests += f64::from(is_tcp || tries.is_some());
            } else if let Some(tries @ ..4) = tries.filter(|_| is_tcp) {
                self.retries.push((now + 1.0, tries + 1));
            }
        }
        dropped
    }

    fn serve(&mut self, load: Load, reading: &mut Reading) {
        self.work = (self.work + load.capacity * STEP).min(self.queue.len() as f64 + 0.99);
        while self.work >= 1.0
            && let Some((arrived, is_real)) = self.queue.pop_front()
        {
            self.work -= 1.0;
            let delay = self.now - arrived + load.extra_delay;
            self.tally.completed += 1.0;
            self.tally.served += f64::from(is_real && delay < 5.0);
            if self.transport == Transport::Tcp || is_real {
                reading.replies += f64::from(self.transport == Transport::Udp);
                (reading.answers, reading.delay) = (reading.answers + 1.0, reading.delay + delay);
                reading.late_answers += f64::from(delay > self.controller.usual.patience());
            }
        }
    }
}

fn for_each_server(check: impl Fn(Server, Load, &str)) {
    for (seed, transport) in (0..12).flat_map(|it| [(it, Transport::Tcp), (it, Transport::Udp)]) {
        let (server, calm) = Server::new(seed, transport);
        check(server, calm, &format!("seed {seed}, {transport:?}"));
    }
}

#[test]
fn it_acts_soon_settles_near_the_capacity_and_lets_go() {
    for_each_server(|mut server, calm, case| {
        let flood = server.flood(calm);
        let onset = server.run(6.0, flood).protected_at;
        assert!(onset.is_some_and(|it| it <= 0.45), "{case}: {onset:?}");
        let settled = server.run(60.0, flood);
        let used = settled.completed / 60.0 / calm.capacity;
        assert!(
            used > if server.transport == Transport::Tcp { 0.87 } else { 0.7 },
            "{case}: {used}"
        );
        assert!(
            settled.served / settled.real > 0.999,
            "{case}: {} of {}",
            settled.served,
            settled.real
        );
        let is_near = |it: &&f64| (0.55..1.15).contains(&(**it / calm.capacity));
        let near = settled.ceilings.iter().filter(is_near).count();
        assert!(settled.changes == 0 && near * 10 > settled.ceilings.len() * 9, "{case}: {near}");
        server.run(8.0, calm);
        assert_eq!(server.controller.state(), State::Calm, "{case}");
    });
}

#[test]
fn it_follows_a_capacity_that_changes() {
    for_each_server(|mut server, calm, case| {
        let flood = server.flood(calm);
        server.run(10.0, flood);
        for times in [0.6, 2.0] {
            let changed = Load { capacity: calm.capacity * times, ..flood };
            server.run(25.0, changed);
            let used = server.run(10.0, changed).completed / 10.0 / changed.capacity;
            assert!(used > 0.7 && server.queue.len() < 256, "{case}, {times} times: {used}");
        }
    });
}

#[test]
fn a_flood_is_met_without_history_and_in_every_pulse() {
    for (seed, transport) in (0..12).zip([Transport::Tcp, Transport::Udp].into_iter().cycle()) {
        let (mut server, calm) = Server::without_history(seed, transport);
        let flood = server.flood(calm);
        for pulse in 0..4 {
            let onset = server.run(4.0, flood).protected_at;
            assert!(onset.is_some_and(|it| it <= 0.6), "seed {seed}, pulse {pulse}: {onset:?}");
            server.run(12.0, calm);
            assert_eq!(server.controller.state(), State::Calm, "seed {seed}, pulse {pulse}");
        }
    }
}

#[test]
fn three_calm_seconds_are_history_enough() {
    for (seed, transport) in (0..12).zip([Transport::Tcp, Transport::Udp].into_iter().cycle()) {
        let (mut server, calm) = Server::without_history(seed, transport);
        let flood = server.flood(calm);
        server.run(3.0, calm);
        server.run(1.0, flood);
        let calm_at = server.controller.protection.as_ref().map(|it| it.calm_at);
        assert!(calm_at > Some(2.0), "seed {seed}: {calm_at:?}");
    }
}

#[test]
fn a_borne_flood_hides_no_harmful_one() {
    let (mut server, calm) = Server::new(1, Transport::Udp);
    let flood = server.flood(calm);
    assert!(server.run(30.0, Load { capacity: 2.0 * flood.flood, ..flood }).refused == 0.0);
    assert_eq!(server.controller.state(), State::Busy);
    assert!(server.run(1.0, flood).protected_at.is_some());
}

#[test]
fn nothing_is_refused_for_a_borne_load_or_for_the_servers_own_trouble() {
    for_each_server(|mut server, calm, case| {
        let loads = [
            (5.0, Load { capacity: 0.0, ..calm }),
            (10.0, Load { capacity: calm.real * 0.8, ..calm }),
            (10.0, Load { extra_delay: 2.0, ..calm }),
            (20.0, Load { flood: calm.capacity * 0.5, ..calm }),
            (20.0, Load { real: calm.real * 10.0, capacity: calm.real * 13.0, ..calm }),
        ];
        for (index, (seconds, load)) in loads.into_iter().enumerate() {
            let changes = server.run(seconds, load).changes + server.run(15.0, calm).changes;
            assert_eq!(changes, 0, "{case}, load {index}");
        }
    });
}

#[test]
fn a_delay_that_no_ceiling_shortens_is_given_up_on() {
    for seed in 0..8 {
        let (mut server, calm) = Server::new(seed, Transport::Tcp);
        let crowd =
            Load { flood: calm.real * 4.0, capacity: calm.real * 9.0, extra_delay: 0.8, ..calm };
        assert!(server.run(25.0, crowd).protected_at.is_some(), "seed {seed}");
        assert!(server.run(120.0, crowd).refused == 0.0, "seed {seed}");
    }
}

#[test]
fn wrong_or_missing_signals_never_shut_the_usual_load_out_or_outlast_the_flood() {
    let distortions: [fn(&mut Signals, &mut Rng); 5] = [
        |it, _| it.queue = None,
        |it, _| (it.reading.answers, it.reading.late_answers, it.reading.replies) = (0.0, 0.0, 0.0),
        |it, _| it.shortage = Some(Shortage::Cpu),
        |it, random| it.reading.seconds *= [0.2, 1.0, 40.0][random.usize(..3)],
        |it, random| {
            it.reading.late_answers = it.reading.answers * f64::from(random.bool());
            it.queue = Some(Queue { dropped: random.f64() * 1e4, bytes: random.f64() * 1e6 });
        },
    ];
    for (index, distort) in distortions.into_iter().enumerate() {
        for_each_server(|mut server, calm, case| {
            let flood = server.flood(calm);
            server.run(1.0, flood);
            let ceilings = server.run_with(10.0, flood, distort).ceilings;
            assert!(
                ceilings.iter().all(|it| it.is_finite() && *it > 0.85 * calm.real),
                "{case}, {index}"
            );
            server.run(if server.transport == Transport::Tcp { 20.0 } else { 1.0 }, calm);
            server.run_with(
                9.0,
                calm,
                if index == 3 { |_: &mut _, _: &mut _| {} } else { distort },
            );
            assert!(server.controller.protection.is_none(), "{case}, {index}");
        });
    }
}
