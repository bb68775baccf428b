//! Which requests a connection may send, and in which form some replies go.
//!
//! ClickHouse asks for Keeper's feature flags before anything else. Only a connection that does so
//! is shown anything that ZooKeeper lacks.

use super::Context;
use crate::wire::codes::op;
use crate::wire::jute::{Decoded, Reader};
use crate::wire::keeper::{API_VERSION_PATH, FLAGS_PATH, KeeperRead, Offer};
use crate::wire::request::{Read, Route};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Dialect {
    /// Nothing has come but pings and logins.
    #[default]
    Undecided,
    ZooKeeper,
    Keeper(Offer),
}

impl Dialect {
    /// Comes before each request is routed.
    #[inline]
    pub fn note_request(&mut self, code: i32, body: &[u8], cx: &Context<'_>) {
        if *self == Dialect::Undecided && code != op::PING && Route::of(code) != Route::Auth {
            let path = Reader::new(body).bytes().unwrap_or_default();
            let asks = code == op::GET_DATA
                && [FLAGS_PATH, API_VERSION_PATH]
                    .map(str::as_bytes)
                    .contains(&path)
                && cx.state.tree.find(path).is_none();
            *self = match asks {
                true => Dialect::Keeper(cx.keeper_offer()),
                false => Dialect::ZooKeeper,
            };
        }
    }

    #[inline]
    pub fn offer(self) -> Option<Offer> {
        match self {
            Dialect::Keeper(offer) => Some(offer),
            _ => None,
        }
    }

    /// Whether it has been promised writes that ZooKeeper cannot prepare.
    #[inline]
    pub fn has_keeper_writes(self) -> bool {
        self.offer().is_some_and(|it| it.has_writes)
    }

    #[inline]
    pub fn route(self, code: i32) -> Route {
        match (Route::of(code), self) {
            (Route::Refused, Dialect::Keeper(offer)) => match code {
                _ if is_keeper_write(code) => match offer.has_writes {
                    true => Route::Write,
                    false => Route::Refused,
                },
                op::CHECK | op::FILTERED_LIST..=op::LIST_RECURSIVE | op::DESCRIBE => Route::Read,
                op::WORD => Route::Word,
                _ => Route::Refused,
            },
            (route, _) => route,
        }
    }

    /// The opcode under which a write is decoded, here and on the leader.
    #[inline]
    pub fn write_op(self, code: i32) -> i32 {
        match code {
            op::MULTI if self.has_keeper_writes() => op::KEEPER_MULTI,
            _ => code,
        }
    }

    #[inline]
    pub fn decode_read(self, code: i32, body: &[u8]) -> Decoded<Read<'_>> {
        match self {
            Dialect::Keeper(_) => KeeperRead::decode(code, &mut Reader::new(body)),
            _ => Read::decode(code, &mut Reader::new(body)),
        }
    }
}

#[inline]
pub fn is_keeper_write(code: i32) -> bool {
    matches!(
        code,
        op::CREATE_IF_NOT_EXISTS | op::REMOVE_RECURSIVE | op::TRY_REMOVE
    )
}
