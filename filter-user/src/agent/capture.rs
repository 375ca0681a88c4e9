//! Sends a `capture` its frames. The kernel never waits for it, so a slow client only loses some.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use log::warn;
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::publisher::Publisher;
use crate::{
    capture::Describer,
    control::{CaptureFilter, CapturedPage, server::Reply},
    kernel::{CaptureRing, CopiedFrame},
    samples::{Cause, Decider},
    text::quoted,
};

const PAGE: usize = 256;
const POLL: Duration = Duration::from_millis(5);
/// An empty page this often shows whether the client is still there.
const HEARTBEAT: Duration = Duration::from_millis(100);

type Causes = HashMap<u16, Arc<Cause>>;

impl CaptureFilter {
    fn wants(&self, cause: &Cause) -> bool {
        let is_named = |name: &String| {
            cause.by.name().as_ref() == Some(name)
                || matches!(&cause.by, Decider::Hostname(rule, _) if rule == name)
        };
        (!self.only_dropped || cause.reason.refuses()) && self.rule.as_ref().is_none_or(is_named)
    }
}

pub async fn stream(publisher: Arc<Publisher>, wanted: CaptureFilter, mut reply: Reply) {
    let started = on_filter(&publisher, &wanted, |publisher, wanted| {
        let (mut filter, active) = publisher.lock();
        if let Some(name) = &wanted.rule {
            let is_feed =
                active.policy.feeds.iter().any(|it| name.strip_prefix('@') == Some(&it.name));
            let is_rule = active.policy.rules.iter().any(|it| it.name == *name);
            let stats = publisher.settings.home.command("stats");
            ensure!(
                is_rule || is_feed,
                "there is no rule called {}; {stats} lists them",
                quoted(name)
            );
        }
        filter.start_capture([wanted.from, wanted.to])
    });
    let error = match started.await {
        Ok(ring) => {
            let Err(error) = keep_capturing(&publisher, &wanted, ring, &mut reply).await;
            if let Err(error) =
                on_filter(&publisher, &wanted, |it, _| it.filter.lock().stop_capture()).await
            {
                warn!("cannot free the memory of a capture: {error:#}");
            }
            error
        }
        Err(error) => error,
    };
    let _ = reply.send_page::<()>(Err(error)).await;
}

/// Others may hold the filter for longer than the agent's loop can wait.
async fn on_filter<T: Send + 'static>(
    publisher: &Arc<Publisher>,
    wanted: &CaptureFilter,
    work: fn(&Publisher, &CaptureFilter) -> Result<T>,
) -> Result<T> {
    let (publisher, wanted) = (publisher.clone(), wanted.clone());
    spawn_blocking(move || work(&publisher, &wanted)).await?
}

async fn keep_capturing(
    publisher: &Arc<Publisher>,
    wanted: &CaptureFilter,
    mut ring: CaptureRing,
    reply: &mut Reply,
) -> Result<std::convert::Infallible> {
    let renew = || {
        on_filter(publisher, wanted, |it, wanted| {
            it.filter.lock().renew_capture(|cause| wanted.wants(cause))
        })
    };
    let (mut states, causes) =
        (publisher.state.subscribe(), watch::Sender::<Causes>::new(renew().await?));
    // This goes on while the client stalls, so that its losses are counted.
    let renewing = async {
        loop {
            let _ = tokio::time::timeout(Duration::from_secs(1), states.changed()).await;
            causes.send_replace(renew().await?);
        }
    };
    let sending = async {
        let (mut describer, mut due) = (Describer::default(), Instant::now());
        loop {
            let (copied, lost) = ring.read(PAGE);
            let is_full = copied.len() == PAGE;
            if !copied.is_empty() || lost > 0 || Instant::now() >= due {
                let describe = |CopiedFrame { header, bytes }| {
                    describer.describe(
                        &header,
                        bytes,
                        causes.borrow().get(&header.counter).map(Arc::as_ref),
                    )
                };
                let page =
                    CapturedPage { lost, frames: copied.into_iter().map(describe).collect() };
                reply.send_page(Ok(page)).await?;
                due = Instant::now() + HEARTBEAT;
            }
            if is_full { tokio::task::yield_now().await } else { sleep(POLL).await }
        }
    };
    tokio::select! {
        ended = renewing => ended,
        ended = sending => ended,
    }
}
