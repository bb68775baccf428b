//! The audit log: a line in ZooKeeper's form for each write of this member's own clients.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write as _;

use super::client::Client;
use crate::acl::{self, NAME_BYTES_MAX, NAMES_MAX, perm};
use crate::id::SessionId;
use crate::path;
use crate::state::State;
use crate::txn::{Change, Txn};
use crate::wire::jute::Reader;
use crate::wire::keeper::KeeperWrite;
use crate::wire::quorum;
use crate::wire::records::AclList;
use crate::wire::request::{Update, Write};

const EXPIRED_EPHEMERAL: &str = "ephemeralZNodeDeletionOnSessionCloseOrExpire";
const NODE_TYPES: [&str; 7] = [
    "persistent",
    "ephemeral",
    "persistent_sequential",
    "ephemeral_sequential",
    "container",
    "persistent_with_ttl",
    "persistent_sequential_with_ttl",
];

pub struct Audit {
    /// The account that the server runs as.
    user: String,
    /// Kept apart from the connections, since a write commits even if its client has gone.
    waiting: BTreeMap<SessionId, VecDeque<Request>>,
    /// Applied in a catch-up, which a later leader may undo. Each is a line and its result.
    provisional: Vec<(String, &'static str)>,
}

struct Request {
    cxid: i32,
    /// The session, user and ip fields.
    author: String,
    is_multi: bool,
    /// A multi has one for each of its operations.
    operations: Vec<Option<Operation>>,
}

struct Operation {
    name: &'static str,
    path: Vec<u8>,
    /// The znode_type or acl field.
    detail: String,
}

impl Audit {
    pub fn new(user: &str) -> Audit {
        Audit {
            user: user.escape_debug().to_string(),
            waiting: BTreeMap::new(),
            provisional: Vec::new(),
        }
    }

    /// `result` is success, failure or invoked.
    pub fn note_server(&self, operation: &str, result: &str) {
        tracing::info!(target: "audit", "user={}\toperation={operation}\tresult={result}", self.user);
    }

    pub fn note_request(&mut self, client: &Client, cxid: i32, update: &Update<'_>) {
        let (operations, is_multi) = match update {
            Update::One(write) => (vec![operation(write)], false),
            Update::Multi(writes) => (writes.iter().map(operation).collect(), true),
            Update::Malformed => (Vec::new(), true),
            Update::Reconfig(_) => {
                let (name, path, detail) = ("reconfig", path::CONFIG.into(), String::new());
                (vec![Some(Operation { name, path, detail })], false)
            }
            Update::CloseSession => return,
        };
        let mut identities = Vec::new();
        client.login.identities().encode_users(&mut identities);
        let users = Reader::new(&identities)
            .items(quorum::identity)
            .map(|(_, user)| text(&user[..user.len().min(NAME_BYTES_MAX)]));
        let users: Vec<_> = users
            .filter(|user| !user.is_empty())
            .take(NAMES_MAX)
            .collect();
        let (session, ip) = (
            client.session.id,
            acl::java_text(client.peer().ip().to_canonical()),
        );
        self.waiting.entry(session).or_default().push_back(Request {
            cxid,
            author: format!("session={session}\tuser={}\tip={ip}", users.join(",")),
            is_multi,
            operations,
        });
    }

    pub fn note_applying(&self, txn: &Txn<'_>, state: &State) {
        for path in state.unlisted_ephemerals(txn) {
            self.note_expired(&format!("session={}\t", txn.header.session), &path);
        }
    }

    fn note_expired(&self, session: &str, path: &[u8]) {
        let (user, path) = (&self.user, text(path));
        tracing::info!(target: "audit", "{session}user={user}\toperation={EXPIRED_EPHEMERAL}\tznode={path}\tresult=success");
    }

    pub fn note_applied(&mut self, Txn { header, change, .. }: &Txn<'_>, is_final: bool) {
        match change {
            Change::CreateSession { .. } => {}
            Change::CloseSession { ephemerals } => {
                let session = format!("session={}\t", header.session);
                ephemerals
                    .iter()
                    .for_each(|path| self.note_expired(&session, path));
            }
            // The first parts of a close that is too large for one txn.
            Change::Multi(multi) if header.session == SessionId::NONE => {
                multi
                    .changes()
                    .filter_map(|it| it.path())
                    .for_each(|path| self.note_expired("", path));
            }
            _ => {
                let Some(requests) = self.waiting.get_mut(&header.session) else {
                    return;
                };
                if let Some(request) = requests.pop_front_if(|it| it.cxid == header.cxid) {
                    self.provisional.extend(request.outcomes(change));
                }
                if requests.is_empty() {
                    self.waiting.remove(&header.session);
                }
                if is_final {
                    self.confirm();
                }
            }
        }
    }

    /// All that has been applied is committed.
    pub fn confirm(&mut self) {
        (self.provisional.drain(..)).for_each(|(line, result)| log(&line, result));
    }

    /// What was applied in a catch-up may be gone.
    pub fn doubt(&mut self) {
        (self.provisional.drain(..)).for_each(|(line, _)| log(&line, "invoked"));
    }

    /// These writes are void, and will be noted again.
    pub fn forget_last(&mut self, session: SessionId, count: usize) {
        if let Some(requests) = self.waiting.get_mut(&session) {
            requests.truncate(requests.len().saturating_sub(count));
        }
    }

    /// The member has lost its leader, and may never learn what became of these writes.
    pub fn note_stopped(&mut self) {
        self.doubt();
        for request in std::mem::take(&mut self.waiting).into_values().flatten() {
            let operations = request.operations.iter().flatten();
            operations.for_each(|it| log(&request.line(it, &it.path), "invoked"));
        }
    }
}

impl Request {
    fn outcomes(&self, change: &Change<'_>) -> Vec<(String, &'static str)> {
        let changes = match *change {
            Change::Multi(multi) if !multi.failed() => multi.changes().collect(),
            Change::Multi(_) | Change::Error(_) if self.is_multi => {
                return vec![(
                    format!("{}\toperation=multiOperation", self.author),
                    "failure",
                )];
            }
            change => vec![change],
        };
        let (mut changes, mut lines) = (changes.into_iter(), Vec::new());
        for operation in &self.operations {
            let Some(operation) = operation else {
                changes.next();
                continue;
            };
            for change in changes.by_ref() {
                // A sequential node's name is in the txn alone.
                let path = change.path().unwrap_or(&operation.path);
                match change {
                    Change::Error(_) => lines.push((self.line(operation, path), "failure")),
                    // One of Keeper's writes has found nothing to do.
                    Change::Check { .. } => {}
                    _ => lines.push((self.line(operation, path), "success")),
                }
                // A recursive remove ends with its top.
                if !matches!(change, Change::Delete { .. }) || path == operation.path {
                    break;
                }
            }
        }
        lines
    }

    fn line(&self, Operation { name, detail, .. }: &Operation, path: &[u8]) -> String {
        let (author, path) = (&self.author, text(path));
        format!("{author}\toperation={name}\tznode={path}{detail}")
    }
}

fn log(line: &str, result: &str) {
    tracing::info!(target: "audit", "{line}\tresult={result}");
}

fn operation(write: &Write<'_>) -> Option<Operation> {
    let (name, path, detail) = match *write {
        Write::Create(create) | Write::Keeper(KeeperWrite::CreateIfAbsent(create)) => {
            let kind = usize::try_from(create.flags)
                .ok()
                .and_then(|at| NODE_TYPES.get(at));
            let detail = kind.map(|kind| format!("\tznode_type={kind}"));
            ("create", create.path, detail.unwrap_or_default())
        }
        Write::Delete { path, .. } => ("delete", path, String::new()),
        Write::SetData { path, .. } => ("setData", path, String::new()),
        Write::SetAcl { path, acl, .. } => ("setAcl", path, acl_field(acl)),
        Write::Keeper(
            KeeperWrite::TryDelete { path, .. } | KeeperWrite::DeleteAll { path, .. },
        ) => ("delete", Some(path), String::new()),
        Write::Check { .. } | Write::Keeper(KeeperWrite::Check(_)) => return None,
    };
    let path = path.unwrap_or_default().into();
    Some(Operation { name, path, detail })
}

/// Unlike ZooKeeper's, it hides password hashes.
fn acl_field(acl: AclList<'_>) -> String {
    let letters = [
        (perm::CREATE, 'c'),
        (perm::DELETE, 'd'),
        (perm::READ, 'r'),
        (perm::WRITE, 'w'),
        (perm::ADMIN, 'a'),
    ];
    let mut field = String::from("\tacl=");
    for entry in acl.entries() {
        let [scheme, mut id] = [entry.scheme, entry.id].map(|it| text(it.unwrap_or_default()));
        if let Some(colon) = id
            .find(':')
            .filter(|_| scheme == "digest" || scheme == "auth")
        {
            id.replace_range(colon.., ":x");
        }
        write!(field, "{scheme}:{id}:").expect("a string takes any write");
        let granted = letters.iter().filter(|(bit, _)| entry.perms & bit != 0);
        field.extend(granted.map(|(_, letter)| letter));
    }
    field
}

/// With no tab or line end left in it, to pass for another field or line.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).escape_debug().to_string()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::id::Zxid;
    use crate::txn::TxnHeader;

    /// The log, after a delete has been applied in a catch-up and `then` has run.
    fn logged(then: fn(&mut Audit)) -> String {
        let (session, cxid, path) = (SessionId(1), 1, &b"/a"[..]);
        let request = Request {
            cxid,
            author: "ann".into(),
            is_multi: false,
            operations: vec![operation(&Write::Delete {
                path: Some(path),
                version: -1,
            })],
        };
        let txn = Txn {
            header: TxnHeader {
                session,
                cxid,
                zxid: Zxid(1),
                time: 0,
            },
            change: Change::Delete {
                path,
                reaped: false,
            },
            digest: None,
        };
        let mut audit = Audit::new("server");
        audit.waiting.insert(session, [request].into());
        let file = tempfile::NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt().with_writer(file.reopen().unwrap());
        tracing::subscriber::with_default(subscriber.finish(), || {
            audit.note_applied(&txn, false);
            then(&mut audit);
        });
        fs::read_to_string(file).unwrap()
    }

    #[test]
    fn a_write_applied_in_a_catch_up_is_a_success_only_once_confirmed() {
        assert_eq!(logged(|_| {}), "");
        assert!(logged(Audit::confirm).ends_with("znode=/a\tresult=success\n"));
        assert!(logged(Audit::doubt).ends_with("znode=/a\tresult=invoked\n"));
        assert!(logged(Audit::note_stopped).ends_with("znode=/a\tresult=invoked\n"));
    }
}
