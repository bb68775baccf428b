//! One znode: its stored metadata, its bytes and its links.

use triomphe::Arc;

use super::acls::AclId;
use super::directories::DirectoryId;
use crate::cache;
use crate::id::{SessionId, Zxid};
use crate::path;
use crate::txn::{CreateKind, TxnHeader};
use crate::wire::records::Stat;

const PREFETCH_BYTES_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(super) u32);

impl NodeId {
    pub const ROOT: NodeId = NodeId(0);

    /// The root is nobody's child or sibling, so in a link it stands for none.
    pub(super) fn link(self) -> Option<NodeId> {
        (self != NodeId::ROOT).then_some(self)
    }
}

/// It fills exactly the pair of cache lines that a processor fetches together.
#[derive(Clone)]
#[repr(align(128))]
pub struct Node {
    pub meta: Meta,
    pub(super) acl: AclId,
    pub(super) parent: NodeId,
    /// Its parent's. Meaningless in the root, and in a frozen view.
    pub(super) directory: DirectoryId,
    /// Meaningless if it has no children, and in a frozen view.
    pub(super) own_directory: DirectoryId,
    pub(super) first_child: NodeId,
    pub(super) next: NodeId,
    pub(super) previous: NodeId,
    /// Name and data in one allocation, which frozen views share.
    bytes: Arc<[u8]>,
    division: Division,
}

const _: () = assert!(size_of::<Option<Node>>() == 128);

impl Node {
    /// It is in no tree yet, so any thread can make it.
    #[inline]
    pub fn unlinked(path: &[u8], data: Option<&[u8]>, meta: Meta) -> Node {
        let name = &path[memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1)..];
        Node {
            meta,
            acl: AclId::OPEN,
            parent: NodeId::ROOT,
            directory: DirectoryId::default(),
            own_directory: DirectoryId::default(),
            first_child: NodeId::ROOT,
            next: NodeId::ROOT,
            previous: NodeId::ROOT,
            bytes: joined(name, data),
            division: Division::new(name, data),
        }
    }

    #[inline]
    pub fn name(&self) -> &[u8] {
        &self.bytes[..self.division.name_len()]
    }

    #[inline]
    pub fn data(&self) -> Option<&[u8]> {
        (self.division.has_data()).then(|| &self.bytes[self.division.name_len()..])
    }

    /// Leaves `meta` as it is.
    pub(super) fn replace_data(&mut self, data: Option<&[u8]>) {
        let (name_len, new) = (self.division.name_len(), data.unwrap_or_default());
        match Arc::get_mut(&mut self.bytes) {
            Some(bytes) if bytes.len() == name_len + new.len() => {
                bytes[name_len..].copy_from_slice(new)
            }
            _ => self.bytes = joined(self.name(), data),
        }
        self.division = Division::new(self.name(), data);
    }

    /// Starts to fetch its name and the start of its data. The CPU itself reads ahead in longer data.
    #[inline]
    pub(super) fn prefetch_bytes(&self) {
        cache::prefetch(&self.bytes[..self.bytes.len().min(PREFETCH_BYTES_MAX)]);
    }

    #[inline]
    pub(super) fn own_directory(&self) -> Option<DirectoryId> {
        self.first_child.link().map(|_| self.own_directory)
    }

    pub fn first_child(&self) -> Option<NodeId> {
        self.first_child.link()
    }

    pub fn next_sibling(&self) -> Option<NodeId> {
        self.next.link()
    }

    pub fn data_len(&self) -> usize {
        self.data().map_or(0, <[u8]>::len)
    }

    #[inline]
    pub fn stat(&self) -> Stat {
        self.meta.stat(self.data_len())
    }
}

/// Says how a node's bytes divide: the length of its name, and in the low bit whether its data is null.
#[derive(Clone, Copy)]
struct Division(u32);

impl Division {
    fn new(name: &[u8], data: Option<&[u8]>) -> Division {
        let doubled = u32::try_from(name.len() * 2).expect("a length on the wire has 31 bits");
        Division(doubled | u32::from(data.is_none()))
    }

    #[inline]
    fn name_len(self) -> usize {
        self.0 as usize / 2
    }

    #[inline]
    fn has_data(self) -> bool {
        self.0 & 1 == 0
    }
}

fn joined(name: &[u8], data: Option<&[u8]>) -> Arc<[u8]> {
    let data = data.unwrap_or_default();
    let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, name.len() + data.len()).collect();
    let unshared = Arc::get_mut(&mut bytes).expect("just made");
    let (head, tail) = unshared.split_at_mut(name.len());
    head.copy_from_slice(name);
    tail.copy_from_slice(data);
    bytes
}

/// The part of a node that writes check and change. Prepare and apply both step it with these
/// methods, which is why they reach the same digest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Meta {
    pub stored: StoredStat,
    pub children: u32,
    /// The CRC of path and data, kept so that a new child does not re-read its parent's data.
    content_crc: u32,
    digest: u32,
    /// ZooKeeper leaves everything below `/zookeeper` out of the digest.
    in_digest: bool,
}

impl Meta {
    #[inline]
    pub fn stat(&self, data_len: usize) -> Stat {
        let Meta {
            stored, children, ..
        } = *self;
        Stat {
            czxid: stored.czxid,
            mzxid: stored.mzxid,
            ctime: stored.ctime,
            mtime: stored.mtime,
            version: stored.version,
            // Only creates are stored; each one whose child is gone stands for a delete too.
            cversion: stored
                .cversion
                .wrapping_mul(2)
                .wrapping_sub(children as i32),
            aversion: stored.aversion,
            ephemeral_owner: stored.session().map_or(0, |session| session.0),
            data_length: data_len as u32,
            num_children: children,
            pzxid: stored.pzxid,
        }
    }

    pub fn new(path: &[u8], data: Option<&[u8]>, stored: StoredStat) -> Meta {
        let below_zookeeper = path
            .strip_prefix(path::ZOOKEEPER)
            .is_some_and(|p| p.starts_with(b"/"));
        let content_crc = content_crc(path, data);
        Meta {
            stored,
            children: 0,
            content_crc,
            digest: 0,
            in_digest: !below_zookeeper,
        }
        .resealed()
    }

    /// This node's share of the tree's digest.
    pub fn digest(&self) -> u64 {
        self.digest.into()
    }

    /// Its share, were that the CRC of its path and data.
    pub(super) fn digest_with(self, content_crc: u32) -> u64 {
        Meta {
            content_crc,
            ..self
        }
        .resealed()
        .digest()
    }

    pub fn with_data(
        mut self,
        path: &[u8],
        data: Option<&[u8]>,
        version: i32,
        by: &TxnHeader,
    ) -> Meta {
        self.content_crc = content_crc(path, data);
        self.stored = StoredStat {
            version,
            mzxid: by.zxid,
            mtime: by.time,
            ..self.stored
        };
        self.resealed()
    }

    pub fn with_aversion(mut self, aversion: i32) -> Meta {
        self.stored.aversion = aversion;
        self.resealed()
    }

    pub fn with_child_created(mut self, cversion: i32, zxid: Zxid) -> Meta {
        self.children += 1;
        // As in ZooKeeper, where a fuzzy snapshot may already hold a later value.
        if cversion > self.stored.cversion {
            self.stored = StoredStat {
                cversion,
                pzxid: zxid,
                ..self.stored
            };
        }
        self.resealed()
    }

    pub fn with_child_deleted(mut self, zxid: Zxid) -> Meta {
        self.children -= 1;
        self.stored.pzxid = self.stored.pzxid.max(zxid);
        self.resealed()
    }

    fn resealed(mut self) -> Meta {
        if self.in_digest {
            let mut crc = crc32fast::Hasher::new_with_initial(self.content_crc);
            crc.update(&self.stored.digest_input());
            self.digest = crc.finalize();
        }
        self
    }
}

pub(super) fn content_crc(path: &[u8], data: Option<&[u8]>) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(if path == path::ROOT { b"" } else { path });
    crc.update(data.unwrap_or_default());
    crc.finalize()
}

/// A Stat as ZooKeeper persists it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StoredStat {
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub pzxid: Zxid,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    /// Counts creates only.
    pub cversion: i32,
    pub aversion: i32,
    pub owner: EphemeralOwner,
    /// Whether `owner` is a session, though it has the bits of a TTL. A member whose id ends in
    /// byte 255 gives out such ids. No file holds this: a txn's kind or the open sessions show it.
    pub is_ttl_lookalike: bool,
}

impl StoredStat {
    pub fn created(by: &TxnHeader, kind: CreateKind) -> StoredStat {
        let owner = match kind {
            CreateKind::Plain {
                ephemeral: false, ..
            } => EphemeralOwner::default(),
            CreateKind::Plain {
                ephemeral: true, ..
            } => EphemeralOwner(by.session.0),
            CreateKind::Container => EphemeralOwner::CONTAINER,
            CreateKind::Ttl(ttl) => EphemeralOwner(EphemeralOwner::TTL_TAG | ttl as u64),
        };
        let (zxid, time) = (by.zxid, by.time);
        StoredStat {
            czxid: zxid,
            mzxid: zxid,
            pzxid: zxid,
            ctime: time,
            mtime: time,
            owner,
            is_ttl_lookalike: owner.has_ttl_bits() && !matches!(kind, CreateKind::Ttl(_)),
            ..StoredStat::default()
        }
    }

    pub fn ttl_ms(&self) -> Option<i64> {
        let is_ttl = self.owner.has_ttl_bits() && !self.is_ttl_lookalike;
        is_ttl.then_some(self.owner.0 as i64 & EphemeralOwner::TTL_MS_MAX)
    }

    /// Whether the server deletes this node by itself once it is empty.
    pub fn is_reapable(&self) -> bool {
        self.owner == EphemeralOwner::CONTAINER || self.ttl_ms().is_some()
    }

    /// The owner of an ephemeral.
    pub fn session(&self) -> Option<SessionId> {
        (self.owner.0 != 0 && !self.is_reapable()).then_some(SessionId(self.owner.0))
    }

    fn digest_input(&self) -> [u8; 60] {
        let mut input = [0; 60];
        let longs = [
            self.czxid.0,
            self.mzxid.0,
            self.pzxid.0,
            self.ctime as u64,
            self.mtime as u64,
        ];
        for (at, value) in input.as_chunks_mut().0.iter_mut().zip(longs) {
            *at = value.to_be_bytes();
        }
        let ints = [self.version, self.cversion, self.aversion];
        for (at, value) in input[40..].as_chunks_mut().0.iter_mut().zip(ints) {
            *at = value.to_be_bytes();
        }
        input[52..].copy_from_slice(&self.owner.0.to_be_bytes());
        input
    }
}

/// The stored ephemeralOwner: zero, a session, or a mark for a container or a TTL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EphemeralOwner(pub u64);

impl EphemeralOwner {
    /// No server gives this id to a session.
    pub const CONTAINER: EphemeralOwner = EphemeralOwner(1 << 63);
    pub const TTL_MS_MAX: i64 = (1 << 40) - 1;
    const TTL_TAG: u64 = 0xff << 56;

    pub fn has_ttl_bits(self) -> bool {
        self.0 & !(Self::TTL_MS_MAX as u64) == Self::TTL_TAG
    }
}
