//! One request to the kernel, and its answers.

use std::io;

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader,
    NetlinkMessage, NetlinkPayload, NetlinkSerializable,
};
use netlink_sys::{Socket, SocketAddr};

/// A host that starts hundreds of containers interrupts many dumps in a row.
const DUMP_TRIES: u32 = 50;

pub struct Netlink(Socket);

impl Netlink {
    /// Opens a socket in the calling thread's network namespace.
    pub fn open(protocol: isize) -> io::Result<Self> {
        let socket = Socket::new(protocol)?;
        socket.connect(&SocketAddr::new(0, 0))?;
        Ok(Self(socket))
    }

    /// Calls `visit` with each answer, so that a large dump is never held whole. It fails with
    /// [`io::ErrorKind::Interrupted`] if a change during a dump may have hidden an answer.
    pub fn request<M: NetlinkSerializable + NetlinkDeserializable>(
        &self,
        message: M,
        flags: u16,
        visit: impl FnMut(M),
    ) -> io::Result<()> {
        let mut header = NetlinkHeader::default();
        header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
        let mut request = NetlinkMessage::new(header, NetlinkPayload::InnerMessage(message));
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        self.0.send(&bytes, 0)?;
        read_answers(|| Ok(self.0.recv_from_full()?.0), visit)
    }

    /// What `keep` makes of the answers of a dump that nothing interrupted.
    pub fn dump<M: NetlinkSerializable + NetlinkDeserializable + Clone, T>(
        &self,
        message: &M,
        keep: impl Fn(M) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        repeat_while_interrupted(|| {
            let mut kept = Vec::new();
            self.request(message.clone(), NLM_F_DUMP, |answer| kept.extend(keep(answer)))?;
            Ok(kept)
        })
    }
}

fn read_answers<M: NetlinkDeserializable>(
    mut receive: impl FnMut() -> io::Result<Vec<u8>>,
    mut visit: impl FnMut(M),
) -> io::Result<()> {
    // The rest of an interrupted dump is read too, so that the socket can be used again.
    let mut is_interrupted = false;
    loop {
        let datagram = receive()?;
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let answer = NetlinkMessage::<M>::deserialize(rest).map_err(io::Error::other)?;
            rest =
                rest.get((answer.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
            is_interrupted |= answer.header.flags & NLM_F_DUMP_INTR != 0;
            match answer.payload {
                NetlinkPayload::InnerMessage(message) => visit(message),
                NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.into()),
                NetlinkPayload::Done(done) if done.code < 0 => {
                    return Err(io::Error::from_raw_os_error(-done.code));
                }
                _ if is_interrupted => {
                    let cause = "they kept changing while the kernel listed them; try again";
                    return Err(io::Error::new(io::ErrorKind::Interrupted, cause));
                }
                _ => return Ok(()),
            }
        }
    }
}

fn repeat_while_interrupted<T>(mut dump: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 1..DUMP_TRIES {
        match dump() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
    dump()
}

#[cfg(test)]
mod tests {
    use netlink_packet_core::NLMSG_DONE;
    use netlink_packet_route::RouteNetlinkMessage;
    use nix::libc::{EMSGSIZE, RTM_NEWLINK};

    use super::*;

    fn datagram(kind: u16, flags: u16, payload: &[u8]) -> Vec<u8> {
        let length = (16 + payload.len() as u32).to_ne_bytes();
        [&length[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], payload].concat()
    }

    /// A link and then the end of a dump, each with its flags.
    fn answers(flags: [u16; 2], code: i32) -> [Vec<u8>; 2] {
        [
            datagram(RTM_NEWLINK, flags[0], &[0; 16]),
            datagram(NLMSG_DONE, flags[1], &code.to_ne_bytes()),
        ]
    }

    fn count_links(dumps: impl IntoIterator<Item = [Vec<u8>; 2]>) -> io::Result<u32> {
        let mut datagrams = dumps.into_iter().flatten();
        repeat_while_interrupted(|| {
            let mut links = 0;
            read_answers(|| Ok(datagrams.next().unwrap()), |_: RouteNetlinkMessage| links += 1)?;
            Ok(links)
        })
    }

    #[test]
    fn a_dump_counts_only_if_it_was_neither_interrupted_nor_cut_short() {
        for flags in [[NLM_F_DUMP_INTR, 0], [0, NLM_F_DUMP_INTR]] {
            assert_eq!(count_links([answers(flags, 0), answers([0, 0], 0)]).unwrap(), 1);
            let endless = count_links(std::iter::repeat(answers(flags, 0)));
            assert_eq!(endless.unwrap_err().kind(), io::ErrorKind::Interrupted);
        }
        let cut_short = count_links([answers([0, 0], -EMSGSIZE)]);
        assert_eq!(cut_short.unwrap_err().raw_os_error(), Some(EMSGSIZE));
    }
}
