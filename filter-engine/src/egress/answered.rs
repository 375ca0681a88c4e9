//! Tracks this host's answers on the UDP ports that have a total: what each service speaks, its
//! sessions, and the identifiers that it chooses. See [`filter_common::session`].

use filter_common::{
    application::{Application, Head, IdField},
    session::Entry,
};

use super::Sent;
use crate::{
    parse::{Frame, Payload},
    platform::{Tc, subprogram},
    tables::{
        applications::Recognised,
        endpoints::Endpoint,
        flows::Port,
        sessions::{self, SessionSet},
    },
};

/// What is to be recorded of an answer. Each hash is 0 if it has none.
#[derive(Default)]
struct Answer {
    id: u64,
    session: u64,
    /// Those of a new session's entry.
    flags: u64,
}

pub(super) fn track(tc: Tc, sent: &Sent) {
    let answer = &mut Answer::default();
    read_answer(tc, sent, answer);
    if answer.id != 0 {
        record_id(tc, sent, answer, false);
        record_id(tc, sent, answer, true);
    }
    if answer.session != 0 {
        record_answer(tc, answer, sent.now);
    }
}

subprogram!(
    fn read_answer(tc: Tc, sent: &Sent, answer: &mut Answer) {
        let (tables, frame, packet, now) = (tc.tables(), &tc.frame(), &sent.packet, sent.now);
        let Some(generation) = tables.generation() else { return };
        let (port, payload) = (generation.udp_port(packet.source_port), Payload::of(frame, packet));
        let (head, hint) = (payload.head(), Port::new(tables, packet.source_port));
        let seen = head.recognise();
        let hinted = port.application_or(hint.map_or(Application::UNKNOWN, Port::application));
        if seen == Application::UNKNOWN && hinted == Application::UNKNOWN {
            // Most answers end here, and another call would cost a tenth of their time.
            return record_session(tc, sent.flow_hash, 0, now);
        }
        let endpoint = Endpoint::of(tables, &packet.outbound_flow());
        let id = chosen_id(&payload, &head, seen);
        let mut recognised = endpoint.recognised(tables, now);
        let has_changed = recognised.application() == Application::DNS && !head.may_be_dns_answer();
        if (seen != Application::UNKNOWN && port.application().may_be(seen)) || has_changed {
            recognised = Recognised::new(seen, id.length);
            endpoint.record(tables, recognised, now);
            hint.filter(|_| seen != Application::UNKNOWN).inspect(|it| it.set_application(seen));
        }

        let application = port.application_or(recognised.application());
        if application == seen {
            answer.id = payload.id(id).map_or(0, |id| sessions::id_hash(endpoint, id));
        }
        answer.session = match application {
            Application::DNS => {
                answer.flags = Entry::RESOLVER;
                let (family, peer) = generation.nat64.client(packet.family, packet.destination);
                sessions::resolver_hash(
                    endpoint,
                    (family, peer.masked(family, &generation.proof_mask)),
                )
            }
            // A forger can draw these, and a real client goes on to an echo.
            Application::QUIC if seen == Application::QUIC => 0,
            Application::WIREGUARD if head.is_wireguard_cookie() => 0,
            _ => sent.flow_hash,
        };
    }
);

fn chosen_id(payload: &Payload<impl Frame>, head: &Head, seen: Application) -> IdField {
    match seen {
        Application::WIREGUARD => IdField { offset: 4, length: 4 },
        Application::QUIC => {
            let IdField { offset, length } = head.quic_destination_id();
            let own = payload.byte(offset + length).map_or(0, u32::from);
            IdField {
                offset: offset + length + 1,
                length: own * u32::from(own <= IdField::LONGEST),
            }
        }
        _ => IdField { offset: 0, length: 0 },
    }
}

subprogram!(
    fn record_answer(tc: Tc, answer: &Answer, now: u32) {
        record_session(tc, answer.session, answer.flags, now);
    }
);

fn record_session(tc: Tc, hash: u64, flags: u64, now: u32) {
    let Some(set) = SessionSet::of(tc.tables(), hash, now) else { return };
    match set.find() {
        Some(found) => set.update(found, found.entry.answered(now)),
        None => drop(set.insert(flags)),
    }
}

subprogram!(
    fn record_id(tc: Tc, sent: &Sent, answer: &Answer, is_with_flow: bool) {
        let hash = if is_with_flow {
            sessions::sent_id_hash(answer.id, sent.flow_hash)
        } else {
            answer.id
        };
        let set = SessionSet::of(tc.tables(), hash, sent.now);
        set.map(|set| set.find().or_else(|| set.insert(0)));
    }
);
