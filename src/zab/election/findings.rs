//! Why an election does not end, in one line for an operator.

use super::eligibility::{Eligibility, Roster, Voter};
use crate::hard_state::Doubt;
use crate::zab::member::Member;
use crate::zab::mesh::Mesh;

/// What it has found about each voter that it cannot count on. `has_waited` says that a voter which
/// is up would have answered by now.
pub fn list(
    roster: &Roster,
    rules: &Eligibility<'_>,
    has_waited: bool,
    mesh: &Mesh,
    member: &Member,
) -> Vec<String> {
    let (mut findings, mut unreached) = (Vec::new(), Vec::new());
    for id in member.memberships.other_voters() {
        let voter = roster.get(&id);
        if let Some(why) = voter.and_then(|voter| voter.trust.objection()) {
            findings.push(format!("it will not join member {id}: {why}"));
        } else if let Some(Voter { claim, follows, .. }) = voter.filter(|_| !mesh.is_gone(id)) {
            if *follows == Some(id) && rules.own().relation(claim).would_lose_writes() {
                findings.push(format!(
                    "it will not join member {id}, which leads without writes that this member \
                     has: start every member, or give the writes up with `ringkeeper repair`"
                ));
            } else if let Some(doubt) = claim.doubt.filter(|_| !claim.is_guess) {
                findings.push(format!("member {id} {}", describe_doubt(doubt)));
            }
        } else if mesh.is_gone(id) || has_waited {
            let address = member
                .memberships
                .election_address(id)
                .expect("a voter has a line");
            unreached.push(format!("member {id} at {address}"));
        }
    }
    if rules.own().doubt.is_none()
        && let Some(claim) = rules.overtaken_by()
    {
        findings.push(format!(
            "it leaves the lead to member {}, which has another history with more in it",
            claim.id
        ));
    }
    if rules.is_alone_with_its_list() {
        findings.push("its list has other voters than before, so it leads only once a quorum has that list too".into());
    }
    if !unreached.is_empty() {
        findings.push(format!("it cannot reach {}", unreached.join(", ")));
    }
    findings
}

/// Completes "this member".
pub fn describe_doubt(doubt: Doubt) -> String {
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
