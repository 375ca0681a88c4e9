//! The ways in which other systems hear from the agent. Each has its own tasks, so a slow peer
//! holds up nothing else.

mod endpoint;
mod webhook;

pub use self::{
    endpoint::{Endpoint, Page, Visit},
    webhook::{Alert, Webhook},
};
