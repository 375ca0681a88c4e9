//! Ranks a datagram by its session, or by the identifier that it echoes. See
//! [`filter_common::session`].

use filter_common::{
    application::{Application, Head},
    rank::Rank,
    session::Entry,
};

use super::{connections, state::State};
use crate::{
    parse::{Payload, Role},
    platform::subprogram,
    stages::handover::Step,
    steps::{context::Context, proofs},
    tables::{
        endpoints::Endpoint,
        flows::Port,
        services,
        sessions::{self, SessionSet},
    },
};

/// What is known of a datagram.
#[derive(Default)]
pub struct Datagram {
    /// Set only where there is an application.
    head: Head,
    /// That of its session, or 0.
    entry: u64,
    /// The hashes of its session, and of its identifier or 0.
    session: u64,
    id: u64,
    application: Application,
    id_length: u8,
    /// Whether admitting it changes a session's entry. That is so once a second at most.
    is_news: bool,
}

/// What the port may speak, if its sessions are tracked.
fn hint(cx: &Context) -> Option<Application> {
    let (number, port) =
        (cx.packet.destination_port, cx.generation.udp_port(cx.packet.destination_port));
    let seen = || Port::new(cx.tables(), number).map_or(Application::UNKNOWN, Port::application);
    services::tracks_sessions(cx.tables(), port, number).then(|| port.application_or(seen()))
}

fn is_spoken(hint: Application) -> bool {
    hint != Application::UNKNOWN && hint != Application::NONE
}

/// Whether [`rank`] would leave the source's rank as it is.
pub fn is_of_no_session(cx: &Context) -> bool {
    hint(cx).is_none_or(|it| {
        !is_spoken(it) && sessions::lacks(cx.tables(), cx.flow_hash(), cx.flow_time())
    })
}

/// Where the flow's session would be, for [`Datagram::set_entry`]. A resolver's is elsewhere.
pub fn flows_set<'a>(cx: &Context<'a>, state: &State) -> Option<SessionSet<'a>> {
    hint(cx).filter(|&it| it != Application::DNS).and_then(|_| set(cx, state.flow_hash))
}

impl Datagram {
    pub fn entry(&self) -> Option<Entry> {
        (self.entry != 0).then_some(Entry(self.entry))
    }

    pub fn set_entry(&mut self, set: Option<SessionSet>) {
        self.entry = set.and_then(SessionSet::find).map_or(0, |it| it.entry.0);
    }
}

/// The source must have its rank already, and the flow its entry.
pub fn rank(cx: &Context, state: &mut State) {
    let datagram = &mut state.datagram;
    (datagram.id, datagram.session) = (0, state.flow_hash);
    (datagram.is_news, datagram.application) = (false, Application::NONE);
    let [for_most, for_opening] = state.defence(cx).limits;
    if hint(cx).is_some_and(is_spoken) || for_most != for_opening {
        read_datagram(cx, state);
    }
    let is_echoed = state.datagram.entry != 0 && rank_by_session(cx, state);
    let has_ids = matches!(state.datagram.application, Application::QUIC | Application::WIREGUARD);
    if !is_echoed && has_ids && read_id(cx, state) && rank_by_id(cx, state) {
        record_echo(cx, state);
    }
}

/// For a datagram that is admitted.
pub fn record(cx: &Context, state: &mut State) {
    let is_heard = state.datagram.is_news && set_heard(cx, state);
    // QUIC changes its connection ID where no filter can see, so a proven flow vouches for its own.
    if is_heard && state.sender.rank == Rank::ECHOED && read_id(cx, state) {
        confirm(cx, state, true);
    } else if state.opens && state.datagram.id != 0 {
        record_clients_id(cx, state);
    }
}

/// For an admitted packet whose next step is known.
pub fn skip_recording(cx: &Context, state: &State, next: Step) -> Step {
    let is_busy =
        cx.packet.role == Role::Datagram && Entry(state.datagram.entry).is_busy(cx.flow_time());
    match next {
        Step::Decided(decision) if is_busy => Step::InSession(decision),
        other => other,
    }
}

fn set<'a>(cx: &Context<'a>, hash: u64) -> Option<SessionSet<'a>> {
    SessionSet::of(cx.tables(), hash, cx.flow_time())
}

pub fn endpoint(cx: &Context) -> Endpoint {
    Endpoint::of(cx.tables(), &cx.packet.inbound_flow())
}

subprogram!(
    fn read_datagram(cx: &Context, state: &mut State) {
        let (port, datagram) =
            (cx.generation.udp_port(cx.packet.destination_port), &mut state.datagram);
        datagram.head = Payload::of(&cx.xdp.frame(), cx.packet).head();
        state.opens = datagram.head.opens_connection(port.application());
        let Some(hint) = hint(cx) else { return };
        let recognised = endpoint(cx).recognised(cx.tables(), cx.flow_time());
        datagram.application = port.application_or(recognised.application());
        datagram.id_length = recognised.id_length() as u8;
        let is_dns = datagram.application == Application::DNS;
        if is_dns {
            let resolver = cx.source_prefix(&cx.generation.proof_mask);
            datagram.session = sessions::resolver_hash(endpoint(cx), resolver);
            if state.sender.rank == Rank::NEWCOMER && datagram.head.is_dns_query() {
                state.sender.rank = Rank::QUERY;
            }
        }
        if is_dns || hint == Application::DNS {
            datagram.set_entry(set(cx, datagram.session));
        }
    }
);

subprogram!(
    /// Returns true if the flow has echoed an identifier before.
    fn rank_by_session(cx: &Context, state: &mut State) -> bool {
        let (datagram, sender) = (&mut state.datagram, &mut state.sender);
        let (entry, is_dns) = (Entry(datagram.entry), datagram.application == Application::DNS);
        datagram.is_news = !entry.has(Entry::HEARD);
        if entry.has(Entry::ECHOED) {
            sender.start(Rank::ECHOED, sender.has_proxies);
            return true;
        }
        // A server answers a forged query or Initial as it does a real one, and nothing follows.
        if datagram.application == Application::QUIC && datagram.head.is_quic_initial() {
            return false;
        }
        if !is_dns {
            sender.rank = Rank::JUNIOR;
        }
        if entry.is_session() {
            sender.session.since = entry.since(cx.flow_time());
            sender.session.rank = if is_dns { Rank::KNOWN } else { Rank::SESSION };
        }
        false
    }
);

subprogram!(
    fn read_id(cx: &Context, state: &mut State) -> bool {
        let datagram = &mut state.datagram;
        let field = datagram.head.echoed_id(datagram.application, datagram.id_length.into());
        let id = Payload::of(&cx.xdp.frame(), cx.packet).id(field);
        id.map(|id| datagram.id = sessions::id_hash(endpoint(cx), id)).is_some()
    }
);

subprogram!(
    /// Returns true if the identifier comes from where the server sent it, which proves the source.
    fn rank_by_id(cx: &Context, state: &mut State) -> bool {
        let (id, find) = (state.datagram.id, |hash| Some(set(cx, hash)?.find()?.entry));
        let Some(anywhere) = find(id) else { return false };
        let sent = find(sessions::sent_id_hash(id, state.datagram.session));
        let is_echo = sent.is_some_and(|it| !it.has(Entry::HEARD));
        if is_echo {
            state.opens = false;
        } else if anywhere.has(Entry::ECHOED) {
            // The client has moved, or forges addresses. Either way the identifier is its source.
            state.sender.users[0] = id ^ state.defence(cx).source_salt;
        } else {
            return false;
        }
        state.sender.start(Rank::ECHOED, state.sender.has_proxies);
        is_echo
    }
);

fn record_echo(cx: &Context, state: &State) {
    confirm(cx, state, false);
    confirm(cx, state, true);
    connections::credit_handshake(cx, state, prove_echoing_source(cx));
}

subprogram!(
    fn prove_echoing_source(cx: &Context) -> bool {
        proofs::prove(cx)
    }
);

subprogram!(
    /// Marks the identifier or the flow as echoed.
    fn confirm(cx: &Context, state: &State, is_id: bool) {
        let hash = if is_id { state.datagram.id } else { state.datagram.session };
        if let Some(set) = set(cx, hash)
            && let Some(found) = set.find().or_else(|| set.insert(0))
        {
            set.update(found, found.entry.echoed(cx.flow_time()));
        }
    }
);

subprogram!(
    fn set_heard(cx: &Context, state: &State) -> bool {
        let found = set(cx, state.datagram.session).and_then(SessionSet::find);
        found.map(sessions::Found::set_heard).is_some()
    }
);

subprogram!(
    /// Some servers take the client's first connection ID for their own, and then it proves nothing.
    fn record_clients_id(cx: &Context, state: &State) {
        let hash = sessions::sent_id_hash(state.datagram.id, state.datagram.session);
        if let Some(set) = set(cx, hash).filter(|set| set.find().is_none()) {
            set.insert(Entry::HEARD);
        }
    }
);
