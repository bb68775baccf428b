//! Turns a write into a txn. The checks run in ZooKeeper's order, so the same error wins.
//!
//! A failed write becomes an error txn: its reply then waits its turn like any other, and cannot
//! reveal a change that is still in flight.

mod keeper;

use std::borrow::Cow;
use std::io::Write as _;

use super::authors;
use super::memory::Pressure;
use super::pending::{Pending, Shadow};
use crate::acl::{Identities, perm};
use crate::config::{Config, Membership};
use crate::limits::{TXN_EXTRA_BYTES_MIN, txn_bytes_max};
use crate::path;
use crate::tree::quota::Excess;
use crate::tree::{Access, EphemeralOwner, Meta, Prefetch, StoredStat, Tree};
use crate::txn::{Change, CreateKind, Multi, Txn, TxnHeader};
use crate::wire::codes::{Code, op};
use crate::wire::jute::Writer;
use crate::wire::records::{AclList, PathList};
use crate::wire::request::{Create, CreateMode, Update, Write};

/// Enough for most multis, so that their buffer need not grow.
const MULTI_BYTES_USUAL: usize = 1024;

/// The making of one txn.
pub struct Prepare<'a> {
    tree: &'a Tree,
    pending: &'a mut Pending,
    config: &'a Config,
    limits: Limits,
    header: TxnHeader,
    /// Where the txn goes, after its length.
    out: &'a mut Vec<u8>,
    start: usize,
    remarks: Remarks,
}

/// How large a write may be.
#[derive(Clone, Copy)]
pub struct Limits {
    pub request_bytes: usize,
    txn_bytes: usize,
}

impl Limits {
    /// A Java member that cannot read a txn can never join again. `may_have_zookeeper` is asked only
    /// where that matters.
    #[inline]
    pub fn new(config: &Config, may_have_zookeeper: impl FnOnce() -> bool) -> Limits {
        let java = config.java_txn_bytes_max.filter(|_| may_have_zookeeper());
        let txn_bytes = java.unwrap_or(txn_bytes_max(config.frame_bytes_max));
        Limits {
            request_bytes: config.frame_bytes_max.min(txn_bytes - TXN_EXTRA_BYTES_MIN),
            txn_bytes,
        }
    }
}

/// What an operator is to hear of a write.
#[derive(Default)]
pub struct Remarks {
    /// A quota that it has passed.
    pub excess: Option<Excess>,
    pub lacked_memory: bool,
}

/// Who asks for a write.
#[derive(Clone, Copy)]
pub struct Author<'a> {
    pub identities: &'a Identities,
    /// Whether its session may write.
    pub session: Result<(), Code>,
    /// Whether it may own ephemerals, as a local session may not.
    pub global_session: Result<(), Code>,
    pub pressure: Pressure,
}

impl<'a> Prepare<'a> {
    #[inline]
    pub fn new(
        header: TxnHeader,
        tree: &'a Tree,
        pending: &'a mut Pending,
        config: &'a Config,
        limits: Limits,
        out: &'a mut Vec<u8>,
    ) -> Prepare<'a> {
        Prepare {
            tree,
            pending,
            config,
            limits,
            header,
            start: out.len(),
            out,
            remarks: Remarks::default(),
        }
    }

    #[inline]
    pub fn finish(self) -> Remarks {
        self.remarks
    }

    #[inline]
    pub fn update(&mut self, update: &Update<'_>, author: Author<'_>) {
        let result = match update {
            // ZooKeeper reads a check, which stands for no change, only inside a multi.
            Update::One(write @ Write::Keeper(_)) => {
                self.all_or_none(&[*write], author).map_err(|it| it.1)
            }
            Update::One(write) => self.operation(*write, author, Self::emit),
            Update::Multi(writes) => self.multi(writes, author),
            Update::Malformed => Err(Code::MARSHALLING),
            Update::Reconfig(_) | Update::CloseSession => unreachable!("each has its own path"),
        };
        if let Err(code) = result {
            self.emit(Change::Error(code));
        }
        self.name_author(author.identities);
    }

    /// Adds to the txn that is made who asked for it, if that is due and the txn can carry it.
    #[inline]
    fn name_author(&mut self, who: &Identities) {
        let TxnHeader { session, time, .. } = self.header;
        if let Some(note) = self.pending.authors.due(session, who, time)
            && authors::append(self.out, self.start, who, self.limits.request_bytes)
        {
            self.pending.authors.keep(note);
        }
    }

    /// Proposes the membership in `plan`, or leaves there why not.
    pub fn reconfig(&mut self, plan: &mut Result<Membership, Code>, who: &Identities) {
        let result = plan.as_ref().map_err(|&code| code).and_then(|next| {
            let (node, text) = (self.node(path::CONFIG)?, next.text());
            who.require(node.acl(), perm::WRITE)?;
            require(text.len() <= self.limits.request_bytes, Code::BAD_ARGUMENTS)?;
            let meta = node
                .meta
                .with_data(path::CONFIG, Some(text.as_bytes()), -1, &self.header);
            self.pending.put(
                self.header.zxid,
                path::CONFIG,
                Some(node.meta),
                Some(Shadow { meta, ..node }),
            );
            self.emit(Change::Reconfig {
                membership: text.as_bytes(),
            });
            Ok(())
        });
        if let Err(code) = result {
            *plan = Err(code);
            self.emit(Change::Error(code));
        }
    }

    pub fn fail(&mut self, code: Code) {
        self.emit(Change::Error(code));
    }

    pub fn create_session(&mut self, timeout_ms: i32) {
        self.emit(Change::CreateSession { timeout_ms });
    }

    /// Closes `header.session`, which owns exactly `ephemerals`.
    pub fn close_session(&mut self, ephemerals: &[Vec<u8>]) {
        let mut list = Vec::new();
        list.count(ephemerals.len());
        for path in ephemerals {
            self.remove(path);
            list.bytes(path);
        }
        // A ZooKeeper with the same setting would take the list for the digest.
        if !self.config.lists_closed_ephemerals {
            list.clear();
        }
        self.emit(Change::CloseSession {
            ephemerals: PathList(&list),
        });
    }

    /// Deletes childless nodes that are known to exist.
    pub fn delete_all(&mut self, paths: &[Vec<u8>]) {
        let mut list = ChangeList::new();
        paths
            .iter()
            .for_each(|path| self.remove_into(path, &mut list));
        self.emit(list.finish());
    }

    /// Deletes a childless container or TTL node that is known to exist.
    pub fn reap(&mut self, path: &[u8]) {
        self.remove(path);
        self.emit(Change::Delete { path, reaped: true });
    }

    #[inline]
    fn emit(&mut self, change: Change<'_>) {
        let has_digest = self.config.txn_digests && !matches!(change, Change::Error(_));
        let txn = Txn {
            header: self.header,
            change,
            digest: has_digest.then(|| self.pending.digest()),
        };
        self.out.sized(|out| txn.encode(out));
    }

    fn body_bytes_max(&self) -> usize {
        self.limits.txn_bytes - Txn::OVERHEAD_BYTES
    }

    fn multi(&mut self, writes: &[Write<'_>], author: Author<'_>) -> Result<(), Code> {
        let Err((failed, code)) = self.all_or_none(writes, author) else {
            return Ok(());
        };
        require(code != Code::MARSHALLING, code)?;
        let (before, after) = (
            std::iter::repeat_n(Code::OK, failed),
            std::iter::repeat(Code::RUNTIME_INCONSISTENCY),
        );
        let mut list = ChangeList::new();
        let codes = before.chain([code]).chain(after).take(writes.len());
        codes.for_each(|code| list.push(&Change::Error(code)));
        self.emit(list.finish());
        Ok(())
    }

    /// Makes the txn of a multi, or else returns the place and the error of the write that fails.
    fn all_or_none(
        &mut self,
        writes: &[Write<'_>],
        author: Author<'_>,
    ) -> Result<(), (usize, Code)> {
        if Prefetch::is_useful(self.tree) {
            let mut prefetch = Prefetch::default();
            for write in writes {
                let path = write.path().unwrap_or_default();
                prefetch.add(path, Access::Read, self.tree);
                if matches!(write, Write::Create(_) | Write::Delete { .. }) {
                    prefetch.add_parent_of(path, self.tree);
                }
            }
            prefetch.run(self.tree);
        }
        let (mut list, mut searches_left) = (ChangeList::new(), keeper::SEARCH_STEPS_MAX);
        let digest = self.pending.digest();
        let searched = author.identities.bytes_searched();
        let failure = writes.iter().enumerate().find_map(|(at, &write)| {
            // ZooKeeper 3.8.0 cannot read a create2 inside a multi. Only the reply differs.
            let write = match write {
                Write::Create(
                    create @ Create {
                        op: op::CREATE2, ..
                    },
                ) => Write::Create(Create {
                    op: op::CREATE,
                    ..create
                }),
                other => other,
            };
            let result = match write {
                Write::Keeper(write) => {
                    self.keeper_write(write, author, &mut list, &mut searches_left)
                }
                _ => self.operation(write, author, |_, change| list.push(&change)),
            };
            let fits = list.bytes.len() <= self.body_bytes_max()
                && !author.identities.searched_too_much(searched);
            let result = result.and_then(|()| require(fits, Code::BAD_ARGUMENTS));
            result.err().map(|code| (at, code))
        });
        match failure {
            Some(_) => self.pending.roll_back(self.header.zxid, digest),
            None => self.emit(list.finish()),
        }
        failure.map_or(Ok(()), Err)
    }

    /// Checks one operation. If it passes, records its effect and hands its change to `done`.
    #[inline]
    fn operation(
        &mut self,
        write: Write<'_>,
        author: Author<'_>,
        done: impl FnOnce(&mut Self, Change<'_>),
    ) -> Result<(), Code> {
        let who = author.identities;
        let zxid = self.header.zxid;
        match write {
            Write::Create(create) => return self.create(create, author, done),
            Write::Keeper(_) => unreachable!("it may make any number of changes"),
            Write::Delete { path, version } => {
                author.session?;
                let (path, parent) = with_parent(path)?;
                require(!path::is_built_in(path), Code::BAD_ARGUMENTS)?;
                who.require(self.node(parent)?.acl(), perm::DELETE)?;
                let meta = self.node(path)?.meta;
                next_version(meta.stored.version, version)?;
                require(meta.children == 0, Code::NOT_EMPTY)?;
                self.remove(path);
                done(
                    self,
                    Change::Delete {
                        path,
                        reaped: false,
                    },
                );
            }
            Write::SetData {
                path,
                data,
                version,
            } => {
                author.session?;
                let path = valid(path)?;
                let node = self.node(path)?;
                who.require(node.acl(), perm::WRITE)?;
                let data_len = data.map_or(0, <[u8]>::len);
                self.check_quota(path, 0, data_len as i64 - node.data_len as i64)?;
                let version = next_version(node.meta.stored.version, version)?;
                self.check_memory(match author.pressure {
                    Pressure::None => true,
                    Pressure::Full => data_len <= node.data_len,
                    Pressure::Critical => data_len == 0,
                })?;
                let meta = node.meta.with_data(path, data, version, &self.header);
                self.pending.put(
                    zxid,
                    path,
                    Some(node.meta),
                    Some(Shadow {
                        meta,
                        data_len,
                        ..node
                    }),
                );
                done(
                    self,
                    Change::SetData {
                        path,
                        data,
                        version,
                    },
                );
            }
            Write::SetAcl { path, acl, version } => {
                author.session?;
                let path = valid(path)?;
                let acl = self.resolve_acl(who, acl, path.len())?;
                let node = self.node(path)?;
                who.require(node.acl(), perm::ADMIN)?;
                let version = next_version(node.meta.stored.aversion, version)?;
                self.check_memory(
                    author.pressure == Pressure::None || AclList(&acl) == AclList::OPEN,
                )?;
                let changed = shadow(node.meta.with_aversion(version), &acl, node.data_len);
                self.pending.put(zxid, path, Some(node.meta), Some(changed));
                done(
                    self,
                    Change::SetAcl {
                        path,
                        acl: AclList(&acl),
                        version,
                    },
                );
            }
            Write::Check { path, version } => {
                author.session?;
                let path = valid(path)?;
                let node = self.node(path)?;
                who.require(node.acl(), perm::READ)?;
                done(
                    self,
                    Change::Check {
                        path,
                        version: next_version(node.meta.stored.version, version)?,
                    },
                );
            }
        }
        Ok(())
    }

    fn create(
        &mut self,
        create: Create<'_>,
        author: Author<'_>,
        done: impl FnOnce(&mut Self, Change<'_>),
    ) -> Result<(), Code> {
        let mode = CreateMode::from_flags(create.flags).ok_or(Code::BAD_ARGUMENTS)?;
        require(self.config.ttl_nodes || !mode.ttl, Code::UNIMPLEMENTED)?;
        let ttl_fits = match create.op {
            op::CREATE_TTL => mode.ttl && (1..=EphemeralOwner::TTL_MS_MAX).contains(&create.ttl),
            _ => !mode.ttl,
        };
        require(ttl_fits, Code::BAD_ARGUMENTS)?;
        if mode.ephemeral {
            author.global_session?
        } else {
            author.session?
        };
        let (path, parent_path) = with_parent(create.path)?;
        let (data, data_len) = (create.data, create.data.map_or(0, <[u8]>::len));
        let acl = self.resolve_acl(author.identities, create.acl, path.len() + data_len)?;
        let parent = self.node(parent_path)?;
        author.identities.require(parent.acl(), perm::CREATE)?;

        let mut path = Cow::Borrowed(path);
        let cversion = parent.meta.stored.cversion;
        if mode.sequential {
            write!(path.to_mut(), "{cversion:010}").expect("memory takes any write");
        }
        let path = valid(Some(&path))?;
        require(self.node(path).is_err(), Code::NODE_EXISTS)?;
        require(
            parent.meta.stored.session().is_none(),
            Code::NO_CHILDREN_FOR_EPHEMERALS,
        )?;
        self.check_quota(path, 1, data_len as i64)?;
        self.check_memory(author.pressure == Pressure::None)?;

        let kind = match create.op {
            op::CREATE_CONTAINER => CreateKind::Container,
            op::CREATE_TTL => CreateKind::Ttl(create.ttl),
            code => CreateKind::Plain {
                ephemeral: mode.ephemeral,
                with_stat: code == op::CREATE2,
            },
        };
        let (zxid, mut parent_cversion) = (self.header.zxid, cversion.wrapping_add(1));
        if author.identities.is_super() {
            parent_cversion = parent_cversion.max(path::counter_in(path).unwrap_or(i32::MIN));
        }
        let meta = parent.meta.with_child_created(parent_cversion, zxid);
        self.pending.put(
            zxid,
            parent_path,
            Some(parent.meta),
            Some(Shadow { meta, ..parent }),
        );
        let meta = Meta::new(path, data, StoredStat::created(&self.header, kind));
        self.pending
            .put(zxid, path, None, Some(shadow(meta, &acl, data_len)));
        done(
            self,
            Change::Create {
                path,
                data,
                acl: AclList(&acl),
                kind,
                parent_cversion,
            },
        );
        Ok(())
    }

    fn remove_into(&mut self, path: &[u8], list: &mut ChangeList) {
        self.remove(path);
        let reaped = false;
        list.push(&Change::Delete { path, reaped });
    }

    fn remove(&mut self, path: &[u8]) {
        let (parent_path, _) = path::split(path).expect("a node's path");
        let [node, parent] =
            [path, parent_path].map(|path| self.node(path).expect("known to exist"));
        let zxid = self.header.zxid;
        let meta = parent.meta.with_child_deleted(zxid);
        self.pending.put(
            zxid,
            parent_path,
            Some(parent.meta),
            Some(Shadow { meta, ..parent }),
        );
        self.pending.put(zxid, path, Some(node.meta), None);
    }

    #[inline]
    fn node(&self, path: &[u8]) -> Result<Shadow, Code> {
        self.pending.get(self.tree, path).ok_or(Code::NO_NODE)
    }

    /// Scheme `auth` can multiply an ACL, so it gets only the room that the rest of the txn leaves.
    fn resolve_acl<'l>(
        &self,
        who: &Identities,
        acl: AclList<'l>,
        other_bytes: usize,
    ) -> Result<Cow<'l, [u8]>, Code> {
        // Lengths, flags, a sequence number and a TTL.
        const FIELD_BYTES_MAX: usize = 32;
        who.resolve(acl, self.body_bytes_max() - other_bytes - FIELD_BYTES_MAX)
    }

    /// Of ZooKeeper's errors, that of a quota says best that trying again will not help.
    #[inline]
    fn check_memory(&mut self, fits: bool) -> Result<(), Code> {
        self.remarks.lacked_memory |= !fits;
        require(fits, Code::QUOTA_EXCEEDED)
    }

    /// As in ZooKeeper, usage is that of the committed tree.
    #[inline]
    fn check_quota(&mut self, path: &[u8], count: i64, bytes: i64) -> Result<(), Code> {
        if self.config.enforce_quota
            && let Some(excess) = self.tree.quota_excess(path, count, bytes)
        {
            return require(
                !self.remarks.excess.insert(excess).hard,
                Code::QUOTA_EXCEEDED,
            );
        }
        Ok(())
    }
}

/// The changes of a multi, encoded.
struct ChangeList {
    bytes: Vec<u8>,
    count: u32,
}

impl ChangeList {
    fn new() -> ChangeList {
        let mut bytes = Vec::with_capacity(MULTI_BYTES_USUAL);
        bytes.u32(0);
        ChangeList { bytes, count: 0 }
    }

    #[inline]
    fn push(&mut self, change: &Change<'_>) {
        Multi::encode_entry(change, &mut self.bytes);
        self.count += 1;
    }

    fn finish(&mut self) -> Change<'_> {
        self.bytes[..size_of::<u32>()].copy_from_slice(&self.count.to_be_bytes());
        Change::Multi(Multi(&self.bytes))
    }
}

fn shadow(meta: Meta, acl: &[u8], data_len: usize) -> Shadow {
    Shadow {
        meta,
        acl: (AclList(acl) != AclList::OPEN).then(|| acl.into()),
        data_len,
        id: None,
    }
}

fn require(holds: bool, otherwise: Code) -> Result<(), Code> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn valid(path: Option<&[u8]>) -> Result<&[u8], Code> {
    path.filter(|path| path::is_valid(path))
        .ok_or(Code::BAD_ARGUMENTS)
}

/// A path and its parent's. This is all the checking that create and delete start with.
fn with_parent(path: Option<&[u8]>) -> Result<(&[u8], &[u8]), Code> {
    let path = path.ok_or(Code::MARSHALLING)?;
    let (parent, _) = path::split(path)
        .filter(|_| !path.contains(&0))
        .ok_or(Code::BAD_ARGUMENTS)?;
    Ok((path, parent))
}

fn next_version(current: i32, expected: i32) -> Result<i32, Code> {
    require(expected == -1 || expected == current, Code::BAD_VERSION)?;
    Ok(current.wrapping_add(1))
}
