//! A game that no rule names, and that a flood overloads once a minute. Only the autopilot helps it.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use rig::{
    Family, Network, Packet, address,
    crowd::{Flooding, client, forged},
    servers::{INPUT, Server},
    traffic,
};

pub const PORT: u16 = 5001;
/// Datagrams a second.
const CAPACITY: u32 = 1000;
const PLAYERS: u32 = 10;
const PATIENCE: Duration = Duration::from_millis(500);
/// In seconds. Inputs do not count while the autopilot has yet to see the harm.
const PERIOD: f64 = 60.0;
const PULSE: std::ops::Range<f64> = 30.0..38.0;
const UNCOUNTED: std::ops::Range<f64> = PULSE.start - 0.1..PULSE.start + 1.0;

/// Returns the players' inputs, and how many of them got no answer.
pub fn play(network: &Network, is_over: &AtomicBool) -> (usize, usize) {
    let _game = Server::game(&network.server, PORT, Duration::from_secs(1) / CAPACITY);
    let start = Instant::now();
    let (phase, goes_on) =
        (|| start.elapsed().as_secs_f64() % PERIOD, || !is_over.load(Ordering::Relaxed));
    let player = |n: u32| {
        let family = Family::ALL[n as usize % 2];
        let socket = traffic::udp_socket(&network.clients, client(family, 2000 + n, 0), 0);
        socket.connect(SocketAddr::new(address(family, 1), PORT)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut answers = Vec::new();
        while goes_on() {
            let input = [INPUT, &fastrand::u64(..).to_be_bytes()].concat();
            let (counts, mut answer) = (!UNCOUNTED.contains(&phase()), [0; 64]);
            socket.send(&input).unwrap();
            let next = || {
                traffic::uninterrupted(|| socket.recv(&mut answer))
                    .map(|it| answer[..it] == input)
                    .ok()
            };
            let is_answered = std::iter::from_fn(next).any(|is_own| is_own);
            answers.extend(counts.then_some(is_answered));
            thread::sleep(Duration::from_millis(fastrand::u64(..200)));
        }
        answers
    };
    thread::scope(|scope| {
        let players: Vec<_> = (0..PLAYERS).map(|n| scope.spawn(move || player(n))).collect();
        let mut flood = None;
        while goes_on() {
            let junk = |n| {
                Packet::udp(forged(Family::ALL[n as usize % 2], fastrand::u32(..)), 40_000, PORT)
            };
            let begin = || Flooding::start(&network.clients, 7 * CAPACITY, junk);
            flood = PULSE.contains(&phase()).then(|| flood.take().unwrap_or_else(begin));
            thread::sleep(Duration::from_millis(20));
        }
        let answers: Vec<_> = players.into_iter().flat_map(|it| it.join().unwrap()).collect();
        (answers.len(), answers.iter().filter(|&&it| !it).count())
    })
}
