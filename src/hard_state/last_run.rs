//! As which server, and among which others, a store last ran.

use crate::config::Membership;
use crate::id::{ServerId, Zxid};
use crate::wire::jute::{DecodeError, Decoded, Reader, Writer};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LastRun {
    /// The txns after `since` are on no other server.
    Standalone { since: Zxid, was_member: bool },
    Member {
        id: ServerId,
        /// Its own server list, by which an edit is known.
        listed: Membership,
        /// The lists under which its history may have been committed: one, and more while it
        /// changes over. A leader's list counts, even where it differs from this member's own.
        governing: Vec<Membership>,
    },
}

impl LastRun {
    pub fn member(id: ServerId, listed: &Membership) -> LastRun {
        LastRun::Member {
            id,
            listed: listed.clone(),
            governing: vec![listed.clone()],
        }
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            LastRun::Standalone { since, was_member } => {
                _ = out.int(0).u64(since.0).bool(*was_member)
            }
            LastRun::Member {
                id,
                listed,
                governing,
            } => {
                out.int(1).long(id.0).count(governing.len());
                for membership in [listed].into_iter().chain(governing) {
                    out.bytes(membership.text().as_bytes());
                }
            }
        }
    }

    pub(super) fn decode(input: &mut Reader<'_>) -> Decoded<LastRun> {
        let membership = |input: &mut Reader<'_>| {
            Membership::parse(input.bytes()?).map_err(|_| DecodeError::Invalid("server list"))
        };
        match input.int()? {
            0 => Ok(LastRun::Standalone {
                since: Zxid(input.u64()?),
                was_member: input.bool()?,
            }),
            1 => {
                let (id, count) = (ServerId(input.long()?), input.count()?);
                let listed = membership(input)?;
                let governing = (0..count).map(|_| membership(input));
                Ok(LastRun::Member {
                    id,
                    listed,
                    governing: governing.collect::<Decoded<_>>()?,
                })
            }
            _ => Err(DecodeError::Invalid("last run")),
        }
    }
}
