//! The links of the election port.
//!
//! Between two members only the link that the higher id dialed survives. A lower id dials, greets
//! and hangs up, which asks the higher one to dial back.
//!
//! An address may lead to a server of another ensemble. So no vote is sent on a link, and the link
//! replaces no other, until its first notification has shown whose it is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::claim::Claim;
use super::member::Member;
use super::trust::Trust;
use crate::config::{Addresses, Membership};
use crate::id::{ConnId, ServerId};
use crate::transport::Port;
use crate::wire::election::{Greeting, Notification, Sender, Standing, Vote};
use crate::wire::jute::{DecodeError, Decoded, Reader};

/// A peer that leaves this much unread is not listening.
const UNSENT_BYTES_MAX: usize = 1 << 20;
/// Between two looks at links on which nothing has happened. Each observer has one.
const SWEEP_GAP: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Mesh {
    links: BTreeMap<ConnId, ElectionLink>,
    /// The last notification of an election that is under way. A new link starts with it.
    cast: Option<Notification>,
    /// Members that hung up or refused a dial, and have had no link since. That one of them accepts
    /// a dial does not take it off this list, since a member that is stopping still listens.
    gone: BTreeSet<ServerId>,
    events_seen: u64,
    sweep_at: Duration,
}

struct ElectionLink {
    /// Unknown until an accepted link has greeted.
    peer: Option<ServerId>,
    greeted: bool,
    /// Set once its peer's votes count.
    trust: Option<Trust>,
    remind_at: Duration,
    heard_at: Duration,
}

impl ElectionLink {
    fn new(peer: Option<ServerId>, greeted: bool, member: &Member) -> ElectionLink {
        ElectionLink {
            peer,
            greeted,
            trust: None,
            remind_at: Duration::ZERO,
            heard_at: member.now.elapsed,
        }
    }
}

pub struct Heard {
    pub conn: ConnId,
    pub from: ServerId,
    pub notification: Notification,
    pub claim: Option<Claim>,
    /// The sender's server list, if it differs from ours.
    pub membership: Option<Membership>,
}

impl Mesh {
    pub fn accept(&mut self, conn: ConnId, member: &mut Member) {
        member.links.get_mut(conn).set_paused(false);
        self.links
            .insert(conn, ElectionLink::new(None, false, member));
    }

    pub fn send(&mut self, to: ServerId, notification: Notification, member: &mut Member) {
        let conns = self.links_to(to);
        if conns.is_empty() {
            self.dial(to, member.memberships.election_address(to), member);
        }
        for conn in conns {
            self.write(conn, notification, member);
        }
    }

    /// Answers at most once in `gap`, since the answer may be answered in turn.
    pub fn remind(
        &mut self,
        to: ServerId,
        notification: Notification,
        gap: Duration,
        member: &mut Member,
    ) {
        let now = member.now.elapsed;
        for conn in self.links_to(to) {
            if let Some(state) = self.links.get_mut(&conn).filter(|it| it.remind_at <= now) {
                state.remind_at = now + gap;
                self.write(conn, notification, member);
            }
        }
    }

    /// Sends a vote to every voter.
    pub fn cast(&mut self, notification: Notification, member: &mut Member) {
        self.cast = Some(notification);
        for voter in member.memberships.other_voters() {
            self.send(voter, notification, member);
        }
    }

    pub fn end_election(&mut self) {
        self.cast = None;
    }

    /// Whether a link other than `conn` leads to a server that has proven to be `peer`.
    pub fn has_other_proven(&self, peer: ServerId, conn: ConnId) -> bool {
        let is_proven = |other| other != conn && self.links[&other].trust == Some(Trust::Proven);
        self.links_to(peer).into_iter().any(is_proven)
    }

    /// Makes `conn` the link to `peer`. Returns whether it was not, and so has carried no vote yet.
    pub fn admit(
        &mut self,
        conn: ConnId,
        peer: ServerId,
        trust: Trust,
        member: &mut Member,
    ) -> bool {
        let state = self.links.get_mut(&conn);
        let is_new = state.is_some_and(|state| state.trust.replace(trust).is_none());
        if is_new {
            self.drop_links(peer, |other, _| other != conn, member);
        }
        is_new
    }

    /// Sends the vote that stands, if an election is under way.
    pub fn repeat(&mut self, to: ServerId, member: &mut Member) {
        if let Some(cast) = self.cast {
            self.send(to, cast, member);
        }
    }

    /// Closes a link, so that the next one goes to wherever the address leads by then.
    pub fn dismiss(&mut self, conn: ConnId, answer: Option<Notification>, member: &mut Member) {
        if self.links.remove(&conn).is_some() {
            if let Some(answer) = answer {
                encode(without_vote(answer), conn, member);
            }
            member.links.close(conn);
        }
    }

    fn write(&self, conn: ConnId, notification: Notification, member: &mut Member) {
        match self.links[&conn] {
            ElectionLink { trust: Some(_), .. } => encode(notification, conn, member),
            ElectionLink { greeted: true, .. } if notification.standing == Standing::Looking => {
                encode(without_vote(notification), conn, member)
            }
            _ => {}
        }
    }

    fn drop_links(
        &mut self,
        peer: ServerId,
        is_void: impl Fn(ConnId, &ElectionLink) -> bool,
        member: &mut Member,
    ) {
        let is_dropped =
            |&conn: &_, it: &mut ElectionLink| it.peer == Some(peer) && is_void(conn, it);
        for (conn, _) in self.links.extract_if(.., is_dropped) {
            member.links.abort(conn);
        }
    }

    pub fn is_gone(&self, peer: ServerId) -> bool {
        self.gone.contains(&peer)
    }

    /// Sends on every link that has been admitted.
    pub fn announce(&mut self, notification: Notification, member: &mut Member) {
        for &conn in self.links.keys() {
            self.write(conn, notification, member);
        }
    }

    /// Drops links that have been silent for `patience`, so that the next notification dials again.
    /// After a partition, TCP's own retries can be minutes apart.
    pub fn drop_silent(&mut self, patience: Duration, member: &mut Member) {
        let now = member.now.elapsed;
        for (conn, _) in self.links.extract_if(.., |_, state| {
            state.greeted && state.heard_at + patience < now
        }) {
            member.links.abort(conn);
        }
    }

    pub fn receive(&mut self, member: &mut Member) -> Vec<Heard> {
        let (mut heard, events) = (Vec::new(), member.links.election_events());
        if events == self.events_seen && member.now.elapsed < self.sweep_at {
            return heard;
        }
        (self.events_seen, self.sweep_at) = (events, member.now.elapsed + SWEEP_GAP);
        for conn in Vec::from_iter(self.links.keys().copied()) {
            if !self.links.contains_key(&conn) {
                continue;
            }
            let error = loop {
                match self.read(conn, member, &mut heard) {
                    Ok(true) => {}
                    Ok(false) | Err(DecodeError::Truncated) => break None,
                    Err(error) => break Some(error),
                }
            };
            let Some(state) = self.links.get(&conn) else {
                continue;
            };
            if let Some(error) = error {
                member.warnings.bad_election_link(error, member.now);
            }
            let never_greeted = state.peer.is_none()
                && state.heard_at + member.settings.sync_limit < member.now.elapsed;
            let listed = state
                .peer
                .filter(|&id| member.memberships.line_of(id).is_some());
            let link = member.links.get(conn);
            self.gone.extend(listed.filter(|_| link.has_ended()));
            if error.is_some()
                || link.has_ended()
                || link.unsent() > UNSENT_BYTES_MAX
                || never_greeted
            {
                self.links.remove(&conn);
                member.links.abort(conn);
            }
        }
        heard
    }

    /// Takes one step on a link. Returns whether another may be possible.
    fn read(&mut self, conn: ConnId, member: &mut Member, heard: &mut Vec<Heard>) -> Decoded<bool> {
        let state = self.links.get_mut(&conn).expect("it is being read");
        let link = member.links.get(conn);
        let mut input = Reader::new(link.input());
        match (state.peer, state.greeted) {
            (Some(from), true) => {
                let (notification, sender) = Notification::decode(&mut input)?;
                // Parsing costs far more than all the rest, and the text is nearly always ours.
                let text = Some(sender.membership)
                    .filter(|&text| text != member.memberships.current().text().as_bytes());
                heard.push(Heard {
                    conn,
                    from,
                    notification,
                    claim: Claim::decode(&mut Reader::new(sender.claim))?,
                    membership: text.and_then(|text| Membership::parse(text).ok()),
                });
                let unread = input.rest().len();
                member.links.get_mut(conn).keep_unread(unread);
                state.heard_at = member.now.elapsed;
                Ok(true)
            }
            (Some(peer), false) if link.is_open() => {
                if !member.settings.logs_in {
                    let greeting = greeting(member);
                    member.links.output(conn).extend(greeting);
                }
                if peer > member.id() {
                    self.links.remove(&conn);
                    member.links.close(conn);
                    return Ok(false);
                }
                self.open(conn, peer, member);
                Ok(true)
            }
            (Some(_), false) => Ok(false),
            (None, _) => {
                let Greeting { from, address } = Greeting::decode(&mut input)?;
                let told = str::from_utf8(address).ok().and_then(Addresses::parse);
                let unread = input.rest().len();
                member.links.get_mut(conn).keep_unread(unread);
                if from == member.id() {
                    return Err(DecodeError::Invalid(
                        "server id: it is this member's own myid",
                    ));
                }
                self.gone.remove(&from);
                if from > member.id() {
                    self.drop_links(from, |_, old| old.trust.is_none(), member);
                    self.open(conn, from, member);
                    return Ok(true);
                }
                // It asks to be dialed, so our open links to it are dead. A dial under way stays.
                self.drop_links(from, |_, old| old.greeted, member);
                self.links.remove(&conn);
                member.links.abort(conn);
                if self.links_to(from).is_empty() {
                    // Its own line may say 0.0.0.0, so ours is the better guide.
                    self.dial(
                        from,
                        member.memberships.election_address(from).or(told),
                        member,
                    );
                }
                Ok(false)
            }
        }
    }

    fn open(&mut self, conn: ConnId, peer: ServerId, member: &mut Member) {
        self.gone.remove(&peer);
        self.links
            .insert(conn, ElectionLink::new(Some(peer), true, member));
        if let Some(cast) = self.cast {
            self.write(conn, cast, member);
        }
    }

    fn dial(&mut self, peer: ServerId, address: Option<Addresses>, member: &mut Member) {
        if let Some(address) = address {
            // The dialer sends the greeting itself if a login must follow it.
            let opening = if member.settings.logs_in {
                greeting(member)
            } else {
                Vec::new()
            };
            let conn = member.links.dial(Port::Election, address, opening);
            self.links
                .insert(conn, ElectionLink::new(Some(peer), false, member));
        }
    }

    fn links_to(&self, peer: ServerId) -> Vec<ConnId> {
        let links = self.links.iter().filter(|(_, it)| it.peer == Some(peer));
        links.map(|(&conn, _)| conn).collect()
    }
}

/// What a looking member tells a server whose votes do not count.
fn without_vote(notification: Notification) -> Notification {
    match notification.standing {
        Standing::Looking => Notification {
            vote: Vote::NONE,
            ..notification
        },
        _ => notification,
    }
}

fn encode(notification: Notification, conn: ConnId, member: &mut Member) {
    let (text, claim) = (member.memberships.current().text(), member.claim().encode());
    let sender = Sender {
        membership: text.as_bytes(),
        claim: &claim,
    };
    notification.encode(sender, member.links.output(conn));
}

fn greeting(member: &Member) -> Vec<u8> {
    let own = member
        .memberships
        .election_address(member.id())
        .map(|it| it.to_string());
    let address = own.as_deref().unwrap_or("0.0.0.0:0").as_bytes();
    let (from, mut bytes) = (member.id(), Vec::new());
    Greeting { from, address }.encode(&mut bytes);
    bytes
}
