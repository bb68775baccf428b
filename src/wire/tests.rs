//! What is encoded decodes to the same, and no bytes make a decoder panic.
//!
//! The seed is fixed; `PROPTEST_RNG_SEED` picks another.

use std::time::Duration;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::codes::{Code, op};
use super::handshake::{ConnectReply, ConnectRequest};
use super::jute::{Reader, Writer};
use super::records::{AclEntry, AclList, PathList};
use super::request::{self, Auth, Create, Header, Read, SetWatches, Update, Write};
use crate::id::{SessionId, Zxid};
use crate::txn::{Change, CreateKind, Multi, Txn, TxnHeader};

fn config() -> ProptestConfig {
    let mut config = ProptestConfig::default();
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config.failure_persistence = None;
    config
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn jute_values_round_trip(f in fields(), items in vec(bytes(), 0..5)) {
        let mut out = Vec::new();
        out.int(f.int).long(f.long).u32(f.int as u32).u64(f.long as u64).bool(f.flag);
        out.nullable(f.data()).sized(|out| _ = out.raw(&f.path));
        out.raw(&path_list(&items));
        let mut input = Reader::new(&out);
        prop_assert_eq!((input.int()?, input.long()?), (f.int, f.long));
        prop_assert_eq!((input.u32()?, input.u64()?), (f.int as u32, f.long as u64));
        prop_assert_eq!((input.bool()?, input.nullable()?), (f.flag, f.data()));
        prop_assert_eq!(input.bytes()?, &f.path);
        prop_assert_eq!(Vec::from_iter(PathList::decode(&mut input)?.iter()), items);
        prop_assert!(input.rest().is_empty());
    }

    #[test]
    fn acls_round_trip(entries in acl_entries()) {
        let list = acl_list(&entries);
        let decoded = AclList::decode(&mut Reader::new(&list))?;
        prop_assert!(decoded.entries().eq(entries.iter().map(acl_entry)));
    }

    #[test]
    fn handshakes_round_trip(f in fields(), password: [u8; 16], read_only: Option<bool>) {
        let (timeout, session) = (Duration::from_millis(f.int.max(0) as u64), SessionId(f.long as u64));
        let mut frame = Vec::new();
        frame.int(0).long(!f.long).int(f.int).long(f.long).nullable(f.data());
        every_prefix_fails(&frame, |cut| ConnectRequest::decode(cut).is_err());
        frame.extend(read_only.map(u8::from));
        let sent = ConnectRequest { last_zxid_seen: !f.long, timeout, session, password: f.data(), read_only };
        prop_assert_eq!(ConnectRequest::decode(&frame)?, sent);

        let mut out = Vec::new();
        ConnectReply { timeout, session, password }.encode(read_only, &mut out);
        let mut input = Reader::new(Reader::new(&out).bytes()?);
        prop_assert_eq!((input.int()?, input.int()?, input.long()?), (0, f.int.max(0), f.long));
        prop_assert_eq!(input.bytes()?, password);
        prop_assert_eq!(input.rest(), Vec::from_iter(read_only.map(u8::from)));
    }

    #[test]
    fn writes_round_trip(f in fields()) {
        for (code, body, write) in f.writes() {
            let frame = Vec::new().int(f.int).int(code).raw(&body).clone();
            let (header, body) = Header::decode(&frame)?;
            prop_assert_eq!(header.xid, f.int);
            prop_assert_eq!(Update::decode(header.op, body)?, Update::One(write));
            every_prefix_fails(body, |cut| Update::decode(code, cut).is_err());
        }
    }

    #[test]
    fn multis_round_trip(parts in vec((fields(), 0..7_usize), 0..5)) {
        let writes: Vec<_> = parts.iter().map(|(f, which)| f.writes().swap_remove(*which)).collect();
        let body = multi_body(writes.iter().map(|(code, body, _)| (*code, &body[..])));
        let expected = Update::Multi(writes.iter().map(|(.., write)| *write).collect());
        prop_assert_eq!(Update::decode(op::MULTI, &body)?, expected);
        every_prefix_fails(&body, |cut| Update::decode(op::MULTI, cut) == Ok(Update::Malformed));
    }

    #[test]
    fn reads_round_trip(f in fields()) {
        for (code, body, read) in f.reads() {
            prop_assert_eq!(Read::decode(code, &mut Reader::new(&body))?, read);
            every_prefix_fails(&body, |cut| Read::decode(code, &mut Reader::new(cut)).is_err());
        }
        let (path, watch, one) = (&f.path[..], false, Vec::new().bytes(&f.path).bool(f.flag).clone());
        let body = multi_body([(op::GET_DATA, &one[..]), (op::GET_CHILDREN, &one[..])].into_iter());
        let reads = [(op::GET_DATA, Read::GetData { path, watch }), (op::GET_CHILDREN, Read::GetChildren { path, watch, with_stat: false })];
        prop_assert_eq!(request::decode_multi_read(&body)?, reads);
        every_prefix_fails(&body, |cut| request::decode_multi_read(cut).is_err());
    }

    #[test]
    fn txns_round_trip(f in fields(), digest: Option<u64>) {
        // No path is empty, and two empty ones would read as a digest.
        prop_assume!(f.paths != path_list(&[vec![], vec![]]));
        let (parts, mut list) = (f.changes(), Vec::new());
        list.count(parts.len());
        parts.iter().for_each(|change| Multi::encode_entry(change, &mut list));
        prop_assert_eq!(&Vec::from_iter(Multi(&list).changes()), &parts);
        let alone = [
            Change::Multi(Multi(&list)),
            Change::CreateSession { timeout_ms: f.int },
            Change::CloseSession { ephemerals: PathList(&f.paths) },
        ];
        for change in parts.into_iter().chain(alone) {
            let txn = Txn { header: f.header(), change, digest };
            let mut out = Vec::new();
            txn.encode(&mut out);
            prop_assert_eq!(Txn::decode(&out)?, txn);
            // Cut just before its digest, a txn is a whole one without.
            let bare = out.len() - digest.map_or(0, |_| 12);
            // So is a closeSession that ends at its header, as older leaders write it.
            let bodiless = (change.code() == op::CLOSE_SESSION).then_some(32);
            // Or one with a digest and no list, which a list of two starts like.
            let listless = bodiless.filter(|&at| out[at..].starts_with(&[0, 0, 0, 2])).map(|at| at + 12);
            let is_whole = |len| len == bare || [bodiless, listless].contains(&Some(len));
            every_prefix_fails(&out, |cut| Txn::decode(cut).is_err() != is_whole(cut.len()));
        }
    }

    /// Mostly small numbers, since random lengths would fail at the first field.
    #[test]
    fn arbitrary_bytes_never_panic(pieces in vec(prop_oneof![
        (-2..24_i32).prop_map(|int| int.to_be_bytes().to_vec()),
        Just(i32::MAX.to_be_bytes().to_vec()),
        bytes(),
    ], 0..24)) {
        decode_as_anything(&pieces.concat());
    }

    #[test]
    fn damaged_records_never_panic(f in fields(), at: prop::sample::Index, byte: u8) {
        let mut records: Vec<_> = f.writes().into_iter().map(|(_, body, _)| body).collect();
        records.extend(f.reads().into_iter().map(|(_, body, _)| body));
        records.push(multi_body(f.writes().iter().map(|(code, body, _)| (*code, &body[..]))));
        for change in f.changes() {
            let mut list = Vec::new();
            Multi::encode_entry(&change, list.count(1));
            for change in [change, Change::Multi(Multi(&list))] {
                Txn { header: f.header(), change, digest: Some(1) }.encode(records.push_mut(Vec::new()));
            }
        }
        for mut record in records.into_iter().filter(|record| !record.is_empty()) {
            *at.get_mut(&mut record) = byte;
            decode_as_anything(&record);
        }
    }
}

fn decode_as_anything(bytes: &[u8]) {
    _ = (Header::decode(bytes), ConnectRequest::decode(bytes));
    _ = request::decode_multi_read(bytes);
    for code in (-11..=22).chain(100..=107) {
        _ = (Update::decode(code, bytes), Auth::decode(code, bytes));
        _ = Read::decode(code, &mut Reader::new(bytes));
        let as_body = Vec::new().raw(&[0; 28]).int(code).raw(bytes).clone();
        _ = Txn::decode(&as_body);
    }
    if let Ok(Change::Multi(multi)) = Txn::decode(bytes).map(|txn| txn.change) {
        multi.changes().for_each(drop);
    }
    AclList(bytes).entries().for_each(drop);
    PathList(bytes).iter().for_each(drop);
}

#[track_caller]
fn every_prefix_fails(whole: &[u8], fails: impl Fn(&[u8]) -> bool) {
    let accepted = (0..whole.len()).find(|&len| !fails(&whole[..len]));
    assert_eq!(accepted, None, "a prefix of {} bytes", whole.len());
}

/// The values that records borrow from.
#[derive(Debug)]
struct Fields {
    path: Vec<u8>,
    data: Option<Vec<u8>>,
    acl: Vec<u8>,
    paths: Vec<u8>,
    int: i32,
    long: i64,
    flag: bool,
}

prop_compose! {
    fn fields()(
        path in bytes(), data in option::of(bytes()), acl in acl_entries(), paths in vec(bytes(), 0..3),
        int in any::<i32>(), long in any::<i64>(), flag in any::<bool>(),
    ) -> Fields {
        Fields { path, data, acl: acl_list(&acl), paths: path_list(&paths), int, long, flag }
    }
}

impl Fields {
    fn data(&self) -> Option<&[u8]> {
        self.data.as_deref()
    }

    fn header(&self) -> TxnHeader {
        TxnHeader {
            session: SessionId(self.long as u64),
            cxid: self.int,
            zxid: Zxid(self.long.rotate_left(8) as u64),
            time: !self.long,
        }
    }

    /// Opcode, body and meaning. The last alone cannot be in a multi.
    #[rustfmt::skip]
    fn writes(&self) -> Vec<(i32, Vec<u8>, Write<'_>)> {
        let (path, data, acl, version) = (Some(&self.path[..]), self.data(), AclList(&self.acl), self.int);
        let start = || Vec::new().nullable(path).clone();
        let create = |op, flags, ttl: Option<i64>| {
            let mut body = start().nullable(data).raw(acl.0).int(flags).clone();
            body.extend(ttl.iter().flat_map(|ttl| ttl.to_be_bytes()));
            (op, body, Write::Create(Create { op, path, data, acl, flags, ttl: ttl.unwrap_or(-1) }))
        };
        vec![
            create(op::CREATE, self.int & 3, None),
            create(op::CREATE2, self.int & 3, None),
            create(op::CREATE_CONTAINER, 4, None),
            create(op::CREATE_TTL, 5 + i32::from(self.flag), Some(self.long)),
            (op::DELETE, start().int(version).clone(), Write::Delete { path, version }),
            (op::CHECK, start().int(version).clone(), Write::Check { path, version }),
            (op::SET_DATA, start().nullable(data).int(version).clone(), Write::SetData { path, data, version }),
            (op::SET_ACL, start().raw(acl.0).int(version).clone(), Write::SetAcl { path, acl, version }),
        ]
    }

    #[rustfmt::skip]
    fn reads(&self) -> Vec<(i32, Vec<u8>, Read<'_>)> {
        let (path, watch, nullable, int) = (&self.path[..], self.flag, self.data(), self.int);
        let watched = || Vec::new().bytes(path).bool(watch).clone();
        let named = |path| Vec::new().nullable(path).clone();
        let numbered = || named(nullable).int(int).clone();
        let (some, none) = (PathList(&self.paths), PathList::EMPTY);
        let old = SetWatches { last_zxid_seen: self.long, data: some, exist: none, child: some, persistent: none, recursive: none };
        let lists = || Vec::new().long(self.long).raw(some.0).raw(none.0).raw(some.0).clone();
        vec![
            (op::EXISTS, watched(), Read::Exists { path, watch }),
            (op::GET_DATA, watched(), Read::GetData { path, watch }),
            (op::GET_CHILDREN, watched(), Read::GetChildren { path, watch, with_stat: false }),
            (op::GET_CHILDREN2, watched(), Read::GetChildren { path, watch, with_stat: true }),
            (op::GET_ACL, named(Some(path)), Read::GetAcl { path }),
            (op::GET_ALL_CHILDREN_NUMBER, named(Some(path)), Read::CountDescendants { path }),
            (op::GET_EPHEMERALS, named(nullable), Read::GetEphemerals { prefix: nullable }),
            (op::SYNC, named(nullable), Read::Sync { path: nullable }),
            (op::PING, Vec::new(), Read::Ping),
            (op::WHO_AM_I, Vec::new(), Read::WhoAmI),
            (op::ADD_WATCH, numbered(), Read::AddWatch { path: nullable, mode: int }),
            (op::CHECK_WATCHES, numbered(), Read::CheckWatches { path: nullable, kind: int, remove: false }),
            (op::REMOVE_WATCHES, numbered(), Read::CheckWatches { path: nullable, kind: int, remove: true }),
            (op::SET_WATCHES, lists(), Read::SetWatches(old)),
            (op::SET_WATCHES2, lists().raw(none.0).raw(some.0).clone(), Read::SetWatches(SetWatches { recursive: some, ..old })),
        ]
    }

    /// Every change that a multi may hold.
    #[rustfmt::skip]
    fn changes(&self) -> Vec<Change<'_>> {
        let (path, data, acl, version) = (&self.path[..], self.data(), AclList(&self.acl), self.int);
        let create = |kind| Change::Create { path, data, acl, kind, parent_cversion: self.int };
        vec![
            create(CreateKind::Plain { ephemeral: self.flag, with_stat: false }),
            create(CreateKind::Plain { ephemeral: self.flag, with_stat: true }),
            create(CreateKind::Container),
            create(CreateKind::Ttl(self.long)),
            Change::Delete { path, reaped: self.flag },
            Change::SetData { path, data, version },
            Change::SetAcl { path, acl, version },
            Change::Check { path, version },
            Change::Error(Code(self.int)),
        ]
    }
}

type OwnedEntry = (i32, Option<Vec<u8>>, Option<Vec<u8>>);

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..12)
}

fn acl_entries() -> impl Strategy<Value = Vec<OwnedEntry>> {
    vec(
        (any::<i32>(), option::of(bytes()), option::of(bytes())),
        0..4,
    )
}

fn acl_entry((perms, scheme, id): &OwnedEntry) -> AclEntry<'_> {
    AclEntry {
        perms: *perms,
        scheme: scheme.as_deref(),
        id: id.as_deref(),
    }
}

fn acl_list(entries: &[OwnedEntry]) -> Vec<u8> {
    let mut out = Vec::new();
    out.count(entries.len());
    for entry in entries {
        acl_entry(entry).encode(&mut out);
    }
    out
}

fn path_list(paths: &[Vec<u8>]) -> Vec<u8> {
    let mut out = Vec::new();
    out.count(paths.len());
    paths.iter().for_each(|path| _ = out.bytes(path));
    out
}

fn multi_body<'a>(parts: impl Iterator<Item = (i32, &'a [u8])>) -> Vec<u8> {
    let mut out = Vec::new();
    parts.for_each(|(code, body)| _ = out.int(code).bool(false).int(-1).raw(body));
    out.int(-1).bool(true).int(-1);
    out
}

#[test]
fn a_java_member_with_no_database_is_empty_and_promises_nothing() {
    use super::quorum::ToLeader;
    use crate::id::{Epoch, Zxid};

    let packet = |kind, zxid, data: &[u8]| {
        let mut bytes = Vec::new();
        bytes.int(kind).long(zxid).bytes(data).int(-1);
        bytes
    };
    let info = packet(11, -1 << 32, Vec::new().long(3).int(0x10000).long(0));
    let info = ToLeader::decode(&mut Reader::new(&info), 100);
    assert!(matches!(
        info,
        Ok(ToLeader::Info {
            accepted: Epoch(0),
            ..
        })
    ));
    let ack = packet(18, -1, Vec::new().int(4));
    let ack = ToLeader::decode(&mut Reader::new(&ack), 100);
    assert!(matches!(
        ack,
        Ok(ToLeader::AckEpoch {
            last: Zxid::ZERO,
            current: None
        })
    ));
}

#[test]
fn a_null_acl_takes_no_zxid_even_behind_a_read_in_a_multi() {
    let mut body = Vec::new();
    body.int(op::GET_DATA)
        .bool(false)
        .int(-1)
        .bytes(b"/a")
        .bool(false);
    body.int(op::CREATE)
        .bool(false)
        .int(-1)
        .bytes(b"/b")
        .nullable(None);
    let ending = |acl: &[u8]| {
        body.clone()
            .raw(acl)
            .int(0)
            .int(-1)
            .bool(true)
            .int(-1)
            .clone()
    };
    assert!(Update::decode(op::MULTI, &ending(AclList::NULL.0)).is_err());
    assert_eq!(
        Update::decode(op::MULTI, &ending(AclList::OPEN.0)),
        Ok(Update::Malformed)
    );
}
