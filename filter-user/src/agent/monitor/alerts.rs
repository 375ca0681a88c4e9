//! Tells the log, the webhook and the command of each episode, once.

use std::{collections::BTreeSet, sync::Arc};

use log::{info, warn};
use parking_lot::Mutex;
use serde_json::{Map, Value};

use crate::{
    agent::publisher::Publisher,
    incidents::Summary,
    outlets::{Alert, Outlets},
    text::quoted,
};

#[derive(Clone)]
pub struct Alerts {
    publisher: Arc<Publisher>,
    pub outlets: Arc<Outlets>,
    /// Every alert during an incident carries these.
    fields: Arc<Mutex<Map<String, Value>>>,
}

impl Alerts {
    pub fn new(publisher: Arc<Publisher>, outlets: Outlets) -> Self {
        Self { publisher, outlets: Arc::new(outlets), fields: Arc::default() }
    }

    pub fn raise(&self, event: &'static str, text: String) {
        warn!("{text}");
        let alert = Alert { event, text, fields: self.fields.lock().clone() };
        self.outlets.send(&self.publisher.active().policy.alerts, alert);
    }

    pub fn set_incident(&self, incident: Option<&Summary>) {
        let mut fields = match incident.map(serde_json::to_value) {
            Some(Ok(Value::Object(fields))) => fields,
            _ => Map::new(),
        };
        fields.remove("id").map(|id| fields.insert("incident".to_owned(), id));
        *self.fields.lock() = fields;
    }

    /// Raises one for each feed that has turned stale. `known` has those of the last call.
    pub fn follow_stale_feeds(&self, known: &mut BTreeSet<String>) {
        let stale = self.publisher.active().stale_feeds();
        for (_, trouble) in stale.iter().filter(|it| !known.contains(it.0)) {
            self.raise("feed-stale", format!("feed stale: {trouble}"));
        }
        for name in known.iter().filter(|it| !stale.contains_key(*it)) {
            info!("feed {} is no longer stale", quoted(name));
        }
        *known = stale.into_keys().collect();
    }
}
