//! What each fuzz target checks. Besides these checks, no input may cause a panic.

pub mod datagram;
pub mod files;
pub mod hello;
pub mod packet;
pub mod record;
mod values;
