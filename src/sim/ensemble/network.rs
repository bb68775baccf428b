//! TCP as servers see it: bytes arrive in order, in any pieces, late, or not until a partition heals.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::agenda::{Agenda, Event, ms, us};
use super::plan::{OTHER_SERVERS, SERVERS_MAX};
use crate::transport::Port;

pub const DIAL_TIMEOUT: Duration = ms(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    Server(usize),
    Client(usize),
    Visitor,
}

/// The two ends of a connection differ in the lowest bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SocketId(usize);

impl SocketId {
    fn peer(self) -> SocketId {
        SocketId(self.0 ^ 1)
    }
}

pub enum Packet {
    /// For a member's port, or else for the client port.
    Dialed(Option<Port>),
    Answered,
    Data(Bytes),
    Ended,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Dialing,
    Listening,
    Open,
    /// Its machine lost power, so the other end has not been told.
    Vanished,
    Closed,
}

struct Socket {
    host: Host,
    status: Status,
    /// Whether it is a link between members on their first network.
    is_on_first: bool,
    incoming: VecDeque<(Duration, Packet)>,
}

#[derive(Default)]
pub struct Network {
    sockets: Vec<Socket>,
    /// Nothing passes from the first host to the second until that time.
    cuts: Vec<(Host, Host, Duration)>,
    slow_until: Duration,
    /// Nothing passes to or from it on the first network.
    pub dead_interface: Option<Host>,
    /// Nothing answers for these, not even with a refusal.
    pub unpowered: [bool; SERVERS_MAX + OTHER_SERVERS],
}

impl Network {
    pub fn dial(
        &mut self,
        from: Host,
        server: usize,
        port: Option<Port>,
        agenda: &mut Agenda,
    ) -> SocketId {
        let socket = SocketId(self.sockets.len());
        let ends = [
            (from, Status::Dialing),
            (Host::Server(server), Status::Listening),
        ];
        self.sockets.extend(ends.map(|(host, status)| Socket {
            host,
            status,
            is_on_first: port.is_some(),
            incoming: VecDeque::new(),
        }));
        self.send(socket, Packet::Dialed(port), agenda);
        agenda.at(agenda.now + DIAL_TIMEOUT, Event::DialTimeout(socket));
        socket
    }

    pub fn move_to_second_network(&mut self, socket: SocketId) {
        for end in [socket, socket.peer()] {
            self.sockets[end.0].is_on_first = false;
        }
    }

    pub fn send(&mut self, from: SocketId, packet: Packet, agenda: &mut Agenda) {
        let is_slow = agenda.now < self.slow_until;
        let time = agenda.soon(us(50)..if is_slow { ms(300) } else { ms(2) });
        self.queue(from.peer(), time, packet, agenda);
    }

    fn queue(&mut self, to: SocketId, time: Duration, packet: Packet, agenda: &mut Agenda) {
        let incoming = &mut self.sockets[to.0].incoming;
        if incoming.is_empty() {
            agenda.at(time, Event::Arrive(to));
        }
        incoming.push_back((time, packet));
    }

    /// The other end gets all that was sent, and then the news.
    pub fn close(&mut self, socket: SocketId, agenda: &mut Agenda) {
        self.sockets[socket.0].status = Status::Closed;
        self.send(socket, Packet::Ended, agenda);
    }

    /// The other end may miss the last of what was sent.
    pub fn abort(&mut self, socket: SocketId, agenda: &mut Agenda) {
        self.lose_tail(socket.peer(), agenda);
        self.close(socket, agenda);
    }

    pub fn vanish(&mut self, socket: SocketId, agenda: &mut Agenda) {
        self.lose_tail(socket.peer(), agenda);
        self.sockets[socket.0].status = Status::Vanished;
    }

    fn lose_tail(&mut self, to: SocketId, agenda: &mut Agenda) {
        let incoming = &mut self.sockets[to.0].incoming;
        incoming.truncate(agenda.below(incoming.len() + 1));
    }

    pub fn time_out(&mut self, socket: SocketId, agenda: &mut Agenda) {
        if self.sockets[socket.0].status == Status::Dialing {
            self.sockets[socket.0].incoming.clear();
            self.queue(socket, agenda.now, Packet::Ended, agenda);
        }
    }

    /// Resets an open connection. Each end learns of it in its own time.
    pub fn break_one(&mut self, agenda: &mut Agenda) {
        let all = (0..self.sockets.len()).map(SocketId);
        let open = Vec::from_iter(all.filter(|id| self.sockets[id.0].status == Status::Open));
        if open.is_empty() {
            return;
        }
        let socket = agenda.pick(&open);
        for end in [socket, socket.peer()] {
            self.lose_tail(end, agenda);
            let time = agenda.soon(us(50)..ms(400));
            self.queue(end, time, Packet::Ended, agenda);
        }
    }

    /// Resets the far end of each link between `server` and another, and tells `server` nothing.
    pub fn sever(&mut self, server: Host, agenda: &mut Agenda) {
        self.sever_but(server, server, agenda);
    }

    pub fn sever_but(&mut self, server: Host, spared: Host, agenda: &mut Agenda) {
        for end in (0..self.sockets.len()).map(SocketId) {
            let (far, near) = (&self.sockets[end.0], &self.sockets[end.peer().0]);
            if near.host == server
                && far.host != spared
                && matches!((far.host, far.status), (Host::Server(_), Status::Open))
            {
                self.lose_tail(end, agenda);
                self.queue(end, agenda.now, Packet::Ended, agenda);
            }
        }
    }

    pub fn far_host(&self, socket: SocketId) -> Host {
        self.sockets[socket.peer().0].host
    }

    pub fn cut(&mut self, from: Host, to: Host, until: Duration) {
        self.cuts.push((from, to, until));
    }

    pub fn slow_down(&mut self, until: Duration) {
        self.slow_until = self.slow_until.max(until);
    }

    /// The next packet that reaches a socket now.
    pub fn receive(&mut self, at: SocketId, agenda: &mut Agenda) -> Option<(Host, Packet)> {
        let (now, from) = (agenda.now, self.sockets[at.peer().0].host);
        let socket = &mut self.sockets[at.0];
        let (host, status) = (socket.host, socket.status);
        let is_dead = socket.is_on_first
            && self
                .dead_interface
                .is_some_and(|it| it == host || it == from);
        let (due, packet) = socket.incoming.front_mut()?;
        self.cuts.retain(|&(.., until)| until > now);
        let cut = self.cuts.iter().find(|cut| (cut.0, cut.1) == (from, host));
        // A dial gives up by its own clock.
        let gives_up = status == Status::Dialing && matches!(packet, Packet::Ended);
        if is_dead && !gives_up {
            socket.incoming.clear();
            return None;
        }
        let due = cut
            .filter(|_| !gives_up)
            .map_or(*due, |cut| cut.2.max(*due));
        if due > now {
            agenda.at(due, Event::Arrive(at));
            return None;
        }
        let is_unpowered = matches!(host, Host::Server(server) if self.unpowered[server]);
        if is_unpowered || matches!(status, Status::Vanished | Status::Closed) {
            socket.incoming.clear();
            match status {
                Status::Closed => {}
                _ if is_unpowered => socket.status = Status::Vanished,
                _ => self.close(at, agenda),
            }
            return None;
        }
        if let Packet::Data(bytes) = packet
            && bytes.len() > 1
            && agenda.one_in(8)
        {
            let piece = bytes.split_to(1 + agenda.below(bytes.len() - 1));
            socket.incoming[0].0 = agenda.soon(us(10)..us(500));
            return Some((host, Packet::Data(piece)));
        }
        let (_, packet) = socket.incoming.pop_front()?;
        match packet {
            Packet::Dialed(_) | Packet::Answered => socket.status = Status::Open,
            Packet::Ended if status == Status::Listening => {
                socket.status = Status::Closed;
                return None;
            }
            Packet::Ended => self.close(at, agenda),
            Packet::Data(_) => {}
        }
        Some((host, packet))
    }
}
