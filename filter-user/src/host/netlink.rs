//! One request to the kernel, and its answers.

use std::io;

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader, NetlinkMessage, NetlinkPayload,
    NetlinkSerializable,
};
use netlink_sys::{Socket, SocketAddr};

pub struct Netlink(Socket);

impl Netlink {
    /// Opens a socket in the calling thread's network namespace.
    pub fn open(protocol: isize) -> io::Result<Self> {
        let socket = Socket::new(protocol)?;
        socket.connect(&SocketAddr::new(0, 0))?;
        Ok(Self(socket))
    }

    /// Calls `visit` with each answer, so that a large dump is never held whole.
    pub fn request<M: NetlinkSerializable + NetlinkDeserializable>(
        &self,
        message: M,
        flags: u16,
        mut visit: impl FnMut(M),
    ) -> io::Result<()> {
        let mut header = NetlinkHeader::default();
        header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
        let mut request = NetlinkMessage::new(header, NetlinkPayload::InnerMessage(message));
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        self.0.send(&bytes, 0)?;

        loop {
            let (datagram, _) = self.0.recv_from_full()?;
            let mut rest = &datagram[..];
            while !rest.is_empty() {
                let answer = NetlinkMessage::<M>::deserialize(rest).map_err(io::Error::other)?;
                rest = rest
                    .get((answer.header.length as usize).next_multiple_of(4)..)
                    .unwrap_or_default();
                match answer.payload {
                    NetlinkPayload::InnerMessage(message) => visit(message),
                    NetlinkPayload::Error(error) if error.code.is_some() => {
                        return Err(error.into());
                    }
                    NetlinkPayload::Done(done) if done.code < 0 => {
                        return Err(io::Error::from_raw_os_error(-done.code));
                    }
                    _ => return Ok(()),
                }
            }
        }
    }
}
