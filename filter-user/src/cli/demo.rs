//! `floodwall demo`.

use anyhow::Result;

use super::output::Output;
use crate::{
    demo::{self, PATIENCE, Report, Round},
    text,
};

pub fn run(output: Output) -> Result<()> {
    let report = demo::run(|step| output.progress(step))?;
    output.show(&report, || describe(&report))
}

fn describe(report: &Report) -> String {
    let rounds = [
        ("no flood", &report.calm),
        ("bots, without floodwall", &report.unprotected),
        ("bots, with floodwall", &report.protected),
        ("forged, without floodwall", &report.spoofed_unprotected),
        ("forged, with floodwall", &report.spoofed_protected),
    ];
    let rows = rounds.map(|(name, Round { clients, flood_attempts, dropped, .. })| {
        let time = |ms: Option<f64>| ms.map_or("-".to_owned(), |ms| format!("{ms:.0} ms"));
        [
            name.to_owned(),
            format!("{} of {}", clients.served, clients.requests),
            time(clients.median_ms),
            time(clients.p99_ms),
            flood_attempts.to_string(),
            dropped.to_string(),
        ]
    });
    let heading = ["", ">CLIENTS SERVED", ">MEDIAN", ">P99", ">FLOOD", ">DROPPED"];
    format!(
        "\n{}\nClients count from a second into the flood, and give up after {} s.\nThe times are those of the clients served.\n",
        text::table(heading, &rows),
        PATIENCE.as_secs()
    )
}
