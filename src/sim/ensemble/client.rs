//! A client that pipelines random requests, moves between servers, and checks all that it is told.

use std::collections::VecDeque;
use std::time::Duration;

use super::agenda::{Agenda, Event, ms};
use super::history::Write;
use super::model::Model;
use super::network::{Host, Packet, SocketId};
use super::plan::{self, Plan, SERVERS_MAX, SESSION_TIMEOUT, TICK};
use super::request::{Edit, KeeperEdit, Key, PATHS, Request, Scope, Value};
use super::tally::Path;
use super::watches::Watches;
use super::world::Shared;
use crate::id::{SessionId, Zxid};
use crate::path;
use crate::session::password;
use crate::wire::codes::{Code, EventKind, op, xid};
use crate::wire::jute::{Reader, Writer};
use crate::wire::keeper::has_flag;

type Password = [u8; 16];

const HANDSHAKE_PATIENCE: Duration = ms(500);
const REPLY_PATIENCE: Duration = ms(1300);
const PIPELINE_MAX: usize = 12;

pub struct Client {
    index: usize,
    pub session: SessionId,
    password: Password,
    link: Option<Link>,
    /// An earlier connection of this session, which it has left without closing it.
    abandoned: Option<SocketId>,
    rival: Option<Rival>,
    /// It starts again on each connection, as kazoo's does.
    xid: i32,
    pub connections_made: usize,
    seen: Zxid,
    watches: Watches,
    silent_until: Duration,
    /// A write that it sent after the faults ended has been answered.
    pub has_progressed: bool,
}

struct Link {
    server: usize,
    socket: SocketId,
    dialed_at: Duration,
    sent_at: Duration,
    /// Any packet renews a client's patience, so only the server can end a hold.
    heard_at: Duration,
    is_open: bool,
    /// Set once Keeper's flags have come: whether they promise its writes.
    has_keeper_writes: Option<bool>,
    input: Vec<u8>,
    pending: VecDeque<Sent>,
    last_write: Option<i32>,
    /// When an answered request was sent, which the leader may not have heard of yet.
    contact: Option<Duration>,
}

/// A second handshake for a client's session, which sends nothing more.
struct Rival {
    socket: SocketId,
    is_guessing: bool,
    input: Vec<u8>,
    is_accepted: bool,
}

struct Sent {
    xid: i32,
    request: Request,
    at: Duration,
    /// The end of history at that time.
    floor: Zxid,
}

impl Client {
    pub fn new(index: usize) -> Client {
        Client {
            index,
            session: SessionId::NONE,
            password: Password::default(),
            link: None,
            abandoned: None,
            rival: None,
            xid: 0,
            connections_made: 0,
            seen: Zxid::ZERO,
            watches: Watches::default(),
            silent_until: Duration::ZERO,
            has_progressed: false,
        }
    }

    /// Where it is connected.
    pub fn server(&self) -> Option<usize> {
        self.link
            .as_ref()
            .filter(|it| it.is_open)
            .map(|it| it.server)
    }

    pub fn has_public_password(&self) -> bool {
        self.password == password(None, self.session)
    }

    pub fn act(&mut self, world: &mut Shared) {
        let (agenda, is_calm) = (&mut world.agenda, world.is_calm);
        let (now, think) = (agenda.now, world.plan.think);
        let is_open = self.link.as_ref().is_some_and(|link| link.is_open);
        let rest = match (is_open, is_calm) {
            (false, _) => ms(5)..ms(100),
            (true, false) => think / 32..think,
            (true, true) => ms(300)..ms(600),
        };
        agenda.within(rest, Event::Client(self.index));
        if now < self.silent_until {
            return;
        }
        let Some(link) = &self.link else {
            return self.dial(world);
        };
        let is_overdue = match link.pending.front() {
            _ if !is_open => now > link.dialed_at + HANDSHAKE_PATIENCE,
            oldest => oldest.is_some_and(|sent| now > sent.at.max(link.heard_at) + REPLY_PATIENCE),
        };
        let is_closing =
            matches!(link.pending.back(), Some(sent) if matches!(sent.request, Request::Close));
        let is_waiting = (link.pending.front()).is_some_and(|sent| now > sent.at + TICK / 2);
        let is_quiet = if is_calm {
            self.has_progressed
        } else {
            world.plan.are_idle
        };
        if is_overdue {
            self.hang_up(world);
        } else if !is_open || is_closing {
        } else if link.pending.len() > PIPELINE_MAX {
            if now > link.sent_at + TICK {
                self.send(Request::Ping, world);
            }
        } else if is_quiet || (is_waiting && agenda.one_in(2)) {
            self.send(Request::Ping, world);
        } else if is_calm {
            self.send(Request::Edit(vec![self.draw_edit(world)]), world);
        } else {
            self.misbehave(world);
        }
    }

    fn misbehave(&mut self, world: &mut Shared) {
        for _ in 0..=world.agenda.below(4) {
            let request = self.draw(world);
            self.send(request, world);
        }
        match world.agenda.below(200) {
            0..4 => {
                self.hang_up(world);
                self.dial(world);
            }
            4..8 => self.move_on(world),
            10..30 => self.write_on_abandoned(world),
            30 if !self.has_public_password() => self.guess_password(world),
            8 => self.send(Request::Close, world),
            9 => self.silent_until = world.agenda.soon(ms(1000)..ms(3000)),
            _ => {}
        }
    }

    /// Resumes its session on some server, and leaves the old socket open.
    pub fn move_on(&mut self, world: &mut Shared) {
        self.close_abandoned(world);
        self.abandoned = self.link.take().map(|link| link.socket);
        self.dial(world);
    }

    /// The write has the xid of the next request on the new connection, and must never apply.
    pub fn write_on_abandoned(&mut self, world: &mut Shared) {
        let Some(socket) = self.abandoned else { return };
        let (mut frame, request) = (Vec::new(), Request::Edit(vec![self.draw_edit(world)]));
        frame.sized(|out| request.encode(out.int(self.xid + 1)));
        (world.network).send(socket, Packet::Data(frame.into()), &mut world.agenda);
        world.agenda.tally.note(Path::StaleWrite);
    }

    fn close_abandoned(&mut self, world: &mut Shared) {
        if let Some(socket) = self.abandoned.take() {
            world.network.close(socket, &mut world.agenda);
        }
    }

    /// As another client could, which has seen this session's id.
    pub fn guess_password(&mut self, world: &mut Shared) {
        self.dial_rival(true, world);
    }

    /// Resumes its session on two connections at once.
    pub fn resume_twice(&mut self, world: &mut Shared) {
        self.dial_rival(false, world);
        self.move_on(world);
    }

    pub fn has_two_connections(&self) -> bool {
        self.server().is_some() && self.rival.as_ref().is_some_and(|it| it.is_accepted)
    }

    fn dial_rival(&mut self, is_guessing: bool, world: &mut Shared) {
        let (agenda, host) = (&mut world.agenda, Host::Client(self.index));
        let rival = Rival {
            socket: (world.network).dial(host, agenda.below(world.plan.servers), None, agenda),
            is_guessing,
            input: Vec::new(),
            is_accepted: false,
        };
        if let Some(earlier) = self.rival.replace(rival) {
            world.network.close(earlier.socket, agenda);
        }
    }

    fn hear_of_rival(&mut self, packet: Packet, world: &mut Shared) {
        let rival = self.rival.as_mut().expect("a closed socket hears nothing");
        match packet {
            Packet::Dialed(_) => unreachable!("clients do not listen"),
            Packet::Answered if self.session == SessionId::NONE => {}
            Packet::Answered => {
                let password = match rival.is_guessing {
                    true => password(None, self.session),
                    false => self.password,
                };
                let frame = handshake(Zxid::ZERO, self.session, password);
                world.network.send(rival.socket, frame, &mut world.agenda);
            }
            Packet::Data(bytes) => {
                rival.input.extend(bytes);
                if let Ok(reply) = Reader::new(&rival.input).bytes() {
                    rival.is_accepted = reply[8..16] != [0; 8];
                    if rival.is_guessing {
                        assert!(!rival.is_accepted, "a guessed password is accepted");
                        world.agenda.tally.note(Path::WrongPassword);
                    }
                }
            }
            Packet::Ended => self.rival = None,
        }
    }

    fn draw(&self, world: &mut Shared) -> Request {
        let agenda = &mut world.agenda;
        // A client with a write stuck in its pipeline would never be answered by a deposed leader.
        let is_reader = self.index < world.plan.readers;
        let has_keeper_writes = self.link.as_ref().and_then(|it| it.has_keeper_writes);
        match agenda.below(40) {
            25 if has_keeper_writes.is_some() => Request::ListWithData,
            26 if has_keeper_writes.is_some() => Request::ListAll,
            0..8 if has_keeper_writes == Some(true) && !is_reader => {
                let is_multi = agenda.one_in(2);
                let mut edits = vec![self.draw_keeper_edit(is_multi, world)];
                edits.extend(is_multi.then(|| self.draw_edit(world)));
                Request::Edit(edits)
            }
            0..18 | 24 if is_reader => Request::Sync,
            0..14 => Request::Edit(vec![self.draw_edit(world)]),
            39 => Request::Ping,
            14..18 => Request::Edit(vec![self.draw_edit(world), self.draw_edit(world)]),
            18..24 => Request::Sync,
            24 if world.plan.reconfigures => draw_reconfig(&world.plan, agenda),
            36 | 37 => Request::GetChildren {
                watch: agenda.one_in(2),
            },
            38 if agenda.one_in(8) => {
                let one = Scope::One(agenda.below(PATHS.len()));
                Request::AddWatch(agenda.pick(&[one, Scope::All]))
            }
            _ => Request::Get {
                key: agenda.below(PATHS.len()),
                watch: agenda.one_in(2),
            },
        }
    }

    fn draw_edit(&self, world: &mut Shared) -> (Key, Edit) {
        let agenda = &mut world.agenda;
        let key = agenda.below(PATHS.len());
        let value = Value {
            mark: agenda.serial << 8 | agenda.below(256) as u64,
            padding: agenda.pick(world.plan.paddings),
        };
        let (_, node) = world.history.model.at(key, self.seen);
        let version = agenda.pick(&[-1, node.map_or(0, |node| node.version)]);
        let ephemeral = agenda.one_in(3);
        match node {
            None => (key, Edit::Create { value, ephemeral }),
            Some(_) if agenda.one_in(5) => (key, Edit::Delete { version }),
            Some(_) => (key, Edit::Set { value, version }),
        }
    }

    /// A check is a write only in a multi.
    fn draw_keeper_edit(&self, may_check: bool, world: &mut Shared) -> (Key, Edit) {
        let (key, plain) = self.draw_edit(world);
        let version = world.agenda.below(3) as i32 - 1;
        let edit = match (world.agenda.below(if may_check { 6 } else { 4 }), plain) {
            (0 | 1, Edit::Create { value, .. } | Edit::Set { value, .. }) => {
                let ephemeral = world.agenda.one_in(3);
                KeeperEdit::CreateIfAbsent { value, ephemeral }
            }
            (0..3, _) => KeeperEdit::TryDelete { version },
            (3, _) => KeeperEdit::DeleteAll,
            (4, _) => KeeperEdit::CheckAbsent,
            _ => KeeperEdit::CheckStat { version },
        };
        (key, Edit::Keeper(edit))
    }

    fn dial(&mut self, world: &mut Shared) {
        let (agenda, host) = (&mut world.agenda, Host::Client(self.index));
        let server = agenda.below(world.plan.servers);
        self.xid = 0;
        self.link = Some(Link {
            server,
            socket: world.network.dial(host, server, None, agenda),
            dialed_at: agenda.now,
            sent_at: agenda.now,
            heard_at: agenda.now,
            is_open: false,
            has_keeper_writes: None,
            input: Vec::new(),
            pending: VecDeque::new(),
            last_write: None,
            contact: None,
        });
    }

    fn hang_up(&mut self, world: &mut Shared) {
        if let Some(link) = self.link.take() {
            world.network.close(link.socket, &mut world.agenda);
        }
    }

    fn start_afresh(&mut self, world: &mut Shared) {
        self.hang_up(world);
        self.close_abandoned(world);
        self.session = SessionId::NONE;
        self.watches = Watches::default();
    }

    pub fn send(&mut self, request: Request, world: &mut Shared) {
        let link = self.link.as_mut().expect("it is connected");
        self.xid += 1;
        let xid = match request {
            Request::Ping => xid::PING,
            _ => self.xid,
        };
        let (mut frame, floor) = (Vec::new(), world.history.end());
        let session = world.history.sessions.entry(self.session).or_default();
        let gap = world.agenda.now - std::mem::replace(&mut link.sent_at, world.agenda.now);
        session.sent_at = world.agenda.now;
        if gap > SESSION_TIMEOUT / 3 {
            session.lapsed_at = world.agenda.now;
        }
        frame.sized(|out| request.encode(out.int(xid)));
        let packet = Packet::Data(frame.into());
        world.network.send(link.socket, packet, &mut world.agenda);
        if request.is_write() {
            let write = Write {
                request: request.clone(),
                after: link.last_write.replace(xid),
                floor,
                outcome: None,
            };
            session.writes.insert(xid, write);
        }
        link.pending.push_back(Sent {
            xid,
            request,
            at: world.agenda.now,
            floor,
        });
    }

    pub fn hear(&mut self, socket: SocketId, packet: Packet, world: &mut Shared) {
        if self.abandoned == Some(socket) {
            self.abandoned.take_if(|_| matches!(packet, Packet::Ended));
            return;
        } else if self.rival.as_ref().is_some_and(|it| it.socket == socket) {
            return self.hear_of_rival(packet, world);
        }
        let link = self.link.as_mut().expect("a closed socket hears nothing");
        match packet {
            Packet::Dialed(_) => unreachable!("clients do not listen"),
            Packet::Ended => self.link = None,
            Packet::Answered => {
                let packet = handshake(self.seen, self.session, self.password);
                world.network.send(link.socket, packet, &mut world.agenda);
            }
            Packet::Data(fresh) => {
                link.heard_at = world.agenda.now;
                let bytes = [&std::mem::take(&mut link.input), &fresh[..]].concat();
                let mut input = Reader::new(&bytes);
                while let Some(link) = &mut self.link {
                    let rest = input.rest();
                    match input.bytes().map(Reader::new) {
                        Ok(frame) if link.is_open => self.check_reply(frame, world),
                        Ok(frame) => self.check_handshake(frame, world),
                        Err(_) => return link.input = rest.into(),
                    }
                }
            }
        }
    }

    fn check_handshake(&mut self, mut frame: Reader<'_>, world: &mut Shared) {
        let link = self.link.as_mut().expect("it is connected");
        frame.take(8).unwrap();
        let session = SessionId(frame.u64().unwrap());
        if session == SessionId::NONE {
            let is_open = world.history.state.sessions.contains_key(&self.session);
            assert!(!is_open, "live session {} is told it expired", self.session);
            return self.start_afresh(world);
        }
        assert!([SessionId::NONE, session].contains(&self.session));
        let is_taken = self.session != session && world.history.sessions.contains_key(&session);
        let record = world.history.sessions.entry(session).or_default();
        assert!(!is_taken || record.is_expired, "{session} is given twice");
        record.note_connected(link.dialed_at);
        (self.session, link.is_open) = (session, true);
        self.password = frame.bytes().unwrap().try_into().unwrap();
        self.connections_made += 1;
        assert!(
            !self.has_public_password() || !world.plan.zookeepers.is_empty(),
            "ringkeeper's members hand out a public password"
        );
        if world.agenda.speaks_keeper && world.agenda.one_in(2) {
            self.send(Request::GetFlags, world);
        }
        if let Some(request) = self.watches.restore() {
            self.send(request, world);
        }
    }

    fn check_reply(&mut self, mut frame: Reader<'_>, world: &mut Shared) {
        let (xid, zxid) = (frame.int().unwrap(), Zxid(frame.u64().unwrap()));
        let code = Code(frame.int().unwrap());
        if zxid != Zxid::UNKNOWN {
            world.history.note_shown(zxid, &mut world.agenda);
        }
        if xid == xid::EVENT {
            return self.check_event(zxid, frame, world);
        }
        let link = self.link.as_mut().expect("it is connected");
        // A member that is without a leader answers pings, and nothing that came before them.
        let ping = link.pending.iter().position(|sent| sent.xid == xid::PING);
        if let Some(at @ 1..) = ping.filter(|_| xid == xid::PING) {
            link.pending.remove(at);
            return world.agenda.tally.note(Path::HeldPing);
        }
        let sent = link.pending.pop_front().expect("a reply has a request");
        assert_eq!(xid, sent.xid, "replies are out of order");
        let (history, agenda) = (&mut world.history, &mut world.agenda);
        let seen = std::mem::replace(&mut self.seen, zxid);
        assert!(seen <= zxid, "a client that saw {seen} is shown {zxid}");
        if code == Code::SESSION_EXPIRED {
            return self.hang_up(world);
        }
        // That request comes before the watches are set again.
        if !matches!(sent.request, Request::GetFlags) {
            self.watches.check_none_is_late(zxid, &history.model);
        }

        // On a quiet network a member's report of a session reaches the leader within a tick.
        let session = history.sessions.entry(self.session).or_default();
        let contact = link.contact.take_if(|at| *at + 2 * TICK <= sent.at);
        if let Some(at) = contact.filter(|at| *at >= world.settled_at) {
            session.heard_at = at;
        }
        link.contact.get_or_insert(sent.at);

        match sent.request {
            Request::Get { key, watch } => {
                agenda.tally.note(Path::Read);
                let Some(node) = history.model.at(key, zxid).1 else {
                    return assert_eq!(code, Code::NO_NODE, "a read at {zxid}");
                };
                assert_eq!(code, Code::OK, "a read at {zxid}");
                assert!(
                    frame.bytes().unwrap() == node.value.bytes(),
                    "{zxid}'s data"
                );
                frame.take(32).unwrap();
                assert_eq!(frame.int().unwrap(), node.version, "a read at {zxid}");
                if watch {
                    self.watches.add_data(key, zxid);
                }
            }
            Request::Sync => {
                agenda.tally.note(Path::Sync);
                assert_eq!(code, Code::OK);
                assert!(zxid >= sent.floor, "a sync misses {}", sent.floor);
            }
            Request::GetChildren { watch } => {
                agenda.tally.note(Path::Read);
                assert_eq!(code, Code::OK, "a read at {zxid}");
                let names =
                    Vec::from_iter((0..frame.int().unwrap()).map(|_| frame.bytes().unwrap()));
                for (key, path) in PATHS.iter().enumerate() {
                    let exists = history.model.at(key, zxid).1.is_some();
                    assert_eq!(
                        names.contains(&&path.as_bytes()[1..]),
                        exists,
                        "{path} at {zxid}"
                    );
                }
                if watch {
                    self.watches.add_children(zxid);
                }
            }
            Request::GetFlags => {
                link.has_keeper_writes = Some(has_flag(frame.bytes().unwrap(), "try_remove"))
            }
            Request::ListWithData | Request::ListAll => {
                agenda.tally.note(Path::KeeperRead);
                assert_eq!(code, Code::OK, "a read at {zxid}");
                check_listing(
                    frame,
                    matches!(sent.request, Request::ListWithData),
                    &history.model,
                    zxid,
                );
            }
            Request::AddWatch(scope) => {
                assert_eq!(code, Code::OK);
                self.watches.add_persistent(scope, zxid, &history.model);
            }
            Request::SetWatches(_, lists) => {
                assert_eq!(code, Code::OK);
                for scope in lists.persistent {
                    self.watches.add_persistent(scope, zxid, &history.model);
                }
            }
            Request::Ping => assert_eq!(code, Code::OK),
            // The session's expiry may stand in for its close.
            Request::Close => self.start_afresh(world),
            Request::Edit(_) | Request::Reconfig(_) => {
                agenda.tally.note(Path::Write);
                if matches!(&sent.request, Request::Edit(edits) if matches!(edits[0].1, Edit::Keeper(_)))
                {
                    agenda.tally.note(Path::KeeperWrite);
                }
                let is_multi = matches!(&sent.request, Request::Edit(edits) if edits.len() > 1);
                let code = if is_multi { multi_code(frame) } else { code };
                let outcome = session.writes[&xid].outcome;
                assert_eq!(outcome, Some((zxid, code)), "a reply differs from history");
                assert!(seen < zxid, "an earlier request saw the write at {zxid}");
                self.has_progressed |= sent.at >= world.plan.faults_end;
            }
        }
    }

    fn check_event(&mut self, zxid: Zxid, mut frame: Reader<'_>, world: &mut Shared) {
        use EventKind::*;
        let kind =
            [Created, Deleted, DataChanged, ChildrenChanged][frame.u32().unwrap() as usize - 1];
        frame.int().unwrap();
        let path = frame.bytes().unwrap();
        let (model, end, tally) = (
            &world.history.model,
            world.history.end(),
            &mut world.agenda.tally,
        );
        // Each member writes that node for itself, so the model does not have it.
        if path == path::CONFIG {
            return;
        }
        tally.note(Path::Event);
        if kind == ChildrenChanged {
            assert_eq!(path, b"/");
            self.watches.check_children_event(end, model);
            return tally.note(Path::ChildEvent);
        }
        let key = PATHS.iter().position(|known| known.as_bytes() == path);
        let key = key.expect("an event is for a known path");
        if self.watches.check_event(key, kind, zxid, end, model) {
            tally.note(Path::PersistentEvent);
        }
    }
}

fn handshake(seen: Zxid, session: SessionId, password: Password) -> Packet {
    let mut frame = Vec::new();
    frame.sized(|out| {
        out.int(0).u64(seen.0).int(1).u64(session.0);
        out.bytes(&password).bool(false);
    });
    Packet::Data(frame.into())
}

/// It has names and data, or else whole paths.
fn check_listing(mut body: Reader<'_>, has_data: bool, model: &Model, zxid: Zxid) {
    let names = Vec::from_iter(Reader::new(body.list(Reader::bytes).unwrap()).items(Reader::bytes));
    // The parent's Stat, and a list of no Stats.
    let data =
        has_data.then(|| Vec::from_iter(Reader::new(&body.rest()[72..]).items(Reader::nullable)));
    for (key, path) in PATHS.iter().enumerate() {
        let at = names
            .iter()
            .position(|it| *it == &path.as_bytes()[usize::from(has_data)..]);
        let node = model.at(key, zxid).1;
        assert_eq!(at.is_some(), node.is_some(), "{path} at {zxid}");
        if let Some(((at, node), data)) = at.zip(node).zip(data.as_ref()) {
            assert!(data[at] == Some(&node.value.bytes()[..]), "{zxid}'s data");
        }
    }
}

/// A failed multi lists an error for each of its operations.
fn multi_code(mut body: Reader<'_>) -> Code {
    while body.int() == Ok(op::ERROR) && body.bool() == Ok(false) {
        body.int().unwrap();
        match Code(body.int().unwrap()) {
            Code::OK => {}
            code => return code,
        }
    }
    Code::OK
}

fn draw_reconfig(plan: &Plan, agenda: &mut Agenda) -> Request {
    if plan.keeps_three_voters {
        let observers = [(); 2].map(|()| agenda.below(SERVERS_MAX + 1));
        let lines = (0..SERVERS_MAX).map(|server| plan::line(server, observers.contains(&server)));
        return Request::Reconfig([None, None, Some(Vec::from_iter(lines).join(","))]);
    }
    let (server, other) = (agenda.below(SERVERS_MAX), agenda.below(SERVERS_MAX));
    let joining = Some(plan::line(server, agenda.one_in(4)));
    let leaving = Some(plan::id(other).to_string());
    Request::Reconfig(match agenda.below(5) {
        0 | 1 => [joining, None, None],
        2 => [None, leaving, None],
        3 => [joining, leaving, None],
        _ => {
            let kinds = (0..SERVERS_MAX).map(|server| (server, agenda.below(4)));
            let listed = kinds.filter(|&(_, kind)| kind > 0);
            let lines = Vec::from_iter(listed.map(|(server, kind)| plan::line(server, kind == 1)));
            [None, None, Some(lines.join(","))]
        }
    })
}
