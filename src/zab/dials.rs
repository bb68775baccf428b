//! Dials to members that have several addresses. Each address is tried in turn, and the one that
//! answered last goes first, until it takes connections and says nothing on them.

use std::collections::BTreeMap;

use super::messages::Effect;
use crate::config::Addresses;
use crate::id::ConnId;

/// A greeting can name any host, so what is remembered needs a bound.
const PREFERENCES_MAX: usize = 4096;
/// One silent link proves little, since a member that changes its role closes links.
const SILENT_LINKS_MAX: usize = 2;

#[derive(Default)]
pub struct Dials {
    under_way: BTreeMap<ConnId, Dial>,
    /// Links that are open and have brought nothing yet, each with its member's first host.
    silent: BTreeMap<ConnId, String>,
    /// By a member's first host.
    preferred: BTreeMap<String, Preference>,
}

#[derive(Default)]
struct Preference {
    /// The place of the address that last took a connection.
    at: usize,
    /// How many links in a row have ended there without a byte.
    silent_links: usize,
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
        let at = preferred.map_or(0, |it| it.at % addresses.len());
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
        self.note_failed(conn);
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
            let host = &dial.addresses.first().host;
            self.preferred.entry(host.clone()).or_default().at = dial.at;
            self.silent.insert(conn, host.clone());
        }
    }

    #[inline]
    pub fn note_received(&mut self, conn: ConnId) {
        if let Some(preference) = self.end_silence(conn) {
            preference.silent_links = 0;
        }
    }

    /// The peer has closed the link, or this member has given up on it.
    pub fn note_failed(&mut self, conn: ConnId) {
        if let Some(preference) = self.end_silence(conn) {
            preference.silent_links = (preference.silent_links + 1) % SILENT_LINKS_MAX;
            preference.at += usize::from(preference.silent_links == 0);
        }
    }

    fn end_silence(&mut self, conn: ConnId) -> Option<&mut Preference> {
        self.preferred.get_mut(&self.silent.remove(&conn)?)
    }

    pub fn cancel(&mut self, conn: ConnId) {
        self.under_way.remove(&conn);
        self.silent.remove(&conn);
    }
}

#[test]
fn an_address_that_only_takes_connections_loses_its_turn() {
    let list = crate::config::Membership::parse(b"server.1=a:1:2|b:1:2\nversion=0").unwrap();
    let addresses = &list.members.values().next().unwrap().quorum;
    let (mut dials, conn) = (Dials::default(), ConnId::new(0, 1));
    let hosts = [false, true, false, false, true, false].map(|answers| {
        let Effect::Dial(_, address, _) = dials.begin(conn, addresses.clone(), [].into()) else {
            panic!("it does not dial")
        };
        dials.note_connected(conn);
        if answers {
            dials.note_received(conn);
        }
        assert!(dials.try_next(conn).is_none());
        address.host
    });
    assert_eq!(hosts.concat(), "aaaabb");
}
