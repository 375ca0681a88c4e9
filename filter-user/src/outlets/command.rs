//! Runs `alerts.command`, for one alert at a time.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use super::Alert;
use crate::text::write_json;

const TIME_LIMIT: Duration = Duration::from_secs(30);

pub async fn run(words: &[String], alert: &Alert) -> Result<()> {
    let (program, arguments) = words.split_first().context("it is empty")?;
    let mut input = Vec::new();
    write_json(&mut input, &alert.plain())?;
    input.push(b'\n');

    let mut command = Command::new(program);
    // It must not speak to systemd in the agent's name.
    command.args(arguments).env_remove("NOTIFY_SOCKET").stdin(Stdio::piped()).stdout(Stdio::null());
    let mut child = command.kill_on_drop(true).spawn().context("it cannot be started")?;
    let ended = async {
        if let Some(mut stdin) = child.stdin.take() {
            // It need not read its input.
            let _ = stdin.write_all(&input).await;
        }
        child.wait().await
    };
    let status = timeout(TIME_LIMIT, ended)
        .await
        .with_context(|| format!("it was ended after {TIME_LIMIT:?}"))??;
    ensure!(status.success(), "it ended with {status}");
    Ok(())
}
