//! `[geo]`, and the countries and autonomous systems that need it.

use std::ops::Range;

use anyhow::Result;
use toml::Spanned;

use super::{Reader, keys::GeoKeys};
use crate::policy::{Geo, Location};

const MAX_FILES: usize = 8;

impl Reader<'_> {
    pub(super) fn geo(&mut self, keys: GeoKeys) -> Result<Geo> {
        let Some(files) = keys.files else { return Ok(Geo::default()) };
        let (place, files) = (files.span(), files.into_inner().0);
        if files.len() > MAX_FILES {
            let message = format!("the most is {MAX_FILES}; remove some");
            return Err(self.error(&place, "geo.files", message));
        }
        self.has_geo = !files.is_empty();
        let path = |file| self.path("geo.files", &Spanned::new(place.clone(), file));
        Ok(Geo { files: files.into_iter().map(path).collect::<Result<_>>()? })
    }

    pub(super) fn check_location(
        &self,
        key: &str,
        place: &Range<usize>,
        location: Location,
    ) -> Result<()> {
        let message = if !["rule.from", "rule.not-from"].contains(&key) {
            format!(
                "only a rule's `from` and `not-from` take `{location}`; write a [[rule]] for it"
            )
        } else if !self.has_geo {
            format!(
                "`{location}` needs a database in MaxMind's format; add a [geo] section with \
                 files = [\"country.mmdb\", \"asn.mmdb\"]"
            )
        } else {
            return Ok(());
        };
        Err(self.error(place, key, message))
    }
}
