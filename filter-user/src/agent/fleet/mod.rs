//! This host as a member of a fleet. The database holds all that matters, and the link asks for it.

mod calls;
mod commands;
mod status;

use std::{collections::BTreeMap, future, net::IpAddr, time::Duration};

use anyhow::{Context, Result};
use log::{info, warn};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use self::status::{Meter, Skipped};
use super::{Agent, guard};
use crate::{
    fleet::{
        Admission, Author, Clock, Millis,
        link::{Call, Link, Writes},
    },
    host, policy,
    range::AddressRange,
    store::{Backlog, Changed, Store, View},
    text::{counted, quoted},
};

/// How often the lifelines and the wall clock are looked at when nothing else happens.
const REVIEW: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Fleet {
    member: Option<Box<Member>>,
    /// Why the host's part in a fleet is not what the policy says.
    failure: Option<String>,
}

struct Member {
    settings: policy::Fleet,
    link: Link,
    author: Author,
    clock: Clock,
    servers: Vec<IpAddr>,
    /// What the entries were last judged by.
    admission: Option<Admission>,
    next_review: Instant,
    /// Whether it has ever had the fleet's state, and until when it waits for that.
    joined: bool,
    waits_until: Option<Instant>,
    progress: watch::Sender<Progress>,
    /// Why it is not connected.
    lost: Option<String>,
    /// Why the bucket refuses its writes.
    refusals: BTreeMap<Writes, String>,
    skipped: Skipped,
    meter: Meter,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Progress {
    /// Whether the link is up, and has read all that the bucket held.
    connected: bool,
    backlog: Backlog,
}

/// What the fleet wakes the agent for.
pub enum Wake {
    Call(Call),
    Timer,
}

impl Fleet {
    pub async fn next(&mut self) -> Wake {
        let Some(member) = &mut self.member else { return future::pending().await };
        let timer = member.waits_until.map_or(member.next_review, |it| it.min(member.next_review));
        tokio::select! {
            Some(call) = member.link.next() => Wake::Call(call),
            () = sleep_until(timer) => Wake::Timer,
        }
    }

    fn member(&mut self) -> Result<&mut Member> {
        let why = self.failure.as_deref();
        self.member.as_deref_mut().with_context(|| {
            why.unwrap_or("this host is in no fleet; add [fleet] to its policy, and reload")
                .to_owned()
        })
    }
}

impl Member {
    fn start(settings: policy::Fleet, store: &mut Store, notes: &mut Vec<String>) -> Result<Self> {
        let membership = match store.membership()? {
            Some(membership) if membership.name == settings.name => membership,
            other => {
                if let (Some(other), lost @ 1..) = (other, store.backlog()?.count) {
                    let lost = counted(lost as usize, "change", "changes");
                    notes.push(format!(
                        "dropped {lost} that fleet {} never got",
                        quoted(&other.name)
                    ));
                }
                store.join_fleet(&settings.name)?
            }
        };
        let name = host::name().trim().parse().or_else(|_| membership.host.as_str().parse());
        let progress = Progress { connected: false, backlog: store.backlog()? };
        Ok(Self {
            link: Link::start(settings.clone())?,
            author: Author { id: membership.host, name: name.map_err(anyhow::Error::msg)? },
            clock: Clock::resume(membership.clock),
            servers: membership.servers,
            admission: None,
            next_review: Instant::now() + REVIEW,
            joined: membership.joined,
            waits_until: (!membership.joined).then(|| Instant::now() + settings.join_timeout.0),
            progress: watch::Sender::new(progress),
            lost: None,
            refusals: BTreeMap::new(),
            skipped: Skipped::default(),
            meter: Meter::default(),
            settings,
        })
    }

    fn view<'a>(&self, admission: &'a Admission) -> View<'a> {
        View {
            admission,
            now: self.clock.now(),
            is_guess: self.clock.is_guess(),
            skew: self.clock.skew(),
        }
    }

    fn change_progress(&self, change: impl FnOnce(&mut Progress)) {
        self.progress.send_if_modified(|progress| {
            let before = *progress;
            change(progress);
            *progress != before
        });
    }
}

impl Agent {
    /// Whether this is a new host that is still waiting for its fleet's state.
    fn awaits_fleet(&self) -> bool {
        self.fleet.member.as_ref().is_some_and(|member| member.waits_until.is_some())
    }

    /// Joins, leaves or changes fleet, as the policy in force says. Returns what to tell the user.
    pub(super) fn follow_fleet(&mut self) -> Vec<String> {
        let mut notes = Vec::new();
        let failure = self.try_to_follow_fleet(&mut notes).err();
        self.fleet.failure =
            failure.map(|error| format!("cannot follow [fleet]: {error:#}; then reload"));
        notes.extend(self.fleet.failure.clone());
        notes
    }

    fn try_to_follow_fleet(&mut self, notes: &mut Vec<String>) -> Result<()> {
        let current = self.fleet.member.take();
        let Some(settings) = self.active.policy.fleet.clone() else {
            if let Ok(store) = self.database.get_mut()
                && store.leave_fleet()?
            {
                notes.push(
                    "the policy has no [fleet], so the fleet's entries no longer apply".to_owned(),
                );
                self.put_in_force(&AddressRange::EVERYWHERE, None)?;
            }
            return Ok(());
        };
        if current.as_ref().is_some_and(|it| it.settings == settings) {
            self.fleet.member = current;
        } else {
            let member = Member::start(settings, self.database.get_mut()?, notes)?;
            let is_new = !member.joined;
            self.fleet.member = Some(Box::new(member));
            if is_new {
                // The entries of the fleet before are gone.
                self.put_in_force(&AddressRange::EVERYWHERE, None)?;
            }
        }
        self.review_fleet()
    }

    pub(super) fn serve_fleet(&mut self, wake: Wake) {
        let served = match wake {
            Wake::Call(call) => self.answer_link(call),
            Wake::Timer => self.mind_the_time(),
        };
        if let Err(error) = served {
            warn!("the fleet's entries may be out of date: {error:#}");
        }
    }

    fn mind_the_time(&mut self) -> Result<()> {
        let member = self.fleet.member()?;
        if member.waits_until.take_if(|it| *it <= Instant::now()).is_some() {
            let waited = member.settings.join_timeout;
            warn!("the fleet's state has not come within {waited}; carrying on without it");
        }
        member.next_review = Instant::now() + REVIEW;
        self.review_fleet()
    }

    fn review_fleet(&mut self) -> Result<()> {
        self.adjust_fleet_clock(None)?;
        self.judge_anew()
    }

    fn adjust_fleet_clock(&mut self, measured: Option<Millis>) -> Result<()> {
        let member = self.fleet.member()?;
        let (old, new) = (&member.clock, member.clock.adjusted(measured));
        // A guess is saved too, so that a restart does not make another.
        if new == *old && member.admission.is_some() {
            return Ok(());
        }
        let error = (old.is_guess() && !new.is_guess()).then(|| new.offset() - old.offset());
        if new != *old || new.is_guess() {
            self.database.get_mut()?.save_fleet_clock(&new, error)?;
        }
        if new.skew() != old.skew() {
            info!(
                "the fleet's clock differs from this host's by {:.1} s; expiries allow for that",
                new.skew() as f64 / 1e3
            );
        }
        (member.clock, member.admission) = (new, None);
        self.judge_anew()
    }

    /// Looks at the lifelines, and judges the entries again if the grounds have changed.
    fn judge_anew(&mut self) -> Result<()> {
        let member = self.fleet.member()?;
        let admission = guard::admission(
            &member.settings,
            &member.servers,
            &self.active.policy,
            &self.database,
        )?;
        if member.admission.as_ref() == Some(&admission) {
            return Ok(());
        }
        let changed = self.database.get_mut()?.review_fleet(&member.view(&admission))?;
        member.admission = Some(admission);
        self.put_changed_in_force(changed)
    }

    /// Changes the fleet's state in the database, and then in the kernel.
    fn change_fleet<T>(
        &mut self,
        change: impl FnOnce(&mut Store, &Author, &View) -> Result<(T, Changed)>,
    ) -> Result<T> {
        if self.fleet.member()?.admission.is_none() {
            self.judge_anew()?;
        }
        let (member, store) = (self.fleet.member()?, self.database.get_mut()?);
        let admission = member.admission.as_ref().context("the lifelines are unknown")?;
        let (value, changed) = change(store, &member.author, &member.view(admission))?;
        let backlog = store.backlog()?;
        member.change_progress(|progress| progress.backlog = backlog);
        self.put_changed_in_force(changed)?;
        Ok(value)
    }

    fn put_changed_in_force(&mut self, changed: Changed) -> Result<()> {
        let ranges = changed.ranges();
        if ranges.is_empty() && self.lists_behind.is_none() {
            return Ok(());
        }
        self.put_in_force(&ranges, None)
    }
}
