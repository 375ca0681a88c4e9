//! `floodwall status`.

use std::process::ExitCode;

use anyhow::Result;

use super::output::Output;
use crate::{
    control::{ListSizes, Request, Status, client},
    home::Home,
    kernel::Pins,
    text::{counted, printable},
};

pub fn show(home: &Home, output: Output) -> Result<ExitCode> {
    let status: Status = match client::call_if_running(home, &Request::Status)? {
        Some(status) => status,
        None if Pins::new(home).linked_interfaces().is_ok_and(|it| !it.is_empty()) => {
            anyhow::bail!(
                "no agent is running, but the filter is still on; {} takes it over, and {} takes it off",
                home.command("run"),
                home.command("detach")
            )
        }
        None => return Err(client::no_agent(home)),
    };
    output.show(&status, || describe(&status))?;
    Ok(if status.in_force { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(status: &Status) -> String {
    let state = if status.in_force { "in force" } else { "NOT in force" };
    let mut lines =
        vec![("floodwall", format!("{state} (version {}, pid {})", status.version, status.pid))];
    for interface in &status.interfaces {
        let mode = interface.mode.map_or("not filtered".to_owned(), |mode| format!("{mode} mode"));
        let note = interface.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
        lines.push(("interface", format!("{}, {mode}{note}", interface.name)));
    }
    let policy = &status.policy;
    let rules = counted(policy.rules, "rule", "rules");
    lines.push((
        "policy",
        format!("{}: {rules}, {} mode, digest {}", policy.source, policy.mode, policy.digest),
    ));
    lines.extend(
        policy
            .reverts_at
            .iter()
            .map(|time| ("trial", format!("the policy is undone at {time} unless confirmed"))),
    );
    lines.extend(status.lists.iter().map(|ListSizes { allow, block, feed_entries }| {
        let feeds =
            if *feed_entries > 0 { format!(", {feed_entries} in feeds") } else { String::new() };
        ("lists", format!("{block} blocked, {allow} allowed{feeds}"))
    }));
    lines.extend(status.fleet.iter().map(|fleet| ("fleet", super::fleet::summary(fleet))));
    lines.extend(status.warnings.iter().map(|warning| ("warning", warning.clone())));
    lines.extend(status.problems.iter().map(|problem| ("problem", problem.clone())));
    let lines = lines.iter().map(|(label, text)| format!("{label:<10} {}\n", printable(text)));
    lines.collect::<Vec<_>>().concat()
}
