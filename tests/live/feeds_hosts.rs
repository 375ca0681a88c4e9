//! Feeds of names, with the system's resolver reading a hosts file of the test's own.

use std::process::Command;

use rig::{Family, Home, Network, address, binary, traffic::Echo};

use crate::{
    ECHO,
    feeds::{assert_heard, feed},
};

#[test]
fn a_name_is_followed_and_keeps_its_addresses_while_it_does_not_resolve() {
    let network = Network::default();
    let _server = Echo::new(&network.server, ECHO);
    let names = feed("home", "action = \"allow\"\nhosts = [\"Home.example\", \"office.example\"]");
    let home = Home::new(
        &network.server,
        &format!("block = [\"198.18.0.0/24\", \"2001:db8::/32\"]\n{names}"),
    );
    let set_names = |names: &[(&str, u32)]| {
        let lines = names
            .iter()
            .flat_map(|&(name, n)| Family::ALL.map(|it| format!("{} {name}", address(it, n))));
        home.write("hosts", &(lines.collect::<Vec<_>>().join("\n") + "\n"));
    };
    set_names(&[("home.example", 2), ("office.example", 3)]);
    let script = "mount --bind hosts /etc/hosts; exec \"$0\" run eth0 --policy policy.toml";
    let mut run = Command::new("unshare");
    run.args(["--mount", "sh", "-ec", script]).arg(binary());
    let _agent = home.start_with(run.env("FLOODWALL_HOME", home.path()).current_dir(home.path()));
    home.cli("feed refresh");
    assert_heard(&network, [true, true, false]);

    set_names(&[("home.example", 4)]);
    home.cli("feed refresh");
    home.cli("feed list").says("cannot look up office.example");
    set_names(&[]);
    home.try_cli("feed refresh").fails_with("cannot look up");
    assert_heard(&network, [false, true, true]);
}
