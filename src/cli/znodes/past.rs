//! The tree as it was at a moment in a store's history.

use std::path::Path;
use std::time::Duration;

use crate::cli::survey::{self, Home};
use crate::cli::tool::{self, Failure, Source, parse_time, parse_zxid};
use crate::client::request::Kind;
use crate::client::walk::{Znode, join};
use crate::id::Zxid;
use crate::runtime::{Progress, directories};
use crate::state::State;
use crate::store::StoreError;
use crate::store::offline::restore::{self, Moment};
use crate::store::offline::stored::retrying;
use crate::tree::{EphemeralOwner, Node, Tree};

const PATIENCE: Duration = Duration::from_secs(2);

/// A zxid in hex, or a time.
pub fn parse_moment(text: &str) -> Result<Moment, &'static str> {
    match text.starts_with("0x") {
        true => parse_zxid(text).map(Moment::Txn),
        false => parse_time(text).map(Moment::Time),
    }
}

/// `source` is a zoo.cfg, a dataDir or a backup.
pub fn state_at(source: &Path, moment: Moment) -> Result<State, Failure> {
    let place = Source::at(source).place()?;
    let layout = place.ours.clone();
    let (disk, _pin) = (Progress::default(), directories::pin(&layout));
    let state = retrying(&disk, &layout, |stored| restore::state_at(stored, moment));
    disk.clear();
    state.map_err(|error| with_other_members(error, source, moment))
}

/// Where this member's history is too short, names those whose history is long enough.
pub fn with_other_members(error: StoreError, source: &Path, moment: Moment) -> Failure {
    let is_too_short =
        matches!(error, StoreError::BeforeHistory { .. }) && Source::at(source).is_config();
    let mut failure = Failure::from(error);
    let Some(home) = is_too_short
        .then(|| Home::of(source, true, PATIENCE).ok())
        .flatten()
    else {
        return failure;
    };
    let now = jiff::Timestamp::now().as_millisecond();
    let starts = survey::at_once(home.members(), |(id, _, endpoint)| {
        let metrics = endpoint?.ask("mntr").ok()?;
        let span = metrics
            .lines()
            .find_map(|it| it.strip_prefix("zk_history_span_ms\t"))?;
        Some((now - span.parse::<i64>().ok()?, id))
    });
    failure.message += &match (starts.into_iter().flatten().min(), moment) {
        (Some((start, _)), Moment::Time(time)) if start > time => {
            "; no member that answers `mntr` reaches that far, so use a backup".into()
        }
        (Some((start, id)), _) => {
            format!(
                "; member {id} has the longest history, from {}",
                tool::time(start)
            )
        }
        (None, _) => String::new(),
    };
    failure
}

pub fn znode(tree: &Tree, node: &Node, path: String) -> Znode {
    let stored = node.meta.stored;
    Znode {
        path,
        data: node.data().map(Vec::from),
        acl: tree.acl(node).0.into(),
        kind: match stored.ttl_ms() {
            Some(ms) => Kind::Ttl(ms),
            None if stored.owner == EphemeralOwner::CONTAINER => Kind::Container,
            None if stored.session().is_some() => Kind::Ephemeral,
            None => Kind::Persistent,
        },
        stat: node.stat(),
    }
}

/// In the order of a walk. Nothing, if the top is not there.
pub fn subtree<'a>(tree: &'a Tree, top: &str) -> impl Iterator<Item = Znode> + use<'a> {
    let mut due = Vec::from_iter(
        tree.find(top.as_bytes())
            .map(|id| (&tree[id], top.to_owned())),
    );
    std::iter::from_fn(move || {
        let (node, path) = due.pop()?;
        let mut children = Vec::from_iter(tree.children(node));
        children.sort_unstable_by(|one, other| other.name().cmp(one.name()));
        let with_path =
            |child: &'a Node| (child, join(&path, &String::from_utf8_lossy(child.name())));
        due.extend(children.into_iter().map(with_path));
        Some(znode(tree, node, path))
    })
}

/// The last txn that the server on this zoo.cfg has applied. Its log may go further, with txns that never commit.
pub fn committed(home: &Home) -> Option<Zxid> {
    survey::Answer::from(&home.endpoint()).zxid()
}
