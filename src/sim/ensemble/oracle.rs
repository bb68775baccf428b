//! An oracle that keeps its side of the contract, for two voters.
//!
//! It gives its grant to one voter while the other is down. The grant goes to the other only after
//! both have served together again, so that the other has all that was committed alone.

use super::server::Server;

#[derive(Default)]
pub struct Oracle {
    holder: Option<usize>,
    /// The holder's file says 0 again, which it may not have read yet.
    is_withdrawn: bool,
}

impl Oracle {
    pub fn reading(&self, server: usize) -> Option<bool> {
        (self.holder == Some(server)).then_some(!self.is_withdrawn)
    }

    pub fn review(&mut self, voters: &[Server]) {
        let zabs = [0, 1].map(|at| voters[at].process.as_ref().map(|it| it.zab()));
        match (self.holder, zabs) {
            (None, [Some(_), None]) => self.holder = Some(0),
            (None, [None, Some(_)]) => self.holder = Some(1),
            (Some(_), [Some(one), Some(other)]) => {
                let both = [one, other];
                if one.epoch() == other.epoch()
                    && both
                        .iter()
                        .all(|it| it.mode().is_some() && !it.leads_alone())
                {
                    let has_been_read =
                        self.is_withdrawn && !both.iter().any(|it| it.has_oracles_grant());
                    self.holder = self.holder.filter(|_| !has_been_read);
                    self.is_withdrawn = !has_been_read;
                }
            }
            (Some(_), _) => self.is_withdrawn = false,
            (None, _) => {}
        }
    }
}
