//! The HTTP client of feeds and alerts.

use std::time::Duration;

use reqwest::{Client, ClientBuilder};
use url::Url;

const SILENCE: Duration = Duration::from_secs(15);

/// Build one for each request. It then reads the system's roots and proxy settings anew, and none
/// sits idle.
pub fn client() -> ClientBuilder {
    // It fails only if it is installed already.
    #[expect(
        deprecated,
        reason = "it lacks only post-quantum keys, and the other is far heavier to build"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder()
        .user_agent(concat!("floodwall/", env!("CARGO_PKG_VERSION")))
        // On a redirect, this header would hand the first URL and its key to the next server.
        .referer(false)
        .connect_timeout(SILENCE)
        .read_timeout(SILENCE)
}

/// A client for a request to `url`. Plain HTTP works on a host that has no root certificates.
pub(crate) fn client_for(
    url: &Url,
    configure: impl Fn(ClientBuilder) -> ClientBuilder,
) -> reqwest::Result<Client> {
    match configure(client()).build() {
        Err(_) if url.scheme() == "http" => configure(client()).tls_certs_only([]).build(),
        built => built,
    }
}

/// A URL may hold a key.
pub fn without_url(error: reqwest::Error) -> anyhow::Error {
    error.without_url().into()
}
