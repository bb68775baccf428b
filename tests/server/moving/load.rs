//! Writers that make every kind of node and txn, and carry their sessions through restarts.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::support::{
    Acl, Blob, Client, Create, Handshake, Request, Tree, err, flag, four_letter_word, op, perm,
    wait_until,
};

/// Keeps the tree small enough to read, however fast the servers are.
const PAUSE: Duration = Duration::from_millis(5);

/// Dropping it stops the writers.
pub struct Load {
    stop: Arc<AtomicBool>,
    rounds: Vec<Arc<AtomicUsize>>,
    writers: Vec<JoinHandle<Written>>,
}

pub struct Written {
    /// Resumes the writer's one session.
    pub session: Handshake,
    top: String,
    acknowledged: Vec<usize>,
}

impl Load {
    /// Each writer starts on its own address, and moves on to the next when it is cut off.
    pub fn start(name: &str, addresses: &[SocketAddr]) -> Load {
        let stop = Arc::new(AtomicBool::new(false));
        let rounds = Vec::from_iter(addresses.iter().map(|_| Arc::new(AtomicUsize::new(0))));
        let writers = rounds.iter().enumerate().map(|(index, rounds)| {
            let (top, stop, rounds) = (format!("/{name}{index}"), stop.clone(), rounds.clone());
            let mut addresses = addresses.to_vec();
            addresses.rotate_left(index);
            thread::spawn(move || write(top, &addresses, &stop, &rounds))
        });
        let writers = writers.collect();
        Load {
            stop,
            rounds,
            writers,
        }
    }

    /// Waits until every writer has had so many more rounds acknowledged.
    #[track_caller]
    pub fn progress(&self, more: usize) {
        let goals = Vec::from_iter(self.rounds.iter().map(|rounds| rounds.load(Relaxed) + more));
        wait_until("the writers make progress", || {
            assert!(
                !self.writers.iter().any(JoinHandle::is_finished),
                "a writer failed"
            );
            self.rounds
                .iter()
                .zip(&goals)
                .all(|(rounds, &goal)| rounds.load(Relaxed) >= goal)
        });
    }

    /// The sessions stay open.
    pub fn stop(mut self) -> Vec<Written> {
        self.stop.store(true, Relaxed);
        self.writers
            .drain(..)
            .map(|writer| writer.join().expect("a writer failed"))
            .collect()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}

impl Written {
    /// Every acknowledged round is there, with the session's ephemeral nodes.
    #[track_caller]
    pub fn check(&self, tree: &Tree) {
        assert!(!self.acknowledged.is_empty());
        for round in &self.acknowledged {
            let path = format!("{}/{round}", self.top);
            let node = |name| {
                tree.0
                    .get(&format!("{path}{name}"))
                    .unwrap_or_else(|| panic!("{path}{name} is lost"))
            };
            assert_eq!(
                (node("").stat.version, node("").stat.aversion),
                (1, 1),
                "{path}"
            );
            assert_eq!(
                node("/mine").stat.ephemeral_owner,
                self.session.session_id,
                "{path}"
            );
            assert!(
                !tree.has(&format!("{path}/brief")),
                "a delete is lost in {path}"
            );
        }
    }
}

fn write(
    top: String,
    addresses: &[SocketAddr],
    stop: &AtomicBool,
    rounds: &AtomicUsize,
) -> Written {
    let (mut session, mut acknowledged) = (Handshake::default(), Vec::new());
    let (mut addresses, mut connected) = (addresses.iter().cycle(), None);
    for number in (0..).take_while(|_| !stop.load(Relaxed)) {
        thread::sleep(PAUSE);
        let Some(mut client) = connected
            .take()
            .or_else(|| connect(*addresses.next()?, &session))
        else {
            thread::sleep(10 * PAUSE);
            continue;
        };
        let requests = round(&top, number);
        client.send(&requests);
        let mut answers = requests
            .iter()
            .map(|_| client.next_reply().map(|reply| reply.err));
        let is_whole = answers.all(|code| matches!(code, Some(err::OK | err::NODE_EXISTS)));
        session = Handshake {
            last_zxid_seen: client.zxid_seen,
            ..Handshake::resume(&client.session)
        };
        if is_whole {
            acknowledged.push(number);
            rounds.fetch_add(1, Relaxed);
            connected = Some(client);
        }
    }
    Written {
        session,
        top,
        acknowledged,
    }
}

fn round(top: &str, number: usize) -> Vec<Request> {
    let path = format!("{top}/{number}");
    let below = |name| format!("{path}/{name}");
    let create = |op, name, flags| {
        Request::Create(Create {
            op,
            ..Create::new(&below(name), name, flags)
        })
    };
    let multi = |requests| Request::Multi {
        op: op::MULTI,
        requests,
    };
    let own_acl = vec![
        Acl::open(),
        Acl::new(perm::READ, "digest", &format!("{path}:secret")),
    ];
    vec![
        Request::create(top, "", flag::PERSISTENT),
        Request::create(&path, Blob(None), flag::PERSISTENT),
        create(op::CREATE, "mine", flag::EPHEMERAL),
        create(op::CREATE2, "queued-", flag::SEQUENTIAL),
        create(op::CREATE, "lock-", flag::EPHEMERAL_SEQUENTIAL),
        create(op::CREATE_CONTAINER, "container", flag::CONTAINER),
        Request::create_with_ttl(&below("ttl"), 3_600_000),
        multi(vec![
            create(op::CREATE, "brief", flag::PERSISTENT),
            Request::set_data(&path, [number as u8; 100]),
        ]),
        multi(vec![
            create(op::CREATE, "never", flag::PERSISTENT),
            Request::delete(&below("absent")),
        ]),
        Request::SetAcl {
            path: path.as_str().into(),
            acl: Some(own_acl),
            version: -1,
        },
        Request::set_data(top, path.as_str()),
        Request::delete(&below("brief")),
    ]
}

/// Asks first, since a ZooKeeper that is starting may leave a handshake unanswered.
fn connect(address: SocketAddr, handshake: &Handshake) -> Option<Client> {
    let answer = four_letter_word(address, "srvr", Duration::from_secs(1)).ok()?;
    answer
        .contains("Mode: ")
        .then(|| Client::try_connect(address, handshake))?
}
