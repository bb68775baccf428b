//! Random fields. The pools are small so that requests collide.

use super::dice::Dice;
use super::releases::{Difference, Release};
use super::steering;
use crate::support::{Acl, Blob, digest_id, perm};

/// The only subtree that has quotas.
pub const QUOTA_ROOT: &str = "/q";
pub const QUOTA_TREE: &str = "/zookeeper/quota";
pub const QUOTA_PATHS: [&str; 3] = ["/q", "/q/a", "/q/a/b"];
pub const CREDENTIALS: [&str; 6] = ["ann:one", "ann:two", "bob:a:b", "nocolon", ":nouser", ""];

const NAMES: [&str; 3] = ["a", "b", "c"];
const DEPTH_MAX: usize = 5;
const BUILT_IN: [&str; 5] = ["/", "/", "/zookeeper", "/zookeeper/config", "/zookeeper/a"];
/// Legal, though close to something that is not.
const ODD_NAMES: [&str; 10] = [
    "ab", "...", ".a", "a b", " ", "é", "\u{a0}", "\u{d7ff}", "\u{f900}", "\u{ffef}",
];
const BAD_NAMES: [&str; 14] = [
    "",
    ".",
    "..",
    "/a",
    "./a",
    "a\0",
    "\u{1}",
    "\u{1f}",
    "\u{7f}",
    "\u{9f}",
    "\u{e000}",
    "\u{f8ff}",
    "\u{fff0}",
    "\u{1f600}",
];
const BAD_PATHS: [&[u8]; 8] = [b"", b"a", b"a/b", b"//", b"//a", b" /", b"\0", b"/a\xff"];
const IPV4_IDS: [&str; 14] = [
    "127.0.0.1",
    "127.0.0.1/32",
    "127.9.9.9/8",
    "127.0.0.0/31",
    "0.0.0.0/0",
    "127.0.0.2",
    "127.0.0.2/31",
    "127.000.0.+1",
    "127.0.0.1/33",
    "127.0.0.1/-1",
    "127.0.0.1/",
    "127.0.0",
    "127.0.0.256",
    "localhost",
];
const IPV6_IDS: [&str; 10] = [
    "::1",
    "::/0",
    "0:0:0:0:0:0:0:1/128",
    "2001:DB8::/32",
    "::ffff:7f00:1",
    "::1/129",
    "1::2::3",
    "::12345",
    "::ffff:127.0.0.1",
    "1:2:3:4::5:6:7:8",
];

pub struct Values {
    pub dice: Dice,
    /// Aims most paths at the subtree that has quotas.
    pub near_quotas: bool,
    release: Release,
    /// Nodes seen lately, which is the only way to name sequential ones.
    seen: Vec<String>,
}

impl Values {
    pub fn new(dice: Dice, release: Release) -> Values {
        Values {
            dice,
            near_quotas: false,
            release,
            seen: Vec::new(),
        }
    }

    pub fn remember(&mut self, path: String) {
        const SEEN_MAX: usize = 24;
        let in_reach = path.matches('/').count() < DEPTH_MAX && path != "/";
        if in_reach && steering::is_free_for_all(&path) {
            if self.seen.len() == SEEN_MAX {
                self.seen.remove(0);
            }
            self.seen.push(path);
        }
    }

    pub fn path(&mut self) -> Blob {
        match self.dice.roll(0..100) {
            0 => Blob::NULL,
            1 => self.dice.pick(&BAD_PATHS).into(),
            2..5 => format!("{}/{}", self.plain_path(), self.dice.pick(&BAD_NAMES)).into(),
            5 => format!("{}/{}", self.plain_path(), self.dice.pick(&ODD_NAMES)).into(),
            6..10 => self.dice.pick(&BUILT_IN).into(),
            _ => self.plain_path().into(),
        }
    }

    /// A path for a read or a watch, which may also name quota nodes.
    pub fn read_path(&mut self) -> Blob {
        if self.dice.percent(if self.near_quotas { 40 } else { 1 }) {
            let leaf = self.dice.pick(&[
                "",
                "/zookeeper_limits",
                "/zookeeper_stats",
                "/zookeeper_stats",
            ]);
            return format!("{QUOTA_TREE}{}{leaf}", self.dice.pick(&QUOTA_PATHS)).into();
        }
        self.path()
    }

    /// A path that the server will send back.
    pub fn echoed_path(&mut self) -> Blob {
        std::iter::repeat_with(|| self.read_path())
            .find(steering::is_safe_to_echo)
            .unwrap()
    }

    pub fn plain_path(&mut self) -> String {
        if !self.seen.is_empty() && self.dice.percent(30) {
            let path = self.dice.pick(&self.seen);
            if path.starts_with(QUOTA_ROOT) == self.near_quotas {
                return if self.dice.percent(20) {
                    path + "/a"
                } else {
                    path
                };
            }
        }
        let mut path = if self.near_quotas {
            self.dice.pick(&QUOTA_PATHS).into()
        } else {
            String::new()
        };
        let depths: &[_] = if self.near_quotas {
            &[0, 1, 1]
        } else {
            &[1, 1, 2, 2, 3]
        };
        for _ in 0..self.dice.pick(depths) {
            path = path + "/" + self.dice.pick(&NAMES);
        }
        path
    }

    pub fn data(&mut self) -> Blob {
        let length = match self.dice.roll(0..200) {
            0..20 => return Blob::NULL,
            20..40 => 0,
            40 => self.dice.roll(100..5000),
            _ => self.dice.roll(1..16),
        };
        Blob(Some(
            (0..length).map(|_| self.dice.roll(0..256) as u8).collect(),
        ))
    }

    pub fn version(&mut self) -> i32 {
        if self.dice.percent(65) {
            -1
        } else {
            self.dice.pick(&[0, 0, 0, 1, 1, 2, 3, -2, i32::MAX])
        }
    }

    pub fn ttl_ms(&mut self) -> i64 {
        const TTL_MAX: i64 = (1 << 40) - 1;
        self.dice.pick(&[
            1,
            1000,
            60_000,
            60_000,
            TTL_MAX,
            TTL_MAX,
            TTL_MAX + 1,
            0,
            -1,
        ])
    }

    pub fn acl(&mut self) -> Option<Vec<Acl>> {
        match self.dice.roll(0..100) {
            0 => None,
            1 => Some(Vec::new()),
            // Alone, because ZooKeeper throws when it compares a null field with a neighbour's.
            2..4 => {
                let scheme = self
                    .dice
                    .pick(&["auth", "auth", "world", "digest", "ip", "other"])
                    .into();
                let null_id = Acl {
                    perms: perm::ALL,
                    scheme,
                    id: Blob::NULL,
                };
                Some(vec![self.dice.pick(&[
                    null_id,
                    Acl {
                        scheme: Blob::NULL,
                        ..Acl::open()
                    },
                ])])
            }
            4..35 => {
                let mut acl: Vec<_> = (0..self.dice.roll(1..4))
                    .map(|_| self.acl_entry())
                    .collect();
                if self.dice.percent(15) {
                    acl.push(acl[0].clone());
                }
                Some(acl)
            }
            _ => Some(vec![Acl::open()]),
        }
    }

    fn acl_entry(&mut self) -> Acl {
        let perms = match self.dice.roll(0..20) {
            0 => self.dice.pick(&[-1, 0, 32, 63]),
            1..8 => perm::ALL,
            _ => self.dice.roll(0..32) as i32,
        };
        match self.dice.roll(0..20) {
            0..6 => Acl::new(perms, "world", "anyone"),
            6..9 => Acl::new(perms, "auth", self.dice.pick(&["", "ignored"])),
            9..13 => Acl::new(perms, "digest", &digest_id(self.dice.pick(&CREDENTIALS))),
            13 => Acl::new(
                perms,
                "digest",
                self.dice
                    .pick(&["ann", "ann:", "ann:x", "a:b:c", "a:b:", ":b", ":", ""]),
            ),
            14..16 if !self.release.leaves_out(Difference::Ipv6Acl) => {
                Acl::new(perms, "ip", self.dice.pick(&IPV6_IDS))
            }
            14..19 => Acl::new(perms, "ip", self.dice.pick(&IPV4_IDS)),
            _ => Acl::new(
                perms,
                self.dice.pick(&["world", "super", "sasl", "other", ""]),
                "ann",
            ),
        }
    }

    /// Limits as the Java shell writes them.
    pub fn quota_limits(&mut self) -> String {
        let (count, bytes) = (self.dice.roll(0..8), self.dice.roll(0..60));
        match self.dice.roll(0..5) {
            0 => format!("count={count},bytes={bytes}"),
            1 => format!("count=-1,bytes=-1=;byteHardLimit={bytes};countHardLimit=-1"),
            2 => format!("count=-1,bytes=-1=;byteHardLimit=-1;countHardLimit={count}"),
            3 => format!("count=1,bytes=1=;byteHardLimit={bytes};countHardLimit={count}"),
            _ => format!("count=-1,bytes=-1=;countHardLimit={count}"),
        }
    }
}
