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

pub use self::status::FleetReport;
use self::status::{Meter, Skipped};
use super::{bans::SavedBans, guard, lists::Lists};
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

/// How often the essential peers and the wall clock are looked at when nothing else happens.
const REVIEW: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Fleet {
    member: Option<Box<Member>>,
    /// Why the host's part in a fleet is not what the policy says.
    failure: Option<String>,
}

pub struct Member {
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
    /// Where this host differed from the fleet, when that was last read.
    objections: Vec<String>,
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

    pub fn member(&mut self) -> Result<&mut Member> {
        let why = self.failure.as_deref();
        self.member.as_deref_mut().with_context(|| {
            why.unwrap_or("this host is in no fleet; add [fleet] to its policy, and reload")
                .to_owned()
        })
    }

    /// Joins, leaves or changes fleet, as the policy in force says. Returns what to tell the user.
    pub fn follow_policy(&mut self, lists: &mut Lists) -> Vec<String> {
        let mut notes = Vec::new();
        let failure = self.try_to_follow(lists, &mut notes).err();
        self.failure = failure
            .map(|error| format!("cannot follow [fleet]: {error:#}; the agent keeps trying"));
        notes.extend(self.failure.clone());
        notes
    }

    /// Follows the policy again if that failed, since the cause may have gone.
    pub fn retry(&mut self, lists: &mut Lists) {
        if self.failure.is_some() {
            let notes = self.follow_policy(lists);
            if self.failure.is_none() {
                notes.iter().for_each(|note| warn!("{note}"));
            }
        }
    }

    fn try_to_follow(&mut self, lists: &mut Lists, notes: &mut Vec<String>) -> Result<()> {
        let settings = lists.active().policy.fleet.clone();
        self.member.take_if(|it| Some(&it.settings) != settings.as_ref());
        let Some(settings) = settings else {
            if let Ok(store) = lists.database.get_mut()
                && store.leave_fleet()?
            {
                notes.push(
                    "the policy has no [fleet], so the fleet's entries no longer apply".to_owned(),
                );
                lists.put_in_force(&AddressRange::EVERYWHERE, None)?;
            }
            return Ok(());
        };
        if self.member.is_none() {
            let member = Member::start(settings, lists.database.get_mut()?, notes)?;
            if !self.member.insert(Box::new(member)).joined {
                // The entries of the fleet before are gone.
                lists.put_in_force(&AddressRange::EVERYWHERE, None)?;
            }
        }
        self.member()?.review(lists)
    }

    pub fn serve(&mut self, wake: Wake, lists: &mut Lists, bans: &mut SavedBans) {
        let served = self.member().and_then(|member| match wake {
            Wake::Call(call) => member.answer_link(call, lists, bans),
            Wake::Timer => member.mind_the_time(lists),
        });
        if let Err(error) = served {
            warn!("the fleet's entries may be out of date: {error:#}");
        }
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
            objections: Vec::new(),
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

    fn mind_the_time(&mut self, lists: &mut Lists) -> Result<()> {
        if self.waits_until.take_if(|it| *it <= Instant::now()).is_some() {
            let waited = self.settings.join_timeout;
            warn!("the fleet's state has not come within {waited}; carrying on without it");
        }
        self.next_review = Instant::now() + REVIEW;
        self.review(lists)
    }

    fn review(&mut self, lists: &mut Lists) -> Result<()> {
        self.adjust_clock(lists, None)?;
        self.judge_anew(lists)
    }

    fn adjust_clock(&mut self, lists: &mut Lists, measured: Option<Millis>) -> Result<()> {
        let (old, new) = (&self.clock, self.clock.adjusted(measured));
        // A guess is saved too, so that a restart does not make another.
        if new == *old && self.admission.is_some() {
            return Ok(());
        }
        let error = (old.is_guess() && !new.is_guess()).then(|| new.offset() - old.offset());
        if new != *old || new.is_guess() {
            lists.database.get_mut()?.save_fleet_clock(&new, error)?;
        }
        if new.skew() != old.skew() {
            info!(
                "the fleet's clock differs from this host's by {:.1} s; expiries allow for that",
                new.skew() as f64 / 1e3
            );
        }
        (self.clock, self.admission) = (new, None);
        self.judge_anew(lists)
    }

    /// Looks at the essential peers, and judges the entries again if the grounds have changed.
    fn judge_anew(&mut self, lists: &mut Lists) -> Result<()> {
        let admission = guard::admission(
            &self.settings,
            &self.servers,
            &lists.active().policy,
            &lists.database,
        )?;
        if self.admission.as_ref() == Some(&admission) {
            return Ok(());
        }
        let changed = lists.database.get_mut()?.review_fleet(&self.view(&admission))?;
        self.admission = Some(admission);
        lists.put_in_force(&changed.ranges(), None)
    }

    /// Changes the fleet's state in the database, and then in the kernel.
    fn change<T>(
        &mut self,
        lists: &mut Lists,
        change: impl FnOnce(&mut Store, &Author, &View) -> Result<(T, Changed)>,
    ) -> Result<T> {
        if self.admission.is_none() {
            self.judge_anew(lists)?;
        }
        let store = lists.database.get_mut()?;
        let admission = self.admission.as_ref().context("the essential peers are unknown")?;
        let (value, changed) = change(store, &self.author, &self.view(admission))?;
        let backlog = store.backlog()?;
        self.change_progress(|progress| progress.backlog = backlog);
        lists.put_in_force(&changed.ranges(), None)?;
        Ok(value)
    }
}
