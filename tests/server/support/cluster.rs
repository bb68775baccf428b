//! An ensemble of real processes, ringkeeper and ZooKeeper in any mix.

use std::ops::{Index, IndexMut};

use rustix::process::Signal;

use super::turn::Turn;
use super::{Id, Member, Program, Role, Seat, Setup, Tree, wait_until};

/// Members are numbered from 1 by default. If the test is failing, each prints the end of its log.
pub struct Cluster {
    members: Vec<Member>,
    /// Last, so that the members are gone before the next test starts.
    _turn: Turn,
}

impl Cluster {
    /// Configures each member with the whole membership, and starts none.
    pub fn new(seats: impl IntoIterator<Item = Seat>, tune: impl Fn(Setup) -> Setup) -> Cluster {
        Cluster::with_ids((1..).zip(seats), tune)
    }

    /// The ids must rise.
    pub fn with_ids(
        seats: impl IntoIterator<Item = (Id, Seat)>,
        tune: impl Fn(Setup) -> Setup,
    ) -> Cluster {
        let seats = Vec::from_iter(seats);
        let _turn = Turn::take(
            seats
                .iter()
                .any(|(_, seat)| !matches!(seat.program, Program::Ringkeeper)),
        );
        let members = seats
            .into_iter()
            .map(|(id, seat)| Member::new(id, &seat, tune(seat.setup())))
            .collect();
        let cluster = Cluster { members, _turn };
        let lines = cluster.lines(&cluster.ids());
        for member in &cluster.members {
            member.configure(&lines);
            let program = if member.is_ringkeeper() {
                "ringkeeper"
            } else {
                "ZooKeeper"
            };
            println!("{program}: {}", member.line());
        }
        cluster
    }

    /// Voters that all run the program under test.
    pub fn of_subjects(count: usize, tune: impl Fn(Setup) -> Setup) -> Cluster {
        Cluster::new(vec![Seat::voter(&Program::subject()); count], tune)
    }

    /// Starts every member, so that the highest voter leads.
    #[track_caller]
    pub fn formed(mut self) -> Cluster {
        self.form(&self.ids());
        self
    }

    /// Starts a bare majority of `ids` first: no vote can then end without the highest voter.
    #[track_caller]
    pub fn form(&mut self, ids: &[Id]) {
        let (mut rest, observers): (Vec<_>, Vec<_>) =
            ids.iter().partition(|&&id| self[id].role == Role::Voter);
        let majority = rest.split_off((rest.len() - 1) / 2);
        self.start(&majority);
        assert_eq!(
            Some(&self.leader()),
            majority.last(),
            "the highest id leads"
        );
        self.start(&[rest, observers].concat());
        self.leader();
    }

    pub fn ids(&self) -> Vec<Id> {
        self.members.iter().map(|member| member.id).collect()
    }

    pub fn running(&self) -> Vec<Id> {
        self.ids()
            .into_iter()
            .filter(|&id| self[id].running)
            .collect()
    }

    pub fn lines(&self, ids: &[Id]) -> Vec<String> {
        ids.iter().map(|&id| self[id].line()).collect()
    }

    /// Changes a member's setup; `Member::configure` writes out any new keys.
    pub fn tune(&mut self, id: Id, tune: impl FnOnce(Setup) -> Setup) {
        self[id].server.setup = tune(self[id].setup.clone());
    }

    /// Returns at once.
    pub fn start(&mut self, ids: &[Id]) {
        println!("starting {ids:?}");
        ids.iter().for_each(|&id| self[id].start());
    }

    /// Signals all before waiting for any, as a power cut would.
    #[track_caller]
    pub fn kill(&mut self, ids: &[Id]) {
        println!("killing {ids:?}");
        self.assert_alive();
        ids.iter().for_each(|&id| self[id].signal(Signal::KILL));
        for &id in ids {
            self[id].server.wait_for_exit();
            self[id].running = false;
        }
    }

    /// Kills, starts, and returns the leader once all serve.
    #[track_caller]
    pub fn restart(&mut self, ids: &[Id]) -> Id {
        self.kill(ids);
        self.start(ids);
        self.leader()
    }

    /// Waits until every running member serves in its role.
    #[track_caller]
    pub fn leader(&mut self) -> Id {
        self.leader_among(&self.running())
    }

    #[track_caller]
    pub fn leader_among(&mut self, ids: &[Id]) -> Id {
        let mut leaders = Vec::new();
        wait_until(&format!("{ids:?} serve under one leader"), || {
            self.assert_alive();
            leaders.clear();
            for &id in ids {
                match (self[id].role, self[id].mode().as_deref()) {
                    (Role::Voter, Some("leader")) => leaders.push(id),
                    (Role::Voter, Some("follower")) | (Role::Observer, Some("observer")) => {}
                    _ => return false,
                }
            }
            leaders.len() == 1
        });
        leaders[0]
    }

    /// The one tree that every running member holds. Nothing may be writing.
    /// Afterwards their histories are equal, so the highest id would win a vote.
    #[track_caller]
    pub fn agreed_tree(&mut self) -> Tree {
        let leader = self.leader();
        let read = |id: Id| {
            let mut client = self[id].synced_client();
            let tree = Tree::read(&mut client);
            client.close();
            tree
        };
        let tree = read(leader);
        for id in self.running().into_iter().filter(|&id| id != leader) {
            if let Some(difference) = tree.difference(&read(id)) {
                panic!("leader {leader} and member {id} differ at {difference}");
            }
        }
        self.assert_no_digest_mismatch();
        wait_until("all members have applied the same txns", || {
            let zxid = self[leader].zxid();
            self.running().iter().all(|&id| self[id].zxid() == zxid)
        });
        tree
    }

    /// The count starts again with each process, so check before a kill too.
    #[track_caller]
    pub fn assert_no_digest_mismatch(&self) {
        for id in self.running() {
            let count = || self[id].metric("zk_digest_mismatches_count");
            let mut excused = 0;
            if self.took_fuzzy_snapshot(id) {
                excused = count();
                // Any txn shows whether the digests differ now.
                self[id].synced_client().close();
            }
            assert_eq!(count(), excused, "digest mismatches on member {id}");
        }
    }

    /// ZooKeeper counts false mismatches while it replays txns over another ZooKeeper's SNAP,
    /// and again when it restarts from that.
    fn took_fuzzy_snapshot(&self, id: Id) -> bool {
        let is_java = |member: &&Member| !member.is_ringkeeper();
        let mut leader_is_java = false;
        self[id].log().lines().any(|line| {
            if line.contains("Successfully connected to leader") {
                let mut members = self.members.iter().filter(is_java);
                leader_is_java = members
                    .any(|member| line.ends_with(&format!(":{}", member.quorum_address().port())));
            }
            leader_is_java && line.contains("Getting a snapshot")
        })
    }

    #[track_caller]
    fn assert_alive(&mut self) {
        for id in self.running() {
            if let Some(status) = self[id].server.poll_exit() {
                panic!("member {id} exited by itself: {status}");
            }
        }
    }
}

impl Index<Id> for Cluster {
    type Output = Member;

    fn index(&self, id: Id) -> &Member {
        self.members.iter().find(|it| it.id == id).unwrap()
    }
}

impl IndexMut<Id> for Cluster {
    fn index_mut(&mut self, id: Id) -> &mut Member {
        self.members.iter_mut().find(|it| it.id == id).unwrap()
    }
}
