//! Every request, including ones that no client library would send.

use base64::prelude::{BASE64_STANDARD, Engine};
use sha1::{Digest, Sha1};

use super::{Blob, Writer, flag, op, perm};

#[derive(Clone, Debug)]
pub enum Request {
    Create(Create),
    Delete {
        path: Blob,
        version: i32,
    },
    SetData {
        path: Blob,
        data: Blob,
        version: i32,
    },
    SetAcl {
        path: Blob,
        acl: Option<Vec<Acl>>,
        version: i32,
    },
    Check {
        path: Blob,
        version: i32,
    },
    /// exists, getData, getChildren or getChildren2.
    Read {
        op: i32,
        path: Blob,
        watch: bool,
    },
    /// getACL, sync, getEphemerals or getAllChildrenNumber.
    Path {
        op: i32,
        path: Blob,
    },
    /// addWatch with a mode, or checkWatches or removeWatches with a kind.
    Watch {
        op: i32,
        path: Blob,
        kind: i32,
    },
    /// Data, exist and child paths; for setWatches2, persistent and recursive ones too.
    SetWatches {
        relative_zxid: i64,
        lists: Vec<Option<Vec<Blob>>>,
    },
    /// multi or multiRead.
    Multi {
        op: i32,
        requests: Vec<Request>,
    },
    Auth {
        scheme: Blob,
        credentials: Blob,
    },
    Sasl {
        token: Blob,
    },
    Reconfig {
        joining: Blob,
        leaving: Blob,
        members: Blob,
        from_config: i64,
    },
    /// ping, whoAmI or closeSession.
    Bare(i32),
    Raw {
        op: i32,
        body: Vec<u8>,
    },
}

#[derive(Clone, Debug)]
pub struct Create {
    pub op: i32,
    pub path: Blob,
    pub data: Blob,
    pub acl: Option<Vec<Acl>>,
    pub flags: i32,
    /// Sent only by createTTL.
    pub ttl_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Acl {
    pub perms: i32,
    pub scheme: Blob,
    pub id: Blob,
}

impl Request {
    /// An open node, made with the opcode that a client would pick for `flags`.
    pub fn create(path: &str, data: impl Into<Blob>, flags: i32) -> Request {
        Request::Create(Create::new(path, data, flags))
    }

    pub fn create_with_acl(path: &str, acl: Acl) -> Request {
        Request::Create(Create {
            acl: Some(vec![acl]),
            ..Create::new(path, "", flag::PERSISTENT)
        })
    }

    pub fn create_with_ttl(path: &str, ttl_ms: i64) -> Request {
        Request::Create(Create {
            ttl_ms,
            ..Create::new(path, "", flag::TTL)
        })
    }

    pub fn delete(path: &str) -> Request {
        Request::Delete {
            path: path.into(),
            version: -1,
        }
    }

    pub fn set_data(path: &str, data: impl Into<Blob>) -> Request {
        Request::SetData {
            path: path.into(),
            data: data.into(),
            version: -1,
        }
    }

    pub fn read(op: i32, path: &str) -> Request {
        Request::Read {
            op,
            path: path.into(),
            watch: false,
        }
    }

    pub fn read_and_watch(op: i32, path: &str) -> Request {
        Request::Read {
            op,
            path: path.into(),
            watch: true,
        }
    }

    pub fn sync() -> Request {
        Request::Path {
            op: op::SYNC,
            path: "/".into(),
        }
    }

    pub fn digest_auth(credentials: &str) -> Request {
        Request::Auth {
            scheme: "digest".into(),
            credentials: credentials.into(),
        }
    }

    pub fn op(&self) -> i32 {
        match self {
            Request::Create(Create { op, .. })
            | Request::Read { op, .. }
            | Request::Path { op, .. }
            | Request::Watch { op, .. }
            | Request::Multi { op, .. }
            | Request::Raw { op, .. }
            | Request::Bare(op) => *op,
            Request::Delete { .. } => op::DELETE,
            Request::SetData { .. } => op::SET_DATA,
            Request::SetAcl { .. } => op::SET_ACL,
            Request::Check { .. } => op::CHECK,
            Request::SetWatches { lists, .. } if lists.len() == 3 => op::SET_WATCHES,
            Request::SetWatches { .. } => op::SET_WATCHES2,
            Request::Auth { .. } => op::AUTH,
            Request::Sasl { .. } => op::SASL,
            Request::Reconfig { .. } => op::RECONFIG,
        }
    }

    /// What follows the xid and the opcode.
    pub fn body(&self) -> Vec<u8> {
        let mut out = Writer::default();
        self.write_body(&mut out);
        out.0
    }

    pub(super) fn write_body<'a>(&self, out: &'a mut Writer) -> &'a mut Writer {
        match self {
            Request::Create(create) => create.write(out),
            Request::Delete { path, version } | Request::Check { path, version } => {
                out.blob(path).int(*version)
            }
            Request::SetData {
                path,
                data,
                version,
            } => out.blob(path).blob(data).int(*version),
            Request::SetAcl { path, acl, version } => {
                out.blob(path).list(acl.as_deref(), write_acl).int(*version)
            }
            Request::Read { path, watch, .. } => out.blob(path).bool(*watch),
            Request::Path { path, .. } => out.blob(path),
            Request::Watch { path, kind, .. } => out.blob(path).int(*kind),
            Request::SetWatches {
                relative_zxid,
                lists,
            } => {
                out.long(*relative_zxid);
                for paths in lists {
                    out.list(paths.as_deref(), |out, path| {
                        out.blob(path);
                    });
                }
                out
            }
            Request::Multi { requests, .. } => {
                for request in requests {
                    request.write_body(out.int(request.op()).bool(false).int(-1));
                }
                out.int(-1).bool(true).int(-1)
            }
            Request::Auth {
                scheme,
                credentials,
            } => out.int(0).blob(scheme).blob(credentials),
            Request::Sasl { token } => out.blob(token),
            Request::Reconfig {
                joining,
                leaving,
                members,
                from_config,
            } => out
                .blob(joining)
                .blob(leaving)
                .blob(members)
                .long(*from_config),
            Request::Bare(_) => out,
            Request::Raw { body, .. } => out.raw(body),
        }
    }
}

impl Create {
    pub fn new(path: &str, data: impl Into<Blob>, flags: i32) -> Create {
        let op = match flags {
            flag::CONTAINER => op::CREATE_CONTAINER,
            flag::TTL | flag::TTL_SEQUENTIAL => op::CREATE_TTL,
            _ => op::CREATE,
        };
        Create {
            op,
            path: path.into(),
            data: data.into(),
            acl: Some(vec![Acl::open()]),
            flags,
            ttl_ms: -1,
        }
    }

    fn write<'a>(&self, out: &'a mut Writer) -> &'a mut Writer {
        out.blob(&self.path).blob(&self.data);
        out.list(self.acl.as_deref(), write_acl).int(self.flags);
        if self.op == op::CREATE_TTL {
            out.long(self.ttl_ms);
        }
        out
    }
}

impl Acl {
    pub fn new(perms: i32, scheme: &str, id: &str) -> Acl {
        Acl {
            perms,
            scheme: scheme.into(),
            id: id.into(),
        }
    }

    pub fn open() -> Acl {
        Acl::new(perm::ALL, "world", "anyone")
    }
}

fn write_acl(out: &mut Writer, acl: &Acl) {
    out.int(acl.perms).blob(&acl.scheme).blob(&acl.id);
}

/// The ACL id that `user:password` authenticates as.
pub fn digest_id(credentials: &str) -> String {
    let user = credentials.split(':').next().unwrap();
    format!(
        "{user}:{}",
        BASE64_STANDARD.encode(Sha1::digest(credentials))
    )
}
