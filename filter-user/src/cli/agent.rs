//! Running the agent, asking it, and ending it.

use std::{io::Write, time::SystemTime};

use anyhow::{Result, bail};
use log::{Level, LevelFilter};
use serde::de::DeserializeOwned;

use super::{
    args::Run,
    output::{Output, describe},
};
use crate::{
    agent,
    control::{Change, DryRun, Request, client, server::Lock},
    home::Home,
    kernel::{self, Pins},
    text::{printable, timestamp},
};

pub fn run(home: Home, Run { interfaces, policy, observe, debug, force }: Run) -> Result<()> {
    env_logger::Builder::new()
        .filter_module("floodwall", if debug { LevelFilter::Debug } else { LevelFilter::Info })
        .format(|out, record| {
            let level = match record.level() {
                Level::Error => "error: ",
                Level::Warn => "warning: ",
                Level::Info => "",
                Level::Debug | Level::Trace => "debug: ",
            };
            let time = timestamp(SystemTime::now());
            writeln!(out, "{time} {level}{}", printable(&record.args().to_string()))
        })
        .init();
    // A reload must find the file from wherever the agent is by then.
    let policy = policy.file.map(std::path::absolute).transpose()?;
    agent::run(agent::Settings { home, interfaces, policy, observe, force: force.force, debug })
}

pub fn ask<T: DeserializeOwned>(home: &Home, request: &Request) -> Result<T> {
    send(home, request)?.read()
}

/// Without an agent, the error says whether packets are still being dropped.
pub fn send(home: &Home, request: &Request) -> Result<client::Answers> {
    match client::Answers::to(home, request)? {
        Some(answer) => Ok(answer),
        None if Pins::new(home).linked_interfaces().is_ok_and(|it| !it.is_empty()) => bail!(
            "no agent is running, but the filter is still on; {} takes it over, and {} takes it off",
            home.command("run"),
            home.command("detach")
        ),
        None => Err(client::no_agent(home)),
    }
}

pub fn dry_run(home: &Home, force: bool, output: Output) -> Result<()> {
    let answer: DryRun = ask(home, &Request::DryRun { force })?;
    output.show(&answer, || {
        let described = describe(&answer.change);
        let (summary, notes) = described.split_once('\n').unwrap_or_default();
        let changes: Vec<_> =
            answer.changes.iter().map(|it| format!("  {}\n", printable(it))).collect();
        format!("{summary}\n{}{notes}", changes.concat())
    })
}

pub fn detach(home: &Home) -> Result<Change> {
    if let Some(change) = client::call_if_running(home, &Request::Detach)? {
        return Ok(change);
    }
    kernel::preflight()?;
    let _lock = Lock::take(home)?;
    let changed = kernel::detach_all(&Pins::new(home))?;
    let summary =
        if changed { "took the filter off; the database is kept" } else { "the filter is not on" };
    Ok(Change { changed, summary: summary.to_owned(), notes: Vec::new() })
}
