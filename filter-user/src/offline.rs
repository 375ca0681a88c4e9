//! Reads a policy as the agent would, for the commands that run without one.

use std::path::Path;

use anyhow::{Context, Result};

use crate::{
    feeds, geo, kernel,
    policy::{Checked, Policy, Source, Sources},
    tables,
};

/// It comes with its local feeds, its files of names and its locations.
pub fn load_policy(file: Option<&Path>) -> Result<(Source, Checked)> {
    load(Sources::find(file, None)?)
}

pub(crate) fn load(sources: Sources) -> Result<(Source, Checked)> {
    let mut checked = Policy::parse_all(&sources, kernel::tick()?)?;
    let source = sources.main;
    checked.warnings.extend(feeds::load_files(&mut checked.policy));
    checked.warnings.extend(feeds::load_names(&mut checked.policy)?);
    checked
        .policy
        .set_locations(&geo::load(&checked.policy).with_context(|| source.name.clone())?.located);
    checked.warnings.extend(geo::warning(&checked.policy));
    tables::check_fit(&checked.policy).with_context(|| source.name.clone())?;
    Ok((source, checked))
}
