//! A client's requests and their replies.

use std::borrow::Borrow;

use super::ClientError;
use crate::id::Zxid;
use crate::wire::codes::{Code, op};
use crate::wire::jute::{Decoded, Reader, Writer};
use crate::wire::records::{AclList, Stat};

pub const ANY_VERSION: i32 = -1;
const REPLY_HEADER_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Persistent,
    Ephemeral,
    Container,
    /// In ms.
    Ttl(i64),
}

#[derive(Clone, Copy)]
pub struct Create<'a, P = &'a str> {
    pub path: P,
    pub data: Option<&'a [u8]>,
    /// Encoded.
    pub acl: &'a [u8],
    pub kind: Kind,
    pub is_sequential: bool,
}

/// A number after a path is the version that the znode must have, and a `bool` sets a watch.
#[derive(Clone)]
pub enum Request<'a, P = &'a str> {
    Create(Create<'a, P>),
    Delete(P, i32),
    /// Keeper's, with the most znodes that it may delete.
    DeleteAll(P, u32),
    Set(P, Option<&'a [u8]>, i32),
    SetAcl(P, &'a [u8], i32),
    Check(P, i32),
    /// Keeper's, with the txn that must have made the znode.
    CheckCreated(P, Zxid),
    Multi(Vec<Request<'a, P>>),
    Exists(P, bool),
    Get(P, bool),
    GetAcl(P),
    /// ringkeeper's.
    Describe(P),
    /// With the parent's Stat, which `Names` leaves out.
    List(P, bool),
    Names(P, bool),
    /// Keeper's, with the most paths that it may give.
    ListAll(P, u32),
    CountBelow(P),
    Ephemerals(P),
    Watch {
        path: P,
        is_recursive: bool,
    },
    /// All of this connection's on the path.
    Unwatch(P),
    Sync(P),
    /// ringkeeper's.
    Word(&'a str),
    /// Each list has commas between.
    Reconfig {
        joining: Option<&'a str>,
        leaving: Option<&'a str>,
        members: Option<&'a str>,
        version: i64,
    },
    WhoAmI,
    Auth {
        scheme: &'a str,
        secret: &'a str,
    },
    Sasl(&'a [u8]),
    Ping,
    Close,
}

impl Request<'_> {
    /// For messages.
    pub fn subject(&self) -> &str {
        match self {
            Request::Multi(all) => all.first().map_or("/", Request::subject),
            Request::Reconfig { .. } => "/zookeeper/config",
            Request::Word(word) => word,
            _ => self.path().unwrap_or("/"),
        }
    }
}

impl<P: AsRef<[u8]> + Copy> Request<'_, P> {
    #[inline]
    fn path(&self) -> Option<P> {
        use Request::*;
        Some(match *self {
            Create(it) => it.path,
            Delete(path, _)
            | DeleteAll(path, _)
            | Set(path, ..)
            | SetAcl(path, ..)
            | Check(path, _)
            | CheckCreated(path, _) => path,
            Exists(path, _) | Get(path, _) | List(path, _) | Names(path, _) | ListAll(path, _) => {
                path
            }
            GetAcl(path) | Describe(path) | CountBelow(path) | Ephemerals(path) | Sync(path) => {
                path
            }
            Watch { path, .. } | Unwatch(path) => path,
            Multi(_)
            | Reconfig { .. }
            | WhoAmI
            | Word(_)
            | Auth { .. }
            | Sasl(_)
            | Ping
            | Close => return None,
        })
    }

    #[inline]
    pub fn encode(&self, xid: i32, chroot: &str, out: &mut Vec<u8>) {
        out.sized(|out| self.encode_body(chroot, out.int(xid).int(self.op())));
    }

    /// As a [`Request::Multi`] of them would be, with no list to allocate.
    #[inline]
    pub fn encode_multi(all: impl IntoIterator<Item = Self>, xid: i32, out: &mut Vec<u8>) {
        out.sized(|out| _ = Self::encode_each(all, "", out.int(xid).int(op::MULTI)));
    }

    #[inline]
    fn encode_each<'o>(
        all: impl IntoIterator<Item = impl Borrow<Self>>,
        chroot: &str,
        out: &'o mut Vec<u8>,
    ) -> &'o mut Vec<u8> {
        for request in all {
            let request: &Self = request.borrow();
            request.encode_body(chroot, out.int(request.op()).bool(false).int(-1));
        }
        out.int(-1).bool(true).int(-1)
    }

    #[inline]
    fn op(&self) -> i32 {
        match self {
            Request::Create(create) => match create.kind {
                Kind::Container => op::CREATE_CONTAINER,
                Kind::Ttl(_) => op::CREATE_TTL,
                Kind::Persistent | Kind::Ephemeral => op::CREATE,
            },
            Request::Delete(..) => op::DELETE,
            Request::DeleteAll(..) => op::REMOVE_RECURSIVE,
            Request::Check(..) => op::CHECK,
            Request::CheckCreated(..) => op::CHECK_STAT,
            Request::Describe(_) => op::DESCRIBE,
            Request::Names(..) => op::GET_CHILDREN,
            Request::ListAll(..) => op::LIST_RECURSIVE,
            Request::Word(_) => op::WORD,
            Request::Set(..) => op::SET_DATA,
            Request::SetAcl(..) => op::SET_ACL,
            Request::Multi(_) => op::MULTI,
            Request::Exists(..) => op::EXISTS,
            Request::Get(..) => op::GET_DATA,
            Request::GetAcl(_) => op::GET_ACL,
            Request::List(..) => op::GET_CHILDREN2,
            Request::CountBelow(_) => op::GET_ALL_CHILDREN_NUMBER,
            Request::Ephemerals(_) => op::GET_EPHEMERALS,
            Request::Watch { .. } => op::ADD_WATCH,
            Request::Unwatch(_) => op::REMOVE_WATCHES,
            Request::Sync(_) => op::SYNC,
            Request::Reconfig { .. } => op::RECONFIG,
            Request::WhoAmI => op::WHO_AM_I,
            Request::Auth { .. } => op::AUTH,
            Request::Sasl(_) => op::SASL,
            Request::Ping => op::PING,
            Request::Close => op::CLOSE_SESSION,
        }
    }

    fn encode_body(&self, chroot: &str, out: &mut Vec<u8>) {
        const ANY_WATCH: i32 = 3;
        use Request::*;
        if let Some(path) = self.path() {
            let path = Some(path.as_ref()).filter(|it| chroot.is_empty() || *it != b"/");
            out.sized(|out| _ = out.raw(chroot.as_bytes()).raw(path.unwrap_or_default()));
        }
        match self {
            Create(create) => {
                let sequential = i32::from(create.is_sequential);
                out.nullable(create.data).raw(create.acl);
                match create.kind {
                    Kind::Persistent => out.int(2 * sequential),
                    Kind::Ephemeral => out.int(1 + 2 * sequential),
                    Kind::Container => out.int(4),
                    Kind::Ttl(ms) => out.int(5 + sequential).long(ms),
                }
            }
            Delete(_, version) | Check(_, version) => out.int(*version),
            DeleteAll(_, limit) | ListAll(_, limit) => out.u32(*limit),
            // The rest of the Stat matches any.
            CheckCreated(_, czxid) => out.int(ANY_VERSION).u64(czxid.0).raw(&[0xff; 60]),
            Word(word) => out.raw(word.as_bytes()),
            Set(_, data, version) => out.nullable(*data).int(*version),
            SetAcl(_, acl, version) => out.raw(acl).int(*version),
            Multi(all) => Self::encode_each(all, chroot, out),
            Exists(_, watch) | Get(_, watch) | List(_, watch) | Names(_, watch) => out.bool(*watch),
            Watch { is_recursive, .. } => out.int((*is_recursive).into()),
            Unwatch(_) => out.int(ANY_WATCH),
            Reconfig {
                joining,
                leaving,
                members,
                version,
            } => {
                for list in [joining, leaving, members] {
                    out.nullable(list.map(str::as_bytes));
                }
                out.long(*version)
            }
            Auth { scheme, secret } => out.int(0).bytes(scheme.as_bytes()).bytes(secret.as_bytes()),
            Sasl(token) => out.bytes(token),
            GetAcl(_) | Describe(_) | CountBelow(_) | Ephemerals(_) | Sync(_) | WhoAmI | Ping
            | Close => out,
        };
    }
}

pub struct Reply {
    pub code: Code,
    /// The server's last txn.
    pub zxid: Zxid,
    frame: Vec<u8>,
}

impl Reply {
    /// With its xid.
    pub fn decode(frame: Vec<u8>) -> Decoded<(i32, Reply)> {
        let mut fields = Reader::new(&frame);
        let (xid, zxid, code) = (fields.int()?, Zxid(fields.u64()?), Code(fields.int()?));
        Ok((xid, Reply { code, zxid, frame }))
    }

    pub fn ok(self, path: &str) -> Result<Reply, ClientError> {
        let (path, code) = (|| path.into(), self.code);
        (code == Code::OK)
            .then_some(self)
            .ok_or_else(|| ClientError::Refused { path: path(), code })
    }

    pub fn fields(&self) -> Reader<'_> {
        Reader::new(&self.frame[REPLY_HEADER_BYTES..])
    }

    pub fn stat(&self) -> Decoded<Stat> {
        Stat::decode(&mut self.fields())
    }

    pub fn data(&self) -> Decoded<(Option<Vec<u8>>, Stat)> {
        let mut fields = self.fields();
        Ok((
            fields.nullable()?.map(Vec::from),
            Stat::decode(&mut fields)?,
        ))
    }

    /// Encoded. Only the reply to [`Request::Describe`] tells a container or a TTL znode.
    pub fn acl(&self) -> Decoded<(Vec<u8>, Stat, Kind)> {
        let mut fields = self.fields();
        let (acl, stat) = (AclList::decode(&mut fields)?, Stat::decode(&mut fields)?);
        let kind = match (fields.bool(), fields.long()) {
            (Ok(true), _) => Kind::Container,
            (_, Ok(ms @ 1..)) => Kind::Ttl(ms),
            _ => Kind::Persistent,
        };
        Ok((acl.0.into(), stat, kind))
    }

    /// Sorted.
    pub fn children(&self) -> Decoded<(Vec<String>, Stat)> {
        let mut fields = self.fields();
        Ok((texts(&mut fields)?, Stat::decode(&mut fields)?))
    }

    pub fn multi_code(&self) -> Decoded<Code> {
        match self.code {
            Code::OK => multi_code(self.fields()),
            code => Ok(code),
        }
    }
}

/// A multi that failed has no error in its header. Its cause is the first one among its results.
pub fn multi_code(mut results: Reader<'_>) -> Decoded<Code> {
    while let (op::ERROR, false, _) = (results.int()?, results.bool()?, results.int()?) {
        match Code(results.int()?) {
            Code::OK => {}
            cause => return Ok(cause),
        }
    }
    Ok(Code::OK)
}

/// A list of them, sorted.
pub fn texts(fields: &mut Reader<'_>) -> Decoded<Vec<String>> {
    let list = Reader::new(fields.list(Reader::bytes)?).items(Reader::bytes);
    let mut texts = Vec::from_iter(list.map(|it| String::from_utf8_lossy(it).into_owned()));
    texts.sort_unstable();
    Ok(texts)
}
