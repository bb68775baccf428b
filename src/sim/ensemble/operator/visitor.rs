//! A client that makes one node on a server outside the ensemble.

use std::ops::Range;
use std::time::Duration;

use crate::id::SessionId;
use crate::sim::ensemble::agenda::ms;
use crate::sim::ensemble::network::{Host, Packet, SocketId};
use crate::sim::ensemble::world::Shared;
use crate::wire::codes::op;
use crate::wire::jute::{Reader, Writer};
use crate::wire::records::AclList;

const PATIENCE: Duration = ms(1500);

#[derive(Default)]
pub struct Visitor {
    /// With when it was dialed.
    link: Option<(SocketId, Duration)>,
    input: Vec<u8>,
}

impl Visitor {
    /// Returns whether its write has been answered. It is called until then.
    pub fn write(&mut self, servers: Range<usize>, world: &mut Shared) -> bool {
        let (network, agenda) = (&mut world.network, &mut world.agenda);
        let mut input = Reader::new(&self.input);
        let is_answered = input.bytes().and_then(|_handshake| input.bytes()).is_ok();
        let is_over = |(_, at): &mut (_, Duration)| is_answered || agenda.now > *at + PATIENCE;
        if let Some((socket, _)) = self.link.take_if(is_over) {
            network.close(socket, agenda);
        }
        if self.link.is_none() {
            self.input.clear();
            let server = servers.start + agenda.below(servers.len());
            let dial = || {
                (
                    network.dial(Host::Visitor, server, None, agenda),
                    agenda.now,
                )
            };
            self.link = (!is_answered).then(dial);
        }
        is_answered
    }

    pub fn hear(&mut self, packet: Packet, world: &mut Shared) {
        let (socket, _) = self.link.expect("a closed socket hears nothing");
        match packet {
            Packet::Dialed(_) => unreachable!("clients do not listen"),
            Packet::Ended => self.link = None,
            Packet::Data(bytes) => self.input.extend(bytes),
            Packet::Answered => {
                let mut frames = Vec::new();
                frames.sized(|out| {
                    out.int(0).u64(0).int(1).u64(SessionId::NONE.0);
                    out.bytes(&[0; 16]).bool(false);
                });
                frames.sized(|out| {
                    out.int(1).int(op::CREATE).bytes(b"/visit").bytes(b"");
                    out.raw(AclList::OPEN.0).int(0);
                });
                (world.network).send(socket, Packet::Data(frames.into()), &mut world.agenda);
            }
        }
    }
}
