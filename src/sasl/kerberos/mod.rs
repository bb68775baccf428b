//! The accepting side of GSSAPI: a ticket (RFC 4120), GSS framing (RFC 4121), and SASL's last
//! exchange (RFC 4752). It needs the keytab and the time, and never asks a KDC.

pub mod key;
mod keytab;
pub mod messages;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use rand::{CryptoRng, RngExt};

use self::key::{Key, usage};
pub use self::keytab::Keytab;
use self::messages::{Authenticator, Request, Ticket};
use super::Failure;
use crate::wire::der;

/// Every implementation's default.
const SKEW_SECONDS_MAX: i64 = 300;
/// Some thousands of logins a second, for as long as a replay would work.
const REPLAYS_MAX: usize = 1 << 20;

const WRAP_ID: [u8; 2] = [5, 4];
const WRAP_HEADER_BYTES: usize = 16;
const FROM_ACCEPTOR: u8 = 1;
const ACCEPTOR_SUBKEY: u8 = 4;
const NO_SECURITY_LAYER: u8 = 1;

pub fn is_ticket(token: &[u8]) -> bool {
    token.first() == Some(&der::application(0))
}

/// A client whose ticket is good.
pub struct Context {
    client: String,
    key: Key,
    /// [`ACCEPTOR_SUBKEY`], or nothing.
    key_flag: u8,
    own_sequence: u32,
    client_sequence: u32,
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
        let ticket = Ticket::decode(&ticket).ok_or(
            "its ticket is malformed, or has a session key that is not aes256-cts or aes128-cts",
        )?;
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
            key: authenticator.subkey.clone().unwrap_or(ticket.key.clone()),
            key_flag: 0,
            own_sequence: authenticator.sequence,
            client_sequence: authenticator.sequence,
            has_offered: false,
        };
        if !request.is_mutual {
            return context.offer().map(|offer| (context, offer));
        }
        // With a key of our choosing, a recorded login is of no use even at another member.
        context.key = context.key.another(rng);
        context.key_flag = ACCEPTOR_SUBKEY;
        context.own_sequence = rng.random_range(1..1 << 30);
        let part = messages::reply_part(&authenticator, &context.key, context.own_sequence);
        let sealed = ticket.key.encrypt(usage::REPLY, &part)?;
        Ok((context, messages::reply(ticket.key.kind(), &sealed)))
    }

    pub fn has_offered(&self) -> bool {
        self.has_offered
    }

    /// The security layers that the client may choose from: none.
    pub fn offer(&mut self) -> Result<Vec<u8>, Failure> {
        self.has_offered = true;
        let payload = [NO_SECURITY_LAYER, 0, 0, 0];
        let mut header = wrap_header(FROM_ACCEPTOR | self.key_flag, self.own_sequence);
        let signed = [&payload[..], &header].concat();
        let checksum = self.key.checksum(usage::ACCEPTOR_WRAP, &signed)?;
        header[5] = checksum.len() as u8;
        Ok([&header[..], &payload, &checksum].concat())
    }

    /// Checks the client's choice, and returns its principal. As in ZooKeeper, the identity that
    /// the client asks to act as counts for nothing.
    pub fn finish(self, token: &[u8]) -> Result<String, Failure> {
        match self.unwrap(token).as_deref() {
            Some([NO_SECURITY_LAYER, _, _, _, ..]) => Ok(self.client),
            Some(_) => Err("it asks for a security layer; use qop=auth, and TLS".into()),
            None => Err("its last token is not signed with this login's key".into()),
        }
    }

    fn unwrap(&self, token: &[u8]) -> Option<Vec<u8>> {
        let (header, body) = token.split_first_chunk::<WRAP_HEADER_BYTES>()?;
        let count_at = |at: usize| usize::from(u16::from_be_bytes([header[at], header[at + 1]]));
        let (checksum_len, rotation) = (count_at(4), count_at(6));
        let mut body = body.to_vec();
        let rotation = rotation.checked_rem(body.len())?;
        body.rotate_left(rotation);
        let checksum = body.split_off(body.len().checked_sub(checksum_len)?);
        // The header that we expect is what is checked, so wrong flags or numbers fail too.
        let signed = [&body[..], &wrap_header(self.key_flag, self.client_sequence)].concat();
        self.key
            .verifies(usage::INITIATOR_WRAP, &signed, &checksum)
            .then_some(body)
    }
}

/// As it is signed: with no checksum length and no rotation.
fn wrap_header(flags: u8, sequence: u32) -> [u8; WRAP_HEADER_BYTES] {
    let mut header = [0; WRAP_HEADER_BYTES];
    header[..4].copy_from_slice(&[WRAP_ID[0], WRAP_ID[1], flags, 0xff]);
    header[12..].copy_from_slice(&sequence.to_be_bytes());
    header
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
