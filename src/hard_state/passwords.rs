//! How session passwords are made. A leader decides that, and its learners store its decision.
//!
//! A ZooKeeper server derives a session's password from its id alone, and can check no other. So an
//! ensemble hands out those *public* passwords while it has such a member, and secret ones otherwise.

use std::fmt;

use crate::wire::jute::{DecodeError, Decoded, Reader, Writer};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Passwords {
    /// Once made it is kept, so that the passwords which came from it stay good.
    secret: Option<Secret>,
    /// Whether handshakes are answered with secret passwords. If so, there is a secret.
    are_secret: bool,
    /// Some clients may still hold a password of the other kind.
    are_changing: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Secret(pub [u8; 32]);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

impl Passwords {
    pub fn secret(&self) -> Option<&Secret> {
        self.secret.as_ref()
    }

    /// The secret from which new passwords are made, unless they are public.
    pub fn secret_in_use(&self) -> Option<&Secret> {
        self.secret().filter(|_| self.are_secret)
    }

    pub fn are_changing(&self) -> bool {
        self.are_changing
    }

    /// Whether a client may hold a password that ZooKeeper would refuse.
    pub fn may_be_secret(&self) -> bool {
        self.are_secret || self.are_changing
    }

    /// `fresh` becomes the secret if there is none.
    pub fn made_secret(self, fresh: Secret) -> Passwords {
        Passwords {
            secret: self.secret.or(Some(fresh)),
            are_secret: true,
            are_changing: self.are_changing || !self.are_secret,
        }
    }

    pub fn made_public(self) -> Passwords {
        Passwords {
            secret: self.secret,
            are_secret: false,
            are_changing: self.may_be_secret(),
        }
    }

    /// Every client has a password of the kind in use.
    pub fn settled(self) -> Passwords {
        Passwords {
            are_changing: false,
            ..self
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.nullable(self.secret().map(|secret| &secret.0[..]));
        out.bool(self.are_secret).bool(self.are_changing);
    }

    pub fn decode(input: &mut Reader<'_>) -> Decoded<Passwords> {
        const INVALID: DecodeError = DecodeError::Invalid("secret");
        let secret = |bytes: &[u8]| bytes.try_into().map(Secret).map_err(|_| INVALID);
        let passwords = Passwords {
            secret: input.nullable()?.map(secret).transpose()?,
            are_secret: input.bool()?,
            are_changing: input.bool()?,
        };
        match passwords.are_secret && passwords.secret.is_none() {
            true => Err(INVALID),
            false => Ok(passwords),
        }
    }
}
