//! `floodwall incident`. It reads the history itself, and so works while no agent runs.

mod story;

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

pub use self::story::without_story;
use super::{
    args::{IncidentCommand, Router, ShowIncident},
    capture::Recording,
    input,
    output::{self, Output},
    times,
};
use crate::{
    control::{Request, ShownBan, client},
    home::Home,
    incidents::{Archive, Incident, Signature},
    text::{self, abridged, counted, joined, quoted},
};

pub fn run(home: &Home, command: IncidentCommand, output: Output) -> Result<()> {
    let archive = Archive::of(home);
    let current: Option<Incident> = client::call_if_running(home, &Request::Incident)?.flatten();
    let current_id = current.as_ref().map(|it| it.summary.id.clone());
    let stored = archive.incidents()?.filter(|it| Some(&it.summary.id) != current_id.as_ref());
    let mut all = stored.chain(current);
    match command {
        IncidentCommand::List => {
            let (rows, summaries): (Vec<_>, Vec<_>) = all.map(|it| (row(&it), it.summary)).unzip();
            output.show(&json!({ "incidents": summaries }), || match &rows[..] {
                [] => "no incident is stored\n".to_owned(),
                _ => text::table(
                    [
                        "ID",
                        "STARTED",
                        "LASTED",
                        ">PACKETS/S",
                        ">BIT/S",
                        ">REFUSED",
                        "TARGETS",
                        "SOURCES",
                    ],
                    &rows,
                ),
            })
        }
        IncidentCommand::Show(arguments) => {
            let id = arguments.id.trim();
            let incident =
                all.rfind(|it| it.summary.id == id || id == "last").with_context(|| {
                    if id == "last" {
                        return "there is no incident yet; one begins by itself with an attack"
                            .to_owned();
                    }
                    format!(
                        "there is no incident {}; {} shows them",
                        quoted(id),
                        home.command("incident list")
                    )
                })?;
            show(home, &archive, &incident, &arguments, output)
        }
    }
}

fn row(incident: &Incident) -> [String; 8] {
    let summary = &incident.summary;
    [
        summary.id.clone(),
        summary.started_at.clone(),
        times::span(incident.length().as_secs())
            + if summary.ended_at.is_some() { "" } else { " so far" },
        abridged(summary.peak.packets_per_second),
        abridged(summary.peak.bits_per_second),
        story::percent(incident.refused_share()),
        joined(&summary.targets),
        summary.senders(1),
    ]
}

fn rule_name(incident: &Incident) -> String {
    format!("incident-{}", incident.summary.id)
}

fn show(
    home: &Home,
    archive: &Archive,
    incident: &Incident,
    arguments: &ShowIncident,
    output: Output,
) -> Result<()> {
    if let Some(file) = &arguments.pcap {
        let frames = archive.evidence(incident);
        ensure!(
            !frames.is_empty(),
            "no packets of it are stored; `[incidents]` in the policy sets how many are kept"
        );
        let mut recording = Recording::create(file)?;
        recording.write(&frames)?;
        recording.finish()?;
        if input::is_stdin(file) {
            return Ok(());
        }
        output.progress(&format!(
            "wrote {} to {}",
            counted(frames.len(), "packet", "packets"),
            file.display()
        ));
    }

    let end = if incident.summary.ended_at.is_some() {
        incident.start() + incident.length()
    } else {
        SystemTime::now()
    };
    let mut bans = archive.bans(incident.start())?;
    // The agent learns of a ban within a second.
    bans.retain(|it| {
        it.start
            .is_some_and(|start| (incident.start()..=end + Duration::from_secs(2)).contains(&start))
    });
    let bans: Vec<_> = bans.into_iter().map(ShownBan::from).collect();
    let mut report = serde_json::to_value(incident)?;
    report["bans"] = serde_json::to_value(&bans)?;
    let usable = incident.signature.as_ref().filter(|it| it.separates);
    report["rule"] = json!(usable.map(|it| it.rule(&rule_name(incident))));
    report["flowspec"] = json!(
        usable
            .filter(|it| it.suits_flowspec())
            .map(|it| json!({ "gobgp": it.gobgp(), "bird": it.bird() }))
    );

    let text = if arguments.rule || arguments.flowspec.is_some() {
        let Some(signature) = usable else { bail!(story::verdict_on(incident.signature.as_ref())) };
        if signature.real_share.is_none() {
            output::warn(&story::verdict_on(Some(signature)));
        }
        arguments.flowspec.map_or_else(
            || Ok(signature.rule(&rule_name(incident))),
            |it| flowspec(signature, it),
        )?
    } else {
        story::tell(home, incident, &bans)
    };
    output.show(&report, || text)
}

fn flowspec(signature: &Signature, router: Router) -> Result<String> {
    ensure!(
        signature.suits_flowspec(),
        "no rule in Flowspec separates the attack from real traffic, since only their TTLs differ; --rule gives one for this host"
    );
    let (gobgp, bird) = (signature.gobgp().join("\n") + "\n", signature.bird());
    let verdict = story::verdict_on(Some(signature));
    Ok(match router {
        Router::Gobgp => gobgp,
        Router::Bird => bird,
        Router::Both => format!("# {verdict}\n\n# GoBGP\n{gobgp}\n# BIRD\n{bird}"),
    })
}
