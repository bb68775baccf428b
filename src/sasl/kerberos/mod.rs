//! The accepting side of GSSAPI: a ticket (RFC 4120), GSS framing (RFC 4121), and SASL's last
//! exchange (RFC 4752). It needs the keytab and the time, and never asks a KDC.
//!
//! A member that logs in to another uses [`grant`] and [`initiator`].

mod aes_sha2;
mod fields;
pub mod grant;
pub mod initiator;
pub mod key;
mod keytab;
pub mod messages;
#[cfg(test)]
mod tests;
mod wrap;

use std::collections::BTreeSet;

use rand::{CryptoRng, RngExt};

use self::key::usage;
pub use self::keytab::Keytab;
use self::messages::{Authenticator, Request, Ticket};
use self::wrap::{NO_SECURITY_LAYER, Sender, Wrapper};
use super::Failure;
use crate::wire::der;

/// Every implementation's default.
const SKEW_SECONDS_MAX: i64 = 300;
/// Some thousands of logins a second, for as long as a replay would work.
const REPLAYS_MAX: usize = 1 << 20;

pub fn is_ticket(token: &[u8]) -> bool {
    token.first() == Some(&der::application(0))
}

/// A client whose ticket is good.
pub struct Context {
    client: String,
    wrapper: Wrapper,
    has_offered: bool,
}

impl Context {
    /// `now` is in seconds since 1970. Also returns the token to answer with.
    pub fn accept(
        token: &[u8],
        keytab: &Keytab,
        replays: &mut Replays,
        now: i64,
        rng: &mut impl CryptoRng,
    ) -> Result<(Context, Vec<u8>), Failure> {
        let request = Request::decode(token)
            .ok_or("its token is not a Kerberos ticket, which this server's JAAS file asks for")?;
        let ticket = keytab.open(&request.service, &request.ticket)?;
        let ticket = Ticket::decode(&ticket)
            .ok_or("its ticket is malformed, or has a session key that is not of an AES type")?;
        let sealed = request.authenticator.cipher;
        let authenticator = (ticket.key.decrypt(usage::AUTHENTICATOR, sealed))
            .ok_or("it does not have its ticket's session key")?;
        let authenticator =
            Authenticator::decode(&authenticator).ok_or("its authenticator is malformed")?;

        let client = ticket.client;
        let fail = |why: &str| Err(Failure(format!("{client:?}: {why}")));
        if authenticator.client != client {
            return fail("its authenticator names someone else");
        } else if (authenticator.seconds - now).abs() > SKEW_SECONDS_MAX {
            return fail("its clock is over 5 minutes from this server's; set them by NTP");
        } else if ticket.is_invalid || ticket.start > now + SKEW_SECONDS_MAX {
            return fail("its ticket is not valid yet");
        } else if ticket.end < now - SKEW_SECONDS_MAX {
            return fail("its ticket has expired");
        } else if let Err(why) = replays.note(authenticator.seconds, sealed, now) {
            return fail(why);
        }

        let mut context = Context {
            client,
            wrapper: Wrapper {
                key: authenticator.subkey.clone().unwrap_or(ticket.key.clone()),
                is_acceptors_key: false,
                initiator_sequence: authenticator.sequence,
                acceptor_sequence: authenticator.sequence,
            },
            has_offered: false,
        };
        if !request.is_mutual {
            return context.offer().map(|offer| (context, offer));
        }
        // With a key of our choosing, a recorded login is of no use even at another member.
        let wrapper = &mut context.wrapper;
        (wrapper.key, wrapper.is_acceptors_key) = (wrapper.key.another(rng), true);
        wrapper.acceptor_sequence = rng.random_range(1..1 << 30);
        let part = messages::reply_part(&authenticator, &wrapper.key, wrapper.acceptor_sequence);
        let sealed = ticket.key.encrypt(usage::REPLY, &part)?;
        Ok((context, messages::reply(ticket.key.kind(), &sealed)))
    }

    pub fn has_offered(&self) -> bool {
        self.has_offered
    }

    /// The security layers that the client may choose from: none.
    pub fn offer(&mut self) -> Result<Vec<u8>, Failure> {
        self.has_offered = true;
        (self.wrapper).wrap(Sender::Acceptor, &[NO_SECURITY_LAYER, 0, 0, 0])
    }

    /// Checks the client's choice, and returns its principal. As in ZooKeeper, the identity that
    /// the client asks to act as counts for nothing.
    pub fn finish(self, token: &[u8]) -> Result<String, Failure> {
        match self.wrapper.unwrap(Sender::Initiator, token).as_deref() {
            Some([NO_SECURITY_LAYER, _, _, _, ..]) => Ok(self.client),
            Some(_) => Err("it asks for a security layer; use qop=auth, and TLS".into()),
            None => Err("its last token is not signed with this login's key".into()),
        }
    }
}

/// The authenticators that are still young enough to be taken, each by its time and its MAC.
#[derive(Default)]
pub struct Replays(BTreeSet<(i64, [u8; key::MAC_BYTES])>);

impl Replays {
    fn note(&mut self, seconds: i64, sealed: &[u8], now: i64) -> Result<(), &'static str> {
        // More go than come, yet no one login pays for a whole burst.
        for _ in 0..8 {
            if (self.0.first()).is_some_and(|(oldest, _)| *oldest < now - SKEW_SECONDS_MAX) {
                self.0.pop_first();
            }
        }
        let mac = *sealed.last_chunk().expect("it was decrypted");
        if self.0.len() >= REPLAYS_MAX {
            Err("there have been too many logins in the last 5 minutes")
        } else if !self.0.insert((seconds, mac)) {
            Err("its authenticator has been used before")
        } else {
            Ok(())
        }
    }
}
