//! The autopilot's drills. It gets no policy, and the servers really saturate.

mod cost;
mod guests;
mod harmless;
mod quic;
mod scene;
mod tcp;
mod udp;

use anyhow::Result;
use rig::Family;

use self::scene::{Defence, Outcome, Scene};
pub use self::{
    cost::{run as cost, start_agent, usual_load},
    harmless::run as harmless,
};
use crate::{
    drills::{self, comparison::Comparison},
    report::{self, Targets},
    workloads,
};

/// Starts the server, and runs the clients and the attack.
type Play = fn(&mut Scene) -> Outcome;

#[derive(Clone, Copy)]
struct Drill {
    name: &'static str,
    /// The percentages of known and of first-time clients that must be served.
    goals: [Option<f64>; 2],
    is_also_behind_nat: bool,
    /// Whether the second group is other guests' clients, and the hand-tuned rule has the goals too.
    has_guests: bool,
    /// Whether the agent starts only once the attack is on.
    starts_late: bool,
    /// A rule's keys, by someone who knows what the server bears and what is coming.
    hand_tuned: &'static str,
    /// The requests a second that the server bears, if the drill is to use 85% of them.
    fills: Option<f64>,
    /// The attack's, in seconds.
    length: f64,
    play: Play,
}

impl Drill {
    const LENGTH: f64 = 10.0;

    const fn new(name: &'static str, hand_tuned: &'static str, play: Play) -> Self {
        let goals = [Some(99.0); 2];
        Self {
            name,
            goals,
            is_also_behind_nat: false,
            has_guests: false,
            starts_late: false,
            hand_tuned,
            fills: None,
            length: Self::LENGTH,
            play,
        }
    }
}

/// Runs the drills whose names hold `only`.
pub fn run(
    only: &str,
    families: &[Family],
    seed: u64,
    is_quick: bool,
    targets: &mut Targets,
) -> Result<()> {
    drills::prepare(seed)?;
    for &family in families {
        let family_name = workloads::name(family);
        report::heading(
            &format!(
                "{family_name}: known and first-time clients served, and requests completed a second"
            ),
            &[
                "Attack",
                "Clients",
                "No filter",
                "Hand-tuned",
                "Autopilot",
                "Acts after",
                "Lets go after",
            ],
        );
        for drill in
            udp::DRILLS.iter().chain(&quic::DRILLS).chain(&tcp::DRILLS).chain(&guests::DRILLS)
        {
            for behind_nat in
                [false, true].into_iter().filter(|&it| !it || drill.is_also_behind_nat)
            {
                let name =
                    format!("{}{}", drill.name, if behind_nat { ", behind DNAT" } else { "" });
                if !name.contains(only) {
                    continue;
                }
                let play = |defence| Scene::play(drill, family, behind_nat, defence, seed);
                let defences = [Defence::None, Defence::HandTuned, Defence::Autopilot];
                let played = Comparison::play(defences, is_quick, play);
                print(&name, &played);
                judge(&format!("{family_name}, {name}"), drill, &played, targets);
            }
        }
    }
    Ok(())
}

fn print(name: &str, played: &Comparison<Outcome>) {
    let ours = &played.ours;
    let mut cells = vec![format!("{}, {}", ours.known.all, ours.first_time.all)];
    cells.extend(played.cells(Outcome::to_string));
    cells.extend(
        [ours.acts_after, ours.lets_go_after]
            .map(|it| it.map_or("-".to_owned(), |it| format!("{it:.2} s"))),
    );
    report::row(name, &cells);
}

fn judge(name: &str, drill: &Drill, played: &Comparison<Outcome>, targets: &mut Targets) {
    let (ours, others) = (&played.ours, played.others.as_ref());
    let second = if drill.has_guests { "neighbours'" } else { "first-time" };
    let tuned = others.filter(|_| drill.has_guests).map(|it| (", hand-tuned", &it[1]));
    for (defence, outcome) in [("", ours)].into_iter().chain(tuned) {
        let groups = [("known", outcome.known), (second, outcome.first_time)];
        for ((group, share), goal) in groups.into_iter().zip(drill.goals) {
            let what = format!("{name}{defence}: % of {group} clients");
            goal.inspect(|&goal| targets.at_least(&what, share.percent(), goal));
        }
    }
    targets.at_least(
        &format!("{name}: % of another service's clients"),
        ours.bystanders.percent(),
        100.0,
    );
    targets.at_most(
        &format!("{name}: seconds to let go"),
        ours.lets_go_after.unwrap_or(f64::INFINITY),
        10.0,
    );
    if let Some(capacity) = drill.fills {
        targets.at_least(
            &format!("{name}: share of the capacity"),
            ours.completed / capacity,
            0.85,
        );
    }
    if let Some([unfiltered, tuned]) = others {
        let worst = unfiltered.known.percent().min(unfiltered.first_time.percent());
        targets.at_most(&format!("{name}: % served with no filter"), worst, 90.0);
        targets.at_least(
            &format!("{name}: completed, beside hand-tuned"),
            ours.completed / tuned.completed,
            0.85,
        );
    }
}
