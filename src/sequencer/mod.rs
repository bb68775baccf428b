//! The sequencer owns the order of writes. It turns them into txns, or forwards them to the leader,
//! and has ZAB commit them. It also makes the server's own txns, and decides when to take a snapshot.
//!
//! It knows nothing of connections. The front end sends it [`Request`]s, and gets back committed
//! txns and [`Notice`]s.

mod authors;
mod control;
mod disk;
mod forwarding;
mod memory;
mod messages;
mod passwords;
mod pending;
mod prepare;
mod proposer;
mod reaper;
mod service;
mod sessions;
mod snapshots;
mod writes;

use std::time::Duration;

use self::control::Control;
pub use self::control::{Order, Outcome};
use self::disk::DiskHealth;
use self::memory::{MemoryWatch, Pressure};
pub use self::messages::{Context, Effect, Notice, Request, StoreEvent, Term, Write};
use self::passwords::PasswordChange;
use self::proposer::{Origin, Proposer};
use self::reaper::Reaper;
pub use self::reaper::undeletable_path_bytes;
use self::service::Service;
use self::sessions::Sessions;
use self::snapshots::Snapshots;
use self::writes::Writes;
use crate::acl::Identities;
use crate::commands::{SequencerStatus, Ticket};
use crate::config::Config;
use crate::hard_state::Passwords;
use crate::id::{ConnId, SessionId};
use crate::limits::{PASS_WORK_MAX, WORK_BYTES};
use crate::mode::Mode;
use crate::session::Owner;
use crate::state::{Divergence, State};
use crate::store::snapshot::schedule::Schedule;
use crate::time::{Now, Throttle, warn_throttled};
use crate::transport::LinkEvent;
use crate::tree::Foreseen;
use crate::txn::{Txn, Txns};
use crate::wire::codes::op;
use crate::wire::keeper::Offer;
use crate::wire::quorum::{Forwarded, ToLeader};
use crate::zab::{self, Event, LearnerRequest, RequestKind, Zab};

/// A shard that keeps up says how far it has read at least this often.
const SOCKETS_READ_GAP_MAX: Duration = Duration::from_millis(300);

pub struct Sequencer {
    zab: Zab,
    service: Service,
    proposer: Proposer,
    sessions: Sessions,
    passwords: PasswordChange,
    reaper: Reaper,
    snapshots: Snapshots,
    disk: DiskHealth,
    memory: MemoryWatch,
    control: Control,
    /// Whatever clients had sent by then has been read.
    sockets_read_through: Duration,
    /// Whether the tree is not the one that the leader's txns were made for.
    has_diverged: bool,
    mismatches: Throttle,
}

impl Sequencer {
    /// `state` is all that the log holds, and `zab` starts from the same txn.
    pub fn new(
        config: &Config,
        state: &State,
        zab: Zab,
        schedule: Schedule,
        now: Now,
    ) -> Sequencer {
        assert_eq!(zab.txns().last(), state.zxid);
        Sequencer {
            zab,
            service: Service::new(now.elapsed),
            proposer: Proposer::new(&state.tree),
            sessions: Sessions::none(config.tick),
            passwords: PasswordChange::default(),
            reaper: Reaper::new(config, now),
            snapshots: Snapshots::new(schedule),
            disk: DiskHealth::default(),
            memory: MemoryWatch::new(config),
            control: Control::default(),
            sockets_read_through: now.elapsed,
            has_diverged: false,
            mismatches: Throttle::default(),
        }
    }

    pub fn zab(&self) -> &Zab {
        &self.zab
    }

    /// `None` while clients are not served.
    #[inline]
    pub fn mode(&self) -> Option<Mode> {
        self.service.mode()
    }

    /// Whether this member serves, with a leader.
    #[inline]
    pub fn has_leader(&self) -> bool {
        self.service.has_leader()
    }

    /// Whether a txn may be asked for now.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.zab.has_room()
    }

    #[inline]
    fn serves_as_leader(&self) -> bool {
        self.has_leader() && self.zab.leads()
    }

    /// Whether a global session has expired, and only the txn that says so is awaited.
    #[inline]
    pub fn is_closing(&self, session: SessionId) -> bool {
        self.serves_as_leader() && !self.sessions.expiry().is_live(session)
    }

    /// Whether this member is short of memory, and its leader does not know. A ringkeeper leader knows
    /// how large a state each of its followers can hold.
    #[inline]
    pub fn must_refuse_data(&self) -> bool {
        match self.memory.pressure() {
            Pressure::None => false,
            Pressure::Full => self.zab.follows_zookeeper() || self.mode() == Some(Mode::Observer),
            Pressure::Critical => !self.zab.leads(),
        }
    }

    pub fn is_memory_critical(&self) -> bool {
        self.memory.pressure() == Pressure::Critical
    }

    pub fn note_resident(&mut self, bytes: usize) {
        self.memory.note_resident(bytes);
    }

    /// Only a leader knows it.
    pub fn deadline(&self, session: SessionId) -> Option<Duration> {
        self.sessions.expiry().deadline(session)
    }

    #[inline]
    pub fn handle(&mut self, request: Request<'_>, cx: &mut Context<'_>) {
        match self.zab.leads() {
            true => self.handle_as_leader(request, cx),
            false => self.pass_to_leader(request, cx),
        }
    }

    #[inline]
    fn handle_as_leader(&mut self, request: Request<'_>, cx: &mut Context<'_>) {
        let (proposer, zab) = (&mut self.proposer, &mut self.zab);
        match request {
            Request::Submit(write) => self.writes().propose_own(&write, cx),
            Request::Sync(conn, sync) => zab.sync(conn, sync),
            Request::OpenSession(session, timeout) => {
                let (origin, timeout_ms) = (Origin::of(session), timeout.as_millis() as i32);
                (self.sessions).open(origin, timeout_ms, Owner::Here, proposer, zab, cx)
            }
            Request::ResumeSession(session, timeout) => {
                self.sessions
                    .renew(session, timeout, Some(Owner::Here), cx.now);
                zab.revalidate(session, timeout);
            }
            Request::MoveSession(session) => {
                (self.sessions).record_move(session, Owner::Here, proposer, zab, cx)
            }
            Request::Touch(session, _) => {
                self.sessions.touch(session, cx.now);
                self.passwords.note_current(session);
            }
        }
    }

    #[inline]
    fn pass_to_leader(&mut self, request: Request<'_>, cx: &Context<'_>) {
        let zab = &mut self.zab;
        match request {
            Request::Submit(write) => zab.tell_leader(ToLeader::Request(Forwarded {
                session: write.session,
                cxid: write.cxid,
                op: write.op,
                body: write.body,
                identities: &forwarding::identities(&write, zab, &cx.state.tree),
            })),
            Request::Sync(conn, sync) => zab.sync(conn, sync),
            Request::OpenSession(session, timeout) => {
                zab.tell_leader(ToLeader::Request(Forwarded {
                    session,
                    cxid: 0,
                    op: op::CREATE_SESSION,
                    body: &(timeout.as_millis() as i32).to_be_bytes(),
                    identities: Identities::NONE_ENCODED,
                }))
            }
            Request::ResumeSession(session, timeout) => zab.revalidate(session, timeout),
            Request::MoveSession(session) => {
                zab.tell_leader(ToLeader::Request(Forwarded::no_op(session)))
            }
            Request::Touch(session, timeout) => zab.touch(session, timeout),
        }
    }

    #[inline]
    fn writes(&mut self) -> Writes<'_> {
        Writes {
            sessions: &mut self.sessions,
            proposer: &mut self.proposer,
            zab: &mut self.zab,
            pressure: self.memory.pressure(),
        }
    }

    pub fn hear_link(&mut self, conn: ConnId, event: LinkEvent) {
        self.zab.hear(conn, event);
    }

    pub fn note_oracle(&mut self, is_granted: bool, now: Now) {
        self.zab.note_oracle(is_granted, now);
    }

    pub fn note_moved(&mut self) {
        self.zab
            .hand_over("a reconfig has given it another address");
    }

    /// Ends in [`zab::Effect::Stop`].
    pub fn stop(&mut self) {
        self.zab.retire();
    }

    pub fn hear_store(&mut self, event: StoreEvent, cx: &mut Context<'_>) {
        match event {
            StoreEvent::Durable(batch) => {
                self.zab.note_durable(batch.zxid);
                self.disk.note_batch(&batch, cx);
            }
            StoreEvent::Working => self.zab.note_disk_progress(),
            StoreEvent::Stored(change) => self.zab.note_stored(change),
            StoreEvent::Truncated(state) => self.zab.note_truncated(state),
            StoreEvent::Fed(link, part) => self.zab.note_fed(link, part),
            StoreEvent::SnapshotEnded { bytes } => {
                self.snapshots.note_ended(bytes, cx.now, cx.metrics)
            }
            StoreEvent::Space { is_full } => self.zab.note_space(is_full),
            StoreEvent::Scrubbed(scrubbed) => self.disk.note_scrubbed(scrubbed, cx),
        }
    }

    /// Returns a change of mode, if one is due.
    pub fn tick(
        &mut self,
        last_tick: Duration,
        read_through: Duration,
        cx: &mut Context<'_>,
    ) -> Option<Notice> {
        self.sockets_read_through = read_through;
        if self.serves_as_leader() && self.has_room() {
            (self.reaper).reap(last_tick, &mut self.proposer, &mut self.zab, cx);
            self.passwords.settle(&mut self.zab, cx);
        }
        let serving_since = self.has_leader().then(|| self.service.since());
        (self.disk).tick(serving_since, &mut self.snapshots, &mut self.zab, cx);
        if self.mode() == Some(Mode::ReadOnly) && !self.zab.may_serve_stale_reads() {
            return Some(self.stop_serving(cx));
        }
        (self.service.consider_read_only(&self.zab, cx)).then_some(Notice::ReadOnly)
    }

    /// Reads what the other members have sent. Clients' sockets have been read up to `sockets_read`.
    pub fn advance(&mut self, sockets_read: Option<Duration>, cx: &Context<'_>) {
        // A client pings every third of its timeout.
        let lateness_max = (cx.config.session_timeout_min / 3).max(SOCKETS_READ_GAP_MAX);
        let is_behind = sockets_read.is_some_and(|at| at + lateness_max < cx.now.elapsed);
        self.zab.note_clients_unread(is_behind);
        self.zab.advance(cx.now, cx.state.zxid);
        self.memory.review(&self.zab, cx);
    }

    /// Each must be acted on before the next is asked for.
    pub fn next_notice(&mut self, cx: &mut Context<'_>) -> Option<Notice> {
        while let Some(event) = self.zab.pop_event() {
            match event {
                Event::Serving => return Some(Notice::CaughtUp),
                Event::Stopped => return Some(self.stop_serving(cx)),
                Event::Replaced(state) => return Some(self.replace_state(state, false, cx)),
                Event::Restored(state) => return Some(self.replace_state(state, true, cx)),
                Event::Synced(conn) => return Some(Notice::Synced(conn)),
                Event::Revalidated { session, valid } => {
                    return Some(Notice::Revalidated { session, valid });
                }
                Event::CatchingUp { is_fed, count } => {
                    cx.metrics.catching_up[usize::from(is_fed)].record(count as u64)
                }
                Event::LearnerLost(learner) => self.sessions.note_learner_lost(learner, cx.now),
                Event::Touched {
                    session,
                    timeout,
                    has_current_password,
                } => {
                    self.sessions.renew(session, timeout, None, cx.now);
                    if has_current_password {
                        self.passwords.note_current(session);
                    }
                }
            }
        }
        (self.has_leader() && self.passwords.is_news(&self.zab)).then_some(Notice::PasswordsChanged)
    }

    /// Follows [`Notice::CaughtUp`], unless ZAB's role has ended in the same pass.
    pub fn start_serving(&mut self, mode: Mode, cx: &mut Context<'_>) -> Term {
        self.service.start(mode, cx);
        if self.zab.leads() {
            self.proposer.reset(&cx.state.tree);
            self.sessions = Sessions::take_over(cx);
        }
        // Any other member now has a tree that a quorum has shown to be right.
        self.has_diverged &= mode == Mode::Standalone;
        let epoch = self.zab.epoch();
        let oldest_open = self.zab.txns().open().next().map(|(zxid, _)| zxid);
        Term {
            epoch,
            oldest_open_epoch: oldest_open.map_or(epoch, |zxid| zxid.epoch()),
            is_zookeepers: self.zab.follows_zookeeper(),
            is_mixed: self.zab.hard_state().lineage.is_open(),
            passwords: self.follow_passwords(cx),
        }
    }

    /// What a client that asks for Keeper's flags now is promised.
    pub fn keeper_offer(&self, config: &Config) -> Offer {
        Offer {
            has_writes: self.has_leader() && !self.zab.follows_zookeeper(),
            has_ttl: config.ttl_nodes,
            request_bytes_max: config.frame_bytes_max as u32,
        }
    }

    /// Follows [`Notice::PasswordsChanged`].
    pub fn follow_passwords(&mut self, cx: &Context<'_>) -> Passwords {
        // Every client needs time to connect again.
        if self.passwords.follow(&self.zab, cx) {
            self.sessions.touch_all(cx.now);
        }
        self.zab.hard_state().passwords
    }

    fn stop_serving(&mut self, cx: &Context<'_>) -> Notice {
        self.sessions = Sessions::none(cx.config.tick);
        self.proposer.reset(&cx.state.tree);
        self.snapshots.cancel();
        let had_leader = self.service.stop(cx.now.elapsed);
        Notice::Stopped { had_leader }
    }

    fn replace_state(
        &mut self,
        state: Box<State>,
        is_restore: bool,
        cx: &mut Context<'_>,
    ) -> Notice {
        // If the new tree is no better, the next txn's digest says so.
        self.has_diverged = false;
        cx.metrics.digests.clear();
        self.snapshots.note_state_replaced();
        self.control.note_state_replaced(is_restore);
        Notice::StateReplaced { state, is_restore }
    }

    /// The next run of committed txns. The caller must apply each, between the two calls below.
    pub fn pop_committed(&mut self) -> Option<Txns> {
        self.zab.pop_committed()
    }

    /// Leaves in `foreseen` what prepare has already worked out of the txn's effect.
    #[inline]
    pub fn before_apply(&mut self, txn: &Txn<'_>, foreseen: &mut Vec<Foreseen>) {
        self.proposer.retire(txn.header.zxid, foreseen);
    }

    /// Returns a notice if the txn has shown that this member must stop serving.
    #[inline]
    pub fn after_apply(
        &mut self,
        txn: &Txn<'_>,
        result: &Result<(), Divergence>,
        cx: &mut Context<'_>,
    ) -> Option<Notice> {
        if result.is_err() && self.note_divergence(txn, result, cx) {
            return Some(self.stop_serving(cx));
        }
        self.snapshots.note_applied(cx.state);
        let metrics = &mut *cx.metrics;
        metrics.note_digest(txn.header.zxid, cx.state.tree.digest());
        // The txns of a catch-up are old, and say nothing of the ensemble's speed.
        if self.has_leader() {
            let ms = cx.now.wall_ms.saturating_sub(txn.header.time).max(0) as u64;
            metrics.propagation_ms.record(ms);
            if self.zab.leads() {
                metrics.counts.commits += 1;
                metrics.quorum_ack_ms.record(ms);
            }
        }
        None
    }

    /// Returns whether ZAB now holds the tree in doubt.
    #[cold]
    fn note_divergence(
        &mut self,
        txn: &Txn<'_>,
        result: &Result<(), Divergence>,
        cx: &mut Context<'_>,
    ) -> bool {
        let Err(divergence) = result else {
            return false;
        };
        let is_rejected = matches!(divergence, Divergence::Rejected(..));
        let is_own = matches!(self.mode(), Some(Mode::Leader | Mode::Standalone));
        assert!(
            !(is_rejected && is_own),
            "{divergence}, though it was prepared against it"
        );
        cx.metrics.counts.digest_mismatches += 1;
        self.has_diverged = true;
        warn_throttled!(self.mismatches, cx.now, "{divergence}");
        let is_checked = cx.config.txn_digests || is_rejected;
        let mismatch = cx.state.mismatch(txn, result);
        mismatch.is_some_and(|mismatch| is_checked && self.zab.note_mismatch(mismatch))
    }

    /// On a leader: takes what learners have asked for. Returns whether it stopped only to let this
    /// member's own clients have a turn.
    pub fn serve_learners(&mut self, cx: &mut Context<'_>) -> bool {
        let mut work = 0;
        while work < PASS_WORK_MAX
            && let Some(request) = (self.zab).next_request(|id| self.sessions.holds_back(id))
        {
            work += self.serve_learner(request, cx);
        }
        work >= PASS_WORK_MAX
    }

    /// Returns the work that it cost.
    fn serve_learner(&mut self, request: LearnerRequest, cx: &mut Context<'_>) -> usize {
        let (learner, is_zookeeper) = (request.learner, request.is_zookeeper);
        match request.kind {
            RequestKind::Write(write) => {
                if self
                    .writes()
                    .propose_forwarded(&write, learner, is_zookeeper, cx)
                {
                    self.disk.note_learner_with_space(&self.zab);
                }
                1 + write.body.len() / WORK_BYTES
            }
            RequestKind::Resume {
                link,
                session,
                timeout,
            } => {
                cx.metrics.counts.revalidations_served += 1;
                let (sessions, owner) = (&mut self.sessions, Owner::Learner(learner));
                sessions.renew(session, timeout, Some(owner), cx.now);
                // Any other learner asks for the txn of the move itself.
                if is_zookeeper && sessions.expiry().is_live(session) {
                    sessions.record_move(session, owner, &mut self.proposer, &mut self.zab, cx);
                }
                self.zab
                    .revalidated(link, session, sessions.exists(session, cx));
                1
            }
        }
    }

    /// It ends in one of [`Sequencer::take_outcomes`].
    pub fn take_order(&mut self, ticket: Ticket, order: Order, cx: &Context<'_>) {
        (self.control).take(
            ticket,
            order,
            &self.service,
            &self.snapshots,
            &mut self.zab,
            cx,
        );
    }

    pub fn take_outcomes(&mut self) -> Vec<(Ticket, Outcome)> {
        self.control.take_outcomes()
    }

    /// Ends a pass: adds the txns of expired sessions, and hands all new txns to the log and the
    /// learners. Returns whether another pass is needed at once.
    pub fn flush(&mut self, cx: &mut Context<'_>, effects: &mut Vec<Effect>) -> bool {
        let read_through = self.sockets_read_through;
        let more_to_close = self.serves_as_leader()
            && (self.sessions).close_due(read_through, &mut self.proposer, &mut self.zab, cx);
        self.service.watch_progress(&self.zab, cx);
        let more_for_control =
            (self.control).advance(&self.service, &mut self.snapshots, &mut self.zab, cx);
        let more_for_zab = self.zab.flush(cx.state, |effect| {
            if let zab::Effect::Append(txns, count) = &effect {
                self.snapshots.note_logged(*count, txns.0.len());
            }
            effects.push(Effect::Zab(effect));
        });
        let txns = self.zab.txns();
        if self.has_leader() && self.zab.mode().is_some() && !self.zab.is_restoring() {
            (self.snapshots).start_if_due(txns.last(), cx.state, cx.now, effects);
        }
        self.snapshots.write_if_durable(txns.durable(), effects);
        more_to_close || more_for_control || more_for_zab
    }

    pub fn status(&mut self, cx: &Context<'_>) -> SequencerStatus {
        let member = self.zab.status();
        let (zab, trouble) = (&self.zab, self.service.trouble(&self.zab));
        let hindrance = self.service.hindrance(member.is_in_touch, zab, cx);
        SequencerStatus {
            mode: self.mode(),
            time_in_mode: cx.now.elapsed - self.service.since(),
            hindrance: trouble.clone().or(hindrance.map(String::from)),
            trouble,
            is_repairing: zab.is_repairing(),
            is_disk_full: zab.is_disk_full(),
            is_memory_full: self.memory.pressure() != Pressure::None,
            state_bytes: cx.state.memory_bytes(),
            state_bytes_max: self.memory.state_bytes_max(),
            has_diverged: self.has_diverged || zab.is_diverged(),
            member,
            undurable_bytes: zab.txns().undurable_bytes(),
            unapplied_bytes: zab.txns().unapplied_bytes(),
        }
    }

    /// For the simulator, which has just made the tree wrong.
    #[cfg(test)]
    pub fn note_tampered(&mut self, state: &State) {
        self.proposer.reset(&state.tree);
    }
}
