//! `floodwall status`.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    ask,
    output::{self, Output},
    times,
};
use crate::{
    control::{ListSizes, Request, Status},
    home::Home,
    host::XdpMode,
    text::{counted, joined},
};

pub fn show(home: &Home, output: Output) -> Result<ExitCode> {
    let status: Status = ask(home, &Request::Status)?;
    output.show(&status, || describe(&status))?;
    Ok(if status.in_force { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(status: &Status) -> String {
    let state = if status.in_force { "in force" } else { "NOT in force" };
    let mut lines =
        vec![("floodwall", format!("{state} (version {}, pid {})", status.version, status.pid))];
    // A hypervisor has hundreds that face guests, and the JSON lists each.
    let (inside, others): (Vec<_>, Vec<_>) =
        status.interfaces.iter().partition(|it| it.inside && it.mode.is_some());
    let warned = inside.iter().filter(|it| it.mode == Some(XdpMode::Native) && it.note.is_some());
    for interface in others.iter().chain(warned) {
        let mode = interface.mode.map_or("not filtered".to_owned(), |mode| format!("{mode} mode"));
        let note = interface.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
        lines.push(("interface", format!("{}, {mode}{note}", interface.name)));
    }
    let names: Vec<_> = inside.iter().map(|it| &it.name).collect();
    lines.extend((!names.is_empty()).then(|| ("inside", joined(&names))));
    let policy = &status.policy;
    let rules = counted(policy.rules, "rule", "rules");
    lines.push((
        "policy",
        format!("{}: {rules}, {} mode, digest {}", policy.source, policy.mode, policy.digest),
    ));
    lines.extend(policy.reverts_at.iter().map(|time| {
        ("trial", format!("the policy is undone at {} unless confirmed", times::deadline(time)))
    }));
    lines.extend(status.lists.iter().map(|ListSizes { allow, block, feed_entries }| {
        let feeds =
            if *feed_entries > 0 { format!(", {feed_entries} in feeds") } else { String::new() };
        ("lists", format!("{block} blocked, {allow} allowed{feeds}"))
    }));
    lines.extend(status.fleet.iter().map(|fleet| ("fleet", super::fleet::summary(fleet))));
    lines.extend(status.warnings.iter().map(|warning| ("warning", warning.clone())));
    lines.extend(status.problems.iter().map(|problem| ("problem", problem.clone())));
    output::labelled(&lines)
}
