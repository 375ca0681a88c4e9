//! floodwall's agent and commands.
//!
//! Imports point down this list:
//!
//! - [`cli`], [`demo`], [`doctor`]: what users run.
//! - [`agent`]: keeps the kernel in step with the policy and the database.
//! - `autopilot`: finds the services, and protects those that fail under an unusual load.
//! - [`replay`]: runs a capture through the kernel programs, or suggests a policy from it.
//! - [`control`]: the messages between the commands and the agent.
//! - [`explain`]: works out the verdict that an address would get, for `why`.
//! - `incidents`: follows each attack, works out its signature, and keeps its history.
//! - [`insight`]: rates, rankings and attacks, from counters and samples. No I/O.
//! - [`offline`]: reads a policy for the commands that need no agent.
//! - [`outlets`]: the metrics endpoint, the webhook and the command for alerts.
//! - [`kernel`], [`store`]: the BPF side, and SQLite.
//! - [`feeds`]: fetches published lists from URLs or files, and vets them.
//! - `geo`: reads countries and autonomous systems from MaxMind-format files.
//! - [`fleet`]: the changes that hosts share, and the link to NATS.
//! - [`host`], [`home`], [`web`]: the rest of the machine, the agent's folders, and the HTTP client.
//! - [`tables`]: compiles a policy and lists to what the kernel program reads. No I/O.
//! - [`stats`], [`samples`], [`bans`], `capture`: what the kernel reports, in the policy's words.
//! - `items`, [`policy`], [`lists`], [`range`], [`text`]: what users write, parsed and checked.

pub mod agent;
mod autopilot;
pub mod bans;
mod capture;
pub mod cli;
pub mod control;
pub mod demo;
pub mod doctor;
pub mod explain;
pub mod feeds;
pub mod fleet;
mod geo;
pub mod home;
pub mod host;
mod incidents;
pub mod insight;
mod items;
pub mod kernel;
pub mod lists;
pub mod offline;
pub mod outlets;
pub mod policy;
pub mod range;
pub mod replay;
pub mod samples;
pub mod stats;
pub mod store;
pub mod tables;
pub mod text;
pub mod web;
