//! Connections that deliver at once and in order, except across a cut.

use std::collections::BTreeSet;

use super::output::{Output, Topic};
use super::packets::Stream;
use crate::id::ServerId;
use crate::transport::Port;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Member(ServerId),
    Client,
}

/// The two ends of a connection differ in the lowest bit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct End(usize);

pub enum Packet {
    /// For a member's port, or else for the client port.
    Dialed(Option<Port>),
    Answered,
    Data(Vec<u8>),
    Ended,
}

#[derive(Default)]
pub struct Network {
    /// Each with what it has sent, if it is a member's link.
    ends: Vec<(Host, Option<Stream>)>,
    /// Each with the end that has sent it.
    in_flight: Vec<(End, Packet)>,
    cuts: BTreeSet<(Host, Host)>,
}

impl Network {
    pub fn dial(&mut self, from: Host, to: ServerId, port: Option<Port>) -> End {
        let end = End(self.ends.len());
        self.ends.push((from, port.map(Stream::from_dialer)));
        self.ends
            .push((Host::Member(to), port.map(Stream::to_dialer)));
        self.send(end, Packet::Dialed(port));
        end
    }

    pub fn send(&mut self, from: End, packet: Packet) {
        self.in_flight.push((from, packet));
    }

    pub fn write(&mut self, from: End, bytes: Vec<u8>, output: &mut Output) {
        let hosts = self.hosts(from);
        if let ((Host::Member(sender), Host::Member(receiver)), Some(stream)) =
            (hosts, &mut self.ends[from.0].1)
        {
            let topic = if stream.has_votes() {
                Topic::Votes
            } else {
                Topic::Packets
            };
            let arrow = if self.cuts.contains(&hosts) {
                "-x"
            } else {
                "->"
            };
            for packet in stream.describe(&bytes) {
                output.say(topic, format_args!("{sender} {arrow} {receiver}  {packet}"));
            }
        }
        self.send(from, Packet::Data(bytes));
    }

    /// What it has sent and is still in flight is lost.
    pub fn abort(&mut self, end: End) {
        self.in_flight.retain(|(from, _)| *from != end);
        self.send(end, Packet::Ended);
    }

    pub fn cut(&mut self, one: ServerId, other: ServerId) {
        self.cut_one_way(one, other);
        self.cut_one_way(other, one);
    }

    pub fn cut_one_way(&mut self, from: ServerId, to: ServerId) {
        self.cuts.insert((Host::Member(from), Host::Member(to)));
    }

    /// Breaks every connection between the two, and loses what is in flight on them.
    pub fn reset(&mut self, one: ServerId, other: ServerId) {
        let (one, other) = (Host::Member(one), Host::Member(other));
        for end in (0..self.ends.len()).map(End) {
            if [(one, other), (other, one)].contains(&self.hosts(end)) {
                self.abort(end);
            }
        }
    }

    pub fn heal(&mut self) {
        self.cuts.clear();
    }

    /// The packets that no cut holds up, each with the host and the end that it reaches.
    pub fn take_arrivals(&mut self) -> Vec<(Host, End, Packet)> {
        let mut arrivals = Vec::new();
        for (from, packet) in std::mem::take(&mut self.in_flight) {
            let hosts = self.hosts(from);
            match self.cuts.contains(&hosts) {
                true => self.in_flight.push((from, packet)),
                false => arrivals.push((hosts.1, End(from.0 ^ 1), packet)),
            }
        }
        arrivals
    }

    /// Its own, and the other end's.
    fn hosts(&self, end: End) -> (Host, Host) {
        (self.ends[end.0].0, self.ends[end.0 ^ 1].0)
    }
}
