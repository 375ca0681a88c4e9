//! Tells systemd when the host is protected, what the agent is doing, and that it is alive.

use std::{env, time::Duration};

use log::warn;
use sd_notify::NotifyState;
use tokio::time::Instant;

use super::Agent;
use crate::text::{joined, printable};

/// How long the services behind floodwall are held back once the filter has loaded. What the agent
/// lacks may come only from one of them, such as a tunnel or the resolver.
const PATIENCE: Duration = Duration::from_secs(30);
/// A job that takes longer than one of these parts of the watchdog's time holds back the pings.
const PINGS_PER_TIMEOUT: u32 = 4;

/// Whether a service manager waits to hear from this process.
pub fn is_supervised() -> bool {
    env::var_os("NOTIFY_SOCKET").is_some()
}

impl Agent {
    /// What stands between the host and its protection, and may yet come by itself. The service
    /// is ready when there is nothing. This runs on every turn of the loop, so it does no I/O.
    fn awaited(&self) -> Vec<String> {
        let (missing_feeds, _stale) = self.publisher.active().feed_troubles();
        let fleet = Vec::from_iter(self.writer.report().fleet.problem.clone());
        [self.interfaces.report().problems.clone(), missing_feeds, fleet].concat()
    }

    /// One line for `systemctl status`.
    fn headline(&self, awaited: &[String]) -> String {
        let (writer, interfaces) = (self.writer.report(), self.interfaces.report());
        let line = if let Some(problem) = awaited.iter().chain(writer.faults()).next() {
            format!("NOT in force: {problem}")
        } else {
            let active = self.publisher.active();
            let policy = active.instead_of_file.clone().unwrap_or_else(|| active.to_string());
            let filtered = interfaces.status.iter().filter(|it| it.mode.is_some() && !it.inside);
            let names: Vec<_> = filtered.map(|it| &it.name).collect();
            format!("filtering {}; {policy}", joined(&names))
        };
        // A line break would start another message.
        printable(&line.replace('\n', " ")).into_owned()
    }
}

/// The service manager. Without one, this does nothing.
pub struct Supervisor {
    is_present: bool,
    /// It begins with the first report.
    notifications: Option<Notifications>,
}

impl Supervisor {
    pub fn new() -> Self {
        Self { is_present: is_supervised(), notifications: None }
    }

    /// Sends whatever is new or due. A hung loop or a hung worker silences the watchdog.
    pub fn report(&mut self, agent: &Agent) {
        if !self.is_present {
            return;
        }
        let now = Instant::now();
        let notifications = self
            .notifications
            .get_or_insert_with(|| Notifications::new(now, sd_notify::watchdog_enabled()));
        let awaited = agent.awaited();
        let headline = agent.headline(&awaited);
        let news = notifications.news(now, awaited.is_empty(), &headline);
        if news.ready && !awaited.is_empty() {
            warn!("other services wait no longer, although {}", awaited.join(", and "));
        }
        let jobs = [
            agent.writer.busy_for(),
            agent.interfaces.busy_for(),
            agent.monitor.busy_for(),
            agent.pilot.busy_for(),
            agent.connections.busy_for(),
        ];
        let is_hung = notifications
            .watchdog
            .as_ref()
            .is_some_and(|it| jobs.iter().any(|&job| job > it.period));
        let states = [
            news.headline.then_some(NotifyState::Status(&headline)),
            news.ready.then_some(NotifyState::Ready),
            (news.alive && !is_hung).then_some(NotifyState::Watchdog),
        ];
        let states: Vec<_> = states.into_iter().flatten().collect();
        if !states.is_empty()
            && let Err(error) = sd_notify::notify(&states)
        {
            warn!("cannot reach the service manager at $NOTIFY_SOCKET: {error}");
        }
    }

    /// When [`Self::report`] has something to send though nothing has happened.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.notifications.as_ref()?.next_deadline()
    }
}

/// What has been said, and when more must be.
struct Notifications {
    /// `None` once the service has been called ready.
    ready_by: Option<Instant>,
    watchdog: Option<Watchdog>,
    headline: String,
}

struct Watchdog {
    period: Duration,
    next: Instant,
}

/// Which messages to send.
#[derive(Debug, Default, PartialEq, Eq)]
struct News {
    headline: bool,
    ready: bool,
    alive: bool,
}

impl Notifications {
    fn new(now: Instant, watchdog: Option<Duration>) -> Self {
        let watchdog = watchdog.filter(|timeout| !timeout.is_zero());
        Self {
            ready_by: Some(now + PATIENCE),
            watchdog: watchdog.map(|it| Watchdog { period: it / PINGS_PER_TIMEOUT, next: now }),
            headline: String::new(),
        }
    }

    fn news(&mut self, now: Instant, is_protected: bool, headline: &str) -> News {
        let ready = self.ready_by.take_if(|deadline| is_protected || now >= *deadline).is_some();
        let mut news = News { ready, ..News::default() };
        if self.headline != headline {
            headline.clone_into(&mut self.headline);
            news.headline = true;
        }
        if let Some(watchdog) = self.watchdog.as_mut().filter(|it| now >= it.next) {
            watchdog.next = now + watchdog.period;
            news.alive = true;
        }
        news
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.ready_by.into_iter().chain(self.watchdog.as_ref().map(|it| it.next)).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn an_unprotected_host_holds_up_the_boot_only_so_long() {
        let start = Instant::now();
        let mut notifications = Notifications::new(start, None);
        assert!(!notifications.news(start + PATIENCE - SECOND, false, "").ready);
        assert_eq!(notifications.next_deadline(), Some(start + PATIENCE));
        assert!(notifications.news(start + PATIENCE, false, "").ready);
        assert_eq!(notifications.news(start + PATIENCE, true, ""), News::default());
        assert_eq!(notifications.next_deadline(), None);
    }

    #[test]
    fn nothing_is_said_twice_but_the_watchdogs_ping() {
        let start = Instant::now();
        let mut notifications = Notifications::new(start, Some(8 * SECOND));
        let all = News { headline: true, ready: true, alive: true };
        assert_eq!(notifications.news(start, true, "filtering"), all);
        assert_eq!(notifications.news(start + SECOND, true, "filtering"), News::default());
        assert_eq!(notifications.next_deadline(), Some(start + 2 * SECOND));
        let ping = News { alive: true, ..News::default() };
        assert_eq!(notifications.news(start + 2 * SECOND, true, "filtering"), ping);
    }
}
