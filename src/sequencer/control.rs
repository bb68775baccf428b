//! Operators' orders that take a while: a handover, a repair, a snapshot and a restore.

use std::time::Duration;

use super::Context;
use super::service::Service;
use super::snapshots::Snapshots;
use crate::commands::Ticket;
use crate::id::{Epoch, Zxid};
use crate::state::{FrozenState, State};
use crate::zab::Zab;

pub enum Order {
    HandOver,
    /// This member is to take the lead.
    Lead,
    Repair,
    Snapshot,
    /// The epoch is the latest that the state knows of.
    Restore(Box<State>, Epoch),
}

/// For a snapshot, the state that is now stored. An error is for the operator to read.
pub type Outcome = Result<Option<FrozenState>, &'static str>;

/// Invariant: every order that it takes ends in exactly one outcome.
#[derive(Default)]
pub struct Control {
    role_changes: Vec<RoleChange>,
    snapshots: Vec<AwaitedSnapshot>,
    restore: Option<(Ticket, Restore)>,
    outcomes: Vec<(Ticket, Outcome)>,
}

/// A handover or a repair. It ends once this member serves again, or is late.
struct RoleChange {
    ticket: Ticket,
    served_since: Duration,
    deadline: Duration,
    /// A repair is void in any other epoch, since a new leader must be told the truth about this log.
    epoch: Option<Epoch>,
}

/// It waits for a snapshot of this txn or a later one, and fails if one more is given up.
struct AwaitedSnapshot {
    ticket: Ticket,
    zxid: Zxid,
    abandoned: u64,
}

enum Restore {
    Waiting(Box<State>, Epoch),
    Storing,
    /// Until the member serves again. A leader's SNAP may have undone it by then.
    Stored {
        is_undone: bool,
    },
}

impl Control {
    pub fn take(
        &mut self,
        ticket: Ticket,
        order: Order,
        service: &Service,
        snapshots: &Snapshots,
        zab: &mut Zab,
        cx: &Context<'_>,
    ) {
        let refusal = match order {
            Order::HandOver if !zab.hand_over("an operator has asked for a handover") => {
                "this member does not lead, or has no follower that could; ask the leader"
            }
            Order::Lead if !zab.ask_to_lead() => {
                "only a follower can take the lead, and only from ringkeeper"
            }
            Order::Repair if !zab.fetch_snap() => {
                "only a follower or an observer can be repaired; a leader must hand over first"
            }
            Order::HandOver | Order::Lead | Order::Repair => {
                return self.role_changes.push(RoleChange {
                    ticket,
                    served_since: service.since(),
                    deadline: cx.now.elapsed + zab.ensemble().init_limit,
                    epoch: matches!(order, Order::Repair).then(|| zab.epoch()),
                });
            }
            Order::Snapshot => {
                return self.snapshots.push(AwaitedSnapshot {
                    ticket,
                    zxid: cx.state.zxid,
                    abandoned: snapshots.abandoned(),
                });
            }
            Order::Restore(..) if self.restore.is_some() => "another restore is under way",
            Order::Restore(state, epoch) => {
                return self.restore = Some((ticket, Restore::Waiting(state, epoch)));
            }
        };
        self.outcomes.push((ticket, Err(refusal)));
    }

    /// The whole state has been replaced, by a restore or else by a leader.
    pub fn note_state_replaced(&mut self, is_restore: bool) {
        if let Some((_, stage @ (Restore::Storing | Restore::Stored { .. }))) = &mut self.restore {
            *stage = Restore::Stored {
                is_undone: !is_restore,
            };
        }
    }

    pub fn take_outcomes(&mut self) -> Vec<(Ticket, Outcome)> {
        std::mem::take(&mut self.outcomes)
    }

    /// Comes with each pass. Returns whether another is needed at once.
    pub fn advance(
        &mut self,
        service: &Service,
        snapshots: &mut Snapshots,
        zab: &mut Zab,
        cx: &Context<'_>,
    ) -> bool {
        let has_begun_restore = self.advance_restore(service, snapshots, zab);
        let outcomes = &mut self.outcomes;
        let mut waits = |ticket, outcome: Option<Outcome>| {
            let is_open = outcome.is_none();
            outcomes.extend(outcome.map(|outcome| (ticket, outcome)));
            is_open
        };
        (self.snapshots).retain(|it| waits(it.ticket, it.outcome(service, snapshots, cx)));
        (self.role_changes).retain(|it| waits(it.ticket, it.outcome(service, zab, cx)));
        has_begun_restore
    }

    /// Returns whether it has just handed the state to ZAB.
    fn advance_restore(&mut self, service: &Service, snapshots: &Snapshots, zab: &mut Zab) -> bool {
        let Some((ticket, stage)) = self.restore.take() else {
            return false;
        };
        let outcome = match stage {
            Restore::Waiting(..) if !service.has_leader() || !zab.leads() => Err(
                "this member does not lead; send the snapshot to the leader, which restores every member",
            ),
            // A Java leader could later give an absent member a DIFF that passes over the restore.
            Restore::Waiting(..) if !do_all_serve(zab) => {
                Err("a member is missing; start it, or remove it from the ensemble")
            }
            Restore::Waiting(state, epoch) if zab.has_room() && snapshots.is_idle() => {
                let nodes = state.tree.len();
                tracing::warn!("restoring a snapshot of {nodes} znodes in place of all data");
                zab.restore(state, epoch);
                self.restore = Some((ticket, Restore::Storing));
                return true;
            }
            Restore::Storing if !zab.is_restoring() => {
                Err("this member lost the lead before the restore; nothing has changed")
            }
            Restore::Stored { is_undone: true } => {
                Err("another member was elected, and has undone the restore; send it again")
            }
            Restore::Stored { .. } if service.has_leader() => Ok(None),
            stage => {
                self.restore = Some((ticket, stage));
                return false;
            }
        };
        self.outcomes.push((ticket, outcome));
        false
    }
}

fn do_all_serve(zab: &mut Zab) -> bool {
    let status = zab.status();
    let serves = |id| {
        status
            .learners
            .iter()
            .any(|it| it.id == id && it.is_serving)
    };
    (status.membership.members.keys()).all(|&id| id == status.id || serves(id))
}

impl RoleChange {
    fn outcome(&self, service: &Service, zab: &Zab, cx: &Context<'_>) -> Option<Outcome> {
        let serves_again = service.has_leader() && service.since() > self.served_since;
        if serves_again && self.epoch.is_some_and(|epoch| epoch != zab.epoch()) {
            Some(Err(
                "an election came first; ask again while the other members are a quorum",
            ))
        } else if serves_again {
            Some(Ok(None))
        } else if cx.now.elapsed > self.deadline {
            Some(Err(
                "this member does not serve again within initLimit; see `ringkeeper status`",
            ))
        } else {
            None
        }
    }
}

impl AwaitedSnapshot {
    fn outcome(
        &self,
        service: &Service,
        snapshots: &mut Snapshots,
        cx: &Context<'_>,
    ) -> Option<Outcome> {
        if !service.has_leader() {
            Some(Err("this member has no leader"))
        } else if snapshots.newest() >= Some(self.zxid) {
            Some(Ok(Some(cx.state.freeze())))
        } else if snapshots.abandoned() > self.abandoned {
            Some(Err("the snapshot was given up; the log says why"))
        } else {
            snapshots.demand();
            None
        }
    }
}
