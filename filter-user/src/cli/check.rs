//! `floodwall check`.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use super::output::{self, Output};
use crate::{
    kernel,
    policy::{Checked, Policy, Source},
    tables,
    text::{counted, printable},
};

pub fn run(file: Option<&Path>, print: bool, output: Output) -> Result<()> {
    let source = Source::find(file)?;
    let Checked { policy, warnings } = Policy::parse(&source, kernel::tick()?)?;
    tables::check_fit(&policy).with_context(|| source.name.clone())?;
    warnings.iter().for_each(|warning| output::warn(warning));

    let digest = policy.digest()?;
    let mut report =
        json!({ "valid": true, "source": source.name, "digest": digest, "warnings": warnings });
    let text = if print {
        report["policy"] = serde_json::to_value(&policy)?;
        policy.to_toml()?
    } else {
        let rules = counted(policy.rules.len(), "rule", "rules");
        format!(
            "policy {} is valid: {rules}, {} mode, digest {digest}\n",
            printable(&source.name),
            policy.mode
        )
    };
    output.show(&report, || text)
}
