//! Txns in ZooKeeper's encoding. A txn is encoded once, and those bytes are what the log keeps.

use bytes::Bytes;

use crate::id::{SessionId, Zxid};
use crate::path;
use crate::wire::codes::{Code, op};
use crate::wire::jute::{DecodeError, Decoded, Reader, Writer};
use crate::wire::records::{AclList, PathList};

/// ZooKeeper's current digest algorithm. Digests of any other version are not compared.
pub const DIGEST_VERSION: i32 = 2;
/// Starts the identities that may follow the digest.
pub const AUTHOR_MAGIC: [u8; 4] = *b"RKWH";
/// With its version.
const DIGEST_BYTES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Txn<'a> {
    pub header: TxnHeader,
    pub change: Change<'a>,
    /// The tree's digest once this txn has applied.
    pub digest: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TxnHeader {
    pub session: SessionId,
    /// The xid of the request that caused the txn.
    pub cxid: i32,
    pub zxid: Zxid,
    pub time: i64,
}

/// What a txn does. It holds results, not conditions, so applying it needs no checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    Create {
        path: &'a [u8],
        data: Option<&'a [u8]>,
        acl: AclList<'a>,
        kind: CreateKind,
        /// The parent's stored cversion afterwards.
        parent_cversion: i32,
    },
    /// `reaped` marks a container or TTL node that the server removed by itself.
    Delete {
        path: &'a [u8],
        reaped: bool,
    },
    SetData {
        path: &'a [u8],
        data: Option<&'a [u8]>,
        version: i32,
    },
    SetAcl {
        path: &'a [u8],
        acl: AclList<'a>,
        version: i32,
    },
    Check {
        path: &'a [u8],
        version: i32,
    },
    Multi(Multi<'a>),
    /// Sets `/zookeeper/config`.
    Reconfig {
        membership: &'a [u8],
    },
    CreateSession {
        timeout_ms: i32,
    },
    CloseSession {
        ephemerals: PathList<'a>,
    },
    Error(Code),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CreateKind {
    /// `with_stat` is create2, which differs only in its reply.
    Plain {
        ephemeral: bool,
        with_stat: bool,
    },
    Container,
    Ttl(i64),
}

/// The changes of a multi in their encoded form, which decoding has checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Multi<'a>(pub &'a [u8]);

impl<'a> Txn<'a> {
    /// The bytes before the type.
    const HEADER_BYTES: usize = 28;
    /// What a txn takes beyond its change's body.
    pub const OVERHEAD_BYTES: usize = Self::HEADER_BYTES + 4 + DIGEST_BYTES;

    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Decoded<Self> {
        let mut input = Reader::new(bytes);
        let header = TxnHeader::decode(&mut input)?;
        let change = Change::decode(input.int()?, &mut input)?;
        let digest = match input.rest() {
            [] => None,
            _ => (input.int()? == DIGEST_VERSION).then_some(input.u64()?),
        };
        Ok(Txn {
            header,
            change,
            digest,
        })
    }

    /// The encoded identities of the client that asked for a txn, if its bytes name them.
    pub fn author(bytes: &[u8]) -> Option<&[u8]> {
        let mut input = Reader::new(bytes.get(Self::HEADER_BYTES..)?);
        Change::decode(input.int().ok()?, &mut input).ok()?;
        input
            .rest()
            .get(DIGEST_BYTES..)?
            .strip_prefix(&AUTHOR_MAGIC)
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let TxnHeader {
            session,
            cxid,
            zxid,
            time,
        } = self.header;
        out.u64(session.0)
            .int(cxid)
            .u64(zxid.0)
            .long(time)
            .int(self.change.code());
        self.change.encode(out);
        if let Some(digest) = self.digest {
            out.int(DIGEST_VERSION).u64(digest);
        }
    }
}

impl TxnHeader {
    #[inline]
    pub fn decode(input: &mut Reader<'_>) -> Decoded<Self> {
        Ok(TxnHeader {
            session: SessionId(input.u64()?),
            cxid: input.int()?,
            zxid: Zxid(input.u64()?),
            time: input.long()?,
        })
    }
}

impl<'a> Change<'a> {
    /// If it is about one znode.
    pub fn path(&self) -> Option<&'a [u8]> {
        match *self {
            Change::Create { path, .. }
            | Change::Delete { path, .. }
            | Change::SetData { path, .. }
            | Change::SetAcl { path, .. }
            | Change::Check { path, .. } => Some(path),
            _ => None,
        }
    }

    #[inline]
    pub fn code(&self) -> i32 {
        match self {
            Change::Create { kind, .. } => match kind {
                CreateKind::Plain {
                    with_stat: false, ..
                } => op::CREATE,
                CreateKind::Plain {
                    with_stat: true, ..
                } => op::CREATE2,
                CreateKind::Container => op::CREATE_CONTAINER,
                CreateKind::Ttl(_) => op::CREATE_TTL,
            },
            Change::Delete { reaped: false, .. } => op::DELETE,
            Change::Delete { reaped: true, .. } => op::DELETE_CONTAINER,
            Change::SetData { .. } => op::SET_DATA,
            Change::SetAcl { .. } => op::SET_ACL,
            Change::Check { .. } => op::CHECK,
            Change::Multi(_) => op::MULTI,
            Change::Reconfig { .. } => op::RECONFIG,
            Change::CreateSession { .. } => op::CREATE_SESSION,
            Change::CloseSession { .. } => op::CLOSE_SESSION,
            Change::Error(_) => op::ERROR,
        }
    }

    #[inline]
    fn decode(code: i32, input: &mut Reader<'a>) -> Decoded<Self> {
        Ok(match code {
            op::CREATE | op::CREATE2 | op::CREATE_CONTAINER | op::CREATE_TTL => {
                let (path, data, acl) =
                    (input.bytes()?, input.nullable()?, AclList::decode(input)?);
                let ephemeral = matches!(code, op::CREATE | op::CREATE2) && input.bool()?;
                let parent_cversion = input.int()?;
                let kind = match code {
                    op::CREATE_CONTAINER => CreateKind::Container,
                    op::CREATE_TTL => CreateKind::Ttl(input.long()?),
                    _ => CreateKind::Plain {
                        ephemeral,
                        with_stat: code == op::CREATE2,
                    },
                };
                Change::Create {
                    path,
                    data,
                    acl,
                    kind,
                    parent_cversion,
                }
            }
            op::DELETE | op::DELETE_CONTAINER => Change::Delete {
                path: input.bytes()?,
                reaped: code == op::DELETE_CONTAINER,
            },
            op::SET_DATA => Change::SetData {
                path: input.bytes()?,
                data: input.nullable()?,
                version: input.int()?,
            },
            op::SET_ACL => Change::SetAcl {
                path: input.bytes()?,
                acl: AclList::decode(input)?,
                version: input.int()?,
            },
            op::CHECK => Change::Check {
                path: input.bytes()?,
                version: input.int()?,
            },
            op::MULTI => Change::Multi(Multi(input.list(Multi::decode_entry)?)),
            op::RECONFIG => {
                let (_path, membership, _version) = (input.bytes()?, input.bytes()?, input.int()?);
                Change::Reconfig { membership }
            }
            // A leader with closeSessionTxn.enabled=false, or before 3.6, lists nothing.
            op::CLOSE_SESSION if is_at_most_a_digest(input.rest()) => Change::CloseSession {
                ephemerals: PathList::EMPTY,
            },
            op::CREATE_SESSION => Change::CreateSession {
                timeout_ms: input.int()?,
            },
            op::CLOSE_SESSION => Change::CloseSession {
                ephemerals: PathList::decode(input)?,
            },
            op::ERROR => Change::Error(Code(input.int()?)),
            _ => return Err(DecodeError::Invalid("txn type")),
        })
    }

    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Change::Create {
                path,
                data,
                acl,
                kind,
                parent_cversion,
            } => {
                out.bytes(path).nullable(data).raw(acl.0);
                match kind {
                    CreateKind::Plain { ephemeral, .. } => out.bool(ephemeral).int(parent_cversion),
                    CreateKind::Container => out.int(parent_cversion),
                    CreateKind::Ttl(ttl) => out.int(parent_cversion).long(ttl),
                }
            }
            Change::Delete { path, .. } => out.bytes(path),
            Change::SetData {
                path,
                data,
                version,
            } => out.bytes(path).nullable(data).int(version),
            Change::SetAcl { path, acl, version } => out.bytes(path).raw(acl.0).int(version),
            Change::Check { path, version } => out.bytes(path).int(version),
            Change::Multi(Multi(list))
            | Change::CloseSession {
                ephemerals: PathList(list),
            } => out.raw(list),
            Change::Reconfig { membership } => out.bytes(path::CONFIG).bytes(membership).int(-1),
            Change::CreateSession { timeout_ms } => out.int(timeout_ms),
            Change::Error(code) => out.int(code.0),
        };
    }
}

/// Read as a list, a digest would be two paths, and no two fit in so few bytes.
fn is_at_most_a_digest(rest: &[u8]) -> bool {
    rest.is_empty()
        || (rest.len() == DIGEST_BYTES && rest.starts_with(&DIGEST_VERSION.to_be_bytes()))
}

impl<'a> Multi<'a> {
    /// Appends one change to a multi's list.
    pub fn encode_entry(change: &Change<'_>, out: &mut Vec<u8>) {
        out.int(change.code()).sized(|out| change.encode(out));
    }

    fn decode_entry(input: &mut Reader<'a>) -> Decoded<Change<'a>> {
        match (input.int()?, input.bytes()?) {
            (op::MULTI | op::RECONFIG | op::CREATE_SESSION | op::CLOSE_SESSION, _) => {
                Err(DecodeError::Invalid("txn type"))
            }
            (code, body) => Change::decode(code, &mut Reader::new(body)),
        }
    }

    pub fn changes(self) -> impl Iterator<Item = Change<'a>> {
        Reader::new(self.0).items(Self::decode_entry)
    }

    /// A failed multi changes nothing, whatever its other entries say.
    pub fn failed(self) -> bool {
        self.changes()
            .any(|change| matches!(change, Change::Error(_)))
    }
}

/// Consecutive txns, each preceded by its length: the unit that passes between roles.
#[derive(Clone, Debug, Default)]
pub struct Txns(pub Bytes);

/// The txns in bytes that this server framed itself, each with its zxid.
pub fn framed(bytes: &[u8]) -> impl Iterator<Item = (Zxid, &[u8])> {
    let mut input = Reader::new(bytes);
    std::iter::from_fn(move || {
        (!input.rest().is_empty()).then(|| {
            let txn = input.bytes().expect("our own framing");
            (
                TxnHeader::decode(&mut Reader::new(txn))
                    .expect("our own txn")
                    .zxid,
                txn,
            )
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn close_session(body: &[u8]) -> (Vec<Vec<u8>>, Option<u64>) {
        let mut bytes = vec![0; Txn::HEADER_BYTES];
        bytes.int(op::CLOSE_SESSION).raw(body);
        let txn = Txn::decode(&bytes).unwrap();
        let Change::CloseSession { ephemerals } = txn.change else {
            panic!("{txn:?}");
        };
        (ephemerals.iter().map(Vec::from).collect(), txn.digest)
    }

    #[test]
    fn a_close_session_may_have_a_digest_and_no_list() {
        for digest in [0, 0x9abc_def0, 0x4_2f61_6263, u64::MAX] {
            let body = Vec::new().int(DIGEST_VERSION).u64(digest).clone();
            assert_eq!(close_session(&body), (vec![], Some(digest)));
        }
        let as_long = Vec::new().count(1).bytes(b"/abc").clone();
        assert_eq!(close_session(&as_long), (vec![b"/abc".to_vec()], None));
    }
}
