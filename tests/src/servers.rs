//! Servers that a load can saturate.

use std::{
    fs,
    io::{Read, Write},
    net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use socket2::{Domain, SockRef, Socket, Type};
use tempfile::TempDir;

use crate::{
    Daemon, Host, eventually,
    traffic::{Background, PATIENCE, uninterrupted},
};

const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
const POLL: Option<Duration> = Some(Duration::from_millis(20));

/// Threads of this process that serve in a host.
pub struct Server {
    _workers: Vec<Background>,
    /// A container is found by its processes.
    _process: Daemon,
}

impl Server {
    fn of(host: &Host, workers: Vec<Background>) -> Self {
        Self { _workers: workers, _process: Daemon(host.spawn(Command::new("sleep").arg("7200"))) }
    }

    /// A web application with a pool of workers, each of which waits for a database. `work` says for
    /// how long, by the request. A connection that asks for `/stream` stays open, and needs no worker.
    pub fn application(host: &Host, port: u16, workers: u32, work: fn(&[u8]) -> Duration) -> Self {
        let listener = host.run(|| Socket::new(Domain::IPV6, Type::STREAM, None).unwrap());
        listener.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)).into()).unwrap();
        listener.listen(4096).unwrap();
        listener.set_read_timeout(POLL).unwrap();
        let worker = |_| {
            let (listener, mut request) = (listener.try_clone().unwrap(), [0; 1024]);
            Background::repeat_for(Duration::from_hours(2), move |_| {
                let Ok((mut connection, _)) = listener.accept() else { return };
                connection.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
                let Ok(length @ 1..) = uninterrupted(|| connection.read(&mut request)) else {
                    return;
                };
                if request.starts_with(b"GET /stream") {
                    connection.set_read_timeout(Some(PATIENCE)).unwrap();
                    thread::spawn(move || {
                        while connection.write_all(OK).is_ok()
                            && uninterrupted(|| connection.read(&mut request))
                                .is_ok_and(|it| it > 0)
                        {}
                    });
                } else {
                    thread::sleep(work(&request[..length]));
                    // The client may have given up.
                    let _ = connection.write_all(OK);
                }
            })
        };
        Self::of(host, (0..workers).map(worker).collect())
    }

    /// A game on one thread, which computes for this long on each datagram before it can tell whether
    /// that is junk. It sends back those that begin with [`JOIN`] or [`INPUT`].
    pub fn game(host: &Host, port: u16, work: Duration) -> Self {
        let socket =
            host.run(|| UdpSocket::bind((IpAddr::from(Ipv6Addr::UNSPECIFIED), port)).unwrap());
        socket.set_read_timeout(POLL).unwrap();
        let mut buffer = [0; 1500];
        let serve = move |_| {
            let Ok((length, peer)) = socket.recv_from(&mut buffer) else { return };
            let (datagram, start) = (&buffer[..length], Instant::now());
            while start.elapsed() < work {
                std::hint::spin_loop();
            }
            if datagram.starts_with(JOIN) || datagram.starts_with(INPUT) {
                let _ = SockRef::from(&socket).send_to_with_flags(
                    datagram,
                    &peer.into(),
                    nix::libc::MSG_DONTWAIT,
                );
            }
        };
        Self::of(host, vec![Background::repeat_for(Duration::from_hours(2), serve)])
    }
}

pub const JOIN: &[u8] = b"\xffJOIN v17";
pub const INPUT: &[u8] = b"\x10input";

/// nginx on port 8080. `/health` costs it nothing.
pub struct Nginx {
    pub process: Daemon,
    _files: TempDir,
}

impl Nginx {
    /// Beyond `requests` a second, other pages get an error, which stands for an application's limit.
    pub fn start(host: &Host, connections: u32, requests: u32) -> Self {
        let configuration = format!(
            "daemon off; master_process off; pid pid; error_log /dev/null crit;
             events {{ worker_connections {connections}; }}
             http {{
                 access_log off; keepalive_requests 100000; keepalive_timeout 600s;
                 limit_req_zone $server_port zone=application:1m rate={requests}r/s;
                 server {{
                     listen [::]:8080 ipv6only=off backlog=4096;
                     location = /health {{ empty_gif; }}
                     location / {{ limit_req zone=application burst={requests} nodelay; empty_gif; }}
                 }}
             }}"
        );
        let (files, mut nginx) = (TempDir::new().unwrap(), Command::new("nginx"));
        fs::write(files.path().join("nginx.conf"), configuration).unwrap();
        nginx.arg("-p").arg(files.path()).args(["-c", "nginx.conf", "-e", "/dev/null"]);
        let process = Daemon(host.spawn(&mut nginx));
        eventually("nginx listens", || host.sh("ss -Hltn").contains(":8080"));
        Self { process, _files: files }
    }
}
