//! Makes one entry of a recursive delete: a delete, and those that its session has just made below it.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use super::changes::{Change, What};
use crate::cli::inspect::print::Printer;
use crate::id::SessionId;

/// Changes are held back for so long in the txns' own time, or until there are so many.
const HELD_MS: i64 = 120_000;
const HELD_MAX: usize = 4 << 20;

#[derive(Default)]
pub struct Groups {
    /// Oldest first. One that has joined a group leaves a gap.
    held: VecDeque<Option<Change>>,
    /// How many have left `held`.
    passed: usize,
    /// The place of each delete that is held, counted from the very first change.
    deletes: BTreeMap<(SessionId, String), usize>,
}

impl Groups {
    pub fn add(&mut self, mut change: Change, out: &mut Printer) -> io::Result<()> {
        let (session, now) = (change.header.session, change.header.time);
        let is_old =
            |it: &Option<Change>| it.as_ref().is_none_or(|it| it.header.time + HELD_MS < now);
        while self.held.front().is_some_and(is_old) || self.held.len() >= HELD_MAX {
            self.print_oldest(out)?;
        }
        let mut at = self.held.len();
        self.held.push_back(None);
        if let What::Delete { cause: None, .. } = change.what {
            // `0` comes just after the slash.
            let [from, to] = ['/', '0'].map(|it| (session, format!("{}{it}", change.path)));
            let (mut znodes, last, path) = (1, change.header.zxid, change.path.clone());
            for (_, place) in self.deletes.extract_if(from..to, |_, _| true) {
                let member = self.held[place - self.passed].take().expect("it is held");
                znodes += match member.what {
                    What::DeleteAll { znodes, .. } => znodes,
                    _ => 1,
                };
                if place - self.passed < at {
                    (at, change) = (place - self.passed, member);
                }
            }
            if znodes > 1 {
                (change.path, change.what) = (path.clone(), What::DeleteAll { znodes, last });
            }
            self.deletes.insert((session, path), self.passed + at);
        }
        self.held[at] = Some(change);
        Ok(())
    }

    pub fn finish(mut self, out: &mut Printer) -> io::Result<()> {
        while !self.held.is_empty() {
            self.print_oldest(out)?;
        }
        Ok(())
    }

    fn print_oldest(&mut self, out: &mut Printer) -> io::Result<()> {
        self.passed += 1;
        let Some(change) = self.held.pop_front().flatten() else {
            return Ok(());
        };
        out.print(&change.record(out))?;
        let key = (change.header.session, change.path);
        if self.deletes.get(&key) == Some(&(self.passed - 1)) {
            self.deletes.remove(&key);
        }
        Ok(())
    }
}
