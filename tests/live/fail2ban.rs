//! The shipped action, run by a real fail2ban.

use std::{
    fs::{self, File},
    io::Write,
    net::IpAddr,
    process::{Command, Stdio},
    time::SystemTime,
};

use rig::{Daemon, Family, Home, Network, Ran, address, eventually, traffic::Echo};
use serde_json::Value;

use crate::{ECHO, assert_reaches};

/// A tag that a careless action would run or split.
const ODD_TAG: &str = "a $(touch pwned) `touch pwned` b";

/// A server with its configuration, socket and database in the home. Dropping it is `kill -9`.
struct Fail2ban<'a> {
    home: &'a Home<'a>,
    server: Daemon,
}

impl<'a> Fail2ban<'a> {
    fn configure(home: &Home) {
        let (dir, program) = (home.path().display(), rig::binary());
        for folder in ["action.d", "filter.d"] {
            fs::create_dir(home.path().join(folder)).unwrap();
        }
        home.write(
            "action.d/floodwall.conf",
            include_str!("../../contrib/fail2ban/floodwall.conf"),
        );
        home.write(
            "action.d/floodwall.local",
            &format!("[Init]\nprogram = {}\nhome = {dir}\n", program.display()),
        );
        home.write(
            "filter.d/login.conf",
            "[Definition]\nfailregex = failed from <ADDR>$\ndatepattern = {^LN-BEG}Epoch\n",
        );
        home.write(
            "fail2ban.conf",
            &format!(
                "[Definition]\nloglevel = INFO\nlogtarget = {dir}/fail2ban.log\nsyslogsocket = auto\n\
                 socket = {dir}/fail2ban.sock\npidfile = {dir}/fail2ban.pid\nallowipv6 = yes\n\
                 dbfile = {dir}/fail2ban.db\ndbpurgeage = 1d\n"
            ),
        );
        home.write(
            "jail.conf",
            &format!(
                "[DEFAULT]\nenabled = true\nfilter = login\nbackend = polling\nusedns = no\n\
                 ignoreself = false\nmaxretry = 1\nfindtime = 1h\nlogpath = {dir}/%(__name__)s.log\n\
                 action = floodwall\n\
                 [timed]\nbantime = 1h\n\
                 [forever]\nbantime = -1\n\
                 [odd]\nbantime = 1h\naction = floodwall[tag=\"{ODD_TAG}\"]\n"
            ),
        );
        for jail in ["timed", "forever", "odd"] {
            home.write(&format!("{jail}.log"), "");
        }
    }

    fn start(network: &Network, home: &'a Home) -> Self {
        let mut command = Command::new("fail2ban-server");
        command.args(["-f", "-c"]).arg(home.path()).arg("start").current_dir(home.path());
        let server = Daemon(network.server.spawn(command.stdout(Stdio::null())));
        let fail2ban = Self { home, server };
        // Asking for a jail by name before it exists would put an error in the log.
        eventually("the last jail exists", || fail2ban.client("status").stdout.contains("odd"));
        fail2ban
    }

    fn client(&self, arguments: &str) -> Ran {
        let mut command = Command::new("fail2ban-client");
        self.home.output(command.arg("-c").arg(self.home.path()).args(arguments.split(' ')))
    }

    fn log_failure(&self, jail: &str, from: IpAddr) {
        let path = self.home.path().join(format!("{jail}.log"));
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let mut log = File::options().append(true).open(path).unwrap();
        log.write_all(format!("{now} failed from {from}\n").as_bytes()).unwrap();
    }

    fn stop(mut self) {
        self.client("stop").ok();
        self.server.0.wait().unwrap();
    }
}

/// Each entry as its tag, its address and whether it expires, sorted.
fn bans(home: &Home) -> Vec<(String, IpAddr, bool)> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let ban = |it: &Value| {
        (text(&it["tag"]), text(&it["address"]).parse().unwrap(), it["expires_at"].is_string())
    };
    let mut bans: Vec<_> =
        home.json("block list")["entries"].as_array().unwrap().iter().map(ban).collect();
    bans.sort();
    bans
}

#[test]
fn a_log_line_drops_a_client_until_it_is_unbanned() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let (_agent, _echo) = (home.start(), Echo::new(&network.server, ECHO));
    Fail2ban::configure(&home);
    let fail2ban = Fail2ban::start(&network, &home);
    for family in Family::ALL {
        let client = address(family, 2);
        assert_reaches(&network, client, true);
        fail2ban.log_failure("timed", client);
        eventually("it is banned", || bans(&home) == [("fail2ban-timed".to_owned(), client, true)]);
        assert_reaches(&network, client, false);
        assert_reaches(&network, address(family, 3), true);

        fail2ban.client(&format!("set timed unbanip {client}")).ok();
        eventually("it is unbanned", || bans(&home).is_empty());
        assert_reaches(&network, client, true);
    }
}

#[test]
fn each_jail_keeps_its_own_bans_across_a_restart() {
    let network = Network::default();
    let home = Home::new(&network.server, "");
    let _agent = home.start();
    let client = address(Family::V4, 2);
    home.cli(&format!("block add {client}"));
    Fail2ban::configure(&home);
    let fail2ban = Fail2ban::start(&network, &home);
    ["timed", "forever", "odd"].iter().for_each(|jail| fail2ban.log_failure(jail, client));
    let all =
        [(ODD_TAG, true), ("fail2ban-forever", false), ("fail2ban-timed", true), ("manual", false)]
            .map(|(tag, expires)| (tag.to_owned(), client, expires));
    eventually("every jail bans it", || bans(&home) == all);
    assert!(!home.path().join("pwned").exists());

    fail2ban.stop();
    assert_eq!(bans(&home), all[3..]);
    let fail2ban = Fail2ban::start(&network, &home);
    eventually("the bans are restored", || bans(&home) == all);

    fail2ban.client("stop odd").ok();
    eventually("that jail's ban is gone", || bans(&home) == all[1..]);
    let log = fs::read_to_string(home.path().join("fail2ban.log")).unwrap();
    assert!(!log.contains("ERROR"), "{log}");
}
