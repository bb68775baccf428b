//! The steps that take a subtree from how it is to how it was.

use std::collections::BTreeSet;

use super::since::Since;
use crate::client::request::Kind;
use crate::client::walk::{Znode, below};
use crate::client::write::{Action, Step};
use crate::path;

pub struct Planner<'a> {
    since: &'a Since,
    is_exact: bool,
    plan: Plan,
    deletes: Vec<Step>,
    /// The ancestors of what stays, which therefore cannot be deleted.
    needed: BTreeSet<String>,
    /// The last ephemeral that stands where a persistent znode was, and can have no child.
    in_the_way: Option<String>,
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// What stays though it is not as it was, and why.
    pub kept: Vec<(String, &'static str)>,
}

impl<'a> Planner<'a> {
    pub fn new(since: &'a Since, is_exact: bool) -> Planner<'a> {
        Planner {
            since,
            is_exact,
            plan: Plan::default(),
            deletes: Vec::new(),
            needed: BTreeSet::new(),
            in_the_way: None,
        }
    }

    /// In the order of a walk.
    pub fn add(&mut self, was: Option<Znode>, is: Option<Znode>) {
        let is_blocked = |it: &Znode| {
            (self.in_the_way.as_ref()).is_some_and(|top| below(&it.path, top).is_some())
        };
        match (was.filter(|it| it.kind != Kind::Ephemeral), is) {
            (None, None) => {}
            (Some(was), None) if is_blocked(&was) => {
                self.keep(was.path, "its parent is now an ephemeral")
            }
            (Some(was), None) => {
                let counter = self.counter(&was);
                self.push(was, Action::Create(counter));
            }
            (None, Some(is)) if is.kind == Kind::Ephemeral => self.need_ancestors(&is.path),
            (Some(_), Some(is)) if is.kind == Kind::Ephemeral => {
                self.in_the_way = Some(is.path.clone());
                self.keep(is.path, "it is now an ephemeral");
            }
            (None, Some(is)) => {
                let is_later =
                    self.since.is_later(is.stat.czxid) || self.since.is_later(is.stat.mzxid);
                if is_later && !self.is_exact {
                    return self.keep(is.path, "it was made or changed after the damage");
                }
                self.deletes.push(Step {
                    action: Action::Delete(is.stat.version),
                    znode: Znode {
                        stat: is.stat,
                        ..named(is.path)
                    },
                });
            }
            (Some(was), Some(is)) => self.reconcile(was, is),
        }
    }

    fn reconcile(&mut self, mut was: Znode, is: Znode) {
        let counter = self.counter(&was);
        if is.stat.czxid != was.stat.czxid && is.stat.next_sequence() < counter {
            self.push(named(is.path.clone()), Action::RaiseCounter(counter));
        }
        // The steps are for the znode that is there now.
        was.stat = is.stat;
        let may_set = self.is_exact || !self.since.is_later(is.stat.mzxid);
        let may_set_acl = self.is_exact || self.since.damaged_acls.contains(&is.path);
        let (has_other_data, has_other_acl) = (was.data != is.data, was.acl != is.acl);
        if has_other_data && may_set {
            self.push(was.clone(), Action::Set(is.stat.version));
        }
        if has_other_acl && may_set_acl {
            self.push(was, Action::SetAcl(is.stat.aversion));
        }
        if has_other_data && !may_set {
            self.keep(is.path, "its data was written after the damage");
        } else if has_other_acl && !may_set_acl {
            self.keep(is.path, "its ACL was set after the damage");
        }
    }

    /// The highest that it has ever been.
    fn counter(&self, was: &Znode) -> i32 {
        let later = self.since.counters.get(&was.path).copied();
        was.stat.next_sequence().max(later.unwrap_or(0))
    }

    fn push(&mut self, znode: Znode, action: Action) {
        self.plan.steps.push(Step { znode, action });
    }

    fn keep(&mut self, path: String, why: &'static str) {
        self.need_ancestors(&path);
        self.plan.kept.push((path, why));
    }

    fn need_ancestors(&mut self, mut path: &str) {
        while let Some((parent, _)) = path.rsplit_once('/')
            && self.needed.insert(parent.into())
        {
            path = parent;
        }
    }

    /// Deletes come last, children first, so that what is missing is back as soon as can be.
    pub fn finish(mut self) -> Plan {
        for step in self.deletes.into_iter().rev() {
            let path = &step.znode.path;
            match self.needed.contains(path) || path::is_built_in(path.as_bytes()) {
                true => (self.plan.kept).push((step.znode.path, "a znode below it stays")),
                false => self.plan.steps.push(step),
            }
        }
        self.plan
    }
}

fn named(path: String) -> Znode {
    Znode {
        path,
        ..Znode::default()
    }
}
