//! What the log says has happened below a path since the moment that an undo goes back to.
//!
//! The *damage* is the first change there, and what its session went on to do. If that change is a
//! delete, the damage is only deletes, since a client that notices may make its znodes again at once.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::cli::history::changes::each_change;
use crate::client::walk::below;
use crate::id::{SessionId, Zxid};
use crate::path;
use crate::tree::Tree;
use crate::txn::{Change, CreateKind, Txn};

/// A pause of that session that ends the damage.
const PAUSE_MS: i64 = 10_000;

#[derive(Default)]
pub struct Since {
    pub moment: Zxid,
    pub damage: BTreeSet<Zxid>,
    /// Its session, and the time of its last txn.
    pub damaged_by: Option<(SessionId, i64)>,
    is_delete: bool,
    /// Those that have been made since the moment, and are still there.
    ephemerals: HashSet<String>,
    /// The znodes whose last new ACL is part of the damage.
    pub damaged_acls: HashSet<String>,
    /// The highest that each parent's counter of sequential children has been.
    pub counters: HashMap<String, i32>,
}

impl Since {
    pub fn new(moment: Zxid) -> Since {
        Since {
            moment,
            ..Since::default()
        }
    }

    /// Whether a txn is from after the damage, or beside it.
    pub fn is_later(&self, zxid: Zxid) -> bool {
        zxid > self.moment && !self.damage.contains(&zxid)
    }

    pub fn note(&mut self, txn: &Txn<'_>, top: &str, old: &Tree) {
        let header = txn.header;
        for (path, change) in each_change(txn) {
            let path = String::from_utf8_lossy(path);
            if let Change::Create {
                parent_cversion, ..
            } = change
                && let Some((parent, _)) = path::split(path.as_bytes())
                && let parent = String::from_utf8_lossy(parent)
                && (below(&parent, top).is_some() || below(top, &parent).is_some())
            {
                let highest = self.counters.entry(parent.into()).or_default();
                *highest = parent_cversion.max(*highest);
            }
            // Locks come and go all the time, and an undo leaves them alone.
            let is_routine = match change {
                _ if below(&path, top).is_none() => continue,
                Change::Create {
                    kind:
                        CreateKind::Plain {
                            ephemeral: true, ..
                        },
                    ..
                } => {
                    self.ephemerals.insert(path.to_string());
                    true
                }
                Change::Create { .. } => false,
                Change::Delete { .. } if self.ephemerals.remove(&*path) => true,
                _ => {
                    let was = old.find(path.as_bytes()).map(|id| old[id].meta.stored);
                    self.ephemerals.contains(&*path) || was.is_some_and(|it| it.session().is_some())
                }
            };
            if is_routine || header.session == SessionId::NONE {
                continue;
            }
            let is_delete = matches!(change, Change::Delete { .. });
            let is_damage = match self.damaged_by {
                None => {
                    self.is_delete = is_delete;
                    true
                }
                Some((session, time)) => {
                    (session, is_delete || !self.is_delete) == (header.session, true)
                        && header.time - time <= PAUSE_MS
                }
            };
            if is_damage {
                self.damage.insert(header.zxid);
                self.damaged_by = Some((header.session, header.time));
            }
            if let Change::SetAcl { .. } | Change::Create { .. } = change {
                match is_damage {
                    true => self.damaged_acls.insert(path.into()),
                    false => self.damaged_acls.remove(&*path),
                };
            }
        }
    }
}
