//! Follows each attack from its start to its end, and keeps its history.
//!
//! Only the [`Archive`] does any I/O, and all of it takes the time as an argument.

mod analysis;
mod archive;
mod record;
mod reservoir;
mod signature;
mod tracker;
mod usual;

pub use self::{
    archive::{Archive, LoggedBan},
    record::{Incident, Point, Refusal, Share, Summary},
    signature::Signature,
    tracker::{Event, Second, Tracker},
};

#[cfg(test)]
mod tests;
