//! Session passwords, which let a client resume its session and nobody else's.

use std::collections::BTreeSet;

use ring::hmac;
use subtle::ConstantTimeEq;

use crate::hard_state::{Passwords, Secret};
use crate::id::SessionId;

pub type Password = [u8; 16];

/// One member's view of which passwords are good.
///
/// Every handshake hands the client its password anew. So a change from public to secret passwords,
/// or back, is done once each client has connected again.
#[derive(Default)]
pub struct PasswordCheck {
    passwords: Passwords,
    /// Sessions whose clients may still hold a password of the other kind.
    outdated: BTreeSet<SessionId>,
}

impl PasswordCheck {
    /// Takes on a leader's decision. Returns whether every client must connect again.
    ///
    /// A leader waits for the `global` sessions only, so the `local` ones outlast its verdict.
    pub fn follow(
        &mut self,
        passwords: Passwords,
        global: impl Iterator<Item = SessionId>,
        local: impl Iterator<Item = SessionId>,
    ) -> bool {
        let has_changed = passwords.secret_in_use() != self.passwords.secret_in_use();
        let local = local.filter(|session| has_changed || self.outdated.contains(session));
        let global = global.take_while(|_| passwords.are_changing());
        self.outdated = local.chain(global).collect();
        self.passwords = passwords;
        has_changed
    }

    /// What a handshake is answered with.
    pub fn issue(&self, session: SessionId) -> Password {
        password(self.passwords.secret_in_use(), session)
    }

    pub fn accepts(&self, session: SessionId, presented: &[u8]) -> bool {
        let is_from = |secret| bool::from(password(secret, session).ct_eq(presented));
        let may_be_public =
            self.passwords.secret_in_use().is_none() || self.outdated.contains(&session);
        (self.passwords.secret().is_some() && is_from(self.passwords.secret()))
            || (may_be_public && is_from(None))
    }

    /// The session's client has been heard on a connection that it made after the change.
    #[inline]
    pub fn note_current(&mut self, session: SessionId) {
        if !self.outdated.is_empty() {
            self.outdated.remove(&session);
        }
    }
}

pub fn password(secret: Option<&Secret>, session: SessionId) -> Password {
    match secret {
        Some(secret) => {
            let key = hmac::Key::new(hmac::HMAC_SHA256, &secret.0);
            let tag = hmac::sign(&key, &session.0.to_be_bytes());
            *tag.as_ref().first_chunk().expect("SHA-256 gives 32 bytes")
        }
        None => public_password(session),
    }
}

/// ZooKeeper's, which it draws from a `java.util.Random` that is seeded with the id.
fn public_password(session: SessionId) -> Password {
    const MULTIPLIER: u64 = 0x5_DEEC_E66D;
    let mut state = session.0 ^ 0xB341_5C00 ^ MULTIPLIER;
    let mut password = [0; 16];
    for word in password.as_chunks_mut().0 {
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(11);
        *word = ((state >> 16) as u32).to_le_bytes();
    }
    password
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: Secret = Secret([7; 32]);

    #[test]
    fn the_public_password_is_javas() {
        // new java.util.Random(0).nextInt() is -1155484576.
        assert_eq!(
            password(None, SessionId(0xB341_5C00))[..4],
            (-1155484576_i32).to_le_bytes()
        );
    }

    #[test]
    fn a_public_password_is_good_only_for_an_older_session_until_its_client_is_back() {
        let [back, away, local, new] = [1, 2, 3, 4].map(SessionId);
        let accepted = |check: &PasswordCheck| {
            [back, away, local, new].map(|id| check.accepts(id, &password(None, id)))
        };
        let mut check = PasswordCheck::default();
        let passwords = Passwords::default().made_secret(SECRET);
        assert!(check.follow(passwords, [back, away].into_iter(), [local].into_iter()));
        check.note_current(back);
        assert_eq!(accepted(&check), [false, true, true, false]);
        let global = [back, away, new].into_iter();
        assert!(!check.follow(passwords.settled(), global, [local].into_iter()));
        assert_eq!(accepted(&check), [false, false, true, false]);
    }

    #[test]
    fn a_secret_password_stays_good_when_passwords_become_public() {
        let (mut check, session) = (PasswordCheck::default(), SessionId(1));
        let passwords = Passwords::default().made_secret(SECRET).made_public();
        check.follow(passwords.settled(), [].into_iter(), [].into_iter());
        assert_eq!(check.issue(session), password(None, session));
        assert!(check.accepts(session, &password(Some(&SECRET), session)));
        assert!(!check.accepts(session, &password(Some(&Secret([8; 32])), session)));
    }
}
