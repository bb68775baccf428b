//! The signed tokens of RFC 4121, in which the two ends agree to use no security layer.

use super::key::{Key, usage};
use crate::sasl::Failure;

const ID: [u8; 2] = [5, 4];
const HEADER_BYTES: usize = 16;
const FROM_ACCEPTOR: u8 = 1;
const ACCEPTOR_SUBKEY: u8 = 4;
pub const NO_SECURITY_LAYER: u8 = 1;

#[derive(Clone, Copy)]
pub enum Sender {
    Initiator,
    Acceptor,
}

/// What both ends know once the ticket is accepted. Each sends one token.
pub struct Wrapper {
    pub key: Key,
    pub is_acceptors_key: bool,
    pub initiator_sequence: u32,
    pub acceptor_sequence: u32,
}

impl Wrapper {
    pub fn wrap(&self, sender: Sender, payload: &[u8]) -> Result<Vec<u8>, Failure> {
        let (mut header, usage) = self.header(sender);
        let checksum = self.key.checksum(usage, &[payload, &header].concat())?;
        header[5] = checksum.len() as u8;
        Ok([&header[..], payload, &checksum].concat())
    }

    pub fn unwrap(&self, sender: Sender, token: &[u8]) -> Option<Vec<u8>> {
        let (header, body) = token.split_first_chunk::<HEADER_BYTES>()?;
        let count_at = |at: usize| usize::from(u16::from_be_bytes([header[at], header[at + 1]]));
        let (checksum_len, rotation) = (count_at(4), count_at(6));
        let mut body = body.to_vec();
        let rotation = rotation.checked_rem(body.len())?;
        body.rotate_left(rotation);
        let checksum = body.split_off(body.len().checked_sub(checksum_len)?);
        // The header that we expect is what is checked, so wrong flags or numbers fail too.
        let (header, usage) = self.header(sender);
        let signed = [&body[..], &header].concat();
        self.key.verifies(usage, &signed, &checksum).then_some(body)
    }

    /// As it is signed: with no checksum length and no rotation. Also returns the key's usage.
    fn header(&self, sender: Sender) -> ([u8; HEADER_BYTES], i32) {
        let (from, sequence, usage) = match sender {
            Sender::Initiator => (0, self.initiator_sequence, usage::INITIATOR_WRAP),
            Sender::Acceptor => (FROM_ACCEPTOR, self.acceptor_sequence, usage::ACCEPTOR_WRAP),
        };
        let flags = from
            | if self.is_acceptors_key {
                ACCEPTOR_SUBKEY
            } else {
                0
            };
        let mut header = [0; HEADER_BYTES];
        header[..4].copy_from_slice(&[ID[0], ID[1], flags, 0xff]);
        header[12..].copy_from_slice(&sequence.to_be_bytes());
        (header, usage)
    }
}
