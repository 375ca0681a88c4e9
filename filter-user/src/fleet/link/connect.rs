//! Reaches a server, with TLS and credentials. Their files are read for each attempt, so that they
//! can be replaced while the agent runs. No message here may quote what they hold.

use std::{fs::File, net::IpAddr, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr, ServerError};
use futures_util::future::join_all;
use tokio::{sync::mpsc, time::timeout};

use crate::{fleet::Credentials, policy::Fleet, text};

const PATIENCE: Duration = Duration::from_secs(2);
const MAX_CREDENTIALS_BYTES: u64 = 1_000_000;

/// The client, and a channel that says why it is of no more use.
pub async fn connect(fleet: &Fleet, attempt: usize) -> Result<(Client, mpsc::Receiver<String>)> {
    let mut servers = fleet.servers.clone();
    servers.rotate_left(attempt % fleet.servers.len());
    let mut failures = Vec::new();
    for server in servers {
        let (sender, endings) = mpsc::channel(1);
        let options = options(fleet)?.event_callback(move |event| {
            // One reason is enough.
            let _ = ending(event).map(|why| sender.try_send(why));
            async {}
        });
        match options.connect(ServerAddr::from_url(server.clone())?).await {
            Ok(client) => return Ok((client, endings)),
            Err(error) => failures.push(match error.kind() {
                ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication => {
                    format!("{server} refused this host; check `credentials`")
                }
                _ => format!("cannot reach {server}: {error}"),
            }),
        }
    }
    failures.sort();
    bail!(failures.join("; "))
}

/// The servers' addresses, and whether every name resolved.
pub async fn addresses(fleet: &Fleet) -> (Vec<IpAddr>, bool) {
    let resolve = async |server: &url::Url| {
        let server = ServerAddr::from_url(server.clone()).ok()?;
        let found = timeout(PATIENCE, server.socket_addrs()).await.ok()?.ok()?;
        Some(found.map(|it| it.ip()).collect::<Vec<_>>())
    };
    let found = join_all(fleet.servers.iter().map(resolve)).await;
    let are_all = found.iter().all(Option::is_some);
    (found.into_iter().flatten().flatten().collect(), are_all)
}

fn ending(event: Event) -> Option<String> {
    match event {
        Event::Disconnected | Event::Closed => Some("the server closed the connection".to_owned()),
        Event::LameDuckMode => Some("the server is shutting down".to_owned()),
        Event::ServerError(ServerError::Other(error)) if error.contains("Permissions") => {
            Some(format!("{error}; grant that to this host's NATS user"))
        }
        _ => None,
    }
}

fn options(fleet: &Fleet) -> Result<ConnectOptions> {
    let mut options = ConnectOptions::new()
        .name("floodwall")
        // So that a NATS user can be kept to the answers of its own fleet.
        .custom_inbox_prefix(format!("_FLOODWALL.{}", fleet.name))
        .connection_timeout(PATIENCE)
        .request_timeout(Some(super::bucket::PATIENCE))
        .require_tls(fleet.requires_tls())
        // A session ends with its connection, and the next one starts afresh.
        .max_reconnects(1)
        .ignore_discovered_servers();
    for file in [&fleet.ca, &fleet.certificate, &fleet.key].into_iter().flatten() {
        File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
    }
    if let Some(ca) = &fleet.ca {
        options = options.add_root_certificates(ca.clone());
    }
    if let (Some(certificate), Some(key)) = (&fleet.certificate, &fleet.key) {
        options = options.add_client_certificate(certificate.clone(), key.clone());
    }
    match &fleet.credentials {
        Some(file) => with_credentials(options, file)
            .with_context(|| format!("cannot read the credentials in {}", file.display())),
        None => Ok(options),
    }
}

fn with_credentials(options: ConnectOptions, file: &Path) -> Result<ConnectOptions> {
    let text = text::read(File::open(file)?, MAX_CREDENTIALS_BYTES)?;
    Ok(match Credentials::parse(&text)? {
        Credentials::Jwt(text) => options
            .credentials(&text)
            .map_err(|_| anyhow!("its JWT or its seed is damaged; export it again"))?,
        Credentials::Seed(seed) => options.nkey(seed.to_owned()),
        Credentials::Password(user, password) => {
            options.user_and_password(user.to_owned(), password.to_owned())
        }
        Credentials::Token(token) => options.token(token.to_owned()),
    })
}
