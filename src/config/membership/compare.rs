//! Whether two server lists mean the same servers.

use std::net::IpAddr;

use super::Membership;
use crate::config::Address;
use crate::id::ServerId;

impl Membership {
    /// Whether the same sets of ids are a quorum in both.
    pub fn counts_like(&self, other: &Membership) -> bool {
        self.voters().eq(other.voters())
            && (&self.groups, &self.weights) == (&other.groups, &other.weights)
    }

    /// Whether both give a server the same addresses. `None` if one of them does not say: it lacks
    /// the line, or has a wildcard host there, as a container does in its own line.
    pub fn agrees_on(&self, id: ServerId, other: &Membership) -> Option<bool> {
        let (ours, theirs) = (self.members.get(&id)?, other.members.get(&id)?);
        let ports = |line: &crate::config::Member| (line.quorum.port, line.election.port);
        let hosts = (&ours.quorum.host, &theirs.quorum.host);
        (!is_wildcard(&ours.quorum) && !is_wildcard(&theirs.quorum))
            .then(|| ports(ours) == ports(theirs) && hosts.0.eq_ignore_ascii_case(hosts.1))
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
