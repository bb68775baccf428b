//! The election port: one greeting from the dialer, then notifications both ways.

use super::jute::{DecodeError, Decoded, Reader, Writer};
use crate::id::{Epoch, ServerId, Zxid};

const GREETING: i64 = -65536;
const GREETING_MULTI_ADDRESS: i64 = -65535;
const ADDRESS_BYTES_MAX: usize = 2048;
const NOTIFICATION_BYTES_MAX: usize = 512 * 1024;
const NOTIFICATION_VERSION: i32 = 2;

#[derive(Debug, PartialEq, Eq)]
pub struct Greeting<'a> {
    pub from: ServerId,
    /// The dialer's own election address, as `host:port`. Several have `|` between them.
    pub address: &'a [u8],
}

impl<'a> Greeting<'a> {
    pub fn decode(input: &mut Reader<'a>) -> Decoded<Self> {
        if !matches!(input.long()?, GREETING | GREETING_MULTI_ADDRESS) {
            return Err(DecodeError::Invalid("protocol version"));
        }
        Ok(Greeting {
            from: ServerId(input.long()?),
            address: input.at_most(ADDRESS_BYTES_MAX)?,
        })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let version = match self.address.contains(&b'|') {
            true => GREETING_MULTI_ADDRESS,
            false => GREETING,
        };
        out.long(version).long(self.from.0).bytes(self.address);
    }
}

/// A candidate. Field order is the order in which votes win.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Vote {
    /// These two are signed because a member with no vote of its own sends the lowest values.
    pub epoch: i64,
    pub zxid: i64,
    pub leader: ServerId,
}

impl Vote {
    pub const NONE: Vote = Vote {
        epoch: i64::MIN,
        zxid: i64::MIN,
        leader: ServerId(i64::MIN),
    };

    pub fn new(leader: ServerId, epoch: Epoch, zxid: Zxid) -> Vote {
        Vote {
            epoch: epoch.0.into(),
            zxid: zxid.0 as i64,
            leader,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Looking = 0,
    Following = 1,
    Leading = 2,
    Observing = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notification {
    pub standing: Standing,
    pub vote: Vote,
    pub round: i64,
}

/// What a notification says of its sender.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sender<'a> {
    pub membership: &'a [u8],
    /// Trailing bytes, which ZooKeeper neither sends nor reads.
    pub claim: &'a [u8],
}

impl Notification {
    pub fn decode<'a>(input: &mut Reader<'a>) -> Decoded<(Notification, Sender<'a>)> {
        let body = &mut Reader::new(input.at_most(NOTIFICATION_BYTES_MAX)?);
        Self::decode_body(body).map_err(|_| DecodeError::Invalid("notification"))
    }

    fn decode_body<'a>(body: &mut Reader<'a>) -> Decoded<(Notification, Sender<'a>)> {
        use Standing::*;
        let standing = [Looking, Following, Leading, Observing].get(body.u32()? as usize);
        let standing = *standing.ok_or(DecodeError::Invalid("state"))?;
        let (leader, zxid, round, epoch) = (
            ServerId(body.long()?),
            body.long()?,
            body.long()?,
            body.long()?,
        );
        let membership = if body
            .int()
            .is_ok_and(|version| version >= NOTIFICATION_VERSION)
        {
            body.bytes()?
        } else {
            b""
        };
        Ok((
            Notification {
                standing,
                vote: Vote {
                    epoch,
                    zxid,
                    leader,
                },
                round,
            },
            Sender {
                membership,
                claim: body.rest(),
            },
        ))
    }

    pub fn encode(&self, sender: Sender<'_>, out: &mut Vec<u8>) {
        let Vote {
            epoch,
            zxid,
            leader,
        } = self.vote;
        out.sized(|out| {
            out.int(self.standing as i32)
                .long(leader.0)
                .long(zxid)
                .long(self.round)
                .long(epoch);
            out.int(NOTIFICATION_VERSION)
                .bytes(sender.membership)
                .raw(sender.claim);
        });
    }
}
