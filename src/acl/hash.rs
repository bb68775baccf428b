//! The hashes that `DigestAuthenticationProvider.digestAlg` can name.

use ring::digest::{SHA256, SHA384, SHA512, digest};
use sha1::Digest;

use crate::config::security::DigestHash;

pub fn of(hash: DigestHash, bytes: &[u8]) -> Option<Vec<u8>> {
    Some(match hash {
        DigestHash::None => return None,
        DigestHash::Md5 => md5::Md5::digest(bytes).to_vec(),
        DigestHash::Sha1 => sha1::Sha1::digest(bytes).to_vec(),
        DigestHash::Sha256 => digest(&SHA256, bytes).as_ref().to_vec(),
        DigestHash::Sha384 => digest(&SHA384, bytes).as_ref().to_vec(),
        DigestHash::Sha512 => digest(&SHA512, bytes).as_ref().to_vec(),
        DigestHash::Sha3_256 => sha3::Sha3_256::digest(bytes).to_vec(),
        DigestHash::Sha3_384 => sha3::Sha3_384::digest(bytes).to_vec(),
        DigestHash::Sha3_512 => sha3::Sha3_512::digest(bytes).to_vec(),
    })
}
