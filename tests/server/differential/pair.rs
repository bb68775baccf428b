//! Does each thing to both servers, and fails on the first difference.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::thread;

use super::coverage::Coverage;
use super::normalise::{Normaliser, sort_events};
use super::releases::Release;
use crate::support::{
    Client, Connection, Frame, Handshake, PATIENCE, Reply, Request, Server, Session,
    four_letter_word, op, wait_until,
};

const HISTORY_SHOWN: usize = 40;

/// One session on each server; as in every array here, the subject comes first.
pub struct Twin {
    pub name: usize,
    pub clients: [Client; 2],
}

pub struct Pair {
    pub coverage: Coverage,
    /// A session on each leader, if the two servers are learners.
    pub leaders: Option<[Client; 2]>,
    is_subject_ringkeeper: bool,
    addresses: [SocketAddr; 2],
    normalisers: [Normaliser; 2],
    history: VecDeque<Agreed>,
    replay: String,
}

enum Agreed {
    Reply(usize, Request, Option<Frame>),
    Other(usize, String),
    Event(usize, Frame),
}

impl Pair {
    pub fn new(
        subject: &Server,
        oracle: &Server,
        release: Release,
        seed: u64,
        requests: u64,
    ) -> Pair {
        Pair {
            coverage: Coverage::default(),
            leaders: None,
            is_subject_ringkeeper: subject.is_ringkeeper(),
            addresses: [subject.address(), oracle.address()],
            normalisers: [Normaliser::new(release), Normaliser::new(release)],
            history: VecDeque::new(),
            replay: format!("DIFFERENTIAL_SEED={seed} DIFFERENTIAL_REQUESTS={requests}"),
        }
    }

    pub fn connect(&mut self, name: usize, handshakes: &[Handshake; 2]) -> Twin {
        self.note(name, format!("{:?}", handshakes[1]));
        let clients = [0, 1].map(|side| Client::connect(self.addresses[side], &handshakes[side]));
        let [subject, oracle] =
            [0, 1].map(|side| self.normalisers[side].session(&clients[side].session));
        assert_eq!(
            subject, oracle,
            "the subject (left) answered a handshake differently"
        );
        if handshakes[1].session_id != 0 && self.is_subject_ringkeeper {
            self.spend_zxid_of_move();
        }
        Twin { name, clients }
    }

    /// In an ensemble ringkeeper makes a txn for each resume. ZooKeeper is given the same one.
    fn spend_zxid_of_move(&mut self) {
        let Some([_, leader]) = &mut self.leaders else {
            return;
        };
        let applied = format!("Zxid: {:#x}\n", leader.call(Request::delete("/./.")).zxid);
        wait_until("ZooKeeper's learner has applied it", || {
            four_letter_word(self.addresses[1], "srvr", PATIENCE)
                .is_ok_and(|it| it.contains(&applied))
        });
    }

    /// Returns the answer, if any, to a handshake that both servers must refuse.
    pub fn refuse(&mut self, name: usize, handshakes: &[Handshake; 2]) -> Option<Session> {
        self.note(name, format!("to be refused: {:?}", handshakes[1]));
        let [subject, oracle] = [0, 1].map(|side| {
            let mut connection = Connection::open(self.addresses[side]);
            let answer = connection.handshake(&handshakes[side]);
            assert_eq!(
                answer.as_ref().map_or(0, |session| session.id),
                0,
                "side {side} accepted it"
            );
            connection.expect_closed();
            answer
        });
        assert_eq!(
            subject, oracle,
            "the subject (left) refused a handshake differently"
        );
        oracle
    }

    pub fn exchange(&mut self, twin: &mut Twin, flight: &[Request]) -> Vec<Reply> {
        self.send(twin, flight);
        self.receive(twin, flight, |_| false)
    }

    pub fn send(&mut self, twin: &mut Twin, flight: &[Request]) {
        twin.clients
            .iter_mut()
            .for_each(|client| client.send(flight));
    }

    /// Reads to the flight's last reply, or to a close. `unordered` tells, by zxid, which of the
    /// events just before that reply may come in any order.
    pub fn receive(
        &mut self,
        twin: &mut Twin,
        flight: &[Request],
        unordered: impl Fn(i64) -> bool,
    ) -> Vec<Reply> {
        let [subject, oracle] = [0, 1].map(|side| {
            let mut frames = read_flight(side, &mut twin.clients[side], flight);
            frames
                .iter_mut()
                .for_each(|frame| self.normalisers[side].frame(frame));
            sort_events(&mut frames, &unordered);
            frames
        });

        let (mut subject, mut oracle) = (subject.into_iter(), oracle.into_iter());
        let mut replies = Vec::new();
        while let Some(request) = flight.get(replies.len()) {
            let (found, expected) = (subject.next(), oracle.next());
            assert!(
                found == expected,
                "session {} differs at {request:?}\n  subject:   {found:?}\n  ZooKeeper: {expected:?}",
                twin.name
            );
            self.coverage.record(request, expected.as_ref());
            match expected {
                Some(Frame::Reply(reply)) => {
                    replies.push(reply);
                    self.push(Agreed::Reply(twin.name, request.clone(), found));
                }
                Some(event) => self.push(Agreed::Event(twin.name, event)),
                None => {
                    // Only a malformed auth or SASL packet, sent alone, may go unanswered.
                    let fatal = matches!(
                        flight,
                        [Request::Raw {
                            op: op::AUTH | op::SASL,
                            ..
                        }]
                    );
                    assert!(
                        fatal,
                        "both servers closed session {} at {request:?}",
                        twin.name
                    );
                    self.push(Agreed::Reply(twin.name, request.clone(), None));
                    break;
                }
            }
        }
        self.wait_for_leaders(twin);
        replies
    }

    /// A learner may answer before its leader has applied the txn, and `steering` counts on the
    /// next flight being checked against applied state.
    fn wait_for_leaders(&mut self, twin: &Twin) {
        for (leader, client) in self.leaders.iter_mut().flatten().zip(&twin.clients) {
            wait_until("the leader applies what its learner has", || {
                leader.zxid_seen >= client.zxid_seen
                    || leader.call(Request::Bare(op::PING)).zxid >= client.zxid_seen
            });
        }
    }

    pub fn note(&mut self, name: usize, text: String) {
        self.push(Agreed::Other(name, text));
    }

    fn push(&mut self, entry: Agreed) {
        if self.history.len() == HISTORY_SHOWN {
            self.history.pop_front();
        }
        self.history.push_back(entry);
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        eprintln!("--- the last steps on which both servers agreed ---");
        for entry in &self.history {
            match entry {
                Agreed::Reply(name, request, reply) => {
                    eprintln!("[{name}] {request:?}\n      {reply:?}")
                }
                Agreed::Event(name, event) => eprintln!("[{name}] {event:?}"),
                Agreed::Other(name, text) => eprintln!("[{name}] {text}"),
            }
        }
        eprintln!(
            "--- after {} requests; replay with {} ---",
            self.coverage.requests, self.replay
        );
    }
}

fn read_flight(side: usize, client: &mut Client, flight: &[Request]) -> Vec<Frame> {
    let mut reading = Reading(flight, ["the subject", "ZooKeeper"][side]);
    let mut frames = Vec::new();
    while !reading.0.is_empty() {
        let Some(frame) = client.next_frame() else {
            break;
        };
        if matches!(frame, Frame::Reply(_)) {
            reading.0 = &reading.0[1..];
        }
        frames.push(frame);
    }
    frames
}

/// Names the request whose reply never came or could not be decoded.
struct Reading<'a>(&'a [Request], &'static str);

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!(
                "--- while reading {}'s reply to {:?} ---",
                self.1,
                self.0.first()
            );
        }
    }
}
