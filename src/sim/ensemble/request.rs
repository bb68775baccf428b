//! What clients ask, and its bytes.

use crate::id::Zxid;
use crate::txn::Change;
use crate::wire::codes::op;
use crate::wire::jute::Writer;
use crate::wire::keeper::FLAGS_PATH;
use crate::wire::records::AclList;

/// Few, so that clients contend.
pub const PATHS: [&str; 5] = ["/a", "/b", "/c", "/d", "/e"];

/// A place in [`PATHS`].
pub type Key = usize;

/// No two writes have the same mark, so a read shows which one it saw.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value {
    pub mark: u64,
    pub padding: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Edit {
    Create { value: Value, ephemeral: bool },
    Set { value: Value, version: i32 },
    Delete { version: i32 },
    Keeper(KeeperEdit),
}

#[derive(Clone, Copy, Debug)]
pub enum KeeperEdit {
    CreateIfAbsent {
        value: Value,
        ephemeral: bool,
    },
    TryDelete {
        version: i32,
    },
    DeleteAll,
    CheckAbsent,
    /// Of a Stat, only the version is given.
    CheckStat {
        version: i32,
    },
}

#[derive(Clone, Debug)]
pub enum Request {
    /// Several make a multi.
    Edit(Vec<(Key, Edit)>),
    /// Joining, leaving, or the whole new list.
    Reconfig([Option<String>; 3]),
    Close,
    Get {
        key: Key,
        watch: bool,
    },
    /// Of the root.
    GetChildren {
        watch: bool,
    },
    /// Keeper's, as the first request of a connection.
    GetFlags,
    /// Of the root, with their data.
    ListWithData,
    ListAll,
    AddWatch(Scope),
    SetWatches(Zxid, WatchLists),
    Sync,
    Ping,
}

/// What a persistent watch is set on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    One(Key),
    /// It is recursive, on the root.
    All,
}

#[derive(Clone, Debug)]
pub struct WatchLists {
    pub data: Vec<Key>,
    pub children: bool,
    pub persistent: Vec<Scope>,
}

impl Scope {
    pub fn covers(self, key: Key) -> bool {
        self == Scope::All || self == Scope::One(key)
    }
}

impl WatchLists {
    fn encode(&self, out: &mut Vec<u8>) {
        let root_if = |is_watched: bool| Vec::from_iter(is_watched.then_some("/"));
        let ones = (0..PATHS.len()).filter(|&key| self.persistent.contains(&Scope::One(key)));
        for paths in [
            Vec::from_iter(self.data.iter().map(|&key| PATHS[key])),
            Vec::new(),
            root_if(self.children),
            Vec::from_iter(ones.map(|key| PATHS[key])),
            root_if(self.persistent.contains(&Scope::All)),
        ] {
            out.count(paths.len());
            paths.iter().for_each(|path| _ = out.bytes(path.as_bytes()));
        }
    }
}

impl Value {
    pub fn bytes(self) -> Vec<u8> {
        let mut bytes = self.mark.to_be_bytes().to_vec();
        bytes.resize(bytes.len() + self.padding, self.mark as u8);
        bytes
    }
}

impl Edit {
    fn code(self) -> i32 {
        match self {
            Edit::Create { .. } => op::CREATE,
            Edit::Set { .. } => op::SET_DATA,
            Edit::Delete { .. } => op::DELETE,
            Edit::Keeper(KeeperEdit::CreateIfAbsent { .. }) => op::CREATE_IF_NOT_EXISTS,
            Edit::Keeper(KeeperEdit::TryDelete { .. }) => op::TRY_REMOVE,
            Edit::Keeper(KeeperEdit::DeleteAll) => op::REMOVE_RECURSIVE,
            Edit::Keeper(KeeperEdit::CheckAbsent) => op::CHECK_NOT_EXISTS,
            Edit::Keeper(KeeperEdit::CheckStat { .. }) => op::CHECK_STAT,
        }
    }

    /// The plain edit that it comes to, if it changes anything.
    pub fn plain(self) -> Option<Edit> {
        Some(match self {
            Edit::Keeper(KeeperEdit::CreateIfAbsent { value, ephemeral }) => {
                Edit::Create { value, ephemeral }
            }
            Edit::Keeper(KeeperEdit::TryDelete { version }) => Edit::Delete { version },
            Edit::Keeper(KeeperEdit::DeleteAll) => Edit::Delete { version: -1 },
            Edit::Keeper(_) => return None,
            plain => plain,
        })
    }

    fn encode(self, key: Key, out: &mut Vec<u8>) {
        out.bytes(PATHS[key].as_bytes());
        match self {
            Edit::Keeper(KeeperEdit::DeleteAll) => out.u32(1),
            Edit::Keeper(KeeperEdit::CheckAbsent) => out.int(-1),
            Edit::Keeper(KeeperEdit::CheckStat { version }) => {
                out.int(-1).raw(&[0xff; 32]).int(version).raw(&[0xff; 32])
            }
            Edit::Create { value, ephemeral }
            | Edit::Keeper(KeeperEdit::CreateIfAbsent { value, ephemeral }) => {
                out.bytes(&value.bytes()).raw(AclList::OPEN.0);
                out.int(ephemeral.into())
            }
            Edit::Set { value, version } => out.bytes(&value.bytes()).int(version),
            Edit::Delete { version } | Edit::Keeper(KeeperEdit::TryDelete { version }) => {
                out.int(version)
            }
        };
    }
}

impl Request {
    pub fn is_write(&self) -> bool {
        matches!(
            self,
            Request::Edit(_) | Request::Reconfig(_) | Request::Close
        )
    }

    /// Whether a txn can be this write's. An error says too little to tell.
    pub fn may_become(&self, change: Change<'_>) -> bool {
        let is_made_by = |change: Change<'_>, &(key, edit): &(Key, Edit)| {
            let (path, data, value) = match (change, edit.plain().unwrap_or(edit)) {
                (Change::Check { path, .. }, _) if matches!(edit, Edit::Keeper(_)) => {
                    (path, None, None)
                }
                (Change::Create { path, data, .. }, Edit::Create { value, .. })
                | (Change::SetData { path, data, .. }, Edit::Set { value, .. }) => {
                    (path, data, Some(value.bytes()))
                }
                (Change::Delete { path, .. }, Edit::Delete { .. }) => (path, None, None),
                _ => return matches!(change, Change::Error(_)),
            };
            path == PATHS[key].as_bytes() && data == value.as_deref()
        };
        match (self, change) {
            (_, Change::Error(_))
            | (Request::Close, Change::CloseSession { .. })
            | (Request::Reconfig(_), Change::Reconfig { .. }) => true,
            (Request::Edit(edits), Change::Multi(multi)) => {
                multi.changes().count() == edits.len()
                    && multi
                        .changes()
                        .zip(edits)
                        .all(|(it, edit)| is_made_by(it, edit))
            }
            (Request::Edit(edits), _) => edits.len() == 1 && is_made_by(change, &edits[0]),
            _ => false,
        }
    }

    /// All that follows the xid.
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Request::Edit(edits) if edits.len() == 1 => {
                let (key, edit) = edits[0];
                edit.encode(key, out.int(edit.code()));
            }
            Request::Edit(edits) => {
                out.int(op::MULTI);
                for &(key, edit) in edits {
                    edit.encode(key, out.int(edit.code()).bool(false).int(-1));
                }
                out.int(-1).bool(true).int(-1);
            }
            Request::Reconfig(lists) => {
                out.int(op::RECONFIG);
                for list in lists {
                    out.nullable(list.as_deref().map(str::as_bytes));
                }
                out.long(-1);
            }
            Request::Close => _ = out.int(op::CLOSE_SESSION),
            Request::Get { key, watch } => {
                out.int(op::GET_DATA).bytes(PATHS[*key].as_bytes());
                out.bool(*watch);
            }
            Request::GetChildren { watch } => {
                _ = out.int(op::GET_CHILDREN).bytes(b"/").bool(*watch)
            }
            Request::GetFlags => {
                _ = out
                    .int(op::GET_DATA)
                    .bytes(FLAGS_PATH.as_bytes())
                    .bool(false)
            }
            Request::ListWithData => {
                _ = out
                    .int(op::LIST_WITH_STATS_AND_DATA)
                    .bytes(b"/")
                    .raw(&[0, 0, 0, 1])
            }
            Request::ListAll => _ = out.int(op::LIST_RECURSIVE).bytes(b"/").u32(100),
            Request::AddWatch(Scope::One(key)) => {
                _ = out.int(op::ADD_WATCH).bytes(PATHS[*key].as_bytes()).int(0)
            }
            Request::AddWatch(Scope::All) => _ = out.int(op::ADD_WATCH).bytes(b"/").int(1),
            Request::SetWatches(seen, lists) => lists.encode(out.int(op::SET_WATCHES2).u64(seen.0)),
            Request::Sync => _ = out.int(op::SYNC).bytes(b"/"),
            Request::Ping => _ = out.int(op::PING),
        }
    }
}
