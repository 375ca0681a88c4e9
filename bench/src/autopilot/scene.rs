//! One run of a drill: its network, its clock, and its tally.

use std::{
    fmt, fs,
    net::SocketAddr,
    ops::Range,
    sync::{Mutex, OnceLock},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use rig::{Agent, Family, Home, Host, Network, Packet, address, traffic};
use tokio::{task::JoinSet, time::sleep_until};

use super::Drill;
use crate::drills::{
    clients::{Flooding, random_times},
    stage,
};

/// In seconds, as all times are here. They count from the start of the clients.
const PEACE: f64 = 7.0;
/// Known and first-time clients count from this long into the attack.
const GRACE: [f64; 2] = [1.0, 3.0];
/// An agent that starts late does so this long into the attack, and all count from this long after.
const LATE: [f64; 2] = [1.0, 3.0];
const BYSTANDER_PORT: u16 = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Defence {
    None,
    HandTuned,
    Autopilot,
}

pub type Requests = Vec<Request>;

#[derive(Clone, Copy)]
pub struct Request {
    due: f64,
    pub is_served: bool,
    ended: Instant,
}

impl Request {
    /// For one that has just ended.
    pub fn new(due: f64, is_served: bool) -> Self {
        Self { due, is_served, ended: Instant::now() }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Share {
    served: usize,
    pub all: usize,
}

impl Share {
    pub fn of(requests: &[Request], from: f64) -> Self {
        let counted = requests.iter().filter(|it| it.due >= from);
        Self { served: counted.clone().filter(|it| it.is_served).count(), all: counted.count() }
    }

    pub fn percent(self) -> f64 {
        self.served as f64 * 100.0 / self.all as f64
    }
}

#[derive(Default)]
pub struct Outcome {
    pub known: Share,
    pub first_time: Share,
    pub bystanders: Share,
    pub dropped: u64,
    /// A second, by whoever sent them, from when first-time clients count.
    pub completed: f64,
    /// From the attack's start, or the agent's, and from the attack's end.
    pub acts_after: Option<f64>,
    pub lets_go_after: Option<f64>,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:.2}%, {:.1}%, {:.0}/s",
            self.known.percent(),
            self.first_time.percent(),
            self.completed
        )
    }
}

pub struct Scene<'a> {
    pub network: &'a Network,
    /// Where the server runs.
    pub host: &'a Host,
    pub family: Family,
    pub server: SocketAddr,
    pub random: Rng,
    /// It starts as the drill's.
    pub hand_tuned: String,
    drill: &'a Drill,
    defence: Defence,
    home: &'a Home<'a>,
    agent: Mutex<Option<Agent>>,
    agent_at: OnceLock<f64>,
    start: Instant,
    pub attack: Range<f64>,
}

impl Scene<'_> {
    pub(super) fn play(
        drill: &Drill,
        family: Family,
        behind_nat: bool,
        defence: Defence,
        seed: u64,
    ) -> Outcome {
        let (network, mut random) = (stage::network_of_many_clients(), Rng::with_seed(seed));
        let container = behind_nat.then(|| network.add_container());
        let port = if behind_nat { 8080 } else { random.u16(1024..30_000) };
        let peace = if defence == Defence::None { 2.0 } else { PEACE };
        (drill.play)(&mut Scene {
            network: &network,
            host: container.as_ref().unwrap_or(&network.server),
            family,
            server: (address(family, 1), port).into(),
            random,
            hand_tuned: drill.hand_tuned.to_owned(),
            drill,
            defence,
            home: &Home::new(&network.server, ""),
            agent: Mutex::default(),
            agent_at: OnceLock::new(),
            start: Instant::now(),
            attack: peace..peace + drill.length,
        })
    }

    pub fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    pub fn sleep_until(&self, time: f64) {
        thread::sleep(Duration::from_secs_f64((time - self.now()).max(0.0)));
    }

    pub fn clock(&self) -> tokio::time::Instant {
        self.start.into()
    }

    pub fn throughout(&self) -> Range<f64> {
        0.0..self.attack.end
    }

    fn start_agent(&self) {
        let arguments = match self.defence {
            Defence::None => return,
            Defence::HandTuned => "run eth0 --policy policy.toml",
            Defence::Autopilot => "run eth0",
        };
        let keys = format!("ports = {}\n{}", self.server.port(), self.hand_tuned);
        self.home.write_policy(&format!("auto.mode = \"off\"\n{}", rig::rule("service", &keys)));
        self.agent_at.get_or_init(|| self.now());
        *self.agent.lock().unwrap() = Some(self.home.start_with(&mut self.home.command(arguments)));
    }

    /// Runs the known clients, the first-time ones and the attack, once the server is up.
    pub fn run(&mut self, groups: [&(dyn Fn(&Self) -> Requests + Sync); 3]) -> Outcome {
        let _bystander = traffic::Echo::new(&self.network.server, BYSTANDER_PORT);
        if !self.drill.starts_late {
            self.start_agent();
        }
        self.start = Instant::now();
        let scene = &*self;
        thread::scope(|scope| {
            let groups = groups.map(|group| scope.spawn(move || group(scene)));
            let (bystanders, log) =
                (scope.spawn(|| scene.bystanders()), scope.spawn(|| scene.follow_log()));
            let mut from = GRACE.map(|it| scene.attack.start + it);
            if scene.drill.has_guests {
                from[1] = from[0];
            }
            if scene.drill.starts_late {
                from = [scene.attack.start + LATE[0] + LATE[1]; 2];
                scene.sleep_until(scene.attack.start + LATE[0]);
                scene.start_agent();
            }
            let [known, first_time, attack] = groups.map(|it| it.join().unwrap());
            let ends =
                [&known, &first_time, &attack].into_iter().flatten().filter(|it| it.is_served);
            let ends = ends.map(|it| (it.ended - scene.start).as_secs_f64());
            let completed = ends.filter(|it| (from[1]..scene.attack.end).contains(it)).count();
            let [acted_at, released_at] = log.join().unwrap();
            let began = if scene.drill.starts_late { scene.agent_at.get().copied() } else { None };
            Outcome {
                known: Share::of(&known, from[0]),
                first_time: Share::of(&first_time, from[1]),
                bystanders: Share::of(&bystanders.join().unwrap(), began.map_or(0.0, |_| from[0])),
                dropped: if scene.defence == Defence::None {
                    0
                } else {
                    scene.home.packets("dropped")
                },
                completed: completed as f64 / (scene.attack.end - from[1]),
                acts_after: acted_at.map(|it| it - began.unwrap_or(scene.attack.start)),
                lets_go_after: released_at.map(|it| it - scene.attack.end),
            }
        })
    }

    /// When the autopilot first acted, and when it had let go for good.
    fn follow_log(&self) -> [Option<f64>; 2] {
        let mut acted_at = None;
        while self.defence == Defence::Autopilot && self.now() < self.attack.end + 15.0 {
            thread::sleep(Duration::from_millis(10));
            let log = fs::read_to_string(self.home.path().join("log")).unwrap_or_default();
            let [began, ended] =
                ["is protected", "no longer protected"].map(|it| log.matches(it).count());
            acted_at = acted_at.or((began > 0).then(|| self.now()));
            if began == ended && self.now() > self.attack.end {
                return [acted_at, acted_at.map(|_| self.now())];
            }
        }
        [acted_at, None]
    }

    fn bystanders(&self) -> Requests {
        let socket = traffic::udp_socket(&self.network.clients, address(self.family, 3), 0);
        let server = (address(self.family, 1), BYSTANDER_PORT).into();
        let ask = |due| {
            self.sleep_until(due);
            Request::new(due, traffic::echoes(&socket, server, 20, Duration::from_secs(1)))
        };
        times(&mut Rng::new(), 20, self.throughout()).into_iter().map(ask).collect()
    }

    pub fn on_clients<T: Send>(&self, work: impl Future<Output = T> + Send) -> T {
        let runtime =
            || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        self.network.clients.run(|| runtime().block_on(work))
    }

    /// Makes the nth request at random gaps, whatever became of the earlier ones.
    pub fn requests<F: Future<Output = bool> + Send + 'static>(
        &self,
        per_second: u32,
        during: Range<f64>,
        request: impl Fn(u32) -> F + Sync,
    ) -> Requests {
        self.on_clients(async {
            let mut tasks = JoinSet::new();
            for (due, n) in times(&mut Rng::new(), per_second, during).into_iter().zip(0..) {
                sleep_until(self.clock() + Duration::from_secs_f64(due)).await;
                let served = request(n);
                tasks.spawn(async move { Request::new(due, served.await) });
            }
            tasks.join_all().await
        })
    }

    /// Runs `count` clients side by side.
    pub fn clients<F: Future<Output = Requests> + Send + 'static>(
        &self,
        count: u32,
        client: impl Fn(u32) -> F + Sync,
    ) -> Requests {
        self.on_clients(async {
            let tasks: JoinSet<_> = (0..count).map(&client).collect();
            tasks.join_all().await.concat()
        })
    }

    /// Sends forged packets for the length of the attack.
    pub fn flood(
        &self,
        per_second: u32,
        packet: impl FnMut(u32) -> Packet + Send + 'static,
    ) -> Requests {
        self.sleep_until(self.attack.start);
        let flood = Flooding::start(&self.network.clients, per_second, packet);
        self.sleep_until(self.attack.end);
        let pace = flood.finish();
        assert!(pace > 0.9, "the flood kept only {pace} of its pace");
        Vec::new()
    }
}

pub fn times(random: &mut Rng, per_second: u32, during: Range<f64>) -> Vec<f64> {
    let all = random_times(random, per_second, Duration::from_secs_f64(during.end - during.start));
    all.iter().map(|it| during.start + it.as_secs_f64()).collect()
}
