//! The tree against a map of paths, and against a log that ZooKeeper wrote.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::state::State;
use crate::txn::{Change, CreateKind, Multi, Txn};
use crate::wire::codes::op;
use crate::wire::jute::{Reader, Writer};

const PLAIN: CreateKind = CreateKind::Plain {
    ephemeral: false,
    with_stat: false,
};
const EPHEMERAL: CreateKind = CreateKind::Plain {
    ephemeral: true,
    with_stat: false,
};
const SESSIONS: u64 = 3;

/// By path; the root's is empty.
type Model = BTreeMap<Vec<u8>, Entry>;

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    data: Option<Vec<u8>>,
    acl: Vec<u8>,
    stored: StoredStat,
    children: u32,
}

#[test]
fn the_tree_and_its_frozen_views_match_a_model() {
    for seed in 0..8 {
        println!("seed {seed}");
        let (mut rng, mut tree) = (SmallRng::seed_from_u64(seed), Tree::default());
        let mut model = walk(&tree.freeze());
        let (mut views, mut most_nodes) = (Vec::new(), 0);
        for zxid in 1..=4000 {
            // The tree grows over several pages and shrinks again, twice.
            let grows = zxid / 1000 % 2 == 0;
            step(&mut tree, &mut model, &mut rng, Zxid(zxid), grows);
            most_nodes = most_nodes.max(model.len());
            if rng.random_ratio(1, 100) {
                check(&tree, &model);
                views.push((tree.freeze(), model.clone()));
            }
        }
        check(&tree, &model);
        assert!(most_nodes > 128, "{most_nodes} nodes");
        let slots = tree.nodes.pages().slots();
        assert!(slots.max() < Some(most_nodes as u32), "slots are reused");
        for (view, model) in views {
            assert_eq!(walk(&view), model);
            assert_eq!(view.digest, digest(&model));
            check(&restored(&view), &model);
        }
    }
}

/// One random change, made to both.
fn step(tree: &mut Tree, model: &mut Model, rng: &mut SmallRng, zxid: Zxid, grows: bool) {
    let by = TxnHeader {
        session: SessionId(rng.random_range(1..=SESSIONS)),
        cxid: 0,
        zxid,
        time: rng.random(),
    };
    let path = model.keys().nth(rng.random_range(0..model.len()));
    let path = path.unwrap().clone();
    let id = tree.find(&path).unwrap();
    let data = (rng.random_ratio(4, 5)).then(|| vec![rng.random(); rng.random_range(0..4)]);
    let acl = match rng.random_range(0..40) {
        perms @ ..20 => Vec::new()
            .count(1)
            .int(perms)
            .bytes(b"ip")
            .bytes(b"::1")
            .clone(),
        _ => AclList::OPEN.0.to_vec(),
    };
    let entry = model.get_mut(&path).unwrap();
    match rng.random_range(0..10) {
        0 | 1 => {
            let stored = &mut entry.stored;
            (stored.version, stored.mzxid, stored.mtime) = (stored.version + 1, zxid, by.time);
            tree.set_data(id, &path, data.as_deref(), stored.version, &by, None);
            entry.data = data;
        }
        2 => {
            entry.stored.aversion += 1;
            tree.set_acl(id, AclList(&acl), entry.stored.aversion);
            entry.acl = acl;
        }
        roll if (roll == 3) != grows => {
            let name = [b'/', rng.random_range(b'a'..=b'h')];
            let path = [&path[..], &name].concat();
            let kinds = [PLAIN, EPHEMERAL, CreateKind::Container, CreateKind::Ttl(5)];
            let stored = StoredStat::created(&by, kinds[rng.random_range(0..4)]);
            let new = NewNode {
                path: &path,
                data: data.as_deref(),
                acl: AclList(&acl),
                stored,
            };
            let result = tree.create(new, entry.stored.cversion + 1, None);
            if model.contains_key(&path) {
                return assert_eq!(result, Err(Code::NODE_EXISTS));
            }
            assert_eq!(result.ok(), tree.find(&path));
            let parent = model.get_mut(parent_of(&path)).unwrap();
            parent.children += 1;
            parent.stored.cversion += 1;
            parent.stored.pzxid = zxid;
            let entry = Entry {
                data,
                acl,
                stored,
                children: 0,
            };
            model.insert(path, entry);
        }
        _ if entry.children > 0 || path::is_built_in(&path) => {
            assert_eq!(tree.delete(id, &path, zxid, None), Err(Code::NOT_EMPTY));
        }
        _ => {
            tree.delete(id, &path, zxid, None).unwrap();
            assert_eq!(tree.find(&path), None);
            model.remove(&path);
            let parent = model.get_mut(parent_of(&path)).unwrap();
            parent.children -= 1;
            parent.stored.pzxid = zxid;
        }
    }
}

fn check(tree: &Tree, model: &Model) {
    for (path, entry) in model {
        let id = tree.find(path).unwrap();
        assert_eq!(&entry_of(&tree[id], tree.acl(&tree[id])), entry);
        assert_eq!(path_of(tree, id), *path);
        let child = |node: &Node| [path, &b"/"[..], node.name()].concat();
        let children = BTreeSet::from_iter(tree.children(&tree[id]).map(child));
        assert_eq!(children.len(), entry.children as usize);
        assert!(children.iter().all(|child| model.contains_key(child)));
        check_listing(tree, id);
        let below = model.range([path, &b"/"[..]].concat()..[path, &b"0"[..]].concat());
        assert_eq!(tree.subtree(id).count(), 1 + below.clone().count());
        let bytes = |(_, it): (_, &Entry)| it.data.as_ref().map_or(0, Vec::len);
        let totals = tree.below(&tree[id]);
        assert_eq!(
            (totals.nodes as usize, totals.data_bytes as usize),
            (below.clone().count(), below.map(bytes).sum())
        );
    }
    assert_eq!((tree.len(), tree.digest()), (model.len(), digest(model)));
    let bytes = |(path, entry): (&Vec<u8>, &Entry)| {
        (path.len().max(1) + entry.data.as_ref().map_or(0, Vec::len)) as u64
    };
    assert_eq!(tree.data_bytes(), model.iter().map(bytes).sum::<u64>());

    let owned_by = |owners: &[u64]| {
        let is_owned = |path: &&Vec<u8>| owners.contains(&model[*path].stored.owner.0);
        BTreeSet::from_iter(model.keys().filter(is_owned).cloned())
    };
    for session in 1..=SESSIONS {
        let paths = tree.ephemerals(SessionId(session)).map(|id| tree.path(id));
        assert_eq!(BTreeSet::from_iter(paths), owned_by(&[session]));
    }
    assert_eq!(tree.ephemeral_count(), owned_by(&[1, 2, 3]).len());
    let sweep = std::iter::successors(Some(NodeId::ROOT), |&id| tree.reapable_after(id));
    let reapable = BTreeSet::from_iter(sweep.skip(1).map(|id| tree.path(id)));
    assert_eq!(reapable, owned_by(&[1 << 63, 0xff << 56 | 5]));

    // Each ACL in use is kept once, and no other.
    let view = tree.freeze();
    let mut interned = Vec::from_iter(view.acl_ids().map(|id| view.acl(id).0));
    interned.sort();
    let mut used = BTreeSet::from_iter(model.values().map(|entry| &entry.acl[..]));
    used.remove(AclList::OPEN.0);
    assert_eq!(interned, Vec::from_iter(used));
}

fn check_listing(tree: &Tree, id: NodeId) {
    let mut listing = Vec::new();
    tree.list_children(&tree[id], &mut listing);
    let mut names = Reader::new(&listing);
    let mut listed = Vec::from_iter(std::iter::from_fn(|| names.bytes().ok()));
    let mut linked = Vec::from_iter(tree.children(&tree[id]).map(Node::name));
    listed.sort();
    linked.sort();
    assert_eq!(listed, linked);
}

#[test]
fn listings_and_lookups_hold_at_every_size_of_directory_and_path() {
    // These pass the limits on a kept listing's names, on its bytes, and on a kept path.
    for (parent_len, name_len, count) in [(1, 4, 1100), (256, 100, 200), (255, 4, 9), (900, 4, 9)] {
        let (mut tree, parent) = (Tree::default(), format!("/{}", "p".repeat(parent_len)));
        let id = create(&mut tree, &parent, "");
        let paths = Vec::from_iter((0..count).map(|it| format!("{parent}/{it:0name_len$}")));
        for path in &paths {
            create(&mut tree, path, "");
            check_listing(&tree, id);
        }
        let (evens, odds) = (paths.iter().step_by(2), paths.iter().skip(1).step_by(2));
        for path in evens.chain(odds).map(String::as_bytes) {
            let child = tree.find(path).unwrap();
            assert_eq!(tree.path(child), path);
            assert_eq!(tree.find(&[b"/q", &path[2..]].concat()), None);
            tree.delete(child, path, Zxid(1), None).unwrap();
            check_listing(&tree, id);
        }
        assert_eq!(tree.directories.len(), 2, "the root's and /zookeeper's");
    }
}

/// Also checks the order: each node once, after its parent, and each subtree unbroken.
fn walk(view: &FrozenTree) -> Model {
    let (mut walk, mut model, mut last) = (Walk::default(), Model::new(), Vec::new());
    while let Some((path, node, acl)) = walk.next(view) {
        assert_eq!(path.is_empty(), model.is_empty(), "the root is first");
        assert!(path.is_empty() || last.starts_with(parent_of(path)));
        let entry = entry_of(node, view.acl(acl));
        assert_eq!(model.insert(path.to_vec(), entry), None);
        last = path.to_vec();
    }
    model
}

fn restored(view: &FrozenTree) -> Tree {
    let (mut walk, mut tree) = (Walk::default(), None::<Tree>);
    while let Some((path, node, acl)) = walk.next(view) {
        let new = NewNode {
            path,
            data: node.data(),
            acl: view.acl(acl),
            stored: node.meta.stored,
        };
        match &mut tree {
            Some(tree) => _ = tree.restore(new).unwrap(),
            None => tree = Some(Tree::with_root(new)),
        }
    }
    tree.unwrap()
}

fn entry_of(node: &Node, acl: AclList<'_>) -> Entry {
    Entry {
        data: node.data().map(<[u8]>::to_vec),
        acl: acl.0.to_vec(),
        stored: node.meta.stored,
        children: node.meta.children,
    }
}

fn path_of(tree: &Tree, id: NodeId) -> Vec<u8> {
    id.link().map(|id| tree.path(id)).unwrap_or_default()
}

fn parent_of(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|&byte| byte == b'/').unwrap()]
}

/// From scratch, where the tree keeps a running sum.
fn digest(model: &Model) -> u64 {
    let share = |(path, Entry { data, stored, .. }): (&Vec<u8>, &Entry)| {
        let mut input = [path, data.as_deref().unwrap_or_default()].concat();
        input.u64(stored.czxid.0).u64(stored.mzxid.0);
        input.u64(stored.pzxid.0).long(stored.ctime);
        input.long(stored.mtime).int(stored.version);
        input.int(stored.cversion).int(stored.aversion);
        u64::from(crc32fast::hash(input.u64(stored.owner.0)))
    };
    let counts = |(path, _): &(&Vec<u8>, _)| !path.starts_with(b"/zookeeper/");
    model.iter().filter(counts).map(share).sum()
}

#[test]
fn a_path_10_000_deep_needs_no_stack() {
    const DEPTH: usize = 10_000;
    let body = || {
        let (mut tree, path) = (Tree::default(), "/d".repeat(DEPTH));
        let prefix = |depth: usize| &path[..2 * depth];
        let ids = Vec::from_iter((1..=DEPTH).map(|depth| create(&mut tree, prefix(depth), "")));
        assert_eq!(tree.path(ids[DEPTH - 1]), path.as_bytes());
        assert_eq!(tree.subtree(ids[0]).count(), DEPTH);
        let view = tree.freeze();
        for (at, &id) in ids.iter().enumerate().rev() {
            tree.delete(id, prefix(at + 1).as_bytes(), Zxid(1), None)
                .unwrap();
        }
        assert_eq!(tree.len(), 4);
        let mut walk = Walk::default();
        let lengths = std::iter::from_fn(|| walk.next(&view).map(|(path, ..)| path.len()));
        assert_eq!(lengths.max(), Some(path.len()));
    };
    let thread = std::thread::Builder::new().stack_size(128 * 1024);
    thread.spawn(body).unwrap().join().unwrap();
}

#[test]
fn only_the_nearest_quota_is_charged() {
    let mut tree = Tree::default();
    for (path, data) in [("/a", "12"), ("/a/b", "345"), ("/ab", "6789")] {
        create(&mut tree, path, data);
    }
    set_quota(&mut tree, "/a", "count=9,bytes=-1");
    assert_eq!(usage(&tree, "/a"), "count=2,bytes=5");
    set_quota(&mut tree, "/a/b", "count=9,bytes=-1");

    let id = create(&mut tree, "/a/b/c", "x");
    tree.set_data(id, b"/a/b/c", Some(b"xyz"), 1, &BY, None);
    create(&mut tree, "/ab/c", "elsewhere");
    assert_eq!(usage(&tree, "/a"), "count=2,bytes=5");
    assert_eq!(usage(&tree, "/a/b"), "count=2,bytes=6");

    let mut loaded = restored(&tree.freeze());
    loaded.recount_quotas();
    assert_eq!(usage(&loaded, "/a"), "count=3,bytes=8");
    assert_eq!(loaded.digest(), tree.digest());

    tree.delete(id, b"/a/b/c", Zxid(1), None).unwrap();
    assert_eq!(usage(&tree, "/a/b"), "count=1,bytes=3");
}

#[test]
fn a_hard_limit_wins_over_a_soft_one() {
    let excess = |limits, count, bytes| {
        let mut tree = Tree::default();
        create(&mut tree, "/a", "12345");
        set_quota(&mut tree, "/a", limits);
        assert_eq!(tree.quota_excess(b"/ab", 99, 99), None);
        let excess = tree.quota_excess(b"/a/b", count, bytes)?;
        assert_eq!(excess.quota_path, b"/a");
        Some((excess.measure, excess.usage, excess.hard))
    };
    assert_eq!(excess("count=2,bytes=6", 1, 1), None);
    assert_eq!(excess("count=1,bytes=6", 1, 1), Some(("count", 2, false)));
    assert_eq!(excess("count=0,bytes=5", 0, 1), Some(("bytes", 6, false)));
    let hard = "count=1,bytes=-1=;byteHardLimit=5;countHardLimit=-1";
    assert_eq!(excess(hard, 1, 1), Some(("bytes", 6, true)));
    assert_eq!(excess("count=,bytes=many", 9, 9), None);
}

const BY: TxnHeader = TxnHeader {
    session: SessionId::NONE,
    cxid: 0,
    zxid: Zxid(1),
    time: 0,
};

fn create(tree: &mut Tree, path: &str, data: &str) -> NodeId {
    let new = NewNode {
        path: path.as_bytes(),
        data: Some(data.as_bytes()),
        acl: AclList::OPEN,
        stored: StoredStat::created(&BY, PLAIN),
    };
    tree.create(new, 1, None).unwrap()
}

fn set_quota(tree: &mut Tree, path: &str, limits: &str) {
    let quota = format!("/zookeeper/quota{path}");
    create(tree, &quota, "");
    create(tree, &format!("{quota}/zookeeper_limits"), limits);
    create(tree, &format!("{quota}/zookeeper_stats"), "");
}

fn usage<'a>(tree: &'a Tree, path: &str) -> &'a str {
    let stats = tree.find(format!("/zookeeper/quota{path}/zookeeper_stats").as_bytes());
    str::from_utf8(tree[stats.unwrap()].data().unwrap()).unwrap()
}

/// `tests/server/fixture.rs` records the log.
#[test]
fn txn_bytes_and_digests_are_zookeepers() {
    let log = include_bytes!("../../tests/fixtures/zookeeper-3.9.5-txns");
    let (mut input, mut state, mut types) = (Reader::new(log), State::default(), BTreeSet::new());
    assert!(input.take(16).unwrap().starts_with(b"ZKLG"));
    while !input.rest().is_empty() {
        let (_checksum, bytes) = (input.long().unwrap(), input.bytes().unwrap());
        assert_eq!(input.array(), Ok([b'B']));
        let txn = Txn::decode(bytes).unwrap();
        let mut again = Vec::new();
        txn.encode(&mut again);
        assert_eq!(again, bytes, "{txn:?}");
        types.insert(txn.change.code());
        if let Change::Multi(multi) = txn.change {
            let mut list = Vec::new();
            list.count(multi.changes().count());
            for change in multi.changes() {
                Multi::encode_entry(&change, &mut list);
                types.insert(change.code());
            }
            assert_eq!(list, multi.0);
        }
        assert!(txn.header.zxid.follows(state.zxid));
        assert_eq!(state.apply(&txn, &mut ()), Ok(()), "{txn:?}");
        if !matches!(txn.change, Change::Error(_)) {
            assert_eq!(txn.digest, Some(state.tree.digest()), "{txn:?}");
        }
    }
    let all = [
        op::CREATE,
        op::CREATE2,
        op::CREATE_CONTAINER,
        op::CREATE_TTL,
        op::DELETE,
        op::DELETE_CONTAINER,
        op::SET_DATA,
        op::SET_ACL,
        op::CHECK,
        op::MULTI,
        op::CREATE_SESSION,
        op::CLOSE_SESSION,
        op::ERROR,
    ];
    assert_eq!(types, all.into());
    assert_eq!((state.sessions.len(), state.tree.ephemeral_count()), (0, 0));
}

/// It would be summed under one path and saved under another, and that snapshot would not load.
#[test]
fn two_slashes_do_not_name_the_root() {
    let node = NewNode {
        path: b"//a",
        data: None,
        acl: AclList::OPEN,
        stored: StoredStat::default(),
    };
    assert_eq!(Tree::default().create(node, 1, None), Err(Code::NO_NODE));
}
