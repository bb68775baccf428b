//! What this member knows of sessions by itself: new ids, passwords, and its local sessions.

use std::time::Duration;

use super::Context;
use super::client::{Client, Session};
use crate::hard_state::Passwords;
use crate::id::{ServerId, SessionId};
use crate::sequencer::Request;
use crate::session::{Expiry, Owner, PasswordCheck, SessionIds};
use crate::time::Now;

pub struct Sessions {
    ids: SessionIds,
    passwords: PasswordCheck,
    local: Expiry,
}

impl Sessions {
    pub fn new(server: ServerId, tick: Duration, now: Now) -> Sessions {
        Sessions {
            ids: SessionIds::new(server, now),
            passwords: PasswordCheck::default(),
            local: Expiry::new(tick),
        }
    }

    pub fn new_id(&mut self, cx: &Context<'_>) -> SessionId {
        (self.ids).next(|id| cx.state.sessions.contains_key(&id) || self.local.is_live(id))
    }

    pub fn passwords(&self) -> &PasswordCheck {
        &self.passwords
    }

    /// Returns whether every client must connect again.
    pub fn follow_passwords(&mut self, passwords: Passwords, cx: &Context<'_>) -> bool {
        let global = cx.state.sessions.keys().copied();
        let has_changed = self
            .passwords
            .follow(passwords, global, self.local.sessions());
        if has_changed {
            self.local.touch_all(cx.now);
        }
        has_changed
    }

    /// The client has shown that it is alive.
    #[inline]
    pub fn touch(&mut self, client: &mut Client, cx: &mut Context<'_>) {
        if !client.is_open() {
            return;
        }
        let session = &mut client.session;
        session.heard_at = Some(cx.now.elapsed);
        self.passwords.note_current(session.id);
        match session.is_local {
            true => self.local.touch(session.id, cx.now),
            false => cx.send(Request::Touch(session.id, session.timeout)),
        }
    }

    pub fn is_local(&self, session: SessionId) -> bool {
        self.local.is_live(session)
    }

    pub fn local_count(&self) -> usize {
        self.local.count()
    }

    /// Starts a local session, or resumes it.
    pub fn track_local(&mut self, session: &Session, now: Now) {
        self.local
            .track(session.id, session.timeout, Owner::Here, now);
    }

    pub fn end_local(&mut self, session: SessionId) {
        self.local.forget(session);
    }

    /// The sequencer must have room.
    pub fn make_global(&mut self, session: &mut Session, cx: &mut Context<'_>) {
        assert!(session.is_local);
        session.is_local = false;
        self.local.forget(session.id);
        cx.send(Request::OpenSession(session.id, session.timeout));
    }

    /// Whatever clients had sent by `read_through` has been read.
    pub fn pop_expired_local(&mut self, read_through: Duration, now: Now) -> Option<SessionId> {
        self.local.pop_expired(now, |_| read_through)
    }
}
