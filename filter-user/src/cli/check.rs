//! `floodwall check`.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::output::{self, Output};
use crate::{
    offline,
    policy::{Checked, Source},
    text::{counted, printable, printable_toml},
};

/// Reads a policy, and prints its warnings.
pub fn load(file: Option<&Path>) -> Result<(Source, Checked)> {
    let (source, checked) = offline::load_policy(file)?;
    checked.warnings.iter().for_each(|warning| output::warn(warning));
    Ok((source, checked))
}

pub fn run(file: Option<&Path>, print: bool, output: Output) -> Result<()> {
    let (source, Checked { mut policy, warnings }) = load(file)?;
    let digest = policy.digest()?;
    let names: usize = policy.hostnames_mut().map(|it| it.listed.len()).sum();
    let mut report = json!({
        "valid": true,
        "source": source.name,
        "digest": digest,
        "mode": policy.mode,
        "rules": policy.rules.len(),
        "names": names,
        "warnings": warnings,
    });
    let text = if print {
        report["policy"] = serde_json::to_value(&policy)?;
        let note = "# Any built-in rules are written out here, so `builtin-rules` is false.";
        format!("{note}\n{}", printable_toml(&policy.to_toml()?)?)
    } else {
        let mut rules = counted(policy.rules.len(), "rule", "rules");
        if names > 0 {
            rules = format!("{rules}, {} from files", counted(names, "name", "names"));
        }
        format!(
            "policy {} is valid: {rules}, {} mode, digest {digest}\n",
            printable(&source.name),
            policy.mode
        )
    };
    output.show(&report, || text)
}
