//! Dials to members that have several addresses. Each address is tried in turn, and the one that
//! answered last goes first.

use std::collections::BTreeMap;

use super::messages::Effect;
use crate::config::Addresses;
use crate::id::ConnId;

/// A greeting can name any host, so what is remembered needs a bound.
const PREFERENCES_MAX: usize = 4096;

#[derive(Default)]
pub struct Dials {
    under_way: BTreeMap<ConnId, Dial>,
    /// By a member's first host: the place of the address at which it last answered.
    preferred: BTreeMap<String, usize>,
}

struct Dial {
    addresses: Addresses,
    opening: Box<[u8]>,
    /// The place of the address that is being tried, and how many have failed.
    at: usize,
    failures: usize,
}

impl Dial {
    fn effect(&self, conn: ConnId) -> Effect {
        Effect::Dial(conn, self.addresses[self.at].clone(), self.opening.clone())
    }
}

impl Dials {
    pub fn begin(&mut self, conn: ConnId, addresses: Addresses, opening: Box<[u8]>) -> Effect {
        let preferred = self.preferred.get(&addresses.first().host);
        let at = preferred.map_or(0, |at| at % addresses.len());
        let dial = Dial {
            addresses,
            opening,
            at,
            failures: 0,
        };
        let effect = dial.effect(conn);
        if dial.addresses.len() > 1 {
            self.under_way.insert(conn, dial);
        }
        effect
    }

    /// An address has failed. `None` if there is no other to try.
    pub fn try_next(&mut self, conn: ConnId) -> Option<Effect> {
        let mut dial = self.under_way.remove(&conn)?;
        dial.failures += 1;
        dial.at = (dial.at + 1) % dial.addresses.len();
        let effect = (dial.failures < dial.addresses.len()).then(|| dial.effect(conn))?;
        self.under_way.insert(conn, dial);
        Some(effect)
    }

    pub fn note_connected(&mut self, conn: ConnId) {
        if let Some(dial) = self.under_way.remove(&conn) {
            if self.preferred.len() == PREFERENCES_MAX {
                self.preferred.clear();
            }
            self.preferred
                .insert(dial.addresses.first().host.clone(), dial.at);
        }
    }

    pub fn cancel(&mut self, conn: ConnId) {
        self.under_way.remove(&conn);
    }
}
