//! ZooKeeper's snapshot files as streams, for the AdminServer's `snapshot` and `restore`.

use simd_adler32::Adler32;

use super::snapshot::{HEADER, Stream, seal};
use crate::id::{Epoch, Zxid};
use crate::path;
use crate::state::{FrozenState, State};
use crate::store::snapshot::{Decoder, Encoder};
use crate::tree::{EphemeralOwner, FrozenTree, NodeId, Walk};
use crate::txn::DIGEST_VERSION;
use crate::wire::jute::{DecodeError, Decoded, Writer};

const PIECE_BYTES: usize = 1 << 20;
/// More than the fixed fields of any record, and cheap to decode again.
const SHORT_RECORD_BYTES: usize = 4096;
const TOO_LARGE: DecodeError =
    DecodeError::Invalid("size of a znode, which jute.maxbuffer must allow");

/// The pieces of a file as ZooKeeper 3.9 writes it.
pub struct Download {
    encoder: Encoder,
    sum: Adler32,
    /// What the next piece starts with. `None` after the last.
    start: Option<&'static [u8]>,
    zxid: Zxid,
    digest: Option<u64>,
}

impl Download {
    pub fn new(state: FrozenState, has_digest: bool) -> Download {
        Download {
            zxid: state.zxid,
            digest: has_digest.then_some(state.tree.digest),
            encoder: Encoder::new(state),
            sum: Adler32::new(),
            start: Some(HEADER),
        }
    }

    fn seal_with(&mut self, part: &[u8], out: &mut Vec<u8>) {
        self.sum.write(part);
        let seal = seal(&self.sum);
        self.sum.write(&seal);
        out.raw(part).raw(&seal);
    }
}

impl Iterator for Download {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        let mut piece = self.start.take()?.to_vec();
        let is_last = self.encoder.fill(&mut piece, PIECE_BYTES);
        self.sum.write(&piece);
        if !is_last {
            self.start = Some(b"");
            return Some(piece);
        }
        self.seal_with(b"", &mut piece);
        let zxid = self.zxid.0;
        if let Some(digest) = self.digest {
            self.seal_with(
                Vec::new().u64(zxid).int(DIGEST_VERSION).u64(digest),
                &mut piece,
            );
        }
        self.seal_with(&zxid.to_be_bytes(), &mut piece);
        Some(piece)
    }
}

/// Takes in an uncompressed file as it arrives.
pub struct Upload {
    stream: Stream,
    decoder: Decoder,
    /// No node may be larger than a txn.
    txn_bytes_max: usize,
    /// A record is decoded again from its start each time, so a long one waits until it has doubled.
    decode_at: usize,
}

impl Upload {
    pub fn new(txn_bytes_max: usize) -> Upload {
        Upload {
            stream: Stream::default(),
            decoder: Decoder::fuzzy(),
            txn_bytes_max,
            decode_at: HEADER.len(),
        }
    }

    pub fn push(&mut self, bytes: &[u8]) -> Decoded<()> {
        self.stream.unread.extend(bytes);
        if self.stream.unread.len() >= self.decode_at {
            self.stream.feed(&mut self.decoder)?;
            let left = self.stream.unread.len();
            // An ACL and the file's end tell no length ahead.
            if left > self.txn_bytes_max + SHORT_RECORD_BYTES {
                return Err(TOO_LARGE);
            }
            self.decode_at = if left < SHORT_RECORD_BYTES {
                0
            } else {
                2 * left
            };
        }
        match self.decoder.announced_bytes(&self.stream.unread) {
            bytes if bytes > self.txn_bytes_max => Err(TOO_LARGE),
            _ => Ok(()),
        }
    }

    /// The state, and the latest epoch that the file mentions.
    pub fn finish(mut self) -> Decoded<(State, Epoch)> {
        self.stream.feed(&mut self.decoder)?;
        let mut state = self.decoder.finish(Zxid::ZERO)?;
        self.stream.trailer()?;
        check_nodes(&state.tree.freeze(), self.txn_bytes_max)?;
        state.tree.add_missing_built_ins();
        state.forget_membership();
        let stats = state
            .tree
            .subtree(NodeId::ROOT)
            .map(|id| state.tree[id].meta.stored);
        let zxids = stats.flat_map(|stat| [stat.czxid, stat.mzxid, stat.pzxid]);
        // Java's -1 stands for no txn.
        let known = zxids
            .chain([self.stream.last_zxid])
            .filter(|&zxid| zxid != Zxid::UNKNOWN);
        match known.max().unwrap_or_default().epoch() {
            epoch if epoch.0 >= Epoch::MAX.0 / 2 => Err(DecodeError::Invalid("epoch")),
            epoch => Ok((state, epoch)),
        }
    }
}

/// Refuses what no txn could have made: a learner could not take it in, or a leader delete it.
fn check_nodes(tree: &FrozenTree, txn_bytes_max: usize) -> Decoded<()> {
    let mut walk = Walk::default();
    while let Some((path, node, acl)) = walk.next(tree) {
        let owner = node.meta.stored.owner;
        let is_fixed = path.is_empty() || path::is_built_in(path);
        if path.len() + node.data_len() + tree.acl(acl).0.len() > txn_bytes_max {
            return Err(TOO_LARGE);
        } else if !path.is_empty() && !path::is_valid(path) {
            return Err(DecodeError::Invalid("path"));
        } else if (is_fixed && owner != EphemeralOwner::default())
            || (node.meta.stored.session().is_some() && node.meta.children > 0)
        {
            return Err(DecodeError::Invalid("ephemeral owner"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::{NewNode, StoredStat, Tree};
    use crate::wire::records::AclList;

    fn round_trip(nodes: &[(&'static str, usize, EphemeralOwner)]) -> Decoded<usize> {
        let data = [0; 2000];
        let node = |&(path, len, owner): &(&'static str, usize, EphemeralOwner)| NewNode {
            path: path.as_bytes(),
            data: Some(&data[..len]),
            acl: AclList::OPEN,
            stored: StoredStat {
                owner,
                ..StoredStat::default()
            },
        };
        let mut tree = Tree::with_root(node(&("/", 0, EphemeralOwner(0))));
        nodes
            .iter()
            .for_each(|it| _ = tree.restore(node(it)).unwrap());
        let (state, mut upload) = (
            State::new(tree, Default::default(), Zxid::ZERO),
            Upload::new(1000),
        );
        Download::new(state.freeze(), true).try_for_each(|piece| upload.push(&piece))?;
        Ok(upload.finish()?.0.tree.len())
    }

    #[test]
    fn a_huge_record_is_refused_before_it_has_come() {
        let huge = 200 << 20;
        let start = |acls| HEADER.to_vec().count(0).count(acls).clone();
        for file in [
            start(0).int(huge),
            start(0).bytes(b"").int(huge),
            start(1).long(1).int(1).int(31).int(huge).raw(&[0; 12_000]),
        ] {
            for piece_bytes in [1, file.len()] {
                let (mut upload, mut pieces) = (Upload::new(1000), file.chunks(piece_bytes));
                assert_eq!(pieces.try_for_each(|it| upload.push(it)), Err(TOO_LARGE));
            }
        }
    }

    #[test]
    fn only_a_tree_that_txns_could_have_made_is_taken() {
        assert_eq!(round_trip(&[("/a", 900, EphemeralOwner(7))]), Ok(5));
        for nodes in [
            &[("/a", 1000, EphemeralOwner(0))][..],
            &[("/a", 0, EphemeralOwner(7)), ("/a/b", 0, EphemeralOwner(0))],
            &[("/zookeeper", 0, EphemeralOwner::CONTAINER)],
            &[("/a\0", 0, EphemeralOwner(0))],
        ] {
            assert!(round_trip(nodes).is_err(), "{nodes:?}");
        }
    }
}
