//! One thing that was looked at.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// The filter will run, but more slowly, or with a gap or a side effect.
    Warning,
    /// The filter will not run.
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub topic: &'static str,
    pub level: Level,
    pub detail: String,
    /// Present unless all is well.
    pub remedy: Option<String>,
}

/// A finding that still lacks its remedy.
#[must_use]
pub(super) struct Trouble(Finding);

impl Finding {
    pub(super) fn ok(topic: &'static str, detail: impl Into<String>) -> Self {
        Self { topic, level: Level::Ok, detail: detail.into(), remedy: None }
    }

    pub(super) fn warning(topic: &'static str, detail: impl Into<String>) -> Trouble {
        Trouble(Self { level: Level::Warning, ..Self::ok(topic, detail) })
    }

    pub(super) fn problem(topic: &'static str, detail: impl Into<String>) -> Trouble {
        Trouble(Self { level: Level::Problem, ..Self::ok(topic, detail) })
    }
}

impl Trouble {
    pub fn remedy(self, remedy: impl Into<String>) -> Finding {
        Finding { remedy: Some(remedy.into()), ..self.0 }
    }
}
