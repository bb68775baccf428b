//! A tree that fits in cache, and one that does not.

use divan::Bencher;
use ringkeeper::internals::{AclList, NewNode, NodeId, StoredStat, Tree, Walk, Zxid};

use crate::{VALUE, scattered_paths, set_data_txn};

const NODES: [usize; 2] = [1000, 1_000_000];

#[divan::bench(args = NODES)]
fn find(bencher: Bencher, nodes: usize) {
    let (tree, paths) = filled(nodes);
    let mut paths = paths.iter().cycle();
    bencher.bench_local(|| tree.find(paths.next().unwrap()).unwrap());
}

#[divan::bench(args = NODES)]
fn set_data(bencher: Bencher, nodes: usize) {
    let (mut tree, paths) = filled(nodes);
    let (mut paths, by) = (paths.iter().cycle(), set_data_txn(1).header);
    bencher.bench_local(|| {
        let path = paths.next().unwrap();
        tree.set_data(tree.find(path).unwrap(), path, Some(VALUE), 1, &by, None);
    });
}

#[divan::bench(args = NODES)]
fn create_and_delete(bencher: Bencher, nodes: usize) {
    let (mut tree, _) = filled(nodes);
    bencher.bench_local(|| {
        let id = create(&mut tree, b"/app/new");
        tree.delete(id, b"/app/new", Zxid(1), None).unwrap();
    });
}

#[divan::bench(args = NODES)]
fn freeze(bencher: Bencher, nodes: usize) {
    let (tree, _) = filled(nodes);
    bencher.bench_local(|| tree.freeze());
}

#[divan::bench(args = NODES, sample_count = 10)]
fn walk_frozen(bencher: Bencher, nodes: usize) {
    let view = filled(nodes).0.freeze();
    bencher.counter(nodes).bench_local(|| {
        let mut walk = Walk::default();
        while divan::black_box(walk.next(&view)).is_some() {}
    });
}

/// The nodes are made in sorted order, so that the paths returned jump about in memory.
fn filled(nodes: usize) -> (Tree, Vec<Vec<u8>>) {
    let (mut tree, paths) = (Tree::default(), scattered_paths(nodes));
    let mut sorted = Vec::from_iter(&paths);
    sorted.sort();
    create(&mut tree, b"/app");
    sorted.iter().for_each(|path| _ = create(&mut tree, path));
    (tree, paths)
}

fn create(tree: &mut Tree, path: &[u8]) -> NodeId {
    let node = NewNode {
        path,
        data: Some(VALUE),
        acl: AclList::OPEN,
        stored: StoredStat::default(),
    };
    tree.create(node, 1, None).unwrap()
}
