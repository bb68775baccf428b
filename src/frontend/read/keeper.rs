//! The reads that only Keeper's dialect has.

use super::Reading;
use crate::acl::perm;
use crate::frontend::listing::Listing;
use crate::frontend::long_reply::Gap;
use crate::limits::{TURN_WORK_MAX, WORK_BYTES};
use crate::tree::EphemeralOwner;
use crate::watch::Modes;
use crate::wire::codes::Code;
use crate::wire::jute::Writer;
use crate::wire::keeper::{self, KeeperRead};
use crate::wire::records::Stat;
use crate::wire::reply;
use crate::wire::request::Read;

impl Reading<'_> {
    pub(super) fn keeper(&mut self, read: KeeperRead<'_>, out: &mut Vec<u8>) -> Result<(), Code> {
        let tree = self.tree;
        match read {
            KeeperRead::Check(check) => check.judge(
                self.readable(check.path, perm::READ)
                    .map(|id| tree[id].stat()),
            ),
            KeeperRead::Children { path, watch, form } => {
                let parent = &tree[self.readable(path, perm::READ)?];
                self.list(
                    Listing::children(parent, form),
                    tree.listing_bytes(parent),
                    out,
                )?;
                self.watch(watch, path, Modes::CHILD);
                Ok(())
            }
            KeeperRead::Descendants { path, limit } => {
                let top = &tree[self.readable(path, perm::READ)?];
                let count = (tree.below(top).nodes as usize).min(limit as usize);
                let least_bytes = count * (size_of::<u32>() + path.len());
                self.list(Listing::descendants(top, path, limit), least_bytes, out)
            }
            KeeperRead::Describe(path) => {
                self.body(Read::GetAcl { path }, out)?;
                let stored = tree[tree.find(path).expect("it was just read")].meta.stored;
                out.bool(stored.owner == EphemeralOwner::CONTAINER);
                out.long(stored.ttl_ms().unwrap_or(0));
                Ok(())
            }
            KeeperRead::Multi(body) => {
                let reads = keeper::decode_multi_read(body).map_err(|_| Code::MARSHALLING)?;
                self.multi(reads, reply::keeper_multi_error, out);
                Ok(())
            }
        }
    }

    /// `out` ends with the code for success, which a listing that is left for later writes itself.
    fn list(&mut self, mut listing: Listing, bytes: usize, out: &mut Vec<u8>) -> Result<(), Code> {
        let done = self.work + (out.len() - self.start) / WORK_BYTES;
        self.work += listing.gather(
            self.tree,
            self.identities,
            TURN_WORK_MAX.saturating_sub(done),
        );
        if let Some(Err(code)) = listing.outcome() {
            return Err(code);
        }
        out.truncate(out.len() - size_of::<i32>());
        match listing.outcome() {
            Some(_) => _ = listing.write(out, usize::MAX),
            None => self.leave_gap(Gap::Listing(Box::new(listing)), bytes, out),
        }
        Ok(())
    }

    /// For a getData of a znode that the tree lacks.
    #[cold]
    pub(super) fn offered_znode(&self, path: &[u8], out: &mut Vec<u8>) -> Result<(), Code> {
        let data = self
            .offer
            .and_then(|it| it.data_at(path))
            .ok_or(Code::NO_NODE)?;
        let stat = Stat {
            data_length: data.len() as u32,
            ..Stat::default()
        };
        stat.encode(out.bytes(&data));
        Ok(())
    }
}
