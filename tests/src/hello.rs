//! TLS hellos as browsers send them, and nginx to take them.

use std::{
    io::{self, Read, Write},
    net::{IpAddr, SocketAddr, TcpStream},
    process::Command,
    time::Duration,
};

use tempfile::TempDir;

use crate::{Daemon, Host, eventually, traffic};

/// A TLS 1.3 hello in one record, with a post-quantum key share and its extensions in an order that
/// the seed picks. It has about 1,700 bytes, so it takes two segments.
pub fn hello(name: Option<&[u8]>, seed: u64) -> Vec<u8> {
    const X25519: [u8; 2] = [0, 0x1d];
    const X25519_MLKEM768: [u8; 2] = [0x11, 0xec];

    let mut random = fastrand::Rng::with_seed(seed);
    let mut noise =
        |length| std::iter::repeat_with(|| random.u8(..)).take(length).collect::<Vec<_>>();
    let shares = [&X25519_MLKEM768, &sized(2, &noise(1216))[..], &X25519, &sized(2, &noise(32))];
    let mut extensions: Vec<(u16, _)> = vec![
        (10, sized(2, &[X25519_MLKEM768, X25519].concat())),
        (13, sized(2, &[4, 3, 8, 4, 4, 1])),
        (16, sized(2, &sized(1, b"http/1.1"))),
        (23, Vec::new()),
        (35, Vec::new()),
        (43, sized(1, &[3, 4, 3, 3])),
        (45, sized(1, &[1])),
        (51, sized(2, &shares.concat())),
        // A dummy for encrypted hellos, and one that only keeps servers tolerant.
        (0xfe0d, noise(250)),
        (0x3a3a, vec![0]),
    ];
    extensions.extend(name.map(|name| (0, sized(2, &[&[0], &sized(2, name)[..]].concat()))));
    let fixed =
        [&[3, 3], &noise(32)[..], &sized(1, &noise(32)), &sized(2, &[0x13, 1, 0x13, 2]), &[1, 0]]
            .concat();

    random.shuffle(&mut extensions);
    let extensions =
        extensions.iter().flat_map(|(kind, body)| [kind.to_be_bytes().to_vec(), sized(2, body)]);
    let body = [fixed, sized(2, &extensions.flatten().collect::<Vec<_>>())].concat();
    record(&[&[1], &sized(3, &body)[..]].concat())
}

/// A hello with a name and nothing else.
pub fn short(name: &str) -> Vec<u8> {
    let names = sized(2, &[&[0], &sized(2, name.as_bytes())[..]].concat());
    let extensions = sized(2, &[&[0, 0], &sized(2, &names)[..]].concat());
    let body = [&[3, 3], &[0; 33][..], &[0, 2, 0x13, 1, 1, 0], &extensions].concat();
    record(&[&[1], &sized(3, &body)[..]].concat())
}

pub fn record(handshake: &[u8]) -> Vec<u8> {
    [&[0x16, 3, 1], &sized(2, handshake)[..]].concat()
}

fn sized(width: usize, body: &[u8]) -> Vec<u8> {
    [&body.len().to_be_bytes()[size_of::<usize>() - width..], body].concat()
}

/// Sends a hello, and succeeds if the server's own comes back.
pub fn greet(
    host: &Host,
    from: IpAddr,
    to: SocketAddr,
    hello: &[u8],
    wait: Duration,
) -> io::Result<()> {
    let mut stream = traffic::connect(host, from, to, wait)?;
    stream.write_all(hello)?;
    let mut answer = [0; 6];
    stream.read_exact(&mut answer)?;
    if answer[0] == 0x16 && answer[5] == 2 {
        Ok(())
    } else {
        Err(io::ErrorKind::InvalidData.into())
    }
}

/// nginx, which serves any name with TLS on port 443 and 8080, and without on port 80.
pub struct TlsServer {
    _nginx: Daemon,
    _files: TempDir,
}

impl TlsServer {
    /// `key` is as for `openssl req -newkey`.
    pub fn start(host: &Host, key: &str) -> Self {
        let files = TempDir::new().unwrap();
        host.sh(&format!(
            "cd {}; openssl req -x509 -newkey {key} -nodes -days 2 -keyout key.pem -out cert.pem -subj /CN=server",
            files.path().display()
        ));
        let configuration = "daemon off; master_process off; pid pid; error_log /dev/null crit;
             events { worker_connections 16384; }
             http {
                 access_log off; ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.2 TLSv1.3;
                 server {
                     listen [::]:80 ipv6only=off; listen [::]:8080 ssl ipv6only=off;
                     listen [::]:443 ssl ipv6only=off backlog=4096;
                     return 200 \"served $ssl_server_name\";
                 }
             }";
        std::fs::write(files.path().join("nginx.conf"), configuration).unwrap();
        let mut nginx = Command::new("nginx");
        let nginx = Daemon(host.spawn(nginx.arg("-p").arg(files.path()).args([
            "-c",
            "nginx.conf",
            "-e",
            "/dev/null",
        ])));
        eventually("nginx listens", || host.run(|| TcpStream::connect("127.0.0.1:443").is_ok()));
        Self { _nginx: nginx, _files: files }
    }
}
