//! `floodwall fleet`.

use anyhow::Result;

use super::{args::FleetCommand, ask, output::Output, times};
use crate::{
    control::{FleetFigures, FleetStatus, Request},
    fleet::ReportedHost,
    home::Home,
    text::{self, counted, printable},
};

pub fn run(home: &Home, command: &FleetCommand, output: Output) -> Result<()> {
    match command {
        FleetCommand::Status => {
            let status: FleetStatus = ask(home, &Request::Fleet)?;
            output.show(&status, || describe(&status))
        }
    }
}

pub fn summary(figures: &FleetFigures) -> String {
    let state = if figures.connected { "connected" } else { "NOT connected" };
    let unshared = match figures.unshared_changes {
        0 => "all changes are shared".to_owned(),
        count => counted(count as usize, "change is", "changes are") + " not shared yet",
    };
    format!("{}: {state}, {unshared}", figures.name)
}

fn describe(status: &FleetStatus) -> String {
    let mut lines = vec![format!("fleet {}", summary(&status.figures))];
    lines.extend(status.warnings.iter().map(|warning| format!("warning: {}", printable(warning))));
    let row = |ReportedHost { report, last_contact_seconds }: &ReportedHost| {
        let own = if report.id.as_str() == status.id { " (this host)" } else { "" };
        [
            format!("{}{own}", report.name.as_str()),
            report.id.as_str().to_owned(),
            report.agent_version.as_str().to_owned(),
            report.policy_digest.as_str().to_owned(),
            format!("{} ago", times::span(*last_contact_seconds)),
            report.passed_per_second.to_string(),
            report.dropped_per_second.to_string(),
        ]
    };
    let rows: Vec<_> = status.hosts.iter().map(row).collect();
    let heading = ["HOST", "ID", "VERSION", "POLICY", ">LAST CONTACT", ">PASS/S", ">DROP/S"];
    let table =
        if rows.is_empty() { String::new() } else { format!("\n{}", text::table(heading, &rows)) };
    format!("{}\n{table}", lines.join("\n"))
}
