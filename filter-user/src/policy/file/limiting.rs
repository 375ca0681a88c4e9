//! What a rule does: its action, or its limits, challenge and ban.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use filter_common::{
    ban::{MAX_AFTER, MAX_RUNGS},
    open,
    protocol::{TCP, UDP},
};
use toml::Spanned;

use super::{
    Reader,
    keys::{BanKeys, Key, LimitKeys, LimitText, PrefixKeys, RuleKeys},
};
use crate::{
    policy::{
        Action, Application, Ladder, Limiting, Limits, Period, PrefixLengths, Protocol, Treatment,
        Unit,
    },
    text::quoted,
};

const FORGIVE_AFTER: Period = Period(Duration::from_hours(24));
/// For `within` and `forgive-after`. The kernel's clock may step by 10 ms, and starts at 49 days.
const MEMORIES: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_hours(30 * 24);

impl RuleKeys {
    fn limits(&self) -> [(&'static str, &Key<LimitKeys>); 4] {
        [
            ("per-source", &self.per_source),
            ("per-subnet", &self.per_subnet),
            ("per-destination", &self.per_destination),
            ("total", &self.total),
        ]
    }

    fn has(&self, protocol: u8) -> bool {
        self.protocol.is_none_or(|it| it.matches(protocol))
    }

    fn may_speak(&self, application: Application) -> bool {
        self.has(UDP) && self.application.as_ref().is_none_or(|it| *it.get_ref() == application)
    }

    /// Whether some limit could refuse a SYN or a DNS query for its rank.
    fn may_challenge(&self) -> bool {
        let [subnet, totals @ ..] = [&self.per_subnet, &self.per_destination, &self.total]
            .map(|it| it.as_ref().map(Spanned::get_ref));
        let mut totals = totals.into_iter().flatten();
        let meets_all = |it: &LimitKeys| it.packets.is_some() || it.bytes.is_some();
        let meets_syns = |it: &LimitKeys| meets_all(it) || it.connections.is_some();
        (self.has(TCP) && subnet.into_iter().chain(totals.clone()).any(meets_syns))
            || (self.may_speak(Application::Dns) && totals.any(meets_all))
    }
}

#[expect(clippy::ref_option, reason = "an absent key is one of the cases that each of these reads")]
impl Reader<'_> {
    pub(super) fn treatment(
        &mut self,
        name: &str,
        keys: &RuleKeys,
        place: &Range<usize>,
    ) -> Result<Treatment> {
        let reads_hellos = keys.asks_for_hellos().is_some();
        let limits = keys.limits();
        self.check_companions(keys)?;
        if limits.iter().all(|it| it.1.is_none()) && keys.ban.is_none() && !reads_hellos {
            let message =
                "it does nothing; add an `action`, or `per-source`, `per-subnet` or `total` limits";
            return match &keys.action {
                Some(action) => Ok(Treatment::Act { action: *action.get_ref() }),
                None => Err(self.error(place, &format!("rule {}", quoted(name)), message)),
            };
        }

        let [per_source, per_subnet, per_destination, total] =
            limits.map(|(key, limits)| self.limits(key, limits, keys));
        let per_source = per_source?;
        let challenge = keys.challenge.as_ref().is_none_or(|it| *it.get_ref());
        let limiting = Limiting {
            per_source,
            per_subnet: per_subnet?,
            per_destination: per_destination?,
            total: total?,
            source_prefix: self.prefix(
                "source-prefix",
                &keys.source_prefix,
                PrefixLengths::SOURCE,
            )?,
            subnet_prefix: self.prefix(
                "subnet-prefix",
                &keys.subnet_prefix,
                PrefixLengths::SUBNET,
            )?,
            destination_prefix: self.prefix(
                "destination-prefix",
                &keys.destination_prefix,
                PrefixLengths::DESTINATION,
            )?,
            application: keys.application.as_ref().map(|it| *it.get_ref()),
            challenge: keys.may_challenge().then_some(challenge),
            ban: keys
                .ban
                .as_ref()
                .map(|ban| self.ladder(ban, per_source, keys.protocol))
                .transpose()?,
            unfollowed: self.unfollowed(keys)?,
            hostnames: self.hostnames(&keys.hostname)?,
        };
        let (source, subnet) = (limiting.source_prefix, limiting.subnet_prefix);
        if let (Some(_), Some(limits)) = (&keys.per_source, &keys.per_subnet)
            && (subnet.ipv4 > source.ipv4 || subnet.ipv6 > source.ipv6)
        {
            let message = "a subnet would be smaller than a source; shorten `subnet-prefix`, or \
                           lengthen `source-prefix`";
            return Err(self.error(&limits.span(), "rule.per-subnet", message));
        }
        Ok(Treatment::Limit(Box::new(limiting)))
    }

    /// Refuses keys that clash, or that lack the key which gives them an effect.
    fn check_companions(&self, keys: &RuleKeys) -> Result<()> {
        let limits = keys.limits();
        let (first_limit, reads_hellos) =
            (limits.iter().find(|it| it.1.is_some()), keys.asks_for_hellos().is_some());
        if let (Some(action), Some((key, _))) = (&keys.action, first_limit) {
            let message =
                format!("a rule has an action or limits, not both; remove `action` or `{key}`");
            return Err(self.error(&action.span(), "rule.action", message));
        }
        if let Some(action) =
            keys.action.as_ref().filter(|it| reads_hellos && *it.get_ref() == Action::Drop)
        {
            let message = "no hello would reach the hostnames; to refuse all other names, move it \
                           to a last [[rule.hostname]] with match = \"*\"";
            return Err(self.error(&action.span(), "rule.action", message));
        }
        self.needs("unfollowed", &keys.unfollowed, reads_hellos, "[[rule.hostname]]")?;
        self.needs(
            "source-prefix",
            &keys.source_prefix,
            keys.per_source.is_some() || !keys.hostname.is_empty(),
            "`per-source`",
        )?;
        self.needs(
            "subnet-prefix",
            &keys.subnet_prefix,
            keys.per_subnet.is_some(),
            "`per-subnet`",
        )?;
        self.needs(
            "destination-prefix",
            &keys.destination_prefix,
            keys.per_destination.is_some(),
            "`per-destination`",
        )?;
        let challenged =
            "`per-subnet`, `per-destination` or `total` on TCP, or one of the last two on DNS";
        self.needs("challenge", &keys.challenge, keys.may_challenge(), challenged)?;
        let is_limited = keys.has(UDP) && first_limit.is_some();
        self.needs("application", &keys.application, is_limited, "limits on UDP")?;
        Ok(())
    }

    fn needs<T>(&self, key: &str, value: &Key<T>, is_there: bool, what: &str) -> Result<()> {
        match value {
            Some(value) if !is_there => {
                let message = format!("it has no effect without {what}; add that, or remove it");
                Err(self.error(&value.span(), &format!("rule.{key}"), message))
            }
            _ => Ok(()),
        }
    }

    fn limits(&mut self, key: &str, keys: &Key<LimitKeys>, rule: &RuleKeys) -> Result<Limits> {
        let Some(keys) = keys else { return Ok(Limits::default()) };
        let (key, place, keys) = (format!("rule.{key}"), keys.span(), keys.get_ref());
        let connections = format!("{key}.connections");
        let has_connections = rule.has(TCP)
            || rule.may_speak(Application::Quic)
            || rule.may_speak(Application::Wireguard);
        if let Some(limit) = keys.connections.as_ref().filter(|_| !has_connections) {
            let message = "only TCP, QUIC and WireGuard have connections; limit `packets` instead";
            return Err(self.error(&limit.span(), &connections, message));
        }
        let handshakes = format!("{key}.handshakes");
        if let Some(limit) = keys.handshakes.as_ref().filter(|_| key != "rule.total") {
            let message = "a rule has only a `total` of these; put `per-source` in a [[rule.hostname]] with match = \"*\"";
            return Err(self.error(&limit.span(), &handshakes, message));
        }
        let limits = Limits {
            open: self.open(&format!("{key}.open"), &keys.open, rule)?,
            handshakes: self.limit(&handshakes, &keys.handshakes, Unit::Packets)?,
            packets: self.limit(&format!("{key}.packets"), &keys.packets, Unit::Packets)?,
            bytes: self.limit(&format!("{key}.bytes"), &keys.bytes, Unit::Bytes)?,
            connections: self.limit(&connections, &keys.connections, Unit::Packets)?,
        };
        if limits.is_empty() {
            return Err(self.error(
                &place,
                &key,
                "it is empty; add `packets`, `bytes`, `connections` or `open`",
            ));
        }
        Ok(limits)
    }

    fn open(&self, key: &str, count: &Key<LimitText>, rule: &RuleKeys) -> Result<Option<u32>> {
        let Some(count) = count else { return Ok(None) };
        let message = match count.get_ref().0.trim().parse() {
            _ if !rule.has(TCP) => {
                "it counts only TCP connections; limit `connections` or `packets` instead"
                    .to_owned()
            }
            Ok(open @ 1..=open::MOST) => return Ok(Some(open)),
            _ => format!(
                "it is how many connections may be open at once, from 1 to {}; write it like 100, or \
                 put a rate under `connections`",
                open::MOST
            ),
        };
        Err(self.error(&count.span(), key, message))
    }

    fn prefix(
        &self,
        key: &str,
        keys: &Key<PrefixKeys>,
        usual: PrefixLengths,
    ) -> Result<PrefixLengths> {
        let Some(keys) = keys else { return Ok(usual) };
        let PrefixKeys { ipv4, ipv6 } = *keys.get_ref();
        if let (ipv4 @ 1..=32, ipv6 @ 1..=128) =
            (ipv4.unwrap_or(usual.ipv4), ipv6.unwrap_or(usual.ipv6))
        {
            Ok(PrefixLengths { ipv4, ipv6 })
        } else {
            let message = "use 1 to 32 for ipv4, and 1 to 128 for ipv6";
            Err(self.error(&keys.span(), &format!("rule.{key}"), message))
        }
    }

    fn ladder(
        &self,
        ban: &Spanned<BanKeys>,
        own: Limits,
        protocol: Option<Protocol>,
    ) -> Result<Ladder> {
        let refuse = |message: &str| Err(self.error(&ban.span(), "rule.ban", message));
        let keys = ban.get_ref();
        if own.connections.is_none() && own.packets.is_none() {
            return refuse(
                "it counts refusals by `per-source.connections` or `per-source.packets`; add one",
            );
        }
        if own.connections.is_none() && protocol != Some(Protocol::Number(TCP)) && !keys.spoofable {
            return refuse(
                "without a handshake, forged packets could get any address banned; use \
                 protocol = \"tcp\", or accept that with spoofable = true",
            );
        }
        let (Some(after), Some(within), Some(lengths)) = (&keys.after, &keys.within, &keys.lengths)
        else {
            return refuse(
                "it needs `after`, `within` and `for`, as in \
                 { after = 500, within = \"10s\", for = [\"1m\", \"10m\", \"1h\"] }",
            );
        };

        if !(1..=MAX_AFTER).contains(after.get_ref()) {
            return Err(self.error(
                &after.span(),
                "rule.ban.after",
                format!("use 1 to {MAX_AFTER}"),
            ));
        }
        for (key, period) in [("within", &keys.within), ("forgive-after", &keys.forgive_after)] {
            if let Some(period) = period.as_ref().filter(|it| !MEMORIES.contains(&it.get_ref().0)) {
                return Err(self.error(
                    &period.span(),
                    &format!("rule.ban.{key}"),
                    "use 100ms to 30d",
                ));
            }
        }
        let rungs = &lengths.get_ref().0;
        if !(1..=MAX_RUNGS).contains(&rungs.len()) || !rungs.is_sorted() {
            let message = format!("give 1 to {MAX_RUNGS} times, from the shortest to the longest");
            return Err(self.error(&lengths.span(), "rule.ban.for", message));
        }
        let share = keys.share.clone().filter(|it| *it.get_ref());
        self.needs("ban.share", &share, self.has_fleet, "[fleet]")?;
        if share.is_some() && keys.spoofable {
            return refuse(
                "forged packets could get any address blocked on every host; remove `share` or \
                 `spoofable`",
            );
        }
        Ok(Ladder {
            after: *after.get_ref(),
            within: *within.get_ref(),
            lengths: rungs.clone(),
            forgive_after: keys.forgive_after.as_ref().map_or(FORGIVE_AFTER, |it| *it.get_ref()),
            spoofable: keys.spoofable,
            share: share.is_some(),
        })
    }
}
