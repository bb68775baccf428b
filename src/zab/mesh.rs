//! The links of the election port.
//!
//! Between two members only the link that the higher id dialed survives. A lower id dials, greets
//! and hangs up, which asks the higher one to dial back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Buf;

use super::member::Member;
use crate::config::{Address, Membership};
use crate::id::{ConnId, ServerId};
use crate::time::warn_throttled;
use crate::transport::Port;
use crate::wire::election::{Greeting, Notification};
use crate::wire::jute::{DecodeError, Decoded, Reader};

/// A peer that leaves this much unread is not listening.
const UNSENT_BYTES_MAX: usize = 1 << 20;

#[derive(Default)]
pub struct Mesh {
    links: BTreeMap<ConnId, Channel>,
    /// The last notification for each peer. A new link starts with it.
    last_sent: BTreeMap<ServerId, Vec<u8>>,
    /// Members that hung up or refused a dial, and have had no link since. A dial that only asks
    /// for one proves nothing: a member that is stopping still listens.
    gone: BTreeSet<ServerId>,
}

struct Channel {
    /// Unknown until an accepted link has greeted.
    peer: Option<ServerId>,
    greeted: bool,
    heard_at: Duration,
}

pub struct Heard {
    pub from: ServerId,
    pub notification: Notification,
    /// The sender's, where it is newer than ours.
    pub membership: Option<Membership>,
}

impl Mesh {
    pub fn accept(&mut self, conn: ConnId, member: &mut Member) {
        member.links.get(conn).is_paused = false;
        self.links.insert(
            conn,
            Channel {
                peer: None,
                greeted: false,
                heard_at: member.now.elapsed,
            },
        );
    }

    pub fn send(&mut self, to: ServerId, notification: Notification, member: &mut Member) {
        let mut bytes = Vec::new();
        notification.encode(member.membership().text().as_bytes(), &mut bytes);
        match self.link_to(to) {
            Some(conn) if self.links[&conn].greeted => member.links.get(conn).output.extend(&bytes),
            Some(_) => {}
            None => self.dial(to, member.election_address(to), member),
        }
        self.last_sent.insert(to, bytes);
    }

    pub fn is_gone(&self, peer: ServerId) -> bool {
        self.gone.contains(&peer)
    }

    /// Sends to every peer that has a link.
    pub fn announce(&mut self, notification: Notification, member: &mut Member) {
        for peer in Vec::from_iter(self.links.values().filter_map(|channel| channel.peer)) {
            self.send(peer, notification, member);
        }
    }

    /// Drops links that have been silent for `patience`, so that the next notification dials again.
    /// After a partition, TCP's own retries can be minutes apart.
    pub fn drop_silent(&mut self, patience: Duration, member: &mut Member) {
        let now = member.now.elapsed;
        for (conn, _) in self.links.extract_if(.., |_, channel| {
            channel.greeted && channel.heard_at + patience < now
        }) {
            member.links.abort(conn);
        }
    }

    pub fn receive(&mut self, member: &mut Member) -> Vec<Heard> {
        let mut heard = Vec::new();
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
            let Some(channel) = self.links.get(&conn) else {
                continue;
            };
            if let Some(error) = error {
                warn_throttled!(
                    member.warnings,
                    member.now,
                    "closing a link on the election port: {error}; only members may connect there"
                );
            }
            let never_greeted = channel.peer.is_none()
                && channel.heard_at + member.ensemble.sync_limit < member.now.elapsed;
            let listed = channel.peer.filter(|&id| member.line_of(id).is_some());
            let link = member.links.get(conn);
            self.gone.extend(listed.filter(|_| link.has_ended));
            if error.is_some()
                || link.has_ended
                || link.unsent() > UNSENT_BYTES_MAX
                || never_greeted
            {
                self.links.remove(&conn);
                member.links.abort(conn);
                let links = &self.links;
                self.last_sent.retain(|&id, _| {
                    member.line_of(id).is_some() || links.values().any(|link| link.peer == Some(id))
                });
            }
        }
        heard
    }

    /// Takes one step on a link. Returns whether another may be possible.
    fn read(&mut self, conn: ConnId, member: &mut Member, heard: &mut Vec<Heard>) -> Decoded<bool> {
        let (known_version, reconfig) = (member.membership().version, member.ensemble.reconfig);
        let channel = self.links.get_mut(&conn).expect("it is being read");
        let link = member.links.get(conn);
        let mut input = Reader::new(&link.input);
        match (channel.peer, channel.greeted) {
            (Some(from), true) => {
                let (notification, text) = Notification::decode(&mut input)?;
                // Parsing costs far more than all the rest, and the text is nearly always ours.
                let is_ours = text.ends_with(format!("version={:x}", known_version.0).as_bytes());
                let membership = (reconfig && !is_ours)
                    .then(|| Membership::parse(text).ok())
                    .flatten();
                let membership = membership.filter(|theirs| theirs.version > known_version);
                heard.push(Heard {
                    from,
                    notification,
                    membership,
                });
                link.input.advance(link.input.len() - input.rest().len());
                channel.heard_at = member.now.elapsed;
                Ok(true)
            }
            (Some(peer), false) if link.is_open => {
                if !member.logs_in {
                    let greeting = greeting(member);
                    member.links.get(conn).output.extend(greeting);
                }
                if peer > member.id {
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
                let told = str::from_utf8(address).ok().and_then(Address::parse);
                link.input.advance(link.input.len() - input.rest().len());
                if from == member.id {
                    return Err(DecodeError::Invalid(
                        "server id: it is this member's own myid",
                    ));
                }
                self.gone.remove(&from);
                // A dial under way is as fresh as any that could replace it.
                if let Some(old) = self
                    .link_to(from)
                    .filter(|old| from > member.id || self.links[old].greeted)
                {
                    self.links.remove(&old);
                    member.links.abort(old);
                }
                if from > member.id {
                    self.open(conn, from, member);
                    return Ok(true);
                }
                self.links.remove(&conn);
                member.links.abort(conn);
                if self.link_to(from).is_none() {
                    // Its own line may say 0.0.0.0, so ours is the better guide.
                    self.dial(from, member.election_address(from).or(told), member);
                }
                Ok(false)
            }
        }
    }

    fn open(&mut self, conn: ConnId, peer: ServerId, member: &mut Member) {
        self.gone.remove(&peer);
        self.links.insert(
            conn,
            Channel {
                peer: Some(peer),
                greeted: true,
                heard_at: member.now.elapsed,
            },
        );
        member
            .links
            .get(conn)
            .output
            .extend(self.last_sent.get(&peer).into_iter().flatten());
    }

    fn dial(&mut self, peer: ServerId, address: Option<Address>, member: &mut Member) {
        if let Some(address) = address {
            // A login comes after the greeting, yet before the link is ours to write on.
            let opening = if member.logs_in {
                greeting(member)
            } else {
                Vec::new()
            };
            let conn = member.links.dial(Port::Election, address, opening);
            self.links.insert(
                conn,
                Channel {
                    peer: Some(peer),
                    greeted: false,
                    heard_at: member.now.elapsed,
                },
            );
        }
    }

    fn link_to(&self, peer: ServerId) -> Option<ConnId> {
        self.links
            .iter()
            .find(|(_, channel)| channel.peer == Some(peer))
            .map(|(&conn, _)| conn)
    }
}

fn greeting(member: &Member) -> Vec<u8> {
    let own = member.election_address(member.id).map(|it| it.to_string());
    let address = own.as_deref().unwrap_or("0.0.0.0:0").as_bytes();
    let (from, mut bytes) = (member.id, Vec::new());
    Greeting { from, address }.encode(&mut bytes);
    bytes
}
