//! A server with one worker, which a flood overwhelms as it would a real one.

use std::{
    io::Write,
    net::{SocketAddr, TcpStream, UdpSocket},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use anyhow::Result;
use socket2::{Domain, Socket, Type};

/// Requests a second.
pub const CAPACITY: u32 = 200;
const BACKLOG: i32 = 1024;
pub const QUESTION: &[u8] = b"is anybody there?";
pub const RESPONSE: &[u8] = b"HTTP/1.0 200 OK\r\n\r\nhello\n";

pub fn listen(address: SocketAddr, is_udp: bool) -> Result<Socket> {
    let socket = Socket::new(
        Domain::for_address(address),
        if is_udp { Type::DGRAM } else { Type::STREAM },
        None,
    )?;
    socket.bind(&address.into())?;
    if is_udp {
        // The usual buffer would hold more than a second of so slow a server's work.
        socket.set_recv_buffer_size(16_384)?;
    } else {
        socket.listen(BACKLOG)?;
    }
    // So that `serve` notices when to stop.
    socket.set_read_timeout(Some(Duration::from_millis(50)))?;
    Ok(socket)
}

pub fn serve(listener: &Socket, stop: &AtomicBool) {
    while !stop.load(Ordering::Relaxed) {
        if let Ok((connection, _)) = listener.accept() {
            // Stands for the work of a page, such as a query.
            thread::sleep(Duration::from_secs(1) / CAPACITY);
            // The client may have given up.
            let _ = TcpStream::from(connection).write_all(RESPONSE);
        }
    }
}

/// It spends as long on junk as on a question, and answers only the question.
pub fn echo(socket: &Socket, stop: &AtomicBool) {
    let Ok(socket) = socket.try_clone().map(UdpSocket::from) else { return };
    let mut datagram = [0; 64];
    while !stop.load(Ordering::Relaxed) {
        if let Ok((length, peer)) = socket.recv_from(&mut datagram) {
            thread::sleep(Duration::from_secs(1) / CAPACITY);
            if datagram[..length] == *QUESTION {
                let _ = socket.send_to(RESPONSE, peer);
            }
        }
    }
}
