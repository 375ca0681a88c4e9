//! `[fleet]`.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;
use url::Url;

use super::{
    Reader,
    keys::{Key, PrefixKeys, Text},
};
use crate::policy::{Fleet, Period, PrefixLengths, values::OneOrMany};

const JOIN_TIMEOUT: Period = Period(Duration::from_secs(15));
/// No registry hands out more than this at once, so anything wider is a slip.
const WIDEST_PREFIX: PrefixLengths = PrefixLengths { ipv4: 8, ipv6: 16 };
const MAX_SERVERS: usize = 16;
const MAX_NAME_LENGTH: usize = 32;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "one [fleet] section")]
pub struct FleetKeys {
    servers: Key<OneOrMany<Text>>,
    name: Key<Text>,
    credentials: Key<String>,
    ca: Key<String>,
    certificate: Key<String>,
    key: Key<String>,
    replicas: Key<u8>,
    join_timeout: Option<Period>,
    accept_allows: Option<bool>,
    widest_prefix: Key<PrefixKeys>,
}

#[expect(clippy::ref_option, reason = "an absent key is one of the cases that each of these reads")]
impl Reader<'_> {
    pub(super) fn fleet(&mut self, keys: Key<FleetKeys>) -> Result<Option<Fleet>> {
        let Some(keys) = keys else { return Ok(None) };
        let (place, keys) = (keys.span(), keys.into_inner());
        let (Some(servers), Some(name)) = (&keys.servers, &keys.name) else {
            let message = "it needs `servers` and `name`, as in \
                           servers = [\"nats://10.0.0.1:4222\"] and name = \"edge\"";
            return Err(self.error(&place, "fleet", message));
        };
        if keys.certificate.is_some() != keys.key.is_some() {
            let message = "`certificate` and `key` go together; give both or neither";
            return Err(self.error(&place, "fleet", message));
        }
        if let Some(count) = keys.replicas.as_ref().filter(|it| !(1..=5).contains(it.get_ref())) {
            return Err(self.error(&count.span(), "fleet.replicas", "use 1 to 5"));
        }
        let fleet = Fleet {
            servers: self.servers(servers)?,
            name: self.fleet_name(name)?,
            credentials: self.file("fleet.credentials", &keys.credentials)?,
            ca: self.file("fleet.ca", &keys.ca)?,
            certificate: self.file("fleet.certificate", &keys.certificate)?,
            key: self.file("fleet.key", &keys.key)?,
            replicas: keys.replicas.map(Spanned::into_inner),
            join_timeout: keys.join_timeout.unwrap_or(JOIN_TIMEOUT),
            accept_allows: keys.accept_allows.unwrap_or(true),
            widest_prefix: self.widest_prefix(&keys.widest_prefix)?,
        };
        if !fleet.requires_tls() && !fleet.servers.iter().all(is_local) {
            let message = "anyone on the way can read the credentials and change the lists; \
                           use tls://";
            self.warn(&servers.span(), "fleet.servers", message);
        }
        self.has_fleet = true;
        Ok(Some(fleet))
    }

    fn servers(&self, list: &Spanned<OneOrMany<Text>>) -> Result<Vec<Url>> {
        let refuse = |message: String| self.error(&list.span(), "fleet.servers", message);
        let texts = &list.get_ref().0;
        if !(1..=MAX_SERVERS).contains(&texts.len()) {
            return Err(refuse(format!("give 1 to {MAX_SERVERS} servers")));
        }
        // By number, since the text may hold a password.
        let read = |(text, number): (&Text, usize)| {
            server(text.0.trim()).map_err(|why| refuse(format!("server {number}: {why}")))
        };
        texts.iter().zip(1..).map(read).collect()
    }

    fn fleet_name(&self, name: &Spanned<Text>) -> Result<String> {
        let text = &name.get_ref().0;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        if (1..=MAX_NAME_LENGTH).contains(&text.len()) && text.chars().all(is_plain) {
            return Ok(text.clone());
        }
        let message = format!("use 1 to {MAX_NAME_LENGTH} letters, digits, `-` or `_`");
        Err(self.error(&name.span(), "fleet.name", message))
    }

    fn file(&self, key: &str, file: &Key<String>) -> Result<Option<PathBuf>> {
        let Some(file) = file else { return Ok(None) };
        if file.get_ref().is_empty() || file.get_ref().contains(['\n', ':']) {
            let message = "give the path of a file, not what it holds";
            return Err(self.error(&file.span(), key, message));
        }
        self.path(key, file).map(Some)
    }

    fn widest_prefix(&self, keys: &Key<PrefixKeys>) -> Result<PrefixLengths> {
        let Some(keys) = keys else { return Ok(WIDEST_PREFIX) };
        let PrefixKeys { ipv4, ipv6 } = *keys.get_ref();
        let (ipv4, ipv6) = (ipv4.unwrap_or(WIDEST_PREFIX.ipv4), ipv6.unwrap_or(WIDEST_PREFIX.ipv6));
        if ipv4 > 32 || ipv6 > 128 {
            let message = "use 0 to 32 for ipv4, and 0 to 128 for ipv6";
            return Err(self.error(&keys.span(), "fleet.widest-prefix", message));
        }
        Ok(PrefixLengths { ipv4, ipv6 })
    }
}

fn server(text: &str) -> Result<Url, &'static str> {
    if text.contains('@') {
        return Err(
            "a password here would show in logs; put it in a file, and name that in `credentials`",
        );
    }
    let url = if text.contains("://") { text.parse() } else { format!("nats://{text}").parse() };
    let is_server = |url: &Url| {
        matches!(url.scheme(), "nats" | "tls")
            && url.host_str().is_some_and(|host| !host.is_empty() && !host.contains(','))
            && matches!(url.path(), "" | "/")
            && url.query().or(url.fragment()).is_none()
    };
    url.ok()
        .filter(is_server)
        .ok_or("write each like \"tls://nats1.example.com:4222\" or \"nats://10.0.0.1:4222\"")
}

fn is_local(server: &Url) -> bool {
    let host = server.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{Checked, Policy, Source};

    const FLEET: &str = "[fleet]\nname = \"edge\"\nservers = \"tls://a.example\"\n";
    const RULE: &str = "[[rule]]\nname = \"a\"\nper-source.connections = \"5/s\"\n\
                        ban = { after = 9, within = \"1s\", for = \"1m\", share = true }\n";

    fn parse(text: &str) -> Result<Checked> {
        let source = Source { name: "/etc/f/p.toml".to_owned(), text: text.to_owned() };
        Policy::parse(&source, Duration::from_millis(4))
    }

    #[test]
    fn every_key_survives_printing_and_files_are_beside_the_policy() {
        let keys = "credentials = \"c\"\nca = \"/ca\"\ncertificate = \"x\"\nkey = \"y\"\nreplicas = 5\n\
                    join-timeout = \"1m\"\naccept-allows = false\nwidest-prefix = { ipv4 = 20 }\n";
        let policy = parse(&format!("{FLEET}{keys}{RULE}")).unwrap().policy;
        assert_eq!(parse(&policy.to_toml().unwrap()).unwrap().policy, policy);
        assert_eq!(policy.fleet.unwrap().credentials.unwrap(), std::path::Path::new("/etc/f/c"));
    }

    #[test]
    fn mistakes_are_named_and_passwords_are_not() {
        for (text, expected) in [
            (
                FLEET.replace("tls://", "tls://me:hunter2@"),
                ":3: fleet.servers: server 1: a password",
            ),
            (FLEET.replace("tls", "http"), ":3: fleet.servers: server 1: write each like"),
            (FLEET.replace("edge", "a.>"), ":2: fleet.name: use 1 to 32"),
            ("[fleet]\nname = \"a\"".to_owned(), "it needs `servers` and `name`"),
            (format!("{FLEET}credentials = \"me:hunter2\""), "give the path of a file"),
            (format!("{FLEET}password = \"hunter2\""), "unknown key `password`"),
            (format!("{FLEET}key = \"k\""), "give both or neither"),
            (format!("{FLEET}widest-prefix.ipv4 = 33"), "use 0 to 32"),
            (RULE.to_owned(), ":4: rule.ban.share: it has no effect without [fleet]"),
            (
                FLEET.to_owned() + &RULE.replace("share", "spoofable = true, share"),
                "forged packets",
            ),
        ] {
            let error = parse(&text).unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn plain_text_draws_a_warning_unless_it_stays_on_the_host() {
        let warnings = |server| parse(&FLEET.replace("tls://a.example", server)).unwrap().warnings;
        assert!(warnings("10.0.0.1:4222")[0].contains("use tls://"));
        assert!(warnings("nats://[::1]").is_empty());
    }
}
