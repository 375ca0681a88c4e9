//! The parts that stages are made of. [`crate::stages`] puts them in order.

pub mod capture;
pub mod context;
pub mod counting;
pub mod fragments;
pub mod hellos;
pub mod limits;
pub mod lists;
pub mod proofs;
pub mod replies;
pub mod rules;
pub mod services;
pub mod totals;
pub mod tunnels;
pub mod upkeep;
