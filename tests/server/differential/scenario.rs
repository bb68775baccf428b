//! Decides what happens next: bursts, disconnects, closes and audits of the whole tree.

use super::coverage::{Coverage, Step};
use super::dice::Dice;
use super::generator::{Generator, Sender};
use super::pair::{Pair, Twin};
use super::releases::Release;
use super::steering;
use super::values::{QUOTA_TREE, Values};
use super::{Route, SUPER_CREDENTIALS};
use crate::support::{Acl, Blob, Body, Handshake, Reply, Request, op, watch_mode};

const SESSIONS: usize = 5;
const REQUESTS_PER_AUDIT: u64 = 1500;
const PING: [Request; 1] = [Request::Bare(op::PING)];

pub struct Scenario {
    pair: Pair,
    generator: Generator,
    /// A super user that lasts the whole run.
    auditor: Twin,
    connected: Vec<Actor>,
    /// Sessions without a connection: name, and how to resume.
    away: Vec<(usize, [Handshake; 2])>,
    name_last: usize,
}

struct Actor {
    twin: Twin,
    sender: Sender,
}

impl Scenario {
    pub fn new(mut pair: Pair, release: Release, route: Route, seed: u64) -> Scenario {
        let mut auditor = pair.connect(0, &Default::default());
        pair.exchange(&mut auditor, &[Request::digest_auth(SUPER_CREDENTIALS)]);
        let generator = Generator::new(Values::new(Dice::new(seed), release), release, route);
        Scenario {
            pair,
            generator,
            auditor,
            connected: Vec::new(),
            away: Vec::new(),
            name_last: 0,
        }
    }

    pub fn run(mut self, requests: u64) -> Coverage {
        let mut audit_due = 0;
        while self.pair.coverage.requests < requests {
            if self.pair.coverage.requests >= audit_due {
                self.audit();
                audit_due = self.pair.coverage.requests + REQUESTS_PER_AUDIT;
            }
            self.step();
        }
        self.audit();
        self.collect_events(|_| false);
        std::mem::take(&mut self.pair.coverage)
    }

    fn step(&mut self) {
        if self.connected.len() + self.away.len() < SESSIONS {
            return self.open();
        }
        if self.connected.is_empty() || (!self.away.is_empty() && self.dice().percent(25)) {
            return self.resume();
        }
        let index = self.generator.values.dice.roll(0..self.connected.len());
        let mut actor = self.connected.swap_remove(index);
        match self.dice().roll(0..100) {
            0..6 => return self.close(actor),
            6..10 => return self.disconnect(actor),
            10..18 => return self.get_thrown_out(actor),
            18..21 => return self.take_over(actor),
            21..31 => self.quota_burst(&mut actor),
            _ => {
                let burst = self.burst(&actor, Generator::any);
                self.play(&mut actor.twin, &burst);
            }
        }
        self.connected.push(actor);
        if self.dice().percent(5) {
            self.read_together();
        }
    }

    fn open(&mut self) {
        let handshake = Handshake {
            timeout_ms: self.dice().pick(&[-1, 0, 30_000, 100_000_000, i32::MAX]),
            password: self.generator.values.data(),
            read_only: self.dice().pick(&[None, Some(false), Some(true)]),
            ..Handshake::default()
        };
        self.name_last += 1;
        let twin = self
            .pair
            .connect(self.name_last, &[handshake.clone(), handshake]);
        self.settle_in(twin, Step::Open);
    }

    fn resume(&mut self) {
        let (name, handshakes) = self.away.remove(0);
        if self.dice().percent(25) {
            let password = self.dice().pick(&[Blob::NULL, "".into(), [7; 16].into()]);
            let wrong = handshakes.clone().map(|handshake| Handshake {
                password: password.clone(),
                ..handshake
            });
            self.pair.refuse(name, &wrong);
            self.pair.coverage.step(Step::WrongPassword);
        }
        if self.dice().percent(25) {
            let ahead = handshakes.clone().map(|handshake| Handshake {
                last_zxid_seen: i64::MAX,
                ..handshake
            });
            self.pair.refuse(name, &ahead);
            self.pair.coverage.step(Step::LaterZxid);
        }
        let twin = self.pair.connect(name, &handshakes);
        self.settle_in(twin, Step::Resume);
    }

    /// Authenticates and restores watches, as a client does on each new connection.
    fn settle_in(&mut self, mut twin: Twin, step: Step) {
        self.pair.coverage.step(step);
        let sender = Sender {
            name: twin.name,
            is_super: self.dice().percent(25),
            zxid_seen: twin.clients[1].zxid_seen,
            watch_mode: self.dice().pick(&[
                None,
                None,
                Some(watch_mode::PERSISTENT),
                Some(watch_mode::RECURSIVE),
            ]),
        };
        self.generator.sender = sender;
        let mut burst: Vec<_> = (0..self.dice().roll(0..3))
            .map(|_| self.generator.auth())
            .collect();
        if sender.is_super {
            burst.push(Request::digest_auth(SUPER_CREDENTIALS));
        }
        burst.push(self.generator.set_watches());
        self.play(&mut twin, &burst);
        self.connected.push(Actor { twin, sender });
    }

    /// Nothing follows the close. ZooKeeper would spend zxids on it or not, by timing; and while a
    /// close is in flight, prepare still counts the ephemerals among their parents' children.
    fn close(&mut self, mut actor: Actor) {
        let mut burst = self.burst(&actor, Generator::any);
        burst.push(Request::Bare(op::CLOSE_SESSION));
        let mut flights = steering::flights(&burst);
        let last = flights.pop().unwrap();
        self.pair.exchange(&mut actor.twin, &PING);
        for flight in flights {
            self.pair.exchange(&mut actor.twin, flight);
        }
        self.collect_events(|_| false);

        self.pair.send(&mut actor.twin, last);
        let replies = self.pair.receive(&mut actor.twin, last, |_| true);
        let zxid_close = replies.last().unwrap().zxid;
        expect_closed(&mut actor.twin);
        self.collect_events(|zxid| zxid == zxid_close || zxid == -1);
        if self.dice().percent(50) {
            self.pair
                .refuse(actor.twin.name, &handshakes_to_resume(&actor.twin));
            self.pair.coverage.step(Step::ResumeClosed);
        }
    }

    /// Waits for the server's own close: ZooKeeper can lose track of a session's new connection
    /// if it arrives while the old one is being removed.
    fn disconnect(&mut self, mut actor: Actor) {
        self.pair.exchange(&mut actor.twin, &PING);
        self.pair.note(actor.twin.name, "disconnects".into());
        self.away.push((
            actor.twin.name,
            actor.twin.clients.map(|client| client.disconnect()),
        ));
    }

    /// The request goes alone: ZooKeeper would drop the replies still due, and ringkeeper sends them.
    fn get_thrown_out(&mut self, mut actor: Actor) {
        self.pair.exchange(&mut actor.twin, &PING);
        self.pair
            .exchange(&mut actor.twin, &[self.generator.fatal()]);
        expect_closed(&mut actor.twin);
        self.away
            .push((actor.twin.name, handshakes_to_resume(&actor.twin)));
    }

    fn take_over(&mut self, mut actor: Actor) {
        self.pair.exchange(&mut actor.twin, &PING);
        let twin = self
            .pair
            .connect(actor.twin.name, &handshakes_to_resume(&actor.twin));
        expect_closed(&mut actor.twin);
        self.settle_in(twin, Step::TakeOver);
    }

    fn quota_burst(&mut self, actor: &mut Actor) {
        self.generator.values.near_quotas = true;
        self.generator.sender = actor.sender;
        let mut burst = self.generator.set_quota();
        burst.extend((0..40).map(|_| self.generator.any()));
        self.generator.values.near_quotas = false;
        self.play(&mut actor.twin, &burst);
    }

    /// Every session at once, which is repeatable as long as none writes.
    fn read_together(&mut self) {
        let mut actors = std::mem::take(&mut self.connected);
        let bursts: Vec<_> = actors
            .iter()
            .map(|actor| self.burst(actor, Generator::read))
            .collect();
        for (actor, burst) in actors.iter_mut().zip(&bursts) {
            self.pair.send(&mut actor.twin, burst);
        }
        for (actor, burst) in actors.iter_mut().zip(&bursts) {
            self.pair.receive(&mut actor.twin, burst, |_| false);
        }
        self.connected = actors;
        self.pair.coverage.step(Step::ReadTogether);
    }

    /// Compares every node, then prunes the tree and reopens it, so that it stays small and usable.
    fn audit(&mut self) {
        let mut nodes = Vec::new();
        let mut level = vec!["/".to_owned()];
        while !level.is_empty() {
            let reads = level.iter().flat_map(|path| {
                let acl = Request::Path {
                    op: op::GET_ACL,
                    path: path.into(),
                };
                [
                    Request::read(op::GET_CHILDREN2, path),
                    Request::read(op::GET_DATA, path),
                    acl,
                ]
            });
            let replies = self
                .pair
                .exchange(&mut self.auditor, &reads.collect::<Vec<_>>());
            let below = level
                .iter()
                .zip(replies.chunks(3))
                .flat_map(|(path, replies)| children(path, &replies[0]));
            let below = below.collect();
            nodes.append(&mut level);
            level = below;
        }

        let keep_percent = self.dice().pick(&[0, 50, 90]);
        let mut writes = Vec::new();
        for path in nodes.iter().rev() {
            if ["/", "/zookeeper", QUOTA_TREE].contains(&path.as_str()) {
                writes.push(Request::SetAcl {
                    path: path.into(),
                    acl: Some(vec![Acl::open()]),
                    version: -1,
                });
            } else if path.len() > 16 || !self.dice().percent(keep_percent) {
                writes.push(Request::delete(path));
            }
        }
        // Deletes and the root's setACL, which is last, need no steering.
        self.pair.exchange(&mut self.auditor, &writes);
        self.pair.coverage.step(Step::Audit);
    }

    fn burst(&mut self, actor: &Actor, generate: fn(&mut Generator) -> Request) -> Vec<Request> {
        self.generator.sender = Sender {
            zxid_seen: actor.twin.clients[1].zxid_seen,
            ..actor.sender
        };
        let depth_max = self.dice().pick(&[4, 20, 100, 300]);
        (0..self.dice().roll(1..depth_max))
            .map(|_| generate(&mut self.generator))
            .collect()
    }

    fn play(&mut self, twin: &mut Twin, burst: &[Request]) {
        // Auth and SASL replies promise nothing about other sessions' events, so fetch those first.
        if matches!(burst[0].op(), op::AUTH | op::SASL) {
            self.pair.exchange(twin, &PING);
        }
        for flight in steering::flights(burst) {
            for (request, reply) in flight.iter().zip(self.pair.exchange(twin, flight)) {
                if let (Request::Create(_), Body::Path(path, _)) = (request, reply.body) {
                    self.generator.values.remember(path.text());
                }
            }
        }
    }

    fn collect_events(&mut self, unordered: impl Fn(i64) -> bool) {
        for actor in &mut self.connected {
            self.pair.send(&mut actor.twin, &PING);
        }
        for actor in &mut self.connected {
            self.pair.receive(&mut actor.twin, &PING, &unordered);
        }
    }

    fn dice(&mut self) -> &mut Dice {
        &mut self.generator.values.dice
    }
}

fn handshakes_to_resume(twin: &Twin) -> [Handshake; 2] {
    twin.clients.each_ref().map(|client| Handshake {
        last_zxid_seen: client.zxid_seen,
        ..Handshake::resume(&client.session)
    })
}

#[track_caller]
fn expect_closed(twin: &mut Twin) {
    for client in &mut twin.clients {
        client.connection.expect_closed();
    }
}

fn children(parent: &str, reply: &Reply) -> Vec<String> {
    let Body::Names(names, _) = &reply.body else {
        panic!("cannot list {parent}: {reply:?}");
    };
    names
        .iter()
        .map(|name| format!("{}/{name}", parent.trim_end_matches('/')))
        .collect()
}
