//! `floodwall check`.

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::json;

use super::{
    args::Check,
    output::{self, Output},
};
use crate::{
    offline,
    policy::{Checked, Source, Sources},
    text::{counted, printable, printable_toml},
};

/// Reads a policy, and prints its warnings.
pub fn load(file: Option<&Path>) -> Result<(Source, Checked)> {
    let (source, checked) = offline::load_policy(file)?;
    checked.warnings.iter().for_each(|warning| output::warn(warning));
    Ok((source, checked))
}

pub fn run(Check { file, policy, base, print, strict }: Check, output: Output) -> Result<()> {
    let sources = Sources::find(file.or(policy).as_deref(), base.as_deref())?;
    let drop_ins: Vec<_> = sources.drop_ins.iter().map(|it| it.name.clone()).collect();
    let (source, Checked { mut policy, warnings }) = offline::load(sources)?;
    warnings.iter().for_each(|warning| output::warn(warning));
    if let Some(first) = warnings.first().filter(|_| strict) {
        let count = counted(warnings.len(), "warning", "warnings");
        bail!(
            "--strict allows no warning, and there {} {count}, beginning with {first}",
            if warnings.len() == 1 { "is" } else { "are" }
        );
    }
    let digest = policy.digest()?;
    let names: usize = policy.hostnames_mut().map(|it| it.listed.len()).sum();
    let mut report = json!({
        "valid": true,
        "source": source.name,
        "drop_ins": drop_ins,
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
        if !drop_ins.is_empty() {
            rules =
                format!("{rules}, with {} of policy.d", counted(drop_ins.len(), "file", "files"));
        }
        format!(
            "policy {} is valid: {rules}, {} mode, digest {digest}\n",
            printable(&source.name),
            policy.mode
        )
    };
    output.show(&report, || text)
}
