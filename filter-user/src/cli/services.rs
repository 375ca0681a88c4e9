//! `floodwall service`.

use anyhow::{Result, bail};

use super::{
    args::ServiceCommand,
    ask,
    output::{self, Output},
};
use crate::{
    autopilot::{ServiceReport, Services, State},
    control::Request,
    home::Home,
    policy::{AutoMode, ServiceName},
    text::{self, abridged, joined},
};

const OFF: &str =
    "the autopilot is off; `[auto]` with `mode = \"enforce\"` in the policy turns it on";

pub fn run(home: &Home, command: &ServiceCommand, output: Output) -> Result<()> {
    let all: Services = ask(home, &Request::Services)?;
    let &ServiceCommand::Show { name } = command else { return output.show(&all, || list(&all)) };
    let named = |wanted: ServiceName| all.watched.iter().find(|it| it.name == wanted.to_string());
    // A published port has an address, which few would think to type.
    let covered = all.watched.iter().filter(|it| it.name.parse().is_ok_and(|own| name.covers(own)));
    let busiest = covered.max_by(|a, b| a.arrivals_per_second.total_cmp(&b.arrivals_per_second));
    let own = named(name).filter(|it| it.arrivals_per_second > 0.0).or(busiest);
    match own.or_else(|| named(name.at_any_address())) {
        Some(service) => output.show(service, || describe(service)),
        None if all.mode == AutoMode::Off => bail!(OFF),
        None => bail!(
            "the autopilot knows no service {name}; {} shows those that it does",
            home.command("service list")
        ),
    }
}

fn list(all: &Services) -> String {
    if all.watched.is_empty() {
        let none =
            "no service has been found yet; a container's or a guest's shows once it answers";
        return format!("{}\n", if all.mode == AutoMode::Off { OFF } else { none });
    }
    let rate = |rate: Option<f64>| rate.map_or("-".to_owned(), abridged);
    let rows = all.watched.iter().map(|it| {
        let rates = [
            Some(it.arrivals_per_second),
            it.usual_per_second,
            it.ceiling,
            Some(it.refused_per_second),
        ];
        let [arrivals, usual, ceiling, refused] = rates.map(rate);
        [it.name.clone(), it.state.to_string(), arrivals, usual, ceiling, refused]
    });
    let heading = ["SERVICE", "STATE", ">ARRIVALS/S", ">USUAL/S", ">CEILING/S", ">REFUSED/S"];
    let troubled =
        all.watched.iter().filter(|it| it.state != State::Calm).map(|it| it.summary.clone());
    let observing = (all.mode == AutoMode::Observe)
        .then(|| "The autopilot only observes, and refuses nothing.".to_owned());
    let notes = troubled
        .chain(observing)
        .chain(Services::note(all.unwatched).map(|it| format!("note: {it}")));
    text::table(heading, &rows.collect::<Vec<_>>())
        + &notes.map(|it| format!("\n{it}\n")).collect::<Vec<_>>().concat()
}

fn describe(service: &ServiceReport) -> String {
    let place = match &*service.server {
        "host" => "on this host",
        "container" => "in a container",
        _ => "in a guest or on another machine, so only its traffic shows how it fares",
    };
    let mut lines = vec![("server", place.to_owned())];
    lines.extend(service.usual_delay_seconds.map(|seconds| {
        let delay =
            if seconds < 0.001 { "under 1".to_owned() } else { format!("{:.0}", seconds * 1000.0) };
        ("usually", format!("it answers in {delay} ms"))
    }));
    lines.extend(
        (service.usual_open >= 0.5).then(|| {
            ("usually", format!("it has {} connections open", abridged(service.usual_open)))
        }),
    );
    lines.extend((service.state == State::Protected).then(|| {
        let [all, known] =
            [service.refused_per_second, service.known_refused_per_second].map(abridged);
        ("refused", format!("{all} a second, and {known} of those from known clients"))
    }));
    lines.extend((!service.proxies.is_empty()).then(|| {
        (
            "proxies",
            format!(
                "{}: most connections come from there, so the autopilot never refuses those",
                joined(&service.proxies)
            ),
        )
    }));
    format!("{}\n{}", service.summary, output::labelled(&lines))
}
