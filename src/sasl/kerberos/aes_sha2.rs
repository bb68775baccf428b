//! The encryption types of RFC 8009: AES with ciphertext stealing, and an HMAC of the ciphertext.

use aes::{Aes128, Aes256};
use cts::{CbcCs3, Decrypt, Encrypt, KeyIvInit};
use ring::hmac;
use subtle::ConstantTimeEq;

const CONFOUNDER_BYTES: usize = 16;
const ZERO_IV: [u8; 16] = [0; 16];

/// What a derived key is for.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Checksum = 0x99,
    Encryption = 0xaa,
    Integrity = 0x55,
    /// Ours: no peer needs this key.
    Confounder = 0x33,
}

/// A key of 16 or 32 bytes, in one usage.
pub struct AesSha2<'a> {
    pub key: &'a [u8],
    pub usage: i32,
}

impl AesSha2<'_> {
    /// The confounder is a keyed hash of `plain`, so it is as unpredictable as a random one, and only
    /// equal messages look alike.
    pub fn encrypt(&self, plain: &[u8]) -> Option<Vec<u8>> {
        let mut text = [
            &self.mac(Purpose::Confounder, plain)[..CONFOUNDER_BYTES],
            plain,
        ]
        .concat();
        let key = self.derive(Purpose::Encryption);
        let result = match key.len() {
            16 => (CbcCs3::<Aes128>::new_from_slices(&key, &ZERO_IV).ok()?).encrypt(&mut text),
            _ => (CbcCs3::<Aes256>::new_from_slices(&key, &ZERO_IV).ok()?).encrypt(&mut text),
        };
        result.ok()?;
        text.extend(self.mac(Purpose::Integrity, &[&ZERO_IV, &text[..]].concat()));
        Some(text)
    }

    pub fn decrypt(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (text, mac) = sealed.split_at(sealed.len().checked_sub(self.mac_bytes())?);
        let expected = self.mac(Purpose::Integrity, &[&ZERO_IV, text].concat());
        bool::from(expected.ct_eq(mac)).then_some(())?;
        let (key, mut text) = (self.derive(Purpose::Encryption), text.to_vec());
        let result = match key.len() {
            16 => (CbcCs3::<Aes128>::new_from_slices(&key, &ZERO_IV).ok()?).decrypt(&mut text),
            _ => (CbcCs3::<Aes256>::new_from_slices(&key, &ZERO_IV).ok()?).decrypt(&mut text),
        };
        result.ok()?;
        Some(text.get(CONFOUNDER_BYTES..)?.to_vec())
    }

    pub fn checksum(&self, signed: &[u8]) -> Vec<u8> {
        self.mac(Purpose::Checksum, signed)
    }

    fn mac(&self, purpose: Purpose, message: &[u8]) -> Vec<u8> {
        self.hmac(&self.derive(purpose), message, self.mac_bytes())
    }

    fn derive(&self, purpose: Purpose) -> Vec<u8> {
        let bytes = match purpose {
            Purpose::Encryption => self.key.len(),
            _ => self.mac_bytes(),
        };
        let (usage, bits) = (self.usage.to_be_bytes(), (8 * bytes as u32).to_be_bytes());
        let input = [&1_u32.to_be_bytes()[..], &usage, &[purpose as u8, 0], &bits].concat();
        self.hmac(self.key, &input, bytes)
    }

    fn hmac(&self, key: &[u8], message: &[u8], bytes: usize) -> Vec<u8> {
        let hash = match self.key.len() {
            16 => hmac::HMAC_SHA256,
            _ => hmac::HMAC_SHA384,
        };
        hmac::sign(&hmac::Key::new(hash, key), message).as_ref()[..bytes].to_vec()
    }

    fn mac_bytes(&self) -> usize {
        8 + self.key.len() / 2
    }
}
