//! A sample of the connections that this host is answering, in which the agent looks for a proxy
//! that the policy does not name. A place keeps its first connection until the agent empties it.

use bytemuck::{Pod, Zeroable};

use crate::address::Address;

pub const CALLERS: usize = 1024;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Caller {
    /// From the top: the IP version, the peer's port and the local port. 0 for an empty place.
    pub ports: u64,
    pub peer: Address,
    pub local: Address,
}
