//! A whole tree, as a client reads it.

use std::collections::BTreeMap;

use super::{Acl, Blob, Body, Client, Request, Stat, op};

/// Each member fills this node itself, from its own file and clock.
const CONFIG: &str = "/zookeeper/config";

pub struct Tree(pub BTreeMap<String, Node>);

#[derive(Debug, PartialEq, Eq)]
pub struct Node {
    pub data: Blob,
    pub stat: Stat,
    pub acl: Vec<Acl>,
}

impl Tree {
    /// Every node must be readable, and none may be changing.
    #[track_caller]
    pub fn read(client: &mut Client) -> Tree {
        let mut nodes = BTreeMap::new();
        let mut level = vec!["/".to_owned()];
        while !level.is_empty() {
            let reads = level.iter().flat_map(|path| {
                [
                    Request::read(op::GET_DATA, path),
                    Request::Path {
                        op: op::GET_ACL,
                        path: path.into(),
                    },
                ]
            });
            let replies = client.pipeline(&reads.collect::<Vec<_>>());
            let mut below = Vec::new();
            for (path, replies) in level.into_iter().zip(replies.chunks(2)) {
                let (Body::Data(data, stat), Body::Acl(acl, _)) =
                    (replies[0].body.clone(), replies[1].body.clone())
                else {
                    panic!("cannot read {path}: {replies:?}");
                };
                if stat.num_children != 0 {
                    let names = client.children(&path);
                    assert_eq!(
                        names.len(),
                        stat.num_children as usize,
                        "children of {path}"
                    );
                    let parent = path.trim_end_matches('/');
                    below.extend(names.iter().map(|name| format!("{parent}/{name}")));
                }
                nodes.insert(path, Node { data, stat, acl });
            }
            below.retain(|path| path != CONFIG);
            level = below;
        }
        Tree(nodes)
    }

    pub fn has(&self, path: &str) -> bool {
        self.0.contains_key(path)
    }

    /// The first path at which two trees differ, with what each holds there.
    pub fn difference(&self, other: &Tree) -> Option<String> {
        self.0.keys().chain(other.0.keys()).find_map(|path| {
            let (ours, theirs) = (self.0.get(path), other.0.get(path));
            (ours != theirs).then(|| format!("{path}:\n  {ours:?}\n  {theirs:?}"))
        })
    }
}
