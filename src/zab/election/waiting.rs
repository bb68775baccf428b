//! Why an election does not end, in one line for an operator.

use super::roster::Entry;
use super::{Election, FINALIZE_WAIT};
use crate::hard_state::Doubt;
use crate::zab::member::Member;
use crate::zab::mesh::Mesh;

impl Election {
    /// What it has found about each voter that it cannot count on.
    pub fn findings(&self, mesh: &Mesh, member: &Member) -> Vec<String> {
        let reading = self.reading(member);
        let (mut findings, mut unreached) = (Vec::new(), Vec::new());
        for id in member.other_voters() {
            let entry = self.roster.get(&id);
            if let Some(why) = entry.and_then(|entry| entry.trust.objection()) {
                findings.push(format!("it will not join member {id}: {why}"));
            } else if let Some(Entry { claim, follows, .. }) = entry.filter(|_| !mesh.is_gone(id)) {
                if *follows == Some(id) && reading.own.kinship(claim).would_lose_writes() {
                    findings.push(format!(
                        "it will not join member {id}, which leads without writes that this member \
                         has: start every member, or give the writes up with `ringkeeper repair`"
                    ));
                } else if let Some(doubt) = claim.doubt.filter(|_| !claim.is_guess) {
                    findings.push(format!("member {id} {}", cause(doubt)));
                }
            } else if mesh.is_gone(id) || member.now.elapsed >= self.since + FINALIZE_WAIT {
                let address = member.election_address(id).expect("a voter has a line");
                unreached.push(format!("member {id} at {address}"));
            }
        }
        if let Some(claim) = reading
            .overtaken_by()
            .filter(|_| reading.own.doubt.is_none())
        {
            findings.push(format!(
                "it leaves the lead to member {}, which has another history with more in it",
                claim.id
            ));
        }
        if reading.is_alone_with_its_list() {
            findings.push("its list has other voters than before, so it leads only once a quorum has that list too".into());
        }
        if !unreached.is_empty() {
            findings.push(format!("it cannot reach {}", unreached.join(", ")));
        }
        findings
    }

    /// Whether some voter's history shows that this member's may not be the ensemble's.
    pub fn is_disputed(&self, member: &Member) -> bool {
        let own = member.claim();
        self.roster.values().any(|Entry { claim, .. }| {
            let kinship = own.kinship(claim);
            kinship.is_conflict() || kinship.is_overtaken()
        })
    }
}

/// Completes "this member".
pub fn cause(doubt: Doubt) -> String {
    match doubt {
        Doubt::Empty => "started with no data".into(),
        Doubt::Damaged => "has set its files aside, and waits to repair itself".into(),
        Doubt::Restored { through } => format!("was restored to txn {through}"),
        Doubt::Tail => "may have lost the end of its log".into(),
        Doubt::Copied => "has another member's files".into(),
        Doubt::Diverged(mismatch) => {
            format!(
                "has a tree that is not its leader's since txn {}",
                mismatch.zxid
            )
        }
    }
}
