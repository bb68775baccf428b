//! Random requests.

use super::releases::{Difference, Release};
use super::steering;
use super::values::{CREDENTIALS, QUOTA_PATHS, QUOTA_TREE, Values};
use super::{Route, SUPER_CREDENTIALS};
use crate::support::{Blob, Create, Request, Writer, flag, op, watch_kind, watch_mode};

/// What the generator knows of the connection that will send the request.
#[derive(Clone, Copy, Default)]
pub struct Sender {
    pub name: usize,
    pub is_super: bool,
    pub zxid_seen: i64,
    /// Its one addWatch mode, or `None` for one-shot watches, where modes cannot be mixed.
    pub watch_mode: Option<i32>,
}

pub struct Generator {
    pub values: Values,
    pub sender: Sender,
    release: Release,
    route: Route,
}

impl Generator {
    pub fn new(values: Values, release: Release, route: Route) -> Generator {
        Generator {
            values,
            sender: Sender::default(),
            release,
            route,
        }
    }

    /// Any request that leaves the connection open.
    pub fn any(&mut self) -> Request {
        let mut request = match self.roll(1000) {
            0..200 => self.create(),
            200..310 => self.delete(),
            310..400 => self.set_data(),
            400..440 => self.set_acl(),
            440..510 => self.multi(),
            510..530 => self.malformed(),
            530..532 => self.auth(),
            532 => Request::Sasl {
                token: self.values.data(),
            },
            533..536 => self.reconfig(),
            536..636 if self.values.near_quotas => self.quota(),
            _ => self.read(),
        };
        steering::defuse(&mut request);
        request
    }

    /// Any request that takes no zxid.
    pub fn read(&mut self) -> Request {
        match self.roll(100) {
            0..48 => self.node_read(),
            48..56 => self.path_only(op::GET_ACL),
            56..60 => self.path_only(op::GET_ALL_CHILDREN_NUMBER),
            60..62 => self.path_only(op::GET_EPHEMERALS),
            62..64 => Request::Path {
                op: op::GET_EPHEMERALS,
                path: self.pick(&["/", " / ", " ", "", "/a", "/a/"]).into(),
            },
            64..67 => Request::Path {
                op: op::SYNC,
                path: self.values.echoed_path(),
            },
            67..70 => Request::Bare(self.pick(&[op::PING, op::WHO_AM_I])),
            70..76 => self.multi_read(),
            76..82 => self.add_watch(),
            82..98 => self.find_watch(),
            _ => self.set_watches(),
        }
    }

    /// A request that makes the server close the connection but keep the session.
    pub fn fatal(&mut self) -> Request {
        match self.roll(6) {
            0 => Request::Auth {
                scheme: self.pick(&["other", "world", "auth", ""]).into(),
                credentials: "ann:one".into(),
            },
            1 => Request::Auth {
                scheme: "digest".into(),
                credentials: Blob::NULL,
            },
            2 => Request::Raw {
                op: self.pick(&[op::AUTH, op::SASL]),
                body: vec![0; 3],
            },
            3 if !self.release.leaves_out(Difference::LoneCheck) => self.check(),
            // Not 20 or -10: ZooKeeper takes these internal ops from clients, and ringkeeper does not.
            _ => Request::Bare(self.pick(&[0, 10, 23, 99, 108, -1, -12, i32::MAX])),
        }
    }

    pub fn auth(&mut self) -> Request {
        match self.roll(12) {
            0 => Request::digest_auth(SUPER_CREDENTIALS),
            1 => Request::digest_auth("super:wrong"),
            2 => Request::Auth {
                scheme: "ip".into(),
                credentials: self.values.data(),
            },
            _ => Request::digest_auth(self.pick(&CREDENTIALS)),
        }
    }

    pub fn set_watches(&mut self) -> Request {
        let relative_zxid = self.sender.zxid_seen - self.pick(&[0, 0, 0, 1, 30, 1000, -1000]);
        let modes = [
            None,
            None,
            None,
            Some(watch_mode::PERSISTENT),
            Some(watch_mode::RECURSIVE),
        ];
        let count = self.pick(&[3, 5]);
        let mut lists: Vec<_> = modes[..count]
            .iter()
            .map(|&mode| Some(self.watched_paths(mode)))
            .collect();
        if self.percent(2) {
            lists[0] = None;
        }
        Request::SetWatches {
            relative_zxid,
            lists,
        }
    }

    /// What the shell's setquota does, for one path.
    pub fn set_quota(&mut self) -> Vec<Request> {
        let paths = &QUOTA_PATHS[..=self.roll(QUOTA_PATHS.len())];
        let plain = |path: &str, data: &str| Request::create(path, data, flag::PERSISTENT);
        let mut requests = Vec::new();
        for path in paths {
            requests.extend([
                plain(path, "data"),
                plain(&format!("{QUOTA_TREE}{path}"), ""),
            ]);
        }
        let node = format!("{QUOTA_TREE}{}", paths.last().unwrap());
        requests.push(plain(
            &format!("{node}/zookeeper_limits"),
            &self.values.quota_limits(),
        ));
        requests.push(plain(&format!("{node}/zookeeper_stats"), "count=0,bytes=0"));
        requests
    }

    /// One well-formed change to a quota node, in any order, so that half-made quotas occur.
    fn quota(&mut self) -> Request {
        let node = format!("{QUOTA_TREE}{}", self.pick(&QUOTA_PATHS));
        let (path, data) = if self.percent(60) {
            (node + "/zookeeper_limits", self.values.quota_limits())
        } else {
            (
                node + "/zookeeper_stats",
                format!("count={},bytes={}", self.roll(4), self.roll(20)),
            )
        };
        match self.roll(3) {
            0 => Request::create(&path, data, flag::PERSISTENT),
            1 => Request::set_data(&path, data),
            _ => Request::delete(&path),
        }
    }

    fn create(&mut self) -> Request {
        Request::Create(self.create_fields())
    }

    fn create_fields(&mut self) -> Create {
        let flags = match self.roll(100) {
            0..2 => self.pick(&[-1, 7, 8, 256]),
            2..55 => flag::PERSISTENT,
            55..65 => flag::EPHEMERAL,
            _ => self.roll(7) as i32,
        };
        let mut create = Create::new("", self.values.data(), flags);
        if self.percent(10) {
            create.op = self.pick(&[
                op::CREATE,
                op::CREATE2,
                op::CREATE_CONTAINER,
                op::CREATE_TTL,
            ]);
        } else if create.op == op::CREATE && self.percent(50) {
            create.op = op::CREATE2;
        }
        // A trailing slash is legal only before a sequence number.
        create.path = if self.percent(4) {
            (self.values.plain_path() + "/").into()
        } else {
            self.values.path()
        };
        Create {
            acl: self.values.acl(),
            ttl_ms: self.values.ttl_ms(),
            ..create
        }
    }

    fn delete(&mut self) -> Request {
        let path = if self.percent(1) {
            QUOTA_TREE.into()
        } else {
            self.values.path()
        };
        Request::Delete {
            path,
            version: self.values.version(),
        }
    }

    fn set_data(&mut self) -> Request {
        Request::SetData {
            path: self.values.path(),
            data: self.values.data(),
            version: self.values.version(),
        }
    }

    fn set_acl(&mut self) -> Request {
        Request::SetAcl {
            path: self.values.path(),
            acl: self.values.acl(),
            version: self.values.version(),
        }
    }

    fn check(&mut self) -> Request {
        Request::Check {
            path: self.values.path(),
            version: self.values.version(),
        }
    }

    fn reconfig(&mut self) -> Request {
        Request::Reconfig {
            joining: Blob::NULL,
            leaving: "2".into(),
            members: Blob::NULL,
            from_config: -1,
        }
    }

    fn multi(&mut self) -> Request {
        let mut requests = if self.percent(35) {
            self.chain()
        } else {
            Vec::new()
        };
        for _ in 0..self.pick(&[0, 1, 1, 2, 2, 3, 5]) {
            requests.push(match self.roll(100) {
                0..35 => self.create_in_multi(),
                35..55 => self.delete(),
                55..80 => self.set_data(),
                80..98 => self.check(),
                98 => Request::read(op::GET_DATA, "/a"),
                _ => self.set_acl(),
            });
        }
        if self.release.leaves_out(Difference::MultiNullPath) {
            requests.retain(|request| !request.body().starts_with(&(-1i32).to_be_bytes()));
        }
        Request::Multi {
            op: op::MULTI,
            requests,
        }
    }

    /// Ops that each need the one before, as random ones would seldom all succeed.
    fn chain(&mut self) -> Vec<Request> {
        let parent = self.values.plain_path();
        let child = format!("{parent}/m");
        let flags = self.pick(&[flag::PERSISTENT, flag::CONTAINER, flag::TTL]);
        let first = Create::new(&child, self.values.data(), flags);
        let mut requests = vec![
            Request::Create(Create {
                ttl_ms: 1000,
                ..first
            }),
            Request::set_data(&child, self.values.data()),
            Request::Check {
                path: child.as_str().into(),
                version: 1,
            },
            Request::set_data(&parent, self.values.data()),
            Request::delete(&child),
            Request::create(&child, self.values.data(), flag::EPHEMERAL),
            Request::delete(&child),
        ];
        requests.truncate(self.pick(&[2, 5, 5, 5, 6, 7, 7]));
        requests
    }

    fn create_in_multi(&mut self) -> Request {
        let mut create = self.create_fields();
        if self.release.leaves_out(Difference::MultiCreateValidation) {
            create.flags = create.flags.clamp(flag::PERSISTENT, flag::TTL_SEQUENTIAL);
            create.acl.get_or_insert_default();
        }
        if self.route == Route::Forwarded {
            create.acl.get_or_insert_default();
        }
        if self.release.leaves_out(Difference::MultiCreateOpcode) {
            create.op = Create::new("", "", create.flags).op;
        }
        Request::Create(create)
    }

    fn multi_read(&mut self) -> Request {
        let requests = (0..self.roll(5)).map(|_| match self.roll(50) {
            0 => self.delete(),
            1 => Request::read(op::EXISTS, "/a"),
            _ => Request::Read {
                op: self.pick(&[op::GET_DATA, op::GET_CHILDREN]),
                path: self.values.read_path(),
                watch: self.percent(30),
            },
        });
        Request::Multi {
            op: op::MULTI_READ,
            requests: requests.collect(),
        }
    }

    fn node_read(&mut self) -> Request {
        let mut op = self.pick(&[
            op::EXISTS,
            op::GET_DATA,
            op::GET_CHILDREN,
            op::GET_CHILDREN2,
        ]);
        if op == op::EXISTS
            && !self.sender.is_super
            && self.release.leaves_out(Difference::ExistsAcl)
        {
            op = op::GET_DATA;
        }
        Request::Read {
            op,
            path: self.values.read_path(),
            watch: self.may_watch(None) && self.percent(50),
        }
    }

    fn path_only(&mut self, op: i32) -> Request {
        Request::Path {
            op,
            path: self.values.read_path(),
        }
    }

    fn add_watch(&mut self) -> Request {
        let mode = self.pick(&[watch_mode::PERSISTENT, watch_mode::RECURSIVE]);
        let kind = if self.may_watch(Some(mode)) && self.percent(95) {
            mode
        } else {
            self.pick(&[-1, 2])
        };
        Request::Watch {
            op: op::ADD_WATCH,
            path: self.watch_path(),
            kind,
        }
    }

    fn find_watch(&mut self) -> Request {
        use watch_kind::{ANY, CHILDREN, DATA, PERSISTENT, RECURSIVE};
        let kind = if self.percent(3) {
            self.pick(&[0, 6])
        } else if !self.release.leaves_out(Difference::WatcherKinds) {
            self.pick(&[CHILDREN, DATA, ANY, PERSISTENT, RECURSIVE])
        } else if self.sender.watch_mode.is_none() {
            self.pick(&[CHILDREN, DATA, ANY])
        } else {
            ANY
        };
        let op = self.pick(&[op::CHECK_WATCHES, op::REMOVE_WATCHES]);
        let only_own =
            op == op::CHECK_WATCHES && self.release.leaves_out(Difference::CheckWatchesOwner);
        let path = if only_own {
            self.own_path()
        } else {
            self.watch_path()
        };
        Request::Watch { op, path, kind }
    }

    fn watch_path(&mut self) -> Blob {
        let path = self.values.read_path();
        let left_out = path == Blob::NULL && self.release.leaves_out(Difference::WatchNullPath);
        if left_out || self.percent(10) {
            self.own_path()
        } else {
            path
        }
    }

    /// A path that only this session watches.
    fn own_path(&self) -> Blob {
        format!("/own{}", self.sender.name).into()
    }

    fn watched_paths(&mut self, mode: Option<i32>) -> Vec<Blob> {
        let count = if self.may_watch(mode) {
            self.roll(4)
        } else {
            0
        };
        (0..count)
            .map(|_| self.values.echoed_path())
            .filter(|path| *path != Blob::NULL)
            .collect()
    }

    fn may_watch(&self, mode: Option<i32>) -> bool {
        self.sender.watch_mode == mode || !self.release.leaves_out(Difference::WatchModesCoexist)
    }

    /// A body that is cut short, lies about a length, or has bytes to spare.
    fn malformed(&mut self) -> Request {
        let request = match self.roll(10) {
            0..4 => self.read(),
            4 => self.multi(),
            _ if self.route == Route::Forwarded => self.read(),
            _ if self.release.leaves_out(Difference::MalformedWriteZxid) => self.read(),
            5..7 => self.create(),
            7 => self.delete(),
            8 => self.set_data(),
            _ => self.set_acl(),
        };
        let (op, mut body) = (request.op(), request.body());
        let starts_with_path = !matches!(
            request,
            Request::Multi { .. } | Request::SetWatches { .. } | Request::Bare(_)
        );
        // Spare bytes leave a request valid, and steering cannot see into a raw write.
        let is_read = matches!(
            request,
            Request::Read { .. } | Request::Path { .. } | Request::Watch { .. }
        );
        if body.is_empty() || (is_read && self.percent(30)) {
            body.extend(b"spare");
        } else if starts_with_path && self.percent(20) {
            let mut lie = Writer::default();
            lie.int(self.pick(&[-2, i32::MIN, i32::MAX, 1 << 19]))
                .raw(&body[4..]);
            body = lie.0;
        } else {
            body.truncate(self.roll(body.len()));
        }
        Request::Raw { op, body }
    }

    fn roll(&mut self, sides: usize) -> usize {
        self.values.dice.roll(0..sides)
    }

    fn percent(&mut self, chance: usize) -> bool {
        self.values.dice.percent(chance)
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        self.values.dice.pick(items)
    }
}
