//! Writers that carry on through faults and remember what was acknowledged.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::support::{
    Acl, Body, Client, Cluster, Create, Handshake, Id, Request, Tree, err, flag, four_letter_word,
    op, perm, wait_until,
};

/// Keeps the tree small enough to read from every member, however fast they are.
const PAUSE: Duration = Duration::from_millis(5);
const ROUNDS_PER_PROGRESS: usize = 20;
/// The answer due to each request of a round.
const ERRORS: [i32; 5] = [err::OK, err::OK, err::NODE_EXISTS, err::OK, err::OK];

/// One writer on each of some members. Dropping it stops them.
pub struct Load {
    stop: Arc<AtomicBool>,
    writers: Vec<Writer>,
}

struct Writer {
    member: Id,
    rounds: Arc<AtomicUsize>,
    thread: JoinHandle<Vec<Round>>,
}

/// A node whose create was acknowledged, and how many of its round's requests were.
struct Round {
    path: String,
    czxid: i64,
    acknowledged: usize,
}

impl Load {
    /// Returns once every writer is under way.
    #[track_caller]
    pub fn start(cluster: &Cluster, members: &[Id]) -> Load {
        cluster[members[0]].synced_client().create("/load");
        let stop = Arc::new(AtomicBool::new(false));
        let writers = members.iter().map(|&member| {
            let address = cluster[member].address();
            let rounds = Arc::new(AtomicUsize::new(0));
            let (stop, count) = (stop.clone(), rounds.clone());
            let thread = thread::spawn(move || write(member, address, &stop, &count));
            Writer {
                member,
                rounds,
                thread,
            }
        });
        let load = Load {
            writers: writers.collect(),
            stop,
        };
        load.progress(members);
        load
    }

    /// Waits until each of `members` has acknowledged more writes.
    #[track_caller]
    pub fn progress(&self, members: &[Id]) {
        let writers = self
            .writers
            .iter()
            .filter(|writer| members.contains(&writer.member));
        let goals: Vec<_> = writers
            .map(|writer| (writer, writer.rounds.load(Relaxed) + ROUNDS_PER_PROGRESS))
            .collect();
        for (writer, goal) in goals {
            wait_until(&format!("member {} takes writes", writer.member), || {
                assert!(!writer.thread.is_finished(), "a writer failed");
                writer.rounds.load(Relaxed) >= goal
            });
        }
    }

    /// Stops, and requires one tree on all members that holds every acknowledged write.
    #[track_caller]
    pub fn verify(mut self, cluster: &mut Cluster) -> Tree {
        self.stop.store(true, Relaxed);
        let join = |writer: Writer| writer.thread.join().expect("a writer failed");
        let rounds: Vec<_> = self.writers.drain(..).flat_map(join).collect();
        let tree = cluster.agreed_tree();
        rounds.iter().for_each(|round| round.check(&tree));
        println!("{} acknowledged rounds survived", rounds.len());
        tree
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}

impl Round {
    fn requests(path: &str) -> [Request; 5] {
        let child = format!("{path}/child");
        [
            Request::Create(Create {
                op: op::CREATE2,
                ..Create::new(path, "new", flag::PERSISTENT)
            }),
            Request::Multi {
                op: op::MULTI,
                requests: vec![
                    Request::create(&child, "", flag::EPHEMERAL),
                    Request::set_data(path, path),
                ],
            },
            Request::create(path, "again", flag::PERSISTENT),
            Request::delete(&child),
            Request::SetAcl {
                path: path.into(),
                acl: Some(read_only()),
                version: 0,
            },
        ]
    }

    /// The node must show a whole prefix of the round, no shorter than what was acknowledged.
    fn check(&self, tree: &Tree) {
        let Round {
            path,
            czxid,
            acknowledged,
        } = self;
        let node = tree
            .0
            .get(path)
            .unwrap_or_else(|| panic!("{path} was acknowledged at {czxid:#x}, and is lost"));
        assert_eq!(node.stat.czxid, *czxid, "czxid of {path}");
        let (is_set, is_open) = (node.data == path.into(), node.acl != read_only());
        let applied = match (is_set, node.stat.version, node.stat.cversion, is_open) {
            (false, 0, 0, true) => 1,
            (true, 1, 1, true) => 3,
            (true, 1, 2, true) => 4,
            (true, 1, 2, false) => 5,
            _ => panic!("no prefix of its writes leaves {path} as {node:?}"),
        };
        assert!(
            applied >= *acknowledged,
            "{path} had {acknowledged} writes acknowledged, and is {node:?}"
        );
    }
}

fn write(member: Id, address: SocketAddr, stop: &AtomicBool, count: &AtomicUsize) -> Vec<Round> {
    let mut rounds: Vec<Round> = Vec::new();
    let mut connected = None;
    for number in (0..).take_while(|_| !stop.load(Relaxed)) {
        thread::sleep(PAUSE);
        let Some(mut client) = connected.take().or_else(|| connect(address)) else {
            thread::sleep(10 * PAUSE);
            continue;
        };
        let path = format!("/load/{member}-{number}");
        client.send(&Round::requests(&path));
        let mut acknowledged = 0;
        for expected in ERRORS {
            let Some(reply) = client
                .next_reply()
                .filter(|reply| reply.err != err::CONNECTION_LOSS)
            else {
                break;
            };
            assert_eq!(reply.err, expected, "request {acknowledged} on {path}");
            acknowledged += 1;
            if let Body::Path(_, Some(stat)) = reply.body {
                let czxid = stat.czxid;
                assert!(
                    rounds.last().is_none_or(|last| last.czxid < czxid),
                    "zxids fell at {path}"
                );
                rounds.push(Round {
                    path: path.clone(),
                    czxid,
                    acknowledged,
                });
            }
            rounds.last_mut().unwrap().acknowledged = acknowledged;
        }
        if acknowledged == ERRORS.len() {
            count.fetch_add(1, Relaxed);
            connected = Some(client);
        }
    }
    rounds
}

/// Asks first, since a ZooKeeper that is starting may leave a handshake unanswered.
fn connect(address: SocketAddr) -> Option<Client> {
    four_letter_word(address, "srvr", Duration::from_secs(1))
        .ok()
        .filter(|answer| answer.contains("Mode: "))?;
    Client::try_connect(address, &Handshake::default())
}

fn read_only() -> Vec<Acl> {
    vec![Acl::new(perm::READ, "world", "anyone")]
}
