//! Real sockets: servers, clients and floods. Each runs for a bounded time.

use std::{
    collections::HashMap,
    io::{self, Read, Write},
    net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    os::fd::AsRawFd,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use nix::sys::socket::{bind, setsockopt, sockopt::RcvBufForce};
use socket2::{Domain, Socket, Type};

use crate::Host;

/// For an answer that should come.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// For an answer that should not.
pub const SILENCE: Duration = Duration::from_millis(300);

/// Repeats a call that a signal has cut short. The kernel restarts none on a socket with a timeout,
/// even after a child's end or a pause of the whole process, which no handler sees.
pub fn uninterrupted<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// Repeats a step on its own thread until dropped, and by default for ten minutes at most.
pub struct Background {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<u64>>,
}

impl Background {
    pub fn repeat(step: impl FnMut(u64) + Send + 'static) -> Self {
        Self::repeat_for(Duration::from_mins(10), step)
    }

    pub fn repeat_for(most: Duration, mut step: impl FnMut(u64) + Send + 'static) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let (stopped, deadline) = (stop.clone(), Instant::now() + most);
        let thread = thread::spawn(move || {
            let steps =
                (0..).take_while(|_| !stopped.load(Ordering::Relaxed) && Instant::now() < deadline);
            steps.map(&mut step).count() as u64
        });
        Self { stop, thread: Some(thread) }
    }

    /// Returns how many steps were taken, and passes on a step's panic.
    pub fn finish(mut self) -> u64 {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take().unwrap().join().unwrap()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

/// Sends frames from a host's `eth0`, whatever they hold.
pub struct Wire(Socket);

impl Wire {
    pub fn new(host: &Host) -> Self {
        host.run(|| {
            let socket = Socket::new(Domain::PACKET, Type::RAW, None).unwrap();
            let mut interfaces =
                nix::ifaddrs::getifaddrs().unwrap().filter(|it| it.interface_name == "eth0");
            let link = interfaces.find_map(|it| it.address?.as_link_addr().copied()).unwrap();
            bind(socket.as_raw_fd(), &link).unwrap();
            Self(socket)
        })
    }

    /// Waits while the link's queue is full, so that every frame reaches the filter.
    pub fn send(&self, frame: &[u8]) {
        let deadline = Instant::now() + PATIENCE;
        while let Err(error) = self.0.send(frame) {
            assert!(Instant::now() < deadline, "cannot send: {error}");
            thread::yield_now();
        }
    }

    /// Sends `frame(0)`, `frame(1)` and so on, at up to about 50,000 a second.
    pub fn flood(self, mut frame: impl FnMut(u64) -> Vec<u8> + Send + 'static) -> Background {
        Background::repeat(move |n| {
            self.send(&frame(n));
            if n % 50 == 49 {
                thread::sleep(Duration::from_millis(1));
            }
        })
    }
}

pub fn udp_socket(host: &Host, address: IpAddr, port: u16) -> UdpSocket {
    host.run(|| UdpSocket::bind((address, port)).unwrap())
}

/// Whether a datagram of `size` bytes comes back whole.
pub fn echoes(socket: &UdpSocket, server: SocketAddr, size: usize, wait: Duration) -> bool {
    socket.set_read_timeout(Some(wait)).unwrap();
    socket.send_to(&vec![7; size], server).unwrap();
    // Floods may be aimed at this socket too.
    let (deadline, mut answer) = (Instant::now() + wait, vec![0; size + 1]);
    while Instant::now() < deadline {
        if socket.recv(&mut answer).is_ok_and(|length| answer[..length] == vec![7; size]) {
            return true;
        }
    }
    false
}

/// A UDP server on both families that echoes, and counts what each address sent.
pub struct Echo {
    counts: Arc<Mutex<HashMap<IpAddr, u64>>>,
    _server: Background,
}

impl Echo {
    pub fn new(host: &Host, port: u16) -> Self {
        Self::on(udp_socket(host, std::net::Ipv6Addr::UNSPECIFIED.into(), port))
    }

    pub fn on(socket: UdpSocket) -> Self {
        socket.set_read_timeout(Some(Duration::from_millis(20))).unwrap();
        setsockopt(&socket, RcvBufForce, &(64 << 20)).unwrap();
        let counts = Arc::new(Mutex::new(HashMap::new()));
        let (shared, mut buffer) = (counts.clone(), vec![0; 65_536]);
        // The longest drill takes an hour.
        let server = Background::repeat_for(Duration::from_hours(2), move |_| {
            if let Ok((length, peer)) = socket.recv_from(&mut buffer) {
                *shared.lock().unwrap().entry(peer.ip().to_canonical()).or_default() += 1;
                // A spoofed peer has no route, and answers to it must not fill the socket's buffer.
                let _ = socket2::SockRef::from(&socket).send_to_with_flags(
                    &buffer[..length],
                    &peer.into(),
                    nix::libc::MSG_DONTWAIT,
                );
            }
        });
        Self { counts, _server: server }
    }

    pub fn received(&self, from: IpAddr) -> u64 {
        self.counts.lock().unwrap().get(&from).copied().unwrap_or(0)
    }
}

/// A TCP server on both families. A client sends a length and gets that many bytes, repeatedly.
pub fn file_server(host: &Host, port: u16) -> Background {
    let listener = host.run(|| TcpListener::bind((std::net::Ipv6Addr::UNSPECIFIED, port)).unwrap());
    socket2::SockRef::from(&listener).set_read_timeout(Some(Duration::from_millis(20))).unwrap();
    Background::repeat(move |_| {
        if let Ok((stream, _)) = listener.accept() {
            thread::spawn(move || serve_files(stream));
        }
    })
}

fn serve_files(mut stream: TcpStream) -> io::Result<()> {
    stream.set_read_timeout(Some(Duration::from_mins(10)))?;
    let chunk = vec![0; 1 << 18];
    loop {
        let mut length = [0; 8];
        stream.read_exact(&mut length)?;
        let mut left = u64::from_be_bytes(length) as usize;
        while left > 0 {
            left -= stream.write(&chunk[..left.min(chunk.len())])?;
        }
    }
}

/// `from` may be unspecified.
pub fn connect(host: &Host, from: IpAddr, to: SocketAddr, wait: Duration) -> io::Result<TcpStream> {
    let socket = host.run(|| Socket::new(Domain::for_address(to), Type::STREAM, None))?;
    socket.bind(&SocketAddr::new(from, 0).into())?;
    socket.connect_timeout(&to.into(), wait)?;
    socket.set_read_timeout(Some(wait))?;
    Ok(socket.into())
}

/// Fetches from a [`file_server`].
pub fn download(stream: &mut TcpStream, bytes: u64) -> io::Result<()> {
    stream.write_all(&bytes.to_be_bytes())?;
    let (mut left, mut buffer) = (bytes as usize, vec![0; 1 << 18]);
    while left > 0 {
        match uninterrupted(|| stream.read(&mut buffer))? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            read => left -= read,
        }
    }
    Ok(())
}

/// The address to bind to when any will do.
pub fn any(family: crate::Family) -> IpAddr {
    match family {
        crate::Family::V4 => std::net::Ipv4Addr::UNSPECIFIED.into(),
        crate::Family::V6 => std::net::Ipv6Addr::UNSPECIFIED.into(),
    }
}
