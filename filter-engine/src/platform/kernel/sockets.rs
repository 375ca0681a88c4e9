//! Asks the host's own stack about a flow. Containers' sockets are not found this way.

use aya_ebpf::{
    bindings::{BPF_F_CURRENT_NETNS, BPF_TCP_LISTEN, bpf_sock, bpf_sock_tuple, xdp_md},
    cty::c_void,
    helpers::generated::{bpf_sk_lookup_udp, bpf_sk_release, bpf_skc_lookup_tcp},
};
use filter_common::{address::Family, flow::Flow};

use super::Xdp;

/// No socket is in state 0. An `Option` would leave a register unset, which the verifier refuses.
const NO_SOCKET: u32 = 0;

type Lookup = unsafe fn(*mut c_void, *mut bpf_sock_tuple, u32, u64, u64) -> *mut bpf_sock;

impl Xdp<'_> {
    pub(crate) fn has_tcp_connection(self, flow: &Flow) -> bool {
        // With no connection, the lookup returns the listener for any peer.
        !matches!(socket_state(self.context, flow, bpf_skc_lookup_tcp), NO_SOCKET | BPF_TCP_LISTEN)
    }

    pub(crate) fn has_udp_socket(self, flow: &Flow) -> bool {
        socket_state(self.context, flow, bpf_sk_lookup_udp) != NO_SOCKET
    }
}

/// The state of the socket that would receive the peer's packets.
fn socket_state(ctx: *mut xdp_md, flow: &Flow, lookup: Lookup) -> u32 {
    // Both forms of `bpf_sock_tuple`: the sender's address, the receiver's, and then their ports.
    let ports = (u32::from(flow.peer_port) << 16 | u32::from(flow.local_port)).to_be();
    let mut tuple = [0_u64; 5];
    let size = match flow.family {
        Family::V4 => {
            tuple[0] = (flow.peer.high | flow.local.high >> 32).to_be();
            tuple[1] = ports.into();
            12
        }
        Family::V6 => {
            let (peer, local) = (flow.peer, flow.local);
            tuple = [
                peer.high.to_be(),
                peer.low.to_be(),
                local.high.to_be(),
                local.low.to_be(),
                ports.into(),
            ];
            36
        }
    };
    let namespace = i64::from(BPF_F_CURRENT_NETNS).cast_unsigned();
    // SAFETY: the context is this program's, and `tuple` holds `size` bytes.
    let socket = unsafe { lookup(ctx.cast(), tuple.as_mut_ptr().cast(), size, namespace, 0) };
    if socket.is_null() {
        return NO_SOCKET;
    }
    // SAFETY: the lookup took a reference on the socket, which is released after its only use.
    unsafe {
        let state = (*socket).state;
        bpf_sk_release(socket.cast());
        state
    }
}
