//! Tells operators why this member does not serve.

use std::time::Duration;

use super::election::cause;
use super::{Role, Zab};
use crate::hard_state::Doubt;

/// An ordinary election is over by then.
const PATIENCE: Duration = Duration::from_secs(1);
pub const LOG_GAP: Duration = Duration::from_secs(30);
/// For a line that differs from the last.
const NEWS_GAP: Duration = Duration::from_secs(3);

/// The time without service.
#[derive(Default)]
pub struct Outage {
    pub since: Duration,
    /// How many roles in a row have ended without serving, and why the last did.
    pub failures: u32,
    pub last_failure: Option<String>,
    logged: Option<(Duration, String)>,
}

impl Outage {
    pub fn starting(since: Duration) -> Outage {
        Outage {
            since,
            ..Outage::default()
        }
    }
}

impl Zab {
    /// What keeps it from serving, and what to do, unless that is likely to pass by itself.
    pub fn trouble(&self) -> Option<String> {
        let (member, doubt) = (&self.member, self.member.hard.doubt);
        let is_grave = matches!(doubt, Some(Doubt::Damaged | Doubt::Diverged(_)));
        let mut parts = match &self.role {
            Role::Looking(election)
                if is_grave || member.now.elapsed >= self.outage.since + PATIENCE =>
            {
                election.findings(&self.mesh, member)
            }
            _ if is_grave => Vec::new(),
            _ => return None,
        };
        let state = doubt.map_or("waits for a quorum".into(), cause);
        parts.insert(0, format!("this member {state}"));
        let failure = self.outage.last_failure.as_ref();
        parts.extend(failure.map(|why| format!("its last role ended because {why}")));
        parts.extend(self.remedy().map(String::from));
        Some(parts.join("; "))
    }

    fn remedy(&self) -> Option<&'static str> {
        Some(match self.member.hard.doubt? {
            Doubt::Diverged(_) if self.member.is_beyond_repair() => {
                "repairs have not cured that, so it stays out: check its memory and disk, then \
                 stop it and run `ringkeeper repair`; under a ZooKeeper whose own digests are \
                 wrong, set digest.enabled=false and create the file `initialize` in dataDir"
            }
            Doubt::Diverged(_) => {
                "it waits to repair itself from a leader: start the other members, or, if its \
                 tree is the best that is left, create the file `initialize` in its dataDir and \
                 restart it"
            }
            _ if self.member.hard.is_trusted => return None,
            _ => {
                "it votes once enough members have shown what they hold: start them, or, if they \
                 are gone for good or this is a first boot, create the file `initialize` in its \
                 dataDir and restart it"
            }
        })
    }

    pub(super) fn log_trouble(&mut self) {
        let now = self.member.now.elapsed;
        let logged_at = self.outage.logged.as_ref().map(|(at, _)| *at);
        if now < logged_at.unwrap_or(self.outage.since) + NEWS_GAP {
            return;
        }
        let Some(line) = self.trouble() else { return };
        let is_due = |(at, last): &(Duration, String)| *last != line || now >= *at + LOG_GAP;
        if self.outage.logged.as_ref().is_none_or(is_due) {
            tracing::warn!("{line}");
            self.outage.logged = Some((now, line));
        }
    }

    /// Whether its tree, however stale, is one that its ensemble has had.
    pub fn may_serve_stale_reads(&self) -> bool {
        let member = &self.member;
        matches!(member.hard.doubt, None | Some(Doubt::Tail))
            && !member.has_moved()
            && !matches!(&self.role, Role::Looking(election) if election.is_disputed(member))
    }
}
