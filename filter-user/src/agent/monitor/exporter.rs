//! Keeps the metrics port open, and answers its requests.

use log::{error, info};
use tokio::sync::mpsc;

use super::{Monitor, destinations::ShownDestinations};
use crate::{
    agent::Agent,
    outlets::{Endpoint, Page, Visit},
};

pub struct Exporter {
    visits: mpsc::Sender<Visit>,
    endpoint: Option<Endpoint>,
    /// Why the policy's port is not open, if it is not.
    pub failure: Option<String>,
    pub destinations: ShownDestinations,
    pub reload_failures: u64,
    pub last_reload_failed: bool,
}

impl Exporter {
    pub fn new(visits: mpsc::Sender<Visit>) -> Self {
        let (endpoint, failure, destinations, reload_failures, last_reload_failed) =
            Default::default();
        Self { visits, endpoint, failure, destinations, reload_failures, last_reload_failed }
    }
}

impl Agent {
    pub(in crate::agent) async fn show_page(self, Visit { page, answer }: Visit) {
        // The details are for root, and anyone may ask here.
        let body = match page {
            Page::Health => Ok("ok\n".to_owned()),
            Page::Readiness if self.status().await.in_force => Ok("ready\n".to_owned()),
            Page::Readiness => Err("not ready; `floodwall status` says why".to_owned()),
            Page::Metrics => {
                let status = self.status().await;
                self.monitor.run(move |it| it.metrics(&status)).wait().await.flatten().map_err(
                    |error| {
                        error!("cannot gather the metrics: {error:#}");
                        "cannot gather the metrics; see the agent's log".to_owned()
                    },
                )
            }
        };
        // The visitor may have left.
        let _ = answer.send(body);
    }
}

impl Monitor {
    pub fn note_reload(&mut self, failed: bool) {
        self.exporter.reload_failures += u64::from(failed);
        self.exporter.last_reload_failed = failed;
    }

    /// Opens or closes the port to suit the policy, and returns why it cannot. A busy one is tried
    /// again on the next call.
    pub fn open_endpoint(&mut self) -> Option<String> {
        let (exporter, wanted) = (&mut self.exporter, self.publisher.active().policy.metrics);
        exporter.endpoint.take_if(|open| wanted.is_none_or(|it| it.listen != open.address));
        let known = exporter.failure.take();
        let address = wanted.map(|it| it.listen).filter(|_| exporter.endpoint.is_none())?;
        match Endpoint::open(address, exporter.visits.clone()) {
            Ok(endpoint) => {
                exporter.endpoint = Some(endpoint);
                info!("metrics are at http://{address}/metrics");
            }
            Err(cause) => {
                let why = format!(
                    "cannot serve metrics on {address}: {cause}; free the port, or change `metrics.listen`. The filter stays on"
                );
                if known.as_ref() != Some(&why) {
                    error!("{why}");
                }
                exporter.failure = Some(why);
            }
        }
        exporter.failure.clone()
    }
}
