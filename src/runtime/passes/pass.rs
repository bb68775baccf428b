//! A pass: one turn each for the shard, the processor and the log that share an executor.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;

use super::Assignment;
use super::log::Log;
use super::router::Router;
use super::spin::{Policy, Spin};
use crate::id::ConnId;
use crate::node::SendToShards;
use crate::processor::{Input, Outgoing, Processor};
use crate::runtime::error::{Context, ServeError};
use crate::runtime::host::Busy;
use crate::runtime::host::clock::Clock;
use crate::runtime::host::memory::Resident;
use crate::runtime::mailbox::Mailbox;
use crate::runtime::net::shard::{Shard, ShardMessage};
use crate::time::Now;
use crate::transport::{Outbound, Sockets};

pub struct Pass {
    pub shard: Option<Shard>,
    /// With the way to the admin thread.
    processor: Option<(Processor, UnboundedSender<Outgoing>)>,
    pub log: Option<Log>,
    router: Rc<Router>,
    clock: Clock,
    busy: Arc<Busy>,
    resident: Resident,
    spin: Spin,
    /// These two are empty between passes, and kept for their memory.
    inputs: Vec<Input>,
    messages: Vec<ShardMessage>,
}

impl Pass {
    /// Takes its roles. With the processor, also returns where the admin thread's inputs arrive.
    pub fn new(
        roles: &mut Assignment,
        router: Rc<Router>,
        clock: Clock,
        spin: Policy,
    ) -> Result<(Pass, Option<Mailbox<Input>>), ServeError> {
        let (processor, line) = roles.processor.take().unzip();
        let (outgoing, inputs) = line.map(|it| it.split()).unzip();
        let pass = Pass {
            shard: roles.shard.take().map(Shard::new).transpose()?,
            processor: processor.zip(outgoing),
            log: roles.log.take(),
            router,
            clock,
            busy: Arc::clone(&roles.busy),
            resident: Resident::open(),
            spin: Spin::new(spin),
            inputs: Vec::new(),
            messages: Vec::new(),
        };
        Ok((pass, inputs))
    }

    /// Blocks until a role here has work, one of `others` is readable, or the time is up.
    /// Returns whether a socket or the log has brought work, and which of `others` are readable.
    pub fn wait(
        &self,
        others: [Option<impl AsFd>; 2],
        time: Duration,
    ) -> Result<(bool, [bool; 2]), ServeError> {
        let sockets = self.shard.as_ref().map(Shard::as_fd);
        let device = self.log.as_ref().map(Log::written_fd);
        let opener = self.log.as_ref().and_then(Log::opened_fd);
        let [one, other] = others.each_ref().map(|it| it.as_ref().map(AsFd::as_fd));
        let waited = (self.router.arrivals()).wait([sockets, device, opener, one, other], time);
        let [sockets, device, opener, others @ ..] = waited.context("wait for work")?;
        if let Some(log) = self.log.as_ref().filter(|_| device) {
            log.note_readable();
        }
        Ok((sockets || device || opener, others))
    }

    /// Sockets are read just before a batch is cut, and the batch goes to the device before the
    /// replies go to the sockets, so that the device works while they are sent.
    pub fn run(&mut self, ticked: bool) -> Result<Outcome, ServeError> {
        let (router, messages) = (&*self.router, &mut self.messages);
        // What this pass sends to its own roles need not wake it.
        router.pass_waker().clear();
        let now = self.clock.now();
        if let Some(shard) = &mut self.shard {
            handle_messages(shard, messages, router, now)?;
            shard.serve_ready(router, now)?;
            if ticked {
                shard.tick(router, now)?;
            }
        }
        if let Some(log) = &mut self.log {
            log.collect(router)?;
            if ticked {
                log.tick(router);
            }
        }
        let mut more = false;
        if let Some((processor, admin)) = &mut self.processor {
            router.processor_inbox().take_into(&mut self.inputs);
            if ticked {
                self.inputs
                    .extend(self.resident.bytes().map(Input::Resident));
            }
            let inputs = self.inputs.drain(..).chain(ticked.then_some(Input::Tick));
            more = processor.step(now, inputs, |effect| router.send(effect.into()));
            // The admin thread lasts as long as the process.
            processor.take_outgoing().for_each(|it| _ = admin.send(it));
        }
        if let Some(log) = &mut self.log {
            log.submit(router)?;
        }
        if let Some((processor, _)) = &mut self.processor {
            more |= match &mut self.shard {
                Some(shard) => {
                    // Other members get their packets first, since commits wait for those.
                    handle_messages(shard, messages, router, now)?;
                    processor.send_replies(&mut OwnShard { shard, router, now })
                }
                None => processor.send_replies(&mut SendToShards(|it| router.send(it))),
            };
        }
        if let Some(shard) = &mut self.shard {
            handle_messages(shard, messages, router, now)?;
        }
        more |= router.flush();
        more |= !router.shard_inbox().is_empty() || !router.processor_inbox().is_empty();
        let (had_work, ended) = (router.take_has_carried() || more, self.clock.elapsed());
        if had_work {
            self.busy.add(ended - now.elapsed);
            self.spin.note_work(now.elapsed, ended);
        }
        Ok(Outcome {
            had_work,
            goes_on: more || self.spin.should_poll(ended),
            ended,
        })
    }
}

pub struct Outcome {
    pub had_work: bool,
    /// Whether the next pass is due without further input.
    pub goes_on: bool,
    pub ended: Duration,
}

/// The clients' sockets, for a processor that shares its executor with a shard.
struct OwnShard<'a> {
    shard: &'a mut Shard,
    router: &'a Router,
    now: Now,
}

impl Sockets for OwnShard<'_> {
    #[inline]
    fn write_now(&mut self, conn: ConnId, bytes: &[u8], credit: usize) -> Option<usize> {
        (self.shard).write_now(conn, bytes, credit, self.router, self.now)
    }

    fn send(&mut self, conn: ConnId, outbound: Outbound) {
        SendToShards(|it| self.router.send(it)).send(conn, outbound);
    }
}

fn handle_messages(
    shard: &mut Shard,
    messages: &mut Vec<ShardMessage>,
    router: &Router,
    now: Now,
) -> Result<(), ServeError> {
    router.shard_inbox().take_into(messages);
    (messages.drain(..)).try_for_each(|message| shard.handle(message, router, now))
}
