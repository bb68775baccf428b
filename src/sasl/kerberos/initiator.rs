//! The side of GSSAPI that logs in. It has the acceptor prove itself too.

use rand::{CryptoRng, RngExt};

use super::fields::{Fields, tagged};
use super::grant::Grant;
use super::key::{Key, usage};
use super::messages::{self, flags, integer, message, record, sealed};
use super::wrap::{NO_SECURITY_LAYER, Sender, Wrapper};
use crate::sasl::Failure;
use crate::wire::der::{self, application, element};

/// Mutual authentication, sequence numbers and integrity, as RFC 4752 asks.
const GSS_FLAGS: u32 = 2 | 8 | 32;
const NO_CHANNEL_BINDING: [u8; 16] = [0; 16];

pub struct Initiator {
    session_key: Key,
    /// Seconds and microseconds, which the reply must repeat.
    time: (i64, i64),
    wrapper: Wrapper,
}

impl Initiator {
    /// Also returns the first token.
    pub fn new(
        grant: &Grant,
        now_ms: i64,
        rng: &mut impl CryptoRng,
    ) -> Result<(Initiator, Vec<u8>), Failure> {
        // Java takes two logins with the same time for a replay.
        let time = (now_ms / 1000, rng.random_range(0..1_000_000));
        let (subkey, sequence) = (grant.key.another(rng), rng.random_range(1..1 << 30));
        let binding_bytes = (NO_CHANNEL_BINDING.len() as u32).to_le_bytes();
        let wishes = [
            &binding_bytes[..],
            &NO_CHANNEL_BINDING,
            &GSS_FLAGS.to_le_bytes(),
        ];
        let wishes = element(der::OCTET_STRING, &wishes);
        let (realm, name) = messages::principal(&grant.client);
        let authenticator = [
            (0, integer(5)),
            (1, realm),
            (2, name),
            (
                3,
                record(&[(0, integer(messages::GSS_CHECKSUM)), (1, wishes)]),
            ),
            (4, integer(time.1)),
            (5, messages::time(time.0)),
            (6, messages::key(&subkey)),
            (7, integer(i64::from(sequence))),
        ];
        let proof = (grant.key).encrypt(usage::AUTHENTICATOR, &message(2, &authenticator))?;
        let request = [
            (0, integer(5)),
            (1, integer(14)),
            (2, flags(messages::MUTUAL_REQUIRED)),
            (3, grant.ticket.clone()),
            (4, sealed(grant.key.kind(), &proof)),
        ];
        let parts = [
            messages::MECHANISM,
            messages::REQUEST_ID,
            &message(14, &request),
        ];
        let initiator = Initiator {
            session_key: grant.key.clone(),
            time,
            wrapper: Wrapper {
                key: subkey,
                is_acceptors_key: false,
                initiator_sequence: sequence,
                acceptor_sequence: 0,
            },
        };
        Ok((initiator, element(application(0), &parts)))
    }

    /// Takes the acceptor's reply, and then its offer of security layers. Returns the last token.
    pub fn finish(mut self, reply: &[u8], offer: &[u8]) -> Result<Vec<u8>, Failure> {
        self.take_reply(reply)
            .ok_or("it has not proved that it has the service's key")?;
        match self.wrapper.unwrap(Sender::Acceptor, offer).as_deref() {
            Some([layers, _, _, _]) if layers & NO_SECURITY_LAYER != 0 => {
                (self.wrapper).wrap(Sender::Initiator, &[NO_SECURITY_LAYER, 0, 0, 0])
            }
            _ => Err("its offer is not signed with this login's key, or lacks qop=auth".into()),
        }
    }

    fn take_reply(&mut self, token: &[u8]) -> Option<()> {
        let framed = tagged(token, 0)?.strip_prefix(messages::MECHANISM)?;
        let reply = Fields::of_application(framed.strip_prefix(messages::REPLY_ID)?, 15)?;
        let secret = self
            .session_key
            .decrypt(usage::REPLY, reply.sealed(2)?.cipher)?;
        let part = Fields::of_application(&secret, 27)?;
        if part.raw(2).is_some() {
            (self.wrapper.key, self.wrapper.is_acceptors_key) = (part.key(2)?, true);
        }
        self.wrapper.acceptor_sequence = part.integer(3).unwrap_or(0) as u32;
        ((part.seconds(0)?, part.integer(1)?) == self.time).then_some(())
    }
}
