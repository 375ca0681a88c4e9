//! The commands.

mod agent;
mod args;
mod bans;
mod capture;
mod check;
mod close;
mod demo;
mod doctor;
mod export;
mod feeds;
mod fleet;
mod incidents;
mod input;
mod items;
mod listing;
mod lists;
mod output;
mod progress;
mod reasons;
mod replay;
mod services;
mod stats;
mod status;
mod times;
mod top;
mod usage;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

use self::{
    agent::ask,
    args::{Cli, Command},
    output::Output,
};
use crate::{control::Request, home::Home, lists::List};

pub fn main() -> ExitCode {
    let cli = match usage::parse() {
        Ok(cli) => cli,
        Err(error) => return Output { json: usage::asks_for_json() }.misuse(&error),
    };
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
        Command::Run(arguments) => agent::run(home, arguments),
        Command::Stats { watch, to } => stats::show(&home, to, watch, output),
        Command::Top => top::run(&home, output),
        Command::Service(command) => services::run(&home, &command, output),
        Command::Why(arguments) => why::run(&home, arguments, output),
        Command::Block(command) => lists::run(&home, List::Block, command, output),
        Command::Allow(command) => lists::run(&home, List::Allow, command, output),
        Command::Feed(command) => feeds::run(&home, command, output),
        Command::Fleet(command) => fleet::run(&home, &command, output),
        Command::Ban(command) => bans::run(&home, command, output),
        Command::Check(arguments) => check::run(arguments, output),
        Command::Incident(command) => incidents::run(&home, command, output),
        Command::Capture(arguments) => capture::run(&home, arguments, output),
        Command::Rule(command) => items::rule(&home, command, output),
        Command::Proxy(command) => items::proxy(&home, command, output),
        Command::Replay(arguments) => replay::run(&arguments, output),
        Command::Reload { dry_run: true, force, .. } => agent::dry_run(&home, force.force, output),
        Command::Reload { revert_after, force, .. } => {
            output.change(&ask(&home, &Request::Reload { revert_after, force: force.force })?)
        }
        Command::Confirm => output.change(&ask(&home, &Request::Confirm)?),
        Command::Detach => output.change(&agent::detach(&home)?),
        Command::Demo => demo::run(output),
    }?;
    Ok(ExitCode::SUCCESS)
}
