//! `reload`, `confirm`, and the last good policy.

use nix::sys::signal::Signal;
use rig::{Family, Home, Network, address, eventually, rule, traffic::Echo};

use crate::{ECHO, assert_reaches};

const OPEN: &str = "";
const CLOSED: &str = "block = \"198.18.0.2\"";

#[track_caller]
fn assert_open(network: &Network, open: bool) {
    assert_reaches(network, address(Family::V4, 2), open);
}

#[test]
fn reload_and_sighup_apply_a_good_policy_and_refuse_a_bad_one() {
    let network = Network::default();
    let home = Home::new(&network.server, OPEN);
    let (agent, _echo) = (home.start(), Echo::new(&network.server, ECHO));
    assert_eq!(home.json("reload")["changed"], false);
    home.write_policy(CLOSED);
    assert_eq!(home.json("reload")["changed"], true);
    assert_open(&network, false);

    home.write_policy(&rule("typo", "port = 7"));
    home.try_cli("reload").fails_with("policy.toml:3: rule.port: unknown key");
    agent.signal(Signal::SIGHUP);
    eventually("it is refused", || agent.log().contains("the reload changed nothing"));
    assert_open(&network, false);

    home.write_policy(&format!("mode = \"observe\"\n{CLOSED}"));
    agent.signal(Signal::SIGHUP);
    eventually("it applies", || home.json("status")["policy"]["mode"] == "observe");
    assert_open(&network, true);
    assert_eq!((home.packets("dropped"), home.packets("would_drop")), (2, 1));
}

#[test]
fn the_observe_flag_outlasts_reloads() {
    let network = Network::default();
    let home = Home::new(&network.server, OPEN);
    let (_agent, _echo) = (
        home.start_with(&mut home.command("run eth0 --policy policy.toml --observe")),
        Echo::new(&network.server, ECHO),
    );
    home.write_policy(CLOSED);
    home.cli("reload");
    assert_open(&network, true);
    assert_eq!(home.packets("would_drop"), 1);
}

#[test]
fn an_agent_that_starts_with_a_bad_file_runs_the_last_good_policy() {
    let network = Network::default();
    let home = Home::new(&network.server, CLOSED);
    let _echo = Echo::new(&network.server, ECHO);
    home.start().stop(Signal::SIGINT);

    home.write_policy("block = [");
    let _agent = home.start();
    home.cli("status").says("running the last good policy, because");
    assert_open(&network, false);
    home.write_policy(OPEN);
    home.cli("reload");
    assert_eq!(
        home.json("status")["warnings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it.to_string().contains("last good"))
            .count(),
        0
    );
}

#[test]
fn a_trial_is_undone_unless_confirmed_however_the_agent_ends() {
    let network = Network::default();
    let home = Home::new(&network.server, OPEN);
    let (agent, _echo) = (home.start(), Echo::new(&network.server, ECHO));
    home.write_policy(CLOSED);

    home.cli("reload --revert-after 1s");
    eventually("it is undone", || home.json("status")["policy"]["reverts_at"].is_null());
    assert_open(&network, true);
    home.try_cli("confirm").fails_with("was not confirmed in time");

    // A second trial falls back to the settled policy, not to the first trial.
    home.cli("reload --revert-after 1h");
    home.cli("reload --revert-after 1h");
    assert_open(&network, false);
    agent.stop(Signal::SIGTERM);
    assert_open(&network, true);

    let agent = home.start();
    home.cli("status").says("never confirmed");
    home.cli("reload --revert-after 1h");
    drop(agent);
    let agent = home.start();
    assert_open(&network, true);

    home.cli("reload --revert-after 1h");
    assert_eq!(home.json("confirm")["changed"], true);
    assert_eq!(home.json("confirm")["changed"], false);
    drop(agent);
    let _agent = home.start();
    assert_open(&network, false);
}

#[test]
fn status_and_the_log_tell_of_a_changed_file_and_of_a_refused_reload() {
    let network = Network::default();
    let home = Home::new(&network.server, OPEN);
    let agent = home.start();
    let tell = |text: &str| {
        eventually("it is logged", || agent.log().contains(text));
        home.cli("status").says(text);
    };
    let are_silent = || {
        eventually("nothing is amiss", || home.json("status")["warnings"] == serde_json::json!([]));
    };

    home.write_policy(CLOSED);
    tell("policy.toml differs from the policy in force; `floodwall");
    home.write_policy("# Only a comment is new.");
    are_silent();
    home.write_policy(&rule("typo", "port = 7"));
    tell("differs from the policy in force, and a reload would be refused");
    home.try_cli("reload").fails_with("unknown key");
    tell("changed nothing: ");
    home.cli("status").says("rule.port: unknown key");
    home.write_policy(CLOSED);
    home.cli("reload");
    are_silent();
}
