//! Whether two server lists mean the same servers.

use std::net::IpAddr;

use super::Membership;
use crate::config::Address;
use crate::id::ServerId;

impl Membership {
    /// Whether the same sets of ids are a quorum in both.
    pub fn counts_like(&self, other: &Membership) -> bool {
        self.voters().eq(other.voters()) && self.rule == other.rule
    }

    /// Whether both give a server the same addresses, on some network. `None` if one of them does not say: it lacks
    /// the line, or has a wildcard host there, as a container does in its own line.
    pub fn agrees_on(&self, id: ServerId, other: &Membership) -> Option<bool> {
        let (ours, theirs) = (self.members.get(&id)?, other.members.get(&id)?);
        let is_same = |one: &Address, other: &Address| {
            one.port == other.port && one.host.eq_ignore_ascii_case(&other.host)
        };
        let is_shared = |(quorum, election)| {
            (theirs.routes()).any(|other| is_same(quorum, other.0) && is_same(election, other.1))
        };
        let has_wildcard = ours
            .quorum
            .iter()
            .chain(theirs.quorum.iter())
            .any(is_wildcard);
        (!has_wildcard).then(|| ours.routes().any(is_shared))
    }

    pub fn agrees_on_all(&self, other: &Membership) -> bool {
        (self.members.keys()).all(|&id| self.agrees_on(id, other) != Some(false))
    }

    /// Whether `other`, the list of `peer`, seems to be of the same ensemble as this one of `me`.
    /// Other lines may differ, as they do while a change is rolled out.
    pub fn is_alike(&self, me: ServerId, peer: ServerId, other: &Membership) -> bool {
        let third = self.members.keys().filter(|&&id| id != me && id != peer);
        let third = third.filter_map(|&id| self.agrees_on(id, other)).min();
        match [me, peer].map(|id| self.agrees_on(id, other)) {
            // Behind address translation, each member's own line is its own.
            _ if third == Some(true) => true,
            [Some(ours), Some(theirs)] => ours && theirs,
            _ => self.agrees_on_all(other),
        }
    }
}

fn is_wildcard(address: &Address) -> bool {
    (address.host.parse()).is_ok_and(|ip: IpAddr| ip.is_unspecified())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether member 1 with the first hosts takes member 2 with the second for its peer.
    fn is_alike(ours: &str, theirs: &str) -> bool {
        let [ours, theirs] = [ours, theirs].map(|hosts| {
            let lines = (1..).zip(hosts.split(' '));
            let lines = lines.map(|(id, host)| format!("server.{id}={host}:2888:3888\n"));
            Membership::parse(String::from_iter(lines).as_bytes()).unwrap()
        });
        ours.is_alike(ServerId(1), ServerId(2), &theirs)
    }

    #[test]
    fn own_lines_and_a_change_that_is_being_rolled_out_may_differ() {
        assert!(is_alike("0.0.0.0 b c", "a 0.0.0.0 C"));
        assert!(is_alike("10.0.0.1 b c", "a 10.0.0.2 c"));
        assert!(is_alike("a b new", "a b c"));
        assert!(is_alike("a b c d e", "a b c"));
    }

    #[test]
    fn one_crossed_address_does_not_make_two_ensembles_one() {
        assert!(!is_alike("a y c", "x y z"));
        assert!(!is_alike("0.0.0.0 y c", "x 0.0.0.0 z"));
    }
}
