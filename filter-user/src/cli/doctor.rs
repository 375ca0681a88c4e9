//! `floodwall doctor`.

use std::process::ExitCode;

use anyhow::Result;

use super::{args::Doctor, output::Output};
use crate::{
    doctor::{self, Finding, Level, Report},
    home::Home,
    text::{counted, printable},
};

pub fn run(home: &Home, arguments: &Doctor, output: Output) -> Result<ExitCode> {
    let report = doctor::examine(home, &arguments.interfaces, arguments.policy.file.as_deref())?;
    output.show(&report, || describe(&report))?;
    Ok(if report.fit { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(report: &Report) -> String {
    let interfaces = report.interfaces.iter().map(|it| (it.name.as_str(), &it.findings));
    let mut lines = Vec::new();
    for (heading, findings) in [("host", &report.host)].into_iter().chain(interfaces) {
        lines.push(heading.to_owned());
        lines.extend(findings.iter().flat_map(rows));
        lines.push(String::new());
    }
    let problems = counted(report.count(Level::Problem), "problem", "problems");
    lines.push(match (report.fit, report.count(Level::Warning)) {
        (false, _) => format!("NOT fit to run the filter: {problems}"),
        (true, 0) => "fit to run the filter".to_owned(),
        (true, count) => {
            format!("fit to run the filter, with {}", counted(count, "warning", "warnings"))
        }
    });
    lines.iter().map(|line| printable(line).into_owned() + "\n").collect()
}

fn rows(Finding { topic, level, detail, remedy }: &Finding) -> Vec<String> {
    let level = match level {
        Level::Ok => "ok",
        Level::Warning => "warning",
        Level::Problem => "PROBLEM",
    };
    let row = |level, topic, text: &str| format!("  {level:<8} {topic:<11} {text}");
    let mut lines = detail.lines();
    let mut rows = vec![row(level, *topic, lines.next().unwrap_or_default())];
    rows.extend(lines.map(|line| row("", "", line)));
    rows.extend(remedy.iter().map(|remedy| row("", "", &format!("remedy: {remedy}"))));
    rows
}
