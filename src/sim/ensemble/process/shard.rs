//! A process's network shard.

use std::collections::VecDeque;
use std::net::SocketAddr;

use bytes::Bytes;

use super::{Process, Task};
use crate::connection::Connection;
use crate::id::ConnId;
use crate::processor::Input;
use crate::sim::ensemble::agenda::Agenda;
use crate::sim::ensemble::inbox::Sender;
use crate::sim::ensemble::network::{Packet, SocketId};
use crate::sim::ensemble::world::Shared;
use crate::transport::{Inbound, LinkEvent, Outbound};

pub struct Socket {
    id: SocketId,
    is_link: bool,
    connection: Connection,
    /// What has arrived while the processor gives no credit.
    unread: VecDeque<Packet>,
}

impl Process {
    pub fn hear(&mut self, id: SocketId, packet: Packet, world: &mut Shared) {
        if let Packet::Dialed(port) = packet {
            self.accepted += 1;
            self.adopt(ConnId::new(0, self.accepted), id, port.is_some());
            world.network.send(id, Packet::Answered, &mut world.agenda);
        }
        let conn = self.conns[&id];
        let socket = self.sockets.get_mut(&conn).expect("it is open");
        socket.unread.push_back(packet);
        self.read(conn, &mut world.agenda);
    }

    fn read(&mut self, conn: ConnId, agenda: &mut Agenda) {
        while let Some(socket) = self.sockets.get_mut(&conn)
            && let Some(packet) = socket
                .unread
                .pop_front_if(|_| socket.connection.wants_read())
        {
            self.take_in(conn, packet);
            self.wake(Task::Processor, agenda);
        }
    }

    fn take_in(&mut self, conn: ConnId, packet: Packet) {
        let socket = self.sockets.get_mut(&conn).expect("it is open");
        let frame_max = self.frame_bytes_max;
        let mut tell = |input| self.inputs.push(Sender::Shard, input);
        let (client, link) = (
            |event| Input::Client(conn, event),
            |event| Input::Link(conn, event),
        );
        match (packet, socket.is_link) {
            (Packet::Dialed(Some(port)), _) => tell(link(LinkEvent::Accepted(port))),
            (Packet::Dialed(None), _) => tell(client(Inbound::Opened(SocketAddr::from((
                [10, 0, 0, 1],
                1,
            ))))),
            (Packet::Answered, _) => tell(link(LinkEvent::Connected)),
            (Packet::Data(bytes), is_link) => {
                let connection = &mut socket.connection;

                match is_link {
                    true => tell(link(LinkEvent::Received(
                        connection.received_unframed(&bytes),
                    ))),
                    false => connection.received(&bytes, frame_max, |event| tell(client(event))),
                }
            }
            (Packet::Ended, is_link) => {
                tell(if is_link {
                    link(LinkEvent::Closed)
                } else {
                    client(Inbound::Closed)
                });
                self.forget(conn);
            }
        }
    }

    pub(super) fn adopt(&mut self, conn: ConnId, id: SocketId, is_link: bool) {
        let connection = Connection::default();
        self.sockets.insert(
            conn,
            Socket {
                id,
                is_link,
                connection,
                unread: VecDeque::new(),
            },
        );
        self.conns.insert(id, conn);
    }

    fn forget(&mut self, conn: ConnId) {
        let socket = self.sockets.remove(&conn).expect("it is open");
        self.conns.remove(&socket.id);
    }

    pub(super) fn obey(&mut self, conn: ConnId, outbound: Outbound, world: &mut Shared) {
        let Some(socket) = self.sockets.get_mut(&conn) else {
            return;
        };
        let (network, agenda) = (&mut world.network, &mut world.agenda);
        match outbound {
            Outbound::Send { bytes, credit } => {
                socket.connection.queue(Bytes::new(), credit);
                if !bytes.is_empty() {
                    let sent = match socket.is_link {
                        true => Input::Link(conn, LinkEvent::Sent(bytes.len())),
                        false => Input::Client(conn, Inbound::Sent(bytes.len())),
                    };
                    self.inputs.push(Sender::Shard, sent);
                    network.send(socket.id, Packet::Data(bytes), agenda);
                }
                return self.read(conn, agenda);
            }
            Outbound::Close => network.close(socket.id, agenda),
            Outbound::Abort => network.abort(socket.id, agenda),
        }
        self.forget(conn);
    }
}
