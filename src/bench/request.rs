//! The few requests that the load generator sends.

use super::args::Auth;
use crate::client::request::{self, ANY_VERSION, Create, Kind};
use crate::wire::records::AclList;

type Sent<'a> = request::Request<'a, &'a [u8]>;

#[derive(Clone, Copy, Debug)]
pub enum Request<'a> {
    Create(NewNode<'a>),
    Set {
        path: &'a [u8],
        value: &'a [u8],
    },
    Get {
        path: &'a [u8],
        watch: bool,
    },
    Exists {
        path: &'a [u8],
        watch: bool,
    },
    List {
        path: &'a [u8],
        watch: bool,
    },
    /// Sets each of `paths`, which lie end to end and are `path_bytes` long.
    Multi {
        paths: &'a [u8],
        path_bytes: usize,
        value: &'a [u8],
    },
    /// A multi of these operations, in this order.
    Transaction {
        check: &'a [u8],
        create: NewNode<'a>,
        set: (&'a [u8], &'a [u8]),
        delete: Option<&'a [u8]>,
    },
    Delete {
        path: &'a [u8],
    },
    Auth(&'a Auth),
    Sync,
    Ping,
    Close,
}

#[derive(Clone, Copy, Debug)]
pub struct NewNode<'a> {
    pub path: &'a [u8],
    pub value: &'a [u8],
    pub acl: AclList<'a>,
    pub is_ephemeral: bool,
    pub is_sequential: bool,
}

impl<'a> NewNode<'a> {
    pub fn persistent(path: &'a [u8], value: &'a [u8], acl: AclList<'a>) -> NewNode<'a> {
        NewNode {
            path,
            value,
            acl,
            is_ephemeral: false,
            is_sequential: false,
        }
    }

    #[inline]
    fn request(self) -> Sent<'a> {
        Sent::Create(Create {
            path: self.path,
            data: Some(self.value),
            acl: self.acl.0,
            kind: if self.is_ephemeral {
                Kind::Ephemeral
            } else {
                Kind::Persistent
            },
            is_sequential: self.is_sequential,
        })
    }
}

impl Request<'_> {
    #[inline]
    pub fn encode(self, xid: i32, out: &mut Vec<u8>) {
        let set = |path, value| Sent::Set(path, Some(value), ANY_VERSION);
        let delete = |path| Sent::Delete(path, ANY_VERSION);
        let request = match self {
            Request::Create(node) => node.request(),
            Request::Set { path, value } => set(path, value),
            Request::Get { path, watch } => Sent::Get(path, watch),
            Request::Exists { path, watch } => Sent::Exists(path, watch),
            Request::List { path, watch } => Sent::Names(path, watch),
            Request::Multi {
                paths,
                path_bytes,
                value,
            } => {
                return Sent::encode_multi(
                    paths.chunks(path_bytes).map(|path| set(path, value)),
                    xid,
                    out,
                );
            }
            Request::Transaction {
                check,
                create,
                set: (path, value),
                delete: deleted,
            } => {
                let all = [
                    Sent::Check(check, ANY_VERSION),
                    create.request(),
                    set(path, value),
                ];
                return Sent::encode_multi(all.into_iter().chain(deleted.map(delete)), xid, out);
            }
            Request::Sync => Sent::Sync(b"/"),
            Request::Delete { path } => delete(path),
            Request::Auth(Auth {
                scheme,
                credentials,
            }) => Sent::Auth {
                scheme,
                secret: credentials,
            },
            Request::Ping => Sent::Ping,
            Request::Close => Sent::Close,
        };
        request.encode(xid, "", out);
    }
}
