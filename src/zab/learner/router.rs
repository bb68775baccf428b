//! Passes the leader's answers on: to this member's own clients, or to the observers that it serves.

use super::askers::{Asker, Askers};
use super::master::Master;
use crate::id::ConnId;
use crate::wire::quorum::ToLearner;
use crate::zab::leave::Leave;
use crate::zab::member::Member;
use crate::zab::messages::Event;

#[derive(Default)]
pub struct Router {
    askers: Askers,
    /// While it serves, if it is a follower with an `observerMasterPort`.
    pub master: Option<Box<Master>>,
}

impl Router {
    pub fn note_own_sync(&mut self, conn: ConnId) {
        self.askers.syncs.push_back(Asker::Client(conn));
    }

    pub fn note_own_revalidation(&mut self) {
        self.askers.verdicts.push_back(None);
    }

    /// Reads what the observers have sent, and passes their requests to the leader.
    #[inline]
    pub fn advance(&mut self, member: &mut Member) {
        if let Some(master) = &mut self.master {
            master.advance(&mut self.askers, member);
        }
    }

    /// Takes a packet that is no part of the history.
    pub fn route(&mut self, packet: ToLearner<'_>, member: &mut Member) -> Result<(), Leave> {
        match packet {
            ToLearner::Revalidated { session, valid } => {
                match self.askers.verdicts.pop_front().flatten() {
                    Some(link) => self.pass_on(link, packet, member),
                    None => member.outbox.raise(Event::Revalidated { session, valid }),
                }
            }
            ToLearner::Sync => match self.askers.syncs.pop_front() {
                Some(Asker::Client(conn)) => member.outbox.raise(Event::Synced(conn)),
                Some(Asker::Observer(link)) => self.pass_on(link, packet, member),
                None => {}
            },
            ToLearner::PingObserver { link, zxid } => {
                self.pass_on(link, ToLearner::Ping(zxid), member)
            }
            ToLearner::Admit { link, is_admitted } => {
                if let Some(master) = &mut self.master {
                    master.note_admission(link, is_admitted, member);
                }
            }
            _ => return Err(super::out_of_order()),
        }
        Ok(())
    }

    fn pass_on(&mut self, link: ConnId, packet: ToLearner<'_>, member: &mut Member) {
        if let Some(master) = &mut self.master {
            master.pass_on(link, packet, member);
        }
    }
}
