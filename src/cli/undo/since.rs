//! What the log says has happened below a path since the moment that an undo goes back to.
//!
//! The *damage* is the first change there, and what its session went on to do. If that change is a
//! delete, the damage is only deletes, since a client that notices may make its znodes again at once.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::cli::history::changes::each_change;
use crate::cli::znodes::past;
use crate::client::request::Kind;
use crate::client::walk::{self, Znode, below};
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
    /// What other sessions have made of a znode since the moment, until the damage came to it.
    pub overwritten: Vec<Znode>,
    /// The same, where it has not come yet.
    others_work: HashMap<String, Znode>,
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
                Change::Create { .. } => {
                    // A close need not list the ephemerals that it deletes.
                    self.ephemerals.remove(&*path);
                    false
                }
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
                self.overwritten.extend(self.others_work.remove(&*path));
            } else {
                self.note_others_work(&path, change, old);
            }
            if let Change::SetAcl { .. } | Change::Create { .. } = change {
                match is_damage {
                    true => self.damaged_acls.insert(path.into()),
                    false => self.damaged_acls.remove(&*path),
                };
            }
        }
    }

    fn note_others_work(&mut self, path: &str, change: Change<'_>, old: &Tree) {
        let at_moment = || {
            Some(past::znode(
                old,
                &old[old.find(path.as_bytes())?],
                path.into(),
            ))
        };
        let before = self.others_work.remove(path).or_else(at_moment);
        let after = match change {
            Change::Create {
                data, acl, kind, ..
            } => Some(Znode {
                path: path.into(),
                data: data.map(Vec::from),
                acl: acl.0.into(),
                kind: match kind {
                    CreateKind::Plain { .. } => Kind::Persistent,
                    CreateKind::Container => Kind::Container,
                    CreateKind::Ttl(ms) => Kind::Ttl(ms),
                },
                stat: before.map(|it| it.stat).unwrap_or_default(),
            }),
            Change::SetData { data, .. } => before.map(|it| Znode {
                data: data.map(Vec::from),
                ..it
            }),
            Change::SetAcl { acl, .. } => before.map(|it| Znode {
                acl: acl.0.into(),
                ..it
            }),
            _ => None,
        };
        self.others_work.extend(after.map(|it| (path.into(), it)));
    }

    /// The subtree at the moment, in the order of a walk, with the newest of what the damage has overwritten.
    pub fn merge(&self, old: impl Iterator<Item = Znode>) -> impl Iterator<Item = Znode> {
        let mut newer = Vec::from_iter(self.overwritten.iter().rev());
        newer.sort_by(|one, other| walk::compare(&one.path, &other.path));
        newer.dedup_by_key(|it| &it.path);
        let (mut old, mut newer) = (old.peekable(), newer.into_iter().peekable());
        std::iter::from_fn(move || {
            let is_due = |it: &&Znode| {
                old.peek()
                    .is_none_or(|old| walk::compare(&it.path, &old.path).is_le())
            };
            let Some(next) = newer.next_if(is_due) else {
                return old.next();
            };
            old.next_if(|it| it.path == next.path);
            Some(next.clone())
        })
    }

    /// For a log that does not reach back to the moment, so that its first change need not be the damage.
    pub fn forget_damage(self) -> Since {
        Since {
            counters: self.counters,
            ..Since::new(self.moment)
        }
    }
}
