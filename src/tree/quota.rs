//! Quotas, which live in the tree itself.
//!
//! `/zookeeper/quota/<path>/zookeeper_limits` sets a quota on `<path>`. Its sibling
//! `zookeeper_stats` shows the usage, and is rewritten in place with no txn, version or event.

use std::fmt;

use super::{NodeId, Tree};
use crate::limits::QUOTA_TEXT_BYTES_MAX;
use crate::path;

const LIMITS: &[u8] = b"zookeeper_limits";
const STATS: &[u8] = b"zookeeper_stats";

/// How many nodes below `/zookeeper/quota` a scrape may visit, since other requests wait for it.
const TOTALS_NODES_MAX: i64 = 4096;

/// The sums over the quotas of one namespace, of nodes and then of bytes. A limit that is not set is -1.
pub struct QuotaTotals {
    pub namespace: Vec<u8>,
    pub limits: [i64; 2],
    pub usage: [i64; 2],
}

/// A limit that a write would pass.
#[derive(Debug, PartialEq, Eq)]
pub struct Excess {
    pub quota_path: Vec<u8>,
    pub measure: &'static str,
    pub usage: i64,
    pub limit: i64,
    pub hard: bool,
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Excess {
            quota_path,
            measure,
            usage,
            limit,
            hard,
        } = self;
        let (path, kind) = (
            String::from_utf8_lossy(quota_path),
            if *hard { "hard" } else { "soft" },
        );
        write!(
            f,
            "a write takes {measure} under {path:?} to {usage}, over its {kind} quota of {limit}"
        )
    }
}

impl Tree {
    /// The limit, a hard one if any, that adding `count` nodes and `bytes` at `path` would pass.
    pub fn quota_excess(&self, path: &[u8], count: i64, bytes: i64) -> Option<Excess> {
        let quota = self.nearest_quota(path)?;
        let limits = self[self.child(quota, LIMITS)?].data();
        let stats = self[self.child(quota, STATS)?].data();
        let excess = |measure, hard_key, added: i64| {
            let hard_limit = field(limits, hard_key);
            let hard = hard_limit >= 0;
            let limit = if hard {
                hard_limit
            } else {
                field(limits, measure)
            };
            let usage = field(stats, measure).saturating_add(added);
            (added != 0 && limit >= 0 && usage > limit).then(|| {
                let quota_path = self.path(quota).split_off(path::QUOTA.len());
                Excess {
                    quota_path,
                    measure,
                    usage,
                    limit,
                    hard,
                }
            })
        };
        let both = [
            excess("count", "countHardLimit", count),
            excess("bytes", "byteHardLimit", bytes),
        ];
        both.into_iter().flatten().max_by_key(|excess| excess.hard)
    }

    /// Leaves out the namespaces for which there is no time.
    pub fn quota_totals(&self) -> Vec<QuotaTotals> {
        let tops = self
            .quota_root
            .into_iter()
            .flat_map(|root| self.children(&self[root]));
        let mut left = TOTALS_NODES_MAX;
        let fitting = tops.take(TOTALS_NODES_MAX as usize).filter(|top| {
            let nodes = 1 + self.below(top).nodes;
            let fits = nodes <= left;
            left -= if fits { nodes } else { 0 };
            fits
        });
        fitting
            .filter_map(|top| self.totals_of(top.name()))
            .collect()
    }

    fn totals_of(&self, namespace: &[u8]) -> Option<QuotaTotals> {
        let (mut limits, mut usage, mut has_any) = ([-1; 2], [0_i64; 2], false);
        for id in self
            .subtree(self.child(self.quota_root?, namespace)?)
            .skip(1)
        {
            let (name, text) = (self[id].name(), self[id].data());
            has_any |= name == LIMITS;
            for (at, keys) in [["countHardLimit", "count"], ["byteHardLimit", "bytes"]]
                .into_iter()
                .enumerate()
            {
                match (name, keys.map(|key| field(text, key))) {
                    (LIMITS, [limit @ (0..), _] | [_, limit @ (0..)]) => {
                        limits[at] = limit.saturating_add(limits[at].max(0))
                    }
                    (STATS, [_, used @ (0..)]) => usage[at] = usage[at].saturating_add(used),
                    _ => {}
                }
            }
        }
        has_any.then(|| QuotaTotals {
            namespace: namespace.into(),
            limits,
            usage,
        })
    }

    /// Counts every quota's usage afresh, as ZooKeeper does when it loads a snapshot.
    pub fn recount_quotas(&mut self) {
        let all = self
            .quota_root
            .into_iter()
            .flat_map(|root| self.subtree(root).skip(1));
        let quotas: Vec<_> = all.filter(|&id| self.child(id, LIMITS).is_some()).collect();
        quotas.into_iter().for_each(|quota| self.recount(quota));
    }

    /// Fills in a stats node that was just created at `path`.
    pub(super) fn note_quota_node(&mut self, path: &[u8]) {
        if let Some(below) = path.strip_prefix(path::QUOTA)
            && below.starts_with(b"/")
            && let Some((parent, STATS)) = path::split(path)
            && let Some(quota) = self.find(parent)
        {
            self.recount(quota);
        }
    }

    #[inline]
    pub(super) fn charge_quota(&mut self, path: &[u8], count: i64, bytes: i64) {
        if let Some(stats) = self
            .nearest_quota(path)
            .and_then(|quota| self.child(quota, STATS))
        {
            let plus = |key, added| field(self[stats].data(), key).saturating_add(added);
            self.write_usage(stats, plus("count", count), plus("bytes", bytes));
        }
    }

    /// The node below `/zookeeper/quota` that holds the deepest quota at or above `path`.
    #[inline]
    fn nearest_quota(&self, path: &[u8]) -> Option<NodeId> {
        let mut at = self
            .quota_root
            .filter(|&root| self[root].meta.children > 0)?;
        let line = path::names(path)?.map_while(|name| {
            at = self.child(at, name)?;
            Some(at)
        });
        line.filter(|&id| self.child(id, LIMITS).is_some()).last()
    }

    fn recount(&mut self, quota: NodeId) {
        let Some(stats) = self.child(quota, STATS) else {
            return;
        };
        let top = self.find(&self.path(quota)[path::QUOTA.len()..]);
        let (count, bytes) = top.map_or((0, 0), |top| {
            let below = self.below(&self[top]);
            (
                1 + below.nodes,
                self[top].data_len() as i64 + below.data_bytes,
            )
        });
        self.write_usage(stats, count, bytes);
    }

    fn write_usage(&mut self, stats: NodeId, count: i64, bytes: i64) {
        let text = format!("count={count},bytes={bytes}");
        self.update(stats, |node| node.replace_data(Some(text.as_bytes())));
    }
}

/// One value of text such as `count=5,bytes=-1=;countHardLimit=9`. Unset or unreadable is -1.
fn field(text: Option<&[u8]>, key: &str) -> i64 {
    let text = text.filter(|text| text.len() <= QUOTA_TEXT_BYTES_MAX);
    let text = String::from_utf8_lossy(text.unwrap_or_default());
    let value = text
        .rsplit([',', ';'])
        .find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
    value
        .and_then(|value| value.trim_end_matches('=').parse().ok())
        .unwrap_or(-1)
}
