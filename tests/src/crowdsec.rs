//! CrowdSec's local API on a host's loopback, with no hub and no central API.

use std::{fs, net::TcpStream, path::PathBuf, process::Command};

use tempfile::TempDir;

use crate::{Daemon, Host, Ran, binary, eventually};

const CONFIGURATION: &str = "
common: {log_media: file, log_dir: DIR}
config_paths: {config_dir: DIR, data_dir: DIR, hub_dir: DIR, index_path: DIR/index.json, simulation_path: DIR/simulation.yaml}
cscli: {output: raw}
db_config: {type: sqlite, db_path: DIR/crowdsec.db, use_wal: true}
api:
  client: {credentials_path: DIR/credentials.yaml}
  server: {listen_uri: '127.0.0.1:8080', profiles_path: DIR/profiles.yaml}
";
const PROFILES: &str = "{name: all, filters: ['true'], decisions: [{type: ban, duration: 4h}]}";

pub struct CrowdSec<'a> {
    host: &'a Host,
    dir: TempDir,
    /// A bouncer's.
    pub key: String,
}

impl<'a> CrowdSec<'a> {
    /// The key is expected in the home's `crowdsec.key`.
    pub const POLICY: &'static str =
        "[crowdsec]\nurl = \"http://127.0.0.1:8080\"\nkey-file = \"crowdsec.key\"\n";

    /// It is not started yet.
    pub fn new(host: &'a Host) -> Self {
        let dir = TempDir::new().unwrap();
        let configuration = CONFIGURATION.replace("DIR", &dir.path().to_string_lossy());
        for (name, text) in [
            ("config.yaml", &*configuration),
            ("profiles.yaml", PROFILES),
            ("simulation.yaml", "simulation: false"),
            ("index.json", "{}"),
            ("credentials.yaml", ""),
        ] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let mut crowdsec = Self { host, dir, key: String::new() };
        crowdsec.cscli("machines add test --password test-password --file credentials.yaml");
        crowdsec.key = crowdsec.cscli("bouncers add floodwall");
        crowdsec
    }

    pub fn start(&self) -> Daemon {
        let process = Daemon(self.host.spawn(self.command("crowdsec").arg("-no-cs")));
        eventually("CrowdSec listens", || {
            self.host.run(|| TcpStream::connect("127.0.0.1:8080").is_ok())
        });
        process
    }

    #[track_caller]
    pub fn cscli(&self, arguments: &str) -> String {
        let mut command = self.command("cscli");
        let ran: Ran =
            self.host.run(|| command.args(arguments.split(' ')).output().unwrap().into());
        ran.ok().stdout
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The copy that `cargo xtask` has unpacked, or else the system's.
    fn command(&self, name: &str) -> Command {
        let unpacked = binary().with_file_name("../crowdsec/usr/bin").join(name);
        let mut command = Command::new(if unpacked.exists() { unpacked } else { name.into() });
        command.current_dir(self.dir.path()).env_clear().args(["-c", "config.yaml"]);
        command
    }
}
