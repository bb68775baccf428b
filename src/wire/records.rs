//! Records that requests, replies, txns and snapshots share.

use super::jute::{DecodeError, Decoded, Reader, Writer};
use crate::id::Zxid;

/// A node's metadata as clients see it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    pub cversion: i32,
    pub aversion: i32,
    pub ephemeral_owner: u64,
    pub data_length: u32,
    pub num_children: u32,
    pub pzxid: Zxid,
}

impl Stat {
    pub fn decode(input: &mut Reader<'_>) -> Decoded<Stat> {
        Ok(Stat {
            czxid: Zxid(input.u64()?),
            mzxid: Zxid(input.u64()?),
            ctime: input.long()?,
            mtime: input.long()?,
            version: input.int()?,
            cversion: input.int()?,
            aversion: input.int()?,
            ephemeral_owner: input.u64()?,
            data_length: input.u32()?,
            num_children: input.u32()?,
            pzxid: Zxid(input.u64()?),
        })
    }

    /// The number that the next sequential child gets. `cversion` counts deletes too.
    pub fn next_sequence(&self) -> i32 {
        (self.cversion.wrapping_add(self.num_children as i32) as u32 / 2) as i32
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.u64(self.czxid.0)
            .u64(self.mzxid.0)
            .long(self.ctime)
            .long(self.mtime);
        out.int(self.version)
            .int(self.cversion)
            .int(self.aversion)
            .u64(self.ephemeral_owner);
        out.u32(self.data_length)
            .u32(self.num_children)
            .u64(self.pzxid.0);
    }
}

/// One grant of an ACL. A null scheme or id is read, so that it can be refused by its own code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AclEntry<'a> {
    pub perms: i32,
    pub scheme: Option<&'a [u8]>,
    pub id: Option<&'a [u8]>,
}

impl<'a> AclEntry<'a> {
    fn decode(input: &mut Reader<'a>) -> Decoded<Self> {
        Ok(AclEntry {
            perms: input.int()?,
            scheme: input.nullable()?,
            id: input.nullable()?,
        })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.int(self.perms).nullable(self.scheme).nullable(self.id);
    }
}

/// An ACL, kept in its encoded form: most are only ever compared and copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AclList<'a>(pub &'a [u8]);

impl<'a> AclList<'a> {
    /// Every permission for `world:anyone`.
    pub const OPEN: AclList<'static> =
        AclList(b"\0\0\0\x01\0\0\0\x1f\0\0\0\x05world\0\0\0\x06anyone");
    pub const NULL: AclList<'static> = AclList(&[0xff; 4]);
    /// Read permission for `world:anyone`.
    pub const READ_ONLY: AclList<'static> =
        AclList(b"\0\0\0\x01\0\0\0\x01\0\0\0\x05world\0\0\0\x06anyone");

    pub fn decode(input: &mut Reader<'a>) -> Decoded<Self> {
        input.list(AclEntry::decode).map(AclList)
    }

    pub fn entries(self) -> impl Iterator<Item = AclEntry<'a>> {
        Reader::new(self.0).items(AclEntry::decode)
    }
}

/// A list of paths in its encoded form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathList<'a>(pub &'a [u8]);

impl<'a> PathList<'a> {
    pub const EMPTY: PathList<'static> = PathList(&[0; 4]);

    pub fn decode(input: &mut Reader<'a>) -> Decoded<Self> {
        match input.list(Reader::bytes)? {
            [0xff, 0xff, 0xff, 0xff] => Err(DecodeError::Invalid("null")),
            list => Ok(PathList(list)),
        }
    }

    pub fn iter(self) -> impl Iterator<Item = &'a [u8]> {
        Reader::new(self.0).items(Reader::bytes)
    }
}
