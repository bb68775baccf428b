//! Client requests.
//!
//! What fails here is answered with `MARSHALLING` and takes no zxid. ZooKeeper stumbles on a
//! write's null path only after it has taken one, so writes keep that null for prepare to refuse.

use super::codes::op;
use super::jute::{DecodeError, Decoded, Reader};
use super::keeper::{self, KeeperRead, KeeperWrite};
use super::records::{AclList, PathList};

pub struct Header {
    pub xid: i32,
    pub op: i32,
}

impl Header {
    pub const BYTES: usize = 8;

    #[inline]
    pub fn decode(frame: &[u8]) -> Decoded<(Header, &[u8])> {
        let mut input = Reader::new(frame);
        Ok((
            Header {
                xid: input.int()?,
                op: input.int()?,
            },
            input.rest(),
        ))
    }
}

/// How an opcode travels through the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Read,
    Write,
    Sync,
    Auth,
    /// A four-letter word in a session.
    Word,
    /// Unknown, or not for clients to send.
    Refused,
}

impl Route {
    #[inline]
    pub fn of(code: i32) -> Route {
        use op::*;
        match code {
            CREATE | CREATE2 | CREATE_CONTAINER | CREATE_TTL | DELETE | SET_DATA | SET_ACL
            | MULTI | RECONFIG | CLOSE_SESSION => Route::Write,
            EXISTS
            | GET_DATA
            | GET_ACL
            | GET_CHILDREN
            | GET_CHILDREN2
            | PING
            | CHECK_WATCHES
            | REMOVE_WATCHES
            | MULTI_READ
            | SET_WATCHES
            | SET_WATCHES2
            | GET_EPHEMERALS
            | GET_ALL_CHILDREN_NUMBER
            | ADD_WATCH
            | WHO_AM_I => Route::Read,
            SYNC => Route::Sync,
            AUTH | SASL => Route::Auth,
            _ => Route::Refused,
        }
    }
}

type Nullable<'a> = Option<&'a [u8]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write<'a> {
    Create(Create<'a>),
    Delete {
        path: Nullable<'a>,
        version: i32,
    },
    SetData {
        path: Nullable<'a>,
        data: Nullable<'a>,
        version: i32,
    },
    SetAcl {
        path: Nullable<'a>,
        acl: AclList<'a>,
        version: i32,
    },
    Check {
        path: Nullable<'a>,
        version: i32,
    },
    Keeper(KeeperWrite<'a>),
}

/// A request that takes a zxid, even if it fails.
#[derive(Debug, PartialEq, Eq)]
pub enum Update<'a> {
    One(Write<'a>),
    Multi(Vec<Write<'a>>),
    Malformed,
    Reconfig(Reconfig<'a>),
    CloseSession,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Reconfig<'a> {
    pub joining: Nullable<'a>,
    pub leaving: Nullable<'a>,
    /// A whole new membership, in place of the two lists above.
    pub members: Nullable<'a>,
    /// The membership that the client means to change, or -1 for any.
    pub version: i64,
}

impl<'a> Update<'a> {
    #[inline]
    pub fn decode(code: i32, body: &'a [u8]) -> Decoded<Self> {
        let input = &mut Reader::new(body);
        match code {
            op::MULTI => match decode_multi(body, Write::decode_in_multi) {
                Ok(writes) if writes.iter().all(|write| write.path().is_some()) => {
                    Ok(Update::Multi(writes))
                }
                Err(NULL_ACL) => Err(NULL_ACL),
                _ if first_write(input) == Err(NULL_ACL) => Err(NULL_ACL),
                _ => Ok(Update::Malformed),
            },
            op::RECONFIG => Ok(Update::Reconfig(Reconfig {
                joining: input.nullable()?,
                leaving: input.nullable()?,
                members: input.nullable()?,
                version: input.long()?,
            })),
            op::CLOSE_SESSION => Ok(Update::CloseSession),
            op::KEEPER_MULTI => {
                let writes = keeper::decode_multi(body)?.into_iter();
                Ok(Update::Multi(writes.map(|(_, write)| write).collect()))
            }
            op::CREATE_IF_NOT_EXISTS | op::REMOVE_RECURSIVE | op::TRY_REMOVE => {
                KeeperWrite::decode(code, input).map(Update::One)
            }
            _ => Write::decode(code, input).map(Update::One),
        }
    }

    /// Whether it can only make the tree smaller.
    pub fn only_removes(&self) -> bool {
        let removes = |write: &Write<'_>| match write {
            Write::Keeper(write) => !matches!(write, KeeperWrite::CreateIfAbsent(_)),
            _ => matches!(write, Write::Delete { .. } | Write::Check { .. }),
        };
        match self {
            Update::One(write) => removes(write),
            Update::Multi(writes) => writes.iter().all(removes),
            Update::CloseSession => true,
            Update::Malformed | Update::Reconfig(_) => false,
        }
    }

    pub fn creates_ephemeral(&self) -> bool {
        let writes = match self {
            Update::One(write) => std::slice::from_ref(write),
            Update::Multi(writes) => writes,
            _ => &[],
        };
        let is_ephemeral = |flags| CreateMode::from_flags(flags).is_some_and(|mode| mode.ephemeral);
        writes.iter().any(|write| match write {
            Write::Create(create) | Write::Keeper(KeeperWrite::CreateIfAbsent(create)) => {
                is_ephemeral(create.flags)
            }
            _ => false,
        })
    }

    /// The opcode of each create in a multi.
    pub fn multi_create_ops(&self) -> Vec<i32> {
        let Update::Multi(writes) = self else {
            return Vec::new();
        };
        writes
            .iter()
            .filter_map(|write| {
                if let Write::Create(create) = write {
                    Some(create.op)
                } else {
                    None
                }
            })
            .collect()
    }
}

/// The one fault for which ZooKeeper spends no zxid on a multi.
const NULL_ACL: DecodeError = DecodeError::Invalid("ACL");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Create<'a> {
    /// Which of the four create opcodes. It, not `flags`, decides the kind of node.
    pub op: i32,
    pub path: Nullable<'a>,
    pub data: Nullable<'a>,
    pub acl: AclList<'a>,
    pub flags: i32,
    /// -1 except in `CREATE_TTL`.
    pub ttl: i64,
}

/// What a create's flags ask for.
#[derive(Clone, Copy, Debug, Default)]
pub struct CreateMode {
    pub ephemeral: bool,
    pub sequential: bool,
    pub container: bool,
    pub ttl: bool,
}

impl CreateMode {
    pub fn from_flags(flags: i32) -> Option<CreateMode> {
        (0..=6).contains(&flags).then_some(CreateMode {
            ephemeral: matches!(flags, 1 | 3),
            sequential: matches!(flags, 2 | 3 | 6),
            container: flags == 4,
            ttl: matches!(flags, 5 | 6),
        })
    }
}

impl<'a> Write<'a> {
    #[inline]
    fn decode(code: i32, input: &mut Reader<'a>) -> Decoded<Self> {
        Ok(match code {
            op::CREATE | op::CREATE2 | op::CREATE_CONTAINER | op::CREATE_TTL => {
                Write::Create(Create {
                    op: code,
                    path: input.nullable()?,
                    data: input.nullable()?,
                    acl: AclList::decode(input)?,
                    flags: input.int()?,
                    ttl: if code == op::CREATE_TTL {
                        input.long()?
                    } else {
                        -1
                    },
                })
            }
            op::DELETE => Write::Delete {
                path: input.nullable()?,
                version: input.int()?,
            },
            op::SET_DATA => Write::SetData {
                path: input.nullable()?,
                data: input.nullable()?,
                version: input.int()?,
            },
            op::SET_ACL => Write::SetAcl {
                path: input.nullable()?,
                acl: AclList::decode(input)?,
                version: input.int()?,
            },
            op::CHECK => Write::Check {
                path: input.nullable()?,
                version: input.int()?,
            },
            _ => return Err(DecodeError::Invalid("opcode")),
        })
    }

    pub(super) fn decode_in_multi(code: i32, input: &mut Reader<'a>) -> Decoded<Self> {
        match Write::decode(code, input)? {
            Write::Create(create) => create.inside_multi().map(Write::Create),
            Write::SetAcl { .. } => Err(DecodeError::Invalid("opcode")),
            write => Ok(write),
        }
    }

    pub fn path(&self) -> Nullable<'a> {
        match *self {
            Write::Create(Create { path, .. })
            | Write::Delete { path, .. }
            | Write::SetData { path, .. }
            | Write::SetAcl { path, .. }
            | Write::Check { path, .. } => path,
            Write::Keeper(write) => write.path(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read<'a> {
    Exists {
        path: &'a [u8],
        watch: bool,
    },
    GetData {
        path: &'a [u8],
        watch: bool,
    },
    GetChildren {
        path: &'a [u8],
        watch: bool,
        with_stat: bool,
    },
    GetAcl {
        path: &'a [u8],
    },
    CountDescendants {
        path: &'a [u8],
    },
    GetEphemerals {
        prefix: Nullable<'a>,
    },
    /// Still encoded; see [`decode_multi_read`].
    Multi(&'a [u8]),
    Sync {
        path: Nullable<'a>,
    },
    Ping,
    WhoAmI,
    AddWatch {
        path: Nullable<'a>,
        mode: i32,
    },
    CheckWatches {
        path: Nullable<'a>,
        kind: i32,
        remove: bool,
    },
    SetWatches(SetWatches<'a>),
    Keeper(KeeperRead<'a>),
}

/// The watches that a client held on its last connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SetWatches<'a> {
    pub last_zxid_seen: i64,
    pub data: PathList<'a>,
    pub exist: PathList<'a>,
    pub child: PathList<'a>,
    pub persistent: PathList<'a>,
    pub recursive: PathList<'a>,
}

impl<'a> Read<'a> {
    #[inline]
    pub fn decode(code: i32, input: &mut Reader<'a>) -> Decoded<Self> {
        Ok(match code {
            op::EXISTS => Read::Exists {
                path: input.bytes()?,
                watch: input.bool()?,
            },
            op::GET_DATA => Read::GetData {
                path: input.bytes()?,
                watch: input.bool()?,
            },
            op::GET_CHILDREN | op::GET_CHILDREN2 => Read::GetChildren {
                path: input.bytes()?,
                watch: input.bool()?,
                with_stat: code == op::GET_CHILDREN2,
            },
            op::GET_ACL => Read::GetAcl {
                path: input.bytes()?,
            },
            op::GET_ALL_CHILDREN_NUMBER => Read::CountDescendants {
                path: input.bytes()?,
            },
            op::GET_EPHEMERALS => Read::GetEphemerals {
                prefix: input.nullable()?,
            },
            op::MULTI_READ => Read::Multi(input.rest()),
            op::SYNC => Read::Sync {
                path: input.nullable()?,
            },
            op::PING => Read::Ping,
            op::WHO_AM_I => Read::WhoAmI,
            op::ADD_WATCH => Read::AddWatch {
                path: input.nullable()?,
                mode: input.int()?,
            },
            op::CHECK_WATCHES | op::REMOVE_WATCHES => Read::CheckWatches {
                path: input.nullable()?,
                kind: input.int()?,
                remove: code == op::REMOVE_WATCHES,
            },
            op::SET_WATCHES | op::SET_WATCHES2 => {
                let newer = |input: &mut Reader<'a>| match code {
                    op::SET_WATCHES2 => PathList::decode(input),
                    _ => Ok(PathList::EMPTY),
                };
                Read::SetWatches(SetWatches {
                    last_zxid_seen: input.long()?,
                    data: PathList::decode(input)?,
                    exist: PathList::decode(input)?,
                    child: PathList::decode(input)?,
                    persistent: newer(input)?,
                    recursive: newer(input)?,
                })
            }
            _ => return Err(DecodeError::Invalid("opcode")),
        })
    }
}

/// The operations of a multi, each decoded by `operation` from its opcode.
pub(super) fn decode_multi<'a, T>(
    body: &'a [u8],
    operation: impl Fn(i32, &mut Reader<'a>) -> Decoded<T>,
) -> Decoded<Vec<T>> {
    let mut input = Reader::new(body);
    let mut operations = Vec::new();
    loop {
        let (code, done, _error) = (input.int()?, input.bool()?, input.int()?);
        if done {
            return Ok(operations);
        }
        operations.push(operation(code, &mut input)?);
    }
}

/// ZooKeeper reads a multi's first write before it notices that reads came before it.
fn first_write<'a>(input: &mut Reader<'a>) -> Decoded<Write<'a>> {
    loop {
        match (input.int()?, input.bool()?, input.int()?) {
            (_, true, _) => return Err(DecodeError::Invalid("opcode")),
            (op::GET_DATA | op::GET_CHILDREN, ..) => _ = (input.nullable()?, input.bool()?),
            (code, ..) => return Write::decode_in_multi(code, input),
        }
    }
}

/// Each with its opcode.
pub fn decode_multi_read(body: &[u8]) -> Decoded<Vec<(i32, Read<'_>)>> {
    decode_multi(body, |code, input| {
        let (path, _watch, watch) = (input.bytes()?, input.bool()?, false);
        let read = match code {
            op::GET_DATA => Read::GetData { path, watch },
            op::GET_CHILDREN => Read::GetChildren {
                path,
                watch,
                with_stat: false,
            },
            _ => return Err(DecodeError::Invalid("opcode")),
        };
        Ok((code, read))
    })
}

impl Create<'_> {
    /// Inside a multi it is the flags that win over the opcode.
    fn inside_multi(self) -> Decoded<Self> {
        let mode = CreateMode::from_flags(self.flags);
        let has_ttl = self.op == op::CREATE_TTL;
        if !has_ttl && mode.is_some() && self.acl == AclList::NULL {
            return Err(NULL_ACL);
        }
        if !has_ttl && mode.is_none_or(|mode| mode.ttl) {
            return Err(DecodeError::Invalid("create mode"));
        }
        let (op, ttl) = match mode.unwrap_or_default() {
            CreateMode { ttl: true, .. } => (op::CREATE_TTL, self.ttl),
            CreateMode {
                container: true, ..
            } => (op::CREATE_CONTAINER, -1),
            _ if has_ttl => (op::CREATE, -1),
            _ => (self.op, -1),
        };
        Ok(Create { op, ttl, ..self })
    }
}

pub enum Auth<'a> {
    Add {
        scheme: Nullable<'a>,
        secret: Nullable<'a>,
    },
    Sasl {
        token: Nullable<'a>,
    },
}

impl<'a> Auth<'a> {
    pub fn decode(code: i32, body: &'a [u8]) -> Decoded<Self> {
        let mut input = Reader::new(body);
        if code == op::SASL {
            return input.nullable().map(|token| Auth::Sasl { token });
        }
        let _unused_type = input.int()?;
        Ok(Auth::Add {
            scheme: input.nullable()?,
            secret: input.nullable()?,
        })
    }
}

/// The first path in a request's body. It is only of operations that are known to start with one, since
/// other bodies may hold secrets.
#[inline]
pub fn first_path(code: i32, body: &[u8]) -> Option<&[u8]> {
    use op::*;
    /// A multi's first operation follows its type, a flag and an error.
    const MULTI_HEADER_BYTES: usize = 9;
    let body = match code {
        MULTI | MULTI_READ => body.get(MULTI_HEADER_BYTES..)?,
        CREATE
        | CREATE2
        | CREATE_CONTAINER
        | CREATE_TTL
        | DELETE
        | SET_DATA
        | SET_ACL
        | EXISTS
        | GET_DATA
        | GET_ACL
        | GET_CHILDREN
        | GET_CHILDREN2
        | CHECK_WATCHES
        | REMOVE_WATCHES
        | GET_ALL_CHILDREN_NUMBER
        | ADD_WATCH
        | CHECK
        | FILTERED_LIST..=LIST_RECURSIVE
        | SYNC => body,
        _ => return None,
    };
    Reader::new(body).bytes().ok()
}
