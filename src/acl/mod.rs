//! Who a connection is, and what an ACL lets it do.

mod hash;
mod ip;
mod names;

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};

pub use self::ip::java_text;
use crate::config::security::{DigestHash, Providers, Scheme};
use crate::limits::{IDENTITY_BYTES_MAX, MULTI_ACL_BYTES_MAX};
use crate::wire::codes::Code;
use crate::wire::jute::{Reader, Writer};
use crate::wire::quorum;
use crate::wire::records::{AclEntry, AclList};

/// A client chooses its digest names, so only so much of them is repeated to operators.
pub const NAMES_MAX: usize = 6;
pub const NAME_BYTES_MAX: usize = 128;

/// A scheme that only members use, among themselves.
const ASCII_DIGEST: &[u8] = b"digest-ascii";

pub mod perm {
    pub const READ: i32 = 1;
    pub const WRITE: i32 = 2;
    pub const CREATE: i32 = 4;
    pub const DELETE: i32 = 8;
    pub const ADMIN: i32 = 16;
    pub const ALL: i32 = READ | WRITE | CREATE | DELETE | ADMIN;
}

/// The identities that a connection has proved.
#[derive(Clone, Debug)]
pub struct Identities {
    address: Option<IpAddr>,
    /// Each is `user:base64(hash(user:password))`. Sorted.
    digests: Vec<String>,
    /// The same logins as a JVM whose default charset is ASCII would take them, where that differs. Many
    /// passwords give each of these, so they only match ACLs that such a JVM has made, and make none.
    ascii_digests: Vec<String>,
    sasl: Option<String>,
    x509: Option<String>,
    is_super: bool,
    /// It has shown this server's token.
    is_owner: bool,
    providers: Providers,
    /// `skipACL`
    unchecked: bool,
    /// The ACLs that `require` has been given, so that their cost can be bounded.
    bytes_searched: Cell<usize>,
}

impl Identities {
    pub const NONE_ENCODED: &[u8] = &[0xff; 4];

    pub fn new(address: IpAddr, unchecked: bool) -> Identities {
        Identities {
            address: Some(address.to_canonical()),
            ..Identities::nobody(unchecked)
        }
    }

    pub fn super_user() -> Identities {
        Identities {
            is_super: true,
            ..Identities::nobody(false)
        }
    }

    fn nobody(unchecked: bool) -> Identities {
        Identities {
            address: None,
            digests: Vec::new(),
            ascii_digests: Vec::new(),
            sasl: None,
            x509: None,
            is_super: false,
            is_owner: false,
            providers: Providers::default(),
            unchecked,
            bytes_searched: Cell::new(0),
        }
    }

    /// Without its provider, a `sasl` or `x509` entry is invalid and grants nothing.
    pub fn with_providers(self, providers: &Providers) -> Identities {
        let providers = providers.clone();
        Identities { providers, ..self }
    }

    /// Those that a learner sent with a request. A scheme that this server lacks grants nothing.
    pub fn decode(list: &[u8], unchecked: bool) -> Identities {
        let mut who = Identities::nobody(unchecked);
        for (scheme, id) in Reader::new(list).items(quorum::identity) {
            match (scheme, String::from_utf8_lossy(id)) {
                // Java adds the zone to a link-local address.
                (b"ip", text) => {
                    who.address = text.split('%').next().and_then(|text| text.parse().ok())
                }
                (b"digest", digest) => who.digests.push(digest.into()),
                (ASCII_DIGEST, digest) => who.ascii_digests.push(digest.into()),
                (b"sasl", id) => who.sasl = Some(id.into()),
                (b"x509", id) => who.x509 = Some(id.into()),
                (b"super", _) => who.is_super = true,
                _ => {}
            }
        }
        who.digests.sort_unstable();
        who.ascii_digests.sort_unstable();
        who
    }

    /// As they travel with a forwarded request.
    pub fn encode(&self) -> Vec<u8> {
        self.encode_with(ASCII_DIGEST, self.ascii_digests.iter())
    }

    /// ZooKeeper has one scheme for both kinds of digest, and puts all into an `auth` ACL. So it gets an
    /// ASCII one only if `guards`, the ACLs that decide about the write, name that already.
    pub fn encode_for_zookeeper<'a>(&self, guards: impl Iterator<Item = AclList<'a>>) -> Vec<u8> {
        let ids = guards.flat_map(AclList::entries).filter_map(|it| it.id);
        let named = BTreeSet::from_iter(ids.filter_map(|id| find(&self.ascii_digests, id)));
        self.encode_with(b"digest", named.into_iter())
    }

    #[inline]
    pub fn has_ascii_digests(&self) -> bool {
        !self.ascii_digests.is_empty()
    }

    fn encode_with<'a>(
        &self,
        scheme: &[u8],
        more: impl ExactSizeIterator<Item = &'a String>,
    ) -> Vec<u8> {
        let mut out = Vec::with_capacity(64);
        self.encode_each(|digest| digest, more.len(), &mut out);
        more.for_each(|id| _ = out.bytes(scheme).bytes(id.as_bytes()));
        out
    }

    /// What it has proved beside its address, each as `scheme:name`, for operators.
    pub fn names(&self) -> Vec<String> {
        let users = (self.digests.iter()).map(|it| ("digest", it.split(':').next().unwrap_or(it)));
        let others = [("sasl", &self.sasl), ("x509", &self.x509)];
        let others = others
            .into_iter()
            .filter_map(|(scheme, it)| Some((scheme, it.as_deref()?)));
        let named = others.chain(users).take(NAMES_MAX).map(|(scheme, name)| {
            format!(
                "{scheme}:{}",
                &name[..name.floor_char_boundary(NAME_BYTES_MAX)]
            )
        });
        named.chain(self.is_super.then(|| "super".into())).collect()
    }

    #[inline]
    pub fn is_super(&self) -> bool {
        self.is_super
    }

    /// It differs between any two that have different identities.
    #[inline]
    pub fn distinction(&self) -> impl std::hash::Hash {
        let address = self.address.map(|address| match address {
            IpAddr::V4(it) => it.to_ipv6_mapped().to_bits(),
            IpAddr::V6(it) => it.to_bits(),
        });
        // It is hashed for every write, and most connections have no names.
        let has_names = !self.digests.is_empty() || self.sasl.is_some() || self.x509.is_some();
        let names = has_names.then_some((&self.digests, &self.sasl, &self.x509));
        (address, self.is_super, names)
    }

    /// For the server's own user, who could rewrite its files anyway.
    pub fn add_owner(&mut self) {
        (self.is_owner, self.is_super) = (true, true);
    }

    pub fn add_sasl(&mut self, id: String, is_super: bool) {
        self.sasl = Some(id);
        self.is_super |= is_super;
    }

    pub fn add_x509(&mut self, subject: String, is_super: bool) {
        self.x509 = Some(subject);
        self.is_super |= is_super;
    }

    /// Whether one of them is in an enforced scheme, or none is enforced.
    pub fn satisfy(&self, enforced: &[Scheme]) -> bool {
        let has = |scheme: &Scheme| match scheme {
            Scheme::Ip => self.address.is_some(),
            Scheme::Digest => !self.digests.is_empty(),
            Scheme::Sasl => self.sasl.is_some(),
            Scheme::X509 => self.x509.is_some(),
        };
        enforced.is_empty() || self.is_owner || enforced.iter().any(has)
    }

    /// Handles an auth packet. The error says why it failed.
    pub fn authenticate(
        &mut self,
        scheme: Option<&[u8]>,
        secret: Option<&[u8]>,
        super_digest: Option<&str>,
    ) -> Result<(), &'static str> {
        let secret = match (scheme, secret) {
            (Some(b"ip"), _) => return Ok(()),
            (Some(b"x509"), _) if self.x509.is_some() => return Ok(()),
            (Some(b"x509"), _) => return Err("the connection has no certificate"),
            (Some(b"digest"), Some(secret)) => secret,
            (Some(b"digest"), None) => return Err("it has no credentials"),
            _ => return Err("its scheme is not digest, ip or x509"),
        };
        let digest = self.digest_of(&String::from_utf8_lossy(secret))?;
        if let Err(at) = self.digests.binary_search(&digest) {
            if self.digests.iter().map(String::len).sum::<usize>() + digest.len()
                > IDENTITY_BYTES_MAX
            {
                return Err("the connection's identities would pass 16 KiB");
            }
            self.is_super |= super_digest == Some(&digest);
            self.digests.insert(at, digest);
            if !secret.is_ascii() {
                self.add_ascii_digest(secret, super_digest)?;
            }
        }
        Ok(())
    }

    fn add_ascii_digest(
        &mut self,
        secret: &[u8],
        super_digest: Option<&str>,
    ) -> Result<(), &'static str> {
        let decode = |&byte: &u8| {
            if byte.is_ascii() {
                byte.into()
            } else {
                char::REPLACEMENT_CHARACTER
            }
        };
        let digest = self.digest_of(&String::from_iter(secret.iter().map(decode)))?;
        self.is_super |= super_digest == Some(&digest);
        if let Err(at) = self.ascii_digests.binary_search(&digest) {
            self.ascii_digests.insert(at, digest);
        }
        Ok(())
    }

    /// `login` is `user:password`.
    fn digest_of(&self, login: &str) -> Result<String, &'static str> {
        let user = login.split(':').next().unwrap_or_default();
        let hash = hash::of(self.providers.digest, login.as_bytes());
        let hash = hash.ok_or("DigestAuthenticationProvider.enabled turns its scheme off")?;
        Ok(format!("{user}:{}", BASE64_STANDARD.encode(hash)))
    }

    /// Whether `acl` grants any of `perms`.
    #[inline]
    pub fn allows(&self, acl: AclList<'_>, perms: i32) -> bool {
        acl == AclList::OPEN
            || self.is_super
            || self.unchecked
            || acl
                .entries()
                .any(|entry| entry.perms & perms != 0 && self.matches(entry))
    }

    /// Whether this is the super user, or has every permission from entries that name it.
    /// What everyone is granted, by an entry or by `skipACL`, does not count.
    pub fn administers(&self, acl: AclList<'_>) -> bool {
        let own = acl
            .entries()
            .filter(|&entry| self.matches(entry) && !is_for_everyone(entry));
        self.is_super || own.fold(0, |perms, entry| perms | entry.perms) & perm::ALL == perm::ALL
    }

    #[inline]
    pub fn require(&self, acl: AclList<'_>, perms: i32) -> Result<(), Code> {
        // Counted even for the superuser: each watcher of the node will search it too.
        self.bytes_searched.update(|bytes| bytes + acl.0.len());
        if self.allows(acl, perms) {
            Ok(())
        } else {
            Err(Code::NO_AUTH)
        }
    }

    /// A running total.
    pub fn bytes_searched(&self) -> usize {
        self.bytes_searched.get()
    }

    /// Whether a multi that began at total `start` has searched more than it may.
    pub fn searched_too_much(&self, start: usize) -> bool {
        self.bytes_searched() - start > MULTI_ACL_BYTES_MAX
    }

    /// Whether an ACL's entry with this scheme and id would be about this connection.
    pub fn include(&self, scheme: &str, id: &str) -> bool {
        self.matches(AclEntry {
            perms: perm::ALL,
            scheme: Some(scheme.as_bytes()),
            id: Some(id.as_bytes()),
        })
    }

    fn matches(&self, entry: AclEntry<'_>) -> bool {
        match (entry.scheme, entry.id) {
            (Some(b"world"), Some(b"anyone")) => true,
            (Some(b"digest"), Some(id)) if self.providers.digest != DigestHash::None => {
                find(&self.digests, id)
                    .or_else(|| find(&self.ascii_digests, id))
                    .is_some()
            }
            (Some(b"ip"), Some(id)) => ip::Network::parse(id)
                .zip(self.address)
                .is_some_and(|(net, address)| net.contains(address)),
            // As in ZooKeeper, the user `super` matches every entry of this scheme.
            (Some(b"sasl"), Some(id)) => self.sasl_id().is_some_and(|own| {
                own.as_bytes() == id || own == "super" || self.is_any_sasl_user(id)
            }),
            (Some(b"x509"), Some(id)) => self.x509_id().is_some_and(|own| own.as_bytes() == id),
            _ => false,
        }
    }

    fn is_any_sasl_user(&self, id: &[u8]) -> bool {
        (self.providers.any_sasl_user.as_ref()).is_some_and(|it| it.as_bytes() == id)
    }

    fn sasl_id(&self) -> Option<&str> {
        self.sasl.as_deref().filter(|_| self.providers.sasl)
    }

    fn x509_id(&self) -> Option<&str> {
        self.x509.as_deref().filter(|_| self.providers.x509)
    }

    /// What the scheme `auth` stands for, as schemes and ids.
    fn proved(&self) -> impl Iterator<Item = (&[u8], &str)> {
        let digests = self.digests.iter().map(|id| (&b"digest"[..], id.as_str()));
        digests
            .chain(self.sasl_id().map(|id| (&b"sasl"[..], id)))
            .chain(self.x509_id().map(|id| (&b"x509"[..], id)))
    }

    /// The ACL to store for one that this connection sent: checked, without repeats, and with
    /// scheme `auth` replaced by the identities that it has proved. It may take at most `bytes_max`.
    #[inline]
    pub fn resolve<'a>(&self, acl: AclList<'a>, bytes_max: usize) -> Result<Cow<'a, [u8]>, Code> {
        if acl == AclList::OPEN {
            return Ok(acl.0.into());
        }
        let mut seen = foldhash::HashSet::default();
        let (mut count, mut out) = (0, vec![0; 4]);
        let mut keep = |entry: AclEntry<'_>| {
            entry.encode(&mut out);
            count += 1;
            if out.len() > bytes_max {
                Err(Code::BAD_ARGUMENTS)
            } else {
                Ok(())
            }
        };
        for entry in acl.entries().filter(|&entry| seen.insert(entry)) {
            match (entry.scheme, entry.id) {
                (Some(b"auth"), _) if self.proved().next().is_some() => {
                    for (scheme, id) in self.proved() {
                        keep(AclEntry {
                            scheme: Some(scheme),
                            id: Some(id.as_bytes()),
                            ..entry
                        })?;
                    }
                }
                (Some(b"world"), Some(b"anyone")) => keep(entry)?,
                (Some(b"digest"), _) if self.providers.digest == DigestHash::None => {
                    return Err(Code::INVALID_ACL);
                }
                (Some(b"digest"), Some(id)) if is_digest_id(id) => keep(entry)?,
                (Some(b"ip"), Some(id)) if ip::Network::parse(id).is_some() => keep(entry)?,
                (Some(b"sasl"), Some(id)) if self.providers.sasl && names::is_principal(id) => {
                    keep(entry)?
                }
                (Some(b"x509"), Some(id))
                    if self.providers.x509 && names::is_distinguished_name(id) =>
                {
                    keep(entry)?
                }
                // ZooKeeper trips over the null before it can call the ACL invalid.
                (Some(b"world" | b"digest" | b"ip"), None) => return Err(Code::MARSHALLING),
                _ => return Err(Code::INVALID_ACL),
            }
        }
        out[..4].copy_from_slice(&i32::to_be_bytes(count));
        if count == 0 {
            Err(Code::INVALID_ACL)
        } else {
            Ok(out.into())
        }
    }

    /// Writes `acl` as this connection may see it: without ADMIN, password hashes are hidden.
    pub fn encode_visible(&self, acl: AclList<'_>, out: &mut Vec<u8>) {
        if self.allows(acl, perm::ADMIN) {
            out.raw(acl.0);
            return;
        }
        out.count(acl.entries().count());
        for entry in acl.entries() {
            let id = entry.id.unwrap_or_default();
            match id.iter().position(|&byte| byte == b':') {
                Some(colon) if entry.scheme == Some(b"digest") => {
                    AclEntry {
                        id: Some(&[&id[..colon], b":x"].concat()),
                        ..entry
                    }
                    .encode(out);
                }
                _ => entry.encode(out),
            }
        }
    }

    /// The reply to whoAmI.
    pub fn encode_users(&self, out: &mut Vec<u8>) {
        self.encode_each(
            |digest| digest.split(':').next().unwrap_or_default(),
            0,
            out,
        );
    }

    /// The caller appends `more` entries.
    fn encode_each(&self, shown: impl Fn(&str) -> &str, more: usize, out: &mut Vec<u8>) {
        let named = [(b"sasl", &self.sasl), (b"x509", &self.x509)];
        let named = named
            .iter()
            .filter_map(|(scheme, id)| Some((scheme, id.as_ref()?)));
        let unnamed = usize::from(self.address.is_some()) + usize::from(self.is_super);
        out.count(more + unnamed + self.digests.len() + named.clone().count());
        if let Some(address) = self.address {
            out.bytes(b"ip").bytes(ip::java_text(address).as_bytes());
        }
        if self.is_super {
            out.bytes(b"super").bytes(b"");
        }
        for digest in &self.digests {
            out.bytes(b"digest").bytes(shown(digest).as_bytes());
        }
        for (scheme, id) in named {
            out.bytes(*scheme).bytes(id.as_bytes());
        }
    }
}

fn find<'a>(sorted: &'a [String], id: &[u8]) -> Option<&'a String> {
    sorted.get(sorted.binary_search_by(|own| own.as_bytes().cmp(id)).ok()?)
}

fn is_for_everyone(entry: AclEntry<'_>) -> bool {
    match (entry.scheme, entry.id) {
        (Some(b"ip"), Some(id)) => ip::Network::parse(id).is_some_and(|net| net.is_everyone()),
        (scheme, _) => scheme == Some(b"world"),
    }
}

/// Two parts as Java splits them, which drops empty parts at the end.
fn is_digest_id(id: &[u8]) -> bool {
    id.rsplit(|&byte| byte == b':')
        .skip_while(|part| part.is_empty())
        .count()
        == 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digest_is_zookeepers() {
        let mut me = Identities::new([127, 0, 0, 1].into(), false);
        let admin = "super:D/InIHSb7yEEbrWz8b9l71RjZJU=";
        assert!(!me.allows(AclList::READ_ONLY, perm::WRITE));
        me.authenticate(Some(b"digest"), Some(b"super:test"), Some(admin))
            .unwrap();
        assert_eq!(me.digests, [admin]);
        assert!(me.allows(AclList::READ_ONLY, perm::WRITE));
    }

    #[test]
    fn identities_are_bounded() {
        let mut me = Identities::new([127, 0, 0, 1].into(), false);
        let mut add =
            |n: u32| me.authenticate(Some(b"digest"), Some(format!("u{n:03}:p").as_bytes()), None);
        assert_eq!(
            (0..1000).position(|n| add(n).is_err()),
            Some(IDENTITY_BYTES_MAX / 33)
        );
        assert_eq!(add(0), Ok(()), "a repeat adds nothing");
    }
}
