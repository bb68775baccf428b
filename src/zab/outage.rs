//! A time without service: how soon the member tries again, and what it tells operators meanwhile.

use std::time::Duration;

use super::election::describe_doubt;
use super::member::Member;
use super::mesh::Mesh;
use super::role::Role;
use crate::hard_state::Doubt;

/// The wait after a role that never served, so that a fault that repeats cannot spin.
const RETRY_DELAY: Duration = Duration::from_millis(50);
/// After so many such roles in a row, the wait doubles each time, up to the maximum.
const FAILURES_BEFORE_BACKOFF: u32 = 4;
const RETRY_DELAY_MAX: Duration = Duration::from_millis(800);

/// An ordinary election is over by then, and needs no explanation.
const ELECTION_TIME: Duration = Duration::from_secs(1);
/// How soon the explanation is logged again: if it is the same, and if it has changed.
const SAME_LINE_GAP: Duration = Duration::from_secs(30);
const NEW_LINE_GAP: Duration = Duration::from_secs(3);

pub struct Outage {
    since: Duration,
    /// How many roles in a row have ended without serving, and why the last did.
    failures: u32,
    last_failure: Option<String>,
    /// The explanation that was logged last, and when.
    logged: Option<(Duration, String)>,
}

impl Outage {
    pub fn starting(since: Duration) -> Outage {
        Outage {
            since,
            failures: 0,
            last_failure: None,
            logged: None,
        }
    }

    /// A role has ended without serving.
    pub fn note_failure(&mut self, why: &str) {
        self.failures = self.failures.saturating_add(1);
        self.last_failure = Some(why.into());
    }

    pub fn failures(&self) -> usize {
        self.failures as usize
    }

    /// How long the next election waits before it votes.
    pub fn retry_delay(&self) -> Duration {
        if self.failures == 0 {
            return Duration::ZERO;
        }
        let doublings = self.failures.saturating_sub(FAILURES_BEFORE_BACKOFF);
        let delay = RETRY_DELAY.saturating_mul(2_u32.saturating_pow(doublings));
        delay.min(RETRY_DELAY_MAX)
    }

    /// What keeps the member from serving, and what to do, unless that is likely to pass by itself.
    pub fn explain(&self, role: &Role, mesh: &Mesh, member: &Member) -> Option<String> {
        let doubt = member.history.doubt();
        let needs_repair = matches!(doubt, Some(Doubt::Damaged | Doubt::Diverged(_)));
        let is_overdue = member.now.elapsed >= self.since + ELECTION_TIME;
        let findings = match role {
            Role::Looking(election) if needs_repair || is_overdue => {
                election.findings(mesh, member)
            }
            _ if needs_repair => Vec::new(),
            _ => return None,
        };
        let state = doubt.map_or("waits for a quorum".into(), describe_doubt);
        let mut parts = vec![format!("this member {state}")];
        parts.extend(findings);
        if let Some(why) = &self.last_failure {
            parts.push(format!("its last role ended because {why}"));
        }
        parts.extend(remedy(member).map(String::from));
        Some(parts.join("; "))
    }

    pub fn log_if_due(&mut self, role: &Role, mesh: &Mesh, member: &Member) {
        let now = member.now.elapsed;
        let logged_at = self.logged.as_ref().map(|(at, _)| *at);
        if now < logged_at.unwrap_or(self.since) + NEW_LINE_GAP {
            return;
        }
        let Some(line) = self.explain(role, mesh, member) else {
            return;
        };
        let is_due = |(at, last): &(Duration, String)| *last != line || now >= *at + SAME_LINE_GAP;
        if self.logged.as_ref().is_none_or(is_due) {
            tracing::warn!("{line}");
            self.logged = Some((now, line));
        }
    }
}

fn remedy(member: &Member) -> Option<&'static str> {
    Some(match member.history.doubt()? {
        Doubt::Diverged(_) if member.history.is_beyond_repair() => {
            "repairs have not cured that, so it stays out: check its memory and disk, then \
             stop it and run `ringkeeper repair`; under a ZooKeeper whose own digests are \
             wrong, set digest.enabled=false and create the file `initialize` in dataDir"
        }
        Doubt::Diverged(_) => {
            "it waits to repair itself from a leader: start the other members, or, if its \
             tree is the best that is left, create the file `initialize` in its dataDir and \
             restart it"
        }
        _ if member.history.hard_state().is_trusted => return None,
        _ => {
            "it votes once enough members have shown what they hold: start them, or, if they \
             are gone for good or this is a first boot, create the file `initialize` in its \
             dataDir and restart it"
        }
    })
}
