//! The HTTP client of feeds and alerts.

use std::time::Duration;

use reqwest::{Client, ClientBuilder};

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

/// A URL may hold a key.
pub fn without_url(error: reqwest::Error) -> anyhow::Error {
    error.without_url().into()
}
