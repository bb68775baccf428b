//! Reads a ZooKeeper snapshot file: a header, the body, and up to two more parts, each with a seal.

use std::io::Read;
use std::path::Path;

use simd_adler32::Adler32;

use super::{InteropError, files, source};
use crate::id::Zxid;
use crate::state::State;
use crate::store::snapshot::Decoder;
use crate::store::{Disk, DiskError};
use crate::txn::DIGEST_VERSION;
use crate::wire::jute::{DecodeError, Decoded, Reader, Writer};

/// The magic, the version and an id that is always -1.
pub(super) const HEADER: &[u8; 16] = b"ZKSN\0\0\0\x02\xff\xff\xff\xff\xff\xff\xff\xff";
const CHUNK_BYTES: u64 = 1 << 20;
/// A node with the most data that `jute.maxbuffer` can allow, and more.
const RECORD_BYTES_MAX: usize = 512 << 20;
/// A zxid and a seal: the part that 3.9 adds.
const LAST_ZXID_PART_BYTES: usize = 21;

pub struct Loaded {
    /// At the zxid in the file's name. It may show later txns too.
    pub state: State,
    /// The tree's digest after the last txn that was applied while the file was written.
    pub digest: Option<(Zxid, u64)>,
}

/// Whether a file that starts with these bytes may be a snapshot.
pub fn is_one(start: &[u8]) -> bool {
    let magics = [&HEADER[..4], source::GZIP_MAGIC, source::SNAPPY_MAGIC];
    magics.iter().any(|magic| start.starts_with(magic))
}

/// Offsets in errors count plain bytes.
pub fn load(disk: &dyn Disk, path: &Path) -> Result<Loaded, InteropError> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let zxid = files::zxid_in(&name, "snapshot.").unwrap_or_default();
    let len = disk.len(path)?;
    disk.announce(&format!("reading ZooKeeper's snapshot {zxid}"), len);
    let failed = |offset, error: std::io::Error| match error.downcast::<DiskError>() {
        Ok(error) => error.into(),
        Err(cause) => InteropError::damaged(path, offset, cause),
    };
    let mut file = source::open(disk, path, len).map_err(|error| failed(0, error))?;
    let (mut stream, mut decoder) = (Stream::default(), Decoder::fuzzy());
    let mut is_at_end = false;
    while !is_at_end {
        let read = file
            .by_ref()
            .take(CHUNK_BYTES)
            .read_to_end(&mut stream.unread);
        let end = stream.offset + stream.unread.len() as u64;
        is_at_end = read.map_err(|error| failed(end, error))? == 0;
        let fed = stream.feed(&mut decoder);
        fed.map_err(|cause| InteropError::damaged(path, stream.offset, cause))?;
    }
    let loaded = decoder.finish(zxid).and_then(|state| {
        let digest = stream.trailer()?;
        Ok(Loaded { state, digest })
    });
    loaded.map_err(|cause| InteropError::damaged(path, stream.offset, cause))
}

/// Closes all that `sum` has covered.
pub(super) fn seal(sum: &Adler32) -> Vec<u8> {
    let mut seal = Vec::new();
    seal.u64(sum.finish().into()).bytes(b"/");
    seal
}

#[derive(Default)]
pub(super) struct Stream {
    pub unread: Vec<u8>,
    /// From the part that 3.9 adds.
    pub last_zxid: Zxid,
    offset: u64,
    sum: Adler32,
}

impl Stream {
    pub fn feed(&mut self, decoder: &mut Decoder) -> Decoded<()> {
        if self.offset == 0 {
            // ZooKeeper checks no more of the header than this.
            if !Reader::new(&self.unread)
                .take(HEADER.len())?
                .starts_with(&HEADER[..4])
            {
                return Err(DecodeError::Invalid("magic"));
            }
            self.consume(HEADER.len());
        }
        let left = decoder.feed(&self.unread)?.len();
        self.consume(self.unread.len() - left);
        match left {
            ..=RECORD_BYTES_MAX => Ok(()),
            _ => Err(DecodeError::Invalid("length")),
        }
    }

    /// The later parts have no tags: only their sizes tell them apart.
    pub fn trailer(&mut self) -> Decoded<Option<(Zxid, u64)>> {
        self.sealed_part(0)?;
        let mut digest = None;
        if ![0, LAST_ZXID_PART_BYTES].contains(&self.unread.len()) {
            let mut input = Reader::new(&self.unread);
            let zxid = Zxid(input.u64()?);
            match input.int()? {
                DIGEST_VERSION => digest = Some((zxid, input.u64()?)),
                ..DIGEST_VERSION => _ = input.nullable()?,
                _ => _ = input.u64()?,
            }
            self.sealed_part(self.unread.len() - input.rest().len())?;
        }
        if !self.unread.is_empty() {
            self.last_zxid = Zxid(Reader::new(&self.unread).u64()?);
            self.sealed_part(8)?;
        }
        Ok(digest.filter(|(zxid, _)| *zxid != Zxid::ZERO))
    }

    fn sealed_part(&mut self, len: usize) -> Decoded<()> {
        Reader::new(&self.unread).take(len)?;
        self.consume(len);
        let seal = seal(&self.sum);
        if Reader::new(&self.unread).take(seal.len())? != seal {
            return Err(DecodeError::Invalid("checksum, which covers all before it"));
        }
        self.consume(seal.len());
        Ok(())
    }

    fn consume(&mut self, len: usize) {
        self.sum.write(self.unread.drain(..len).as_slice());
        self.offset += len as u64;
    }
}
