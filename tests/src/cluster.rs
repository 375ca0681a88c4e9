//! Three NATS servers, set up as `contrib/nats` says, and hosts on one switch with them.

use std::{
    cell::Cell,
    fs::{self, File},
    net::IpAddr,
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
    time::Duration,
};

use async_nats::{Client, ConnectOptions};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Daemon, Family, Home, Host, address, eventually};

const CONFIGURATION: &str = include_str!("../../contrib/nats/nats-server.conf");
const FIRST_MEMBER: u32 = 10;
const FIRST_NODE: u32 = 201;

/// The switch has two sides. All hosts start on the first, where `clients` stays.
pub struct Cluster {
    switch: Host,
    /// It has the addresses 2, 3 and 4.
    pub clients: Host,
    pub nodes: [Node; 3],
    pub members: Vec<Host>,
    dir: TempDir,
}

pub struct Node {
    process: Mutex<Option<Daemon>>,
    pub host: Host,
    pub address: IpAddr,
    dir: PathBuf,
}

impl Cluster {
    pub const PASSWORD: &str = "correct-horse-battery";

    /// The servers are not started yet.
    pub fn new(members: u32) -> Self {
        let (switch, dir) = (Host::default(), TempDir::new().unwrap());
        switch.sh("for side in side0 side1; do ip link add $side up type bridge; done");
        let plug = |numbers: &[u32]| {
            let (host, port) = (Host::default(), format!("port{}", numbers[0]));
            switch.0.join(&port, &host.0, "eth0").unwrap();
            switch.sh(&format!("ip link set {port} master side0"));
            host.add_addresses("eth0", numbers);
            host
        };
        let nodes = [0, 1, 2].map(|n| Node {
            host: plug(&[FIRST_NODE + n]),
            address: address(Family::V4, FIRST_NODE + n),
            dir: dir.path().join(format!("nats{n}")),
            process: Mutex::default(),
        });
        let members = (0..members).map(|n| plug(&[FIRST_MEMBER + n])).collect();
        let cluster = Self { clients: plug(&[2, 3, 4]), switch, nodes, members, dir };
        cluster.configure();
        cluster
    }

    fn configure(&self) {
        let dir = self.dir.path().display();
        let names = self.nodes.each_ref().map(|node| format!("IP:{}", node.address)).join(",");
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        self.switch.sh(&format!(
            "cd {dir}; mkdir nats; echo 'EDGE_PASSWORD: \"{}\"' > nats/secrets.conf
             {new} -keyout ca.key -out ca.pem -subj /CN=ca
             {new} -keyout server.key -out server.pem -subj /CN=nats -CA ca.pem -CAkey ca.key \
                 -addext subjectAltName={names} -addext basicConstraints=CA:FALSE",
            Self::PASSWORD
        ));
        let mut shared = CONFIGURATION.replace("/etc/nats", &dir.to_string());
        for (node, n) in self.nodes.iter().zip(1..) {
            shared = shared.replace(&format!("nats{n}.example.com"), &node.address.to_string());
        }
        for (n, node) in self.nodes.iter().enumerate() {
            let own = shared
                .replace("server_name: nats1", &format!("server_name: nats{n}"))
                .replace("/var/lib/nats", &node.dir.display().to_string());
            fs::write(node.dir.with_extension("conf"), own).unwrap();
        }
    }

    /// Holds `ca.pem`, `server.pem`, `server.key`, and `nats0.conf` to `nats2.conf`.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn start(&self) {
        self.nodes.iter().for_each(Node::start);
    }

    pub fn member_address(n: usize) -> IpAddr {
        address(Family::V4, FIRST_MEMBER + n as u32)
    }

    /// A `[fleet]` section that names these nodes. More keys can follow it.
    pub fn section(&self, nodes: &[usize]) -> String {
        let servers: Vec<_> =
            nodes.iter().map(|&n| format!("tls://{}", self.nodes[n].address)).collect();
        let ca = self.path().join("ca.pem");
        format!(
            "[fleet]\nname = \"edge\"\nservers = {servers:?}\ncredentials = \"secret\"\nca = \"{}\"\n",
            ca.display()
        )
    }

    /// A member's home, with the credentials in it.
    pub fn home(&self, member: usize, policy: &str) -> Home<'_> {
        let home = Home::new(&self.members[member], policy);
        home.write("secret", &format!("edge:{}\n", Self::PASSWORD));
        home
    }

    /// Moves hosts to a side of the switch. Packets between the sides vanish.
    pub fn move_to_side(&self, side: u8, nodes: &[usize], members: &[usize]) {
        let nodes = nodes.iter().map(|&n| FIRST_NODE + n as u32);
        for port in nodes.chain(members.iter().map(|&n| FIRST_MEMBER + n as u32)) {
            self.switch.sh(&format!("ip link set port{port} master side{side}"));
        }
    }

    /// Sends requests as the fleet's user. Returns the answers, or `None` if one does not come.
    pub fn request(&self, requests: &[(&str, &str)]) -> Option<Vec<Value>> {
        let servers: Vec<_> =
            self.nodes.iter().map(|node| format!("tls://{}", node.address)).collect();
        let options = ConnectOptions::with_user_and_password("edge".into(), Self::PASSWORD.into())
            .add_root_certificates(self.path().join("ca.pem"))
            .custom_inbox_prefix("_FLOODWALL.edge")
            .connection_timeout(Duration::from_secs(1))
            .request_timeout(Some(Duration::from_secs(2)));
        let exchange = async {
            let (client, mut answers): (Client, _) =
                (options.connect(servers).await.ok()?, Vec::new());
            for &(subject, payload) in requests {
                let answer =
                    client.request(subject.to_owned(), payload.to_owned().into()).await.ok()?;
                answers.push(serde_json::from_slice(&answer.payload).ok()?);
            }
            Some(answers)
        };
        self.clients.run(|| {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
                .block_on(exchange)
        })
    }

    /// The node that leads the bucket of changes, and the number of records in it.
    pub fn bucket(&self) -> (usize, u64) {
        let (found, info) = (Cell::new(None), [("$JS.API.STREAM.INFO.KV_floodwall-edge", "")]);
        eventually("the bucket has a leader", || {
            found.set(self.request(&info).and_then(|answers| {
                let leader = answers[0]["cluster"]["leader"].as_str()?.strip_prefix("nats")?;
                Some((leader.parse().ok()?, answers[0]["state"]["messages"].as_u64()?))
            }));
            found.get().is_some()
        });
        found.get().unwrap()
    }
}

impl Node {
    pub fn start(&self) {
        let log = File::options().create(true).append(true).open(self.dir.with_extension("log"));
        let mut server = Command::new("nats-server");
        server.arg("-c").arg(self.dir.with_extension("conf")).stderr(log.unwrap());
        *self.process.lock().unwrap() = Some(Daemon(self.host.spawn(&mut server)));
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.lock().unwrap().as_ref().map(|it| it.0.id())
    }

    /// `kill -9`, if it runs.
    pub fn kill(&self) {
        *self.process.lock().unwrap() = None;
    }

    pub fn lose_disk(&self) {
        self.kill();
        fs::remove_dir_all(&self.dir).unwrap();
    }
}
