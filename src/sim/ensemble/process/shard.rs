//! A process's network shards. As in the runtime, clients are dealt out to them in turn, and the
//! first has the links to other members.

use std::collections::{BTreeMap, VecDeque};
use std::io::IoSlice;
use std::net::SocketAddr;

use super::inbox::{Inboxes, SHARDS_MAX, Sender};
use super::tasks::{Task, Tasks};
use crate::id::ConnId;
use crate::node::{Disposal, Message, SocketState, ToShard};
use crate::processor::Input;
use crate::sim::ensemble::agenda::{Agenda, ms, us};
use crate::sim::ensemble::network::{Host, Packet, SocketId};
use crate::sim::ensemble::server::Machine;
use crate::sim::ensemble::tally::Path;
use crate::sim::ensemble::world::Shared;
use crate::transport::{Inbound, LinkEvent, Outbound, Sockets};

/// One write in so many finds its socket's buffer nearly full.
const SHORT_WRITE_ODDS: u32 = 16;

pub struct Shards {
    count: usize,
    frame_bytes_max: usize,
    /// Each of these two is the other's inverse.
    sockets: BTreeMap<ConnId, Socket>,
    conns: BTreeMap<SocketId, ConnId>,
    accepted: u64,
}

struct Socket {
    id: SocketId,
    state: SocketState,
    /// What has arrived while the processor gives no credit.
    unread: VecDeque<Packet>,
}

impl Shards {
    pub fn new(frame_bytes_max: usize, agenda: &mut Agenda) -> Shards {
        Shards {
            count: agenda.pick(&[1, 1, 2, SHARDS_MAX]),
            frame_bytes_max,
            sockets: BTreeMap::new(),
            conns: BTreeMap::new(),
            accepted: 0,
        }
    }

    /// A lone shard shares the processor's executor, and acts within the same pass.
    pub fn is_with_processor(&self) -> bool {
        self.count == 1
    }

    pub fn sockets(&self) -> impl Iterator<Item = SocketId> {
        self.conns.keys().copied()
    }

    pub fn hear(
        &mut self,
        id: SocketId,
        packet: Packet,
        inboxes: &mut Inboxes,
        world: &mut Shared,
    ) {
        if let Packet::Dialed(port) = packet {
            self.accepted += 1;
            let shard = match port {
                Some(_) => 0,
                None => self.accepted % self.count as u64,
            };
            if shard > 0 {
                world.agenda.tally.note(Path::OtherShard);
            }
            let conn = ConnId::new(shard as u8, self.accepted);
            let state = match port {
                Some(_) => SocketState::for_member(conn),
                None => SocketState::for_client(conn, self.frame_bytes_max),
            };
            self.adopt(conn, id, state);
            world.network.send(id, Packet::Answered, &mut world.agenda);
        }
        let conn = self.conns[&id];
        let socket = self.sockets.get_mut(&conn).expect("it is open");
        socket.unread.push_back(packet);
        self.read(conn, inboxes);
    }

    pub fn handle(
        &mut self,
        message: ToShard,
        machine: &Machine,
        inboxes: &mut Inboxes,
        tasks: &mut Tasks,
        world: &mut Shared,
    ) {
        let (network, agenda) = (&mut world.network, &mut world.agenda);
        match message {
            ToShard::Socket(conn, outbound) => {
                let Some(socket) = self.sockets.get_mut(&conn) else {
                    return;
                };
                match socket.state.obey(outbound, false, tasks.now(agenda)) {
                    Disposal::Keep | Disposal::Linger => {
                        if !tasks.is_due(Task::Writable(conn)) {
                            self.write(conn, inboxes, tasks, world);
                        }
                        return self.read(conn, inboxes);
                    }
                    Disposal::Close => network.close(socket.id, agenda),
                    Disposal::Abort => network.abort(socket.id, agenda),
                }
                self.forget(conn);
            }
            ToShard::Dial(conn, address, _) => {
                let Some((server, port)) = world.plan.resolve(&address) else {
                    return tell(inboxes, conn, Input::Link(conn, LinkEvent::Closed));
                };
                let misroute = machine.misroute.filter(|&(from, _)| from == server);
                let server = misroute.map_or(server, |(_, to)| to);
                let id = network.dial(Host::Server(machine.index), server, Some(port), agenda);
                if address.host.starts_with('u') {
                    network.move_to_second_network(id);
                }
                self.adopt(conn, id, SocketState::for_member(conn));
            }
            // Addresses never change here.
            ToShard::Listen(_) => {}
        }
    }

    /// Writes as much as the socket takes, and comes back for the rest.
    pub fn write(
        &mut self,
        conn: ConnId,
        inboxes: &mut Inboxes,
        tasks: &mut Tasks,
        world: &mut Shared,
    ) {
        let Some(socket) = self
            .sockets
            .get_mut(&conn)
            .filter(|it| it.state.wants_write())
        else {
            return;
        };
        let (network, agenda) = (&mut world.network, &mut world.agenda);
        let mut bytes = Vec::new();
        for slice in socket.state.unsent(&mut [IoSlice::new(&[]); 32]) {
            bytes.extend_from_slice(slice);
        }
        bytes.truncate(taken_of(bytes.len(), agenda));
        tell(
            inboxes,
            conn,
            socket.state.sent(bytes.len(), tasks.now(agenda)),
        );
        network.send(socket.id, Packet::Data(bytes.into()), agenda);
        if socket.state.wants_write() {
            tasks.schedule(Task::Writable(conn), agenda.soon(us(10)..ms(2)), agenda);
        } else if socket.state.is_lingering() {
            network.close(socket.id, agenda);
            tell(inboxes, conn, socket.state.closed());
            self.forget(conn);
        }
    }

    fn read(&mut self, conn: ConnId, inboxes: &mut Inboxes) {
        let mut tell = |input| tell(inboxes, conn, input);
        while let Some(socket) = self.sockets.get_mut(&conn)
            && let Some(packet) = socket.unread.pop_front_if(|_| socket.state.wants_read())
        {
            match packet {
                Packet::Dialed(Some(port)) => tell(Input::Link(conn, LinkEvent::Accepted(port))),
                Packet::Dialed(None) => {
                    let peer = SocketAddr::from(([10, 0, 0, 1], 1));
                    tell(Input::Client(conn, Inbound::Opened(peer)));
                }
                Packet::Answered => tell(Input::Link(conn, LinkEvent::Connected)),
                Packet::Data(bytes) => socket.state.received(&bytes, &mut tell),
                Packet::Ended => {
                    tell(socket.state.closed());
                    self.forget(conn);
                }
            }
        }
    }

    fn adopt(&mut self, conn: ConnId, id: SocketId, state: SocketState) {
        let unread = VecDeque::new();
        self.sockets.insert(conn, Socket { id, state, unread });
        self.conns.insert(id, conn);
    }

    fn forget(&mut self, conn: ConnId) {
        let socket = self.sockets.remove(&conn).expect("it is open");
        self.conns.remove(&socket.id);
    }
}

/// The clients' sockets, for a processor that shares its executor with the shard.
pub struct OwnShard<'a> {
    pub shards: &'a mut Shards,
    pub machine: &'a Machine,
    pub inboxes: &'a mut Inboxes,
    pub tasks: &'a mut Tasks,
    pub world: &'a mut Shared,
}

impl Sockets for OwnShard<'_> {
    fn write_now(&mut self, conn: ConnId, bytes: &[u8], credit: usize) -> Option<usize> {
        let socket = self.shards.sockets.get_mut(&conn)?;
        socket.state.note_direct_write(credit);
        let len = taken_of(bytes.len(), &mut self.world.agenda);
        if len > 0 {
            let packet = Packet::Data(bytes[..len].to_vec().into());
            (self.world.network).send(socket.id, packet, &mut self.world.agenda);
        }
        self.shards.read(conn, self.inboxes);
        Some(len)
    }

    fn send(&mut self, conn: ConnId, outbound: Outbound) {
        let message = ToShard::Socket(conn, outbound);
        (self.shards).handle(message, self.machine, self.inboxes, self.tasks, self.world);
    }
}

/// How many of so many bytes a socket takes.
fn taken_of(len: usize, agenda: &mut Agenda) -> usize {
    if len > 1 && agenda.one_in(SHORT_WRITE_ODDS) {
        agenda.tally.note(Path::ShortWrite);
        return 1 + agenda.below(len - 1);
    }
    len
}

fn tell(inboxes: &mut Inboxes, conn: ConnId, input: Input) {
    inboxes.send(Sender::Shard(conn.shard()), Message::Processor(input));
}
