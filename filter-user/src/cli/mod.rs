//! The commands.

mod args;
mod bans;
mod check;
mod doctor;
mod feeds;
mod fleet;
mod lists;
mod output;
mod progress;
mod replay;
mod stats;
mod status;
mod top;
mod why;

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser};
use log::{Level, LevelFilter};

use self::{
    args::{Cli, Command, Run},
    output::Output,
};
use crate::{
    agent,
    control::{Change, Request, client, server::Lock},
    demo,
    home::Home,
    kernel::{self, Pins},
    lists::List,
    text::printable,
};

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let output = Output { json: cli.json };
    dispatch(cli, output).unwrap_or_else(|error| output.failure(&error))
}

/// The command line's definition, from which manuals and completions are made.
pub fn definition() -> clap::Command {
    Cli::command()
}

fn dispatch(cli: Cli, output: Output) -> Result<ExitCode> {
    let home = Home::new(cli.home.as_deref())?;
    match cli.command {
        Command::Status => return status::show(&home, output),
        Command::Doctor(arguments) => return doctor::run(&home, &arguments, output),
        Command::Run(arguments) => run(home, arguments),
        Command::Stats { watch } => stats::show(&home, watch, output),
        Command::Top => top::run(&home, output),
        Command::Why(arguments) => why::run(&home, arguments, output),
        Command::Block(command) => lists::run(&home, List::Block, command, output),
        Command::Allow(command) => lists::run(&home, List::Allow, command, output),
        Command::Feed(command) => feeds::run(&home, command, output),
        Command::Fleet(command) => fleet::run(&home, &command, output),
        Command::Ban(command) => bans::run(&home, command, output),
        Command::Check { file, print } => check::run(file.as_deref(), print, output),
        Command::Replay(arguments) => replay::run(&arguments, output),
        Command::Reload { revert_after, force } => output
            .change(&client::call(&home, &Request::Reload { revert_after, force: force.force })?),
        Command::Confirm => output.change(&client::call(&home, &Request::Confirm)?),
        Command::Detach => output.change(&detach(&home)?),
        Command::Demo => {
            let report = demo::run(|step| output.progress(step))?;
            output.show(&report, || report.to_string())
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn run(home: Home, Run { interfaces, policy, observe, debug, force }: Run) -> Result<()> {
    env_logger::Builder::new()
        .filter_module("floodwall", if debug { LevelFilter::Debug } else { LevelFilter::Info })
        .format(|out, record| {
            let level = match record.level() {
                Level::Error => "error: ",
                Level::Warn => "warning: ",
                Level::Info => "",
                Level::Debug | Level::Trace => "debug: ",
            };
            let time = humantime::format_rfc3339_seconds(std::time::SystemTime::now());
            writeln!(out, "{time} {level}{}", printable(&record.args().to_string()))
        })
        .init();
    // A reload must find the file from wherever the agent is by then.
    let policy = policy.map(std::path::absolute).transpose()?;
    agent::run(agent::Settings { home, interfaces, policy, observe, force: force.force, debug })
}

fn detach(home: &Home) -> Result<Change> {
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
