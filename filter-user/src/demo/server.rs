//! A web server with one worker, which a flood overwhelms as it would a real one.

use std::{
    io::Write,
    net::{SocketAddr, TcpStream},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use anyhow::Result;
use socket2::{Domain, Socket, Type};

/// Requests a second.
pub const CAPACITY: u32 = 200;
const BACKLOG: i32 = 512;
pub const RESPONSE: &[u8] = b"HTTP/1.0 200 OK\r\n\r\nhello\n";

pub fn listen(address: SocketAddr) -> Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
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
