//! Where each member serves clients, what it answers there, and how far behind it is.

use std::net::IpAddr;

use super::{Answer, Endpoint, Home, at_once};
use crate::config::{ClientAddress, Member, Membership};
use crate::id::{ServerId, Zxid};

pub struct Row {
    pub id: ServerId,
    pub is_local: bool,
    pub is_voter: bool,
    /// `None` if zoo.cfg does not say where to ask.
    pub asked: Option<(ClientAddress, Answer)>,
    /// In txns.
    pub lag: Option<u32>,
}

impl Row {
    pub fn answer(&self) -> Option<&Answer> {
        self.asked.as_ref().map(|(_, answer)| answer)
    }
}

impl Home {
    /// Each member, with where to ask it if zoo.cfg says. None for a standalone server.
    pub fn members(&self) -> impl Iterator<Item = (ServerId, &Member, Option<Endpoint<'_>>)> {
        self.ensemble.iter().flat_map(move |ensemble| {
            ensemble
                .membership
                .members
                .iter()
                .map(move |(&id, member)| {
                    let other = |address| Endpoint {
                        address,
                        // TLS is for this server's own kind of port.
                        tls: self.tls.as_ref().filter(|_| member.client.is_none()),
                        patience: self.patience,
                    };
                    let endpoint = match id == ensemble.my_id {
                        true => Some(self.endpoint()),
                        false => {
                            address_of(&ensemble.membership, member, &self.listening).map(other)
                        }
                    };
                    (id, member, endpoint)
                })
        })
    }

    pub fn survey(&self) -> Vec<Row> {
        let my_id = self.ensemble.as_ref().map(|ensemble| ensemble.my_id);
        let mut rows = at_once(self.members(), |(id, member, endpoint)| Row {
            id,
            is_local: Some(id) == my_id,
            is_voter: !member.observer,
            asked: endpoint.map(|endpoint| (endpoint.address.clone(), Answer::from(&endpoint))),
            lag: None,
        });
        let lags = lags(&Vec::from_iter(rows.iter().map(Row::answer)));
        rows.iter_mut()
            .zip(lags)
            .for_each(|(row, lag)| row.lag = lag);
        rows
    }
}

/// How many txns each is behind the leader.
pub fn lags(answers: &[Option<&Answer>]) -> Vec<Option<u32>> {
    // A leader that is cut off takes a while to notice that there is another.
    let leaders = answers
        .iter()
        .flatten()
        .filter(|it| it.mode() == Some("leader"));
    let leader = leaders.filter_map(|answer| answer.zxid()).max();
    let zxids = answers.iter().map(|answer| answer.and_then(Answer::zxid));
    zxids.map(|zxid| leader.zip(zxid).map(lag)).collect()
}

/// Where a member serves clients. `listening` is where another does.
pub fn address_of(
    membership: &Membership,
    member: &Member,
    listening: &ClientAddress,
) -> Option<ClientAddress> {
    let host = &member.quorum.first().host;
    let on_its_host = |port| ClientAddress {
        host: Some(host.clone()),
        port,
    };
    let is_wildcard = |address: &ClientAddress| address.ip().is_some_and(|ip| ip.is_unspecified());
    let Some(client) = &member.client else {
        // Members mostly share one clientPort, which two on one machine cannot.
        let members = membership.members.values();
        let is_shared = members
            .filter(|other| other.quorum.first().host == *host)
            .count()
            > 1
            || (is_loopback(host) && is_wildcard(listening));
        return (!is_shared).then(|| on_its_host(listening.port));
    };
    // Another machine's loopback address would lead to this one.
    let is_private = client.host.as_deref().is_some_and(is_loopback) && !is_loopback(host);
    Some(match is_wildcard(client) || is_private {
        true => on_its_host(client.port),
        false => client.clone(),
    })
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// A member that serves has all txns of earlier epochs, and may show the last of those.
fn lag((leader, member): (Zxid, Zxid)) -> u32 {
    match member {
        _ if member >= leader => 0,
        _ if member.epoch() == leader.epoch() => leader.counter() - member.counter(),
        _ => leader.counter(),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::config::Ensemble;

    #[test]
    fn a_member_is_asked_only_where_no_other_would_answer() {
        let lines = [
            ("a:1:2", Some("a:2181")),
            ("b:1:2;7", Some("b:7")),
            ("c:1:2;[::]:7", Some("c:7")),
            ("d:1:2;front:7", Some("front:7")),
            ("e:1:2;127.0.0.1:7", Some("e:7")),
            ("localhost:1:2;127.0.0.9:7", Some("127.0.0.9:7")),
            ("f:1:2", None),
            ("f:3:4", None),
            ("127.0.0.2:1:2", None),
        ];
        let text = String::from_iter(
            (1..)
                .zip(lines)
                .map(|(id, (line, _))| format!("server.{id}={line}\n")),
        );
        let membership = Membership::parse(text.as_bytes()).unwrap();
        let ensemble = Ensemble::new(ServerId(1), membership, Duration::ZERO);
        let listening = ClientAddress {
            host: None,
            port: 2181,
        };
        for (member, (line, expected)) in ensemble.membership.members.values().zip(lines) {
            let found = address_of(&ensemble.membership, member, &listening)
                .map(|address| address.to_string());
            assert_eq!(found.as_deref(), expected, "{line}");
        }
    }
}
