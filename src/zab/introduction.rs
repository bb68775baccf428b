//! What ringkeeper's members tell each other on the quorum port, in bytes that ZooKeeper ignores.

use super::claim::{Claim, Relation};
use super::member::Member;
use super::trust::{Party, Trust};
use crate::config::Membership;
use crate::id::ServerId;
use crate::wire::jute::{Decoded, Reader, Writer};

/// A peer's first packet on the quorum port, as this member judges it.
pub struct Introduction {
    pub claim: Claim,
    /// Of this member's history to the peer's.
    pub relation: Relation,
    pub trust: Trust,
    /// The largest state that the peer's memory can hold.
    pub state_bytes_max: usize,
}

impl Introduction {
    /// A claim, with this member's server list and its bound on the state. A learner and a leader send the same.
    pub fn encode(claim: &Claim, member: &Member) -> Vec<u8> {
        #[cfg(test)]
        if member.settings.imitates_zookeeper {
            return Vec::new();
        }
        let mut bytes = claim.encode();
        bytes.bytes(member.memberships.current().text().as_bytes());
        bytes.u64(member.settings.state_bytes_max as u64);
        bytes
    }

    /// `None` if the peer has made no claim.
    pub fn decode(bytes: &[u8], peer: ServerId, member: &Member) -> Decoded<Option<Introduction>> {
        #[cfg(test)]
        if member.settings.imitates_zookeeper {
            return Ok(None);
        }
        let mut input = Reader::new(bytes);
        let Some(claim) = Claim::decode(&mut input)? else {
            return Ok(None);
        };
        let text = input.bytes().ok();
        let list = text.and_then(|text| Membership::parse(text).ok());
        let own = member.claim();
        let relation = own.relation(&claim);
        let party = Party {
            id: peer,
            claim: &claim,
            list: list.as_ref(),
        };
        let trust = Trust::judge(&own, member.memberships.current(), party, relation);
        Ok(Some(Introduction {
            claim,
            relation,
            trust,
            state_bytes_max: input.u64().map_or(usize::MAX, |bytes| bytes as usize),
        }))
    }
}

/// What a leader later tells a learner that has made a claim: its own claim, then the passwords.
pub fn announcement(claim: &Claim, member: &Member) -> Vec<u8> {
    let mut bytes = claim.encode();
    member.history.passwords().encode(&mut bytes);
    bytes
}
