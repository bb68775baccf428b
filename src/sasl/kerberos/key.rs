//! A Kerberos key, of one of the four AES types.

use picky_krb::crypto::CipherSuite;
use rand::{CryptoRng, RngExt};
use subtle::ConstantTimeEq;

use super::aes_sha2::AesSha2;
use crate::sasl::Failure;

/// That of the types with the shortest.
pub const MAC_BYTES: usize = 12;

/// The numbers that keep one key's purposes apart.
pub mod usage {
    pub const TIMESTAMP: i32 = 1;
    pub const TICKET: i32 = 2;
    pub const GRANT: i32 = 3;
    pub const AUTHENTICATOR: i32 = 11;
    pub const REPLY: i32 = 12;
    pub const ACCEPTOR_WRAP: i32 = 22;
    pub const INITIATOR_WRAP: i32 = 24;
}

/// Has no `Debug`.
#[derive(Clone)]
pub struct Key {
    kind: i64,
    /// `None` for the types with SHA-2.
    suite: Option<CipherSuite>,
    bytes: Vec<u8>,
}

impl Key {
    /// `None` for another type.
    pub fn new(kind: i64, bytes: &[u8]) -> Option<Key> {
        let suite = match (kind, bytes.len()) {
            (17, 16) => Some(CipherSuite::Aes128CtsHmacSha196),
            (18, 32) => Some(CipherSuite::Aes256CtsHmacSha196),
            (19, 16) | (20, 32) => None,
            _ => return None,
        };
        let bytes = bytes.to_vec();
        Some(Key { kind, suite, bytes })
    }

    pub fn kind(&self) -> i64 {
        self.kind
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// A new key of the same type.
    pub fn another(&self, rng: &mut impl CryptoRng) -> Key {
        let mut key = self.clone();
        rng.fill(&mut key.bytes[..]);
        key
    }

    pub fn encrypt(&self, usage: i32, plain: &[u8]) -> Result<Vec<u8>, Failure> {
        let sealed = match &self.suite {
            Some(suite) => suite.cipher().encrypt(&self.bytes, usage, plain).ok(),
            None => self.with_sha2(usage).encrypt(plain),
        };
        sealed.ok_or("its key cannot encrypt".into())
    }

    /// `None` if it was sealed with another key, or changed since.
    pub fn decrypt(&self, usage: i32, sealed: &[u8]) -> Option<Vec<u8>> {
        let Some(suite) = &self.suite else {
            return self.with_sha2(usage).decrypt(sealed);
        };
        // The library's own `decrypt` does not compare the MAC in constant time.
        let cipher = suite.cipher();
        let opened = cipher
            .decrypt_no_checksum(&self.bytes, usage, sealed)
            .ok()?;
        let signed = [&opened.confounder[..], &opened.plaintext].concat();
        let mac = cipher
            .encryption_checksum(&self.bytes, usage, &signed)
            .ok()?;
        bool::from(mac.ct_eq(&opened.checksum)).then_some(opened.plaintext)
    }

    pub fn checksum(&self, usage: i32, signed: &[u8]) -> Result<Vec<u8>, Failure> {
        let Some(suite) = &self.suite else {
            return Ok(self.with_sha2(usage).checksum(signed));
        };
        let hasher = suite.cipher().checksum_type().hasher();
        let checksum = hasher.checksum(&self.bytes, usage, signed);
        checksum.map_err(|_| "its key cannot sign".into())
    }

    pub fn verifies(&self, usage: i32, signed: &[u8], checksum: &[u8]) -> bool {
        self.checksum(usage, signed)
            .is_ok_and(|ours| ours.ct_eq(checksum).into())
    }

    fn with_sha2(&self, usage: i32) -> AesSha2<'_> {
        let key = &self.bytes;
        AesSha2 { key, usage }
    }
}
