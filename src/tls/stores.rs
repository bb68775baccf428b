//! Reads key stores and trust stores: PEM, PKCS12 and JKS.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use p12_keystore::{KeyStoreEntry, Pkcs12Archive, Pkcs12ImportPolicy};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::sign::CertifiedKey;
use sha1::{Digest, Sha1};

use super::{SetupError, trust};
use crate::config::security::{Password, Store, Tls};
use crate::wire::der::{self, context, element};

/// Many times a bundle of every public CA.
const FILE_MIB_MAX: u64 = 4;
const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const WRONG_PASSWORD: &str = "the password is wrong, or the file is damaged; correct the password";

/// The files as read, so that a change can be noticed before anything is decrypted.
#[derive(PartialEq)]
pub struct Contents {
    key_store: Option<StoreFile>,
    trust_store: Option<StoreFile>,
}

#[derive(PartialEq)]
struct StoreFile {
    key: String,
    path: PathBuf,
    bytes: Vec<u8>,
    password: String,
}

/// What one store holds.
#[derive(Default)]
struct Entries {
    /// The first, where there are several.
    identity: Option<(PrivateKeyDer<'static>, Vec<CertificateDer<'static>>)>,
    trusted: Vec<CertificateDer<'static>>,
}

impl Contents {
    pub fn read(settings: &Tls) -> Result<Contents, SetupError> {
        let read = |name, store: &Option<Store>| {
            let read = |store| StoreFile::read(format!("{}{name}", settings.prefix), store);
            store.as_ref().map(read).transpose()
        };
        Ok(Contents {
            key_store: read("keyStore", &settings.key_store)?,
            trust_store: read("trustStore", &settings.trust_store)?,
        })
    }

    pub(super) fn identity(
        &self,
        provider: &CryptoProvider,
    ) -> Result<Option<CertifiedKey>, SetupError> {
        let Some(file) = &self.key_store else {
            return Ok(None);
        };
        let (key, chain) = (file.entries(true)?.identity)
            .filter(|(_, chain)| !chain.is_empty())
            .ok_or_else(|| file.error("it needs both a private key and that key's certificate"))?;
        let key = with_public_point(&key, &chain[0]).unwrap_or(key);
        let key = provider.key_provider.load_private_key(key).map_err(|_| {
            file.error("ringkeeper cannot use this key, or it is not its certificate's; use RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
        })?;
        if key.public_key() != trust::public_key(&chain[0]).ok() {
            return Err(file.error(
                "its first certificate is not for its private key; put that one before its issuers",
            ));
        }
        if trust::parse(&chain[0]).is_ok_and(|leaf| !leaf.validity().is_valid()) {
            let why = "its certificate has expired or is not valid yet, so peers will refuse it";
            tracing::warn!("{}", file.error(why));
        }
        Ok(Some(CertifiedKey::new(chain, key)))
    }

    pub(super) fn trusted(&self) -> Result<Vec<CertificateDer<'static>>, SetupError> {
        let Some(file) = &self.trust_store else {
            return Ok(Vec::new());
        };
        match file.entries(false)?.trusted {
            none if none.is_empty() => Err(file.error("it holds no certificate; add the CA's")),
            trusted => {
                let mut parsed = trusted.iter().flat_map(trust::parse);
                if let Some(lapsed) = parsed.find(|it| !it.validity().is_valid()) {
                    let why = format!(
                        "{:?} has expired or is not valid yet, so it vouches for nobody; replace it",
                        lapsed.subject().to_string()
                    );
                    tracing::warn!("{}", file.error(&why));
                }
                Ok(trusted)
            }
        }
    }
}

impl StoreFile {
    fn read(key: String, Store { path, password }: &Store) -> Result<StoreFile, SetupError> {
        let read = |path: &Path, name| {
            read_file(path).map_err(|error| {
                SetupError(format!(
                    "{key}.{name}={path:?}: cannot read it: {error}; correct the path or its permissions"
                ))
            })
        };
        Ok(StoreFile {
            bytes: read(path, "location")?,
            password: match password {
                Password::Given(password) => password.0.clone(),
                Password::InFile(path) => String::from_utf8_lossy(&read(path, "passwordPath")?)
                    .trim_end_matches(['\r', '\n'])
                    .to_owned(),
            },
            path: path.clone(),
            key,
        })
    }

    fn entries(&self, with_key: bool) -> Result<Entries, SetupError> {
        let (bytes, password) = (&self.bytes[..], &self.password[..]);
        let entries = if bytes.starts_with(&JKS_MAGIC) {
            jks(bytes, password, with_key)
        } else if memchr::memmem::find(bytes, b"-----BEGIN ").is_some() {
            pem(bytes, password, with_key)
        } else if bytes.first() == Some(&der::SEQUENCE) {
            pkcs12(bytes, password)
        } else {
            Err("it is not PEM, PKCS12 or JKS; convert it".into())
        };
        entries.map_err(|why| self.error(&why))
    }

    fn error(&self, why: &str) -> SetupError {
        SetupError(format!("{}.location={:?}: {why}", self.key, self.path))
    }
}

pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let (mut bytes, bytes_max) = (Vec::new(), FILE_MIB_MAX << 20);
    match File::open(path)?.take(bytes_max).read_to_end(&mut bytes)? as u64 {
        len if len < bytes_max => Ok(bytes),
        _ => Err(io::Error::other(format!("it is over {FILE_MIB_MAX} MiB"))),
    }
}

/// As in Java, the certificate of a key counts as trusted too.
fn jks(bytes: &[u8], password: &str, with_key: bool) -> Result<Entries, String> {
    // The library widens each byte to one of Java's chars.
    let password: Result<Vec<_>, _> = password.chars().map(u8::try_from).collect();
    let password = password.map_err(|_| "a JKS password must be Latin-1; convert it to PKCS12")?;
    // The library checks this last, after it has allocated whatever a damaged count asks for.
    let (body, digest) = bytes.split_last_chunk::<20>().ok_or(WRONG_PASSWORD)?;
    let key = jks::common::password_bytes(&password);
    if Sha1::digest([&key, jks::common::WHITENER_MESSAGE, body].concat()) != *digest {
        return Err(WRONG_PASSWORD.into());
    }
    let mut store = jks::KeyStore::with_options(jks::KeyStoreOptions {
        ordered_aliases: true,
        case_exact_aliases: true,
        ..Default::default()
    });
    store.load(bytes, &password).map_err(|_| WRONG_PASSWORD)?;
    let mut entries = Entries::default();
    for alias in store.aliases() {
        if let Ok(entry) = store.get_trusted_certificate_entry(&alias) {
            entries.trusted.push(entry.certificate.content.into());
        } else if let Ok(chain) = store.get_private_key_entry_certificate_chain(&alias) {
            let chain = Vec::from_iter(chain.into_iter().map(|it| it.content.into()));
            entries.trusted.extend(chain.first().cloned());
            if with_key && entries.identity.is_none() {
                let entry = (store.get_private_key_entry(&alias, &password))
                    .map_err(|_| "its key has a password of its own; give it the store's")?;
                entries.identity = Some((pkcs8(&entry.private_key), chain));
            }
        }
    }
    Ok(entries)
}

fn pkcs12(bytes: &[u8], password: &str) -> Result<Entries, String> {
    let store = p12_keystore::KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict);
    let store = store.map_err(|error| match error {
        p12_keystore::error::Error::MacError(_) => WRONG_PASSWORD.into(),
        other => format!("cannot read it as PKCS12: {other}; export it again, or use PEM"),
    })?;
    let owned = |cert: &p12_keystore::Certificate| CertificateDer::from(cert.as_der().to_vec());
    let mut entries = Entries::default();
    for (_, entry) in store.entries() {
        match entry {
            KeyStoreEntry::Certificate(cert) => entries.trusted.push(owned(cert)),
            KeyStoreEntry::PrivateKeyChain(entry) => {
                let chain = Vec::from_iter(entry.certs().iter().map(owned));
                entries.trusted.extend(chain.first().cloned());
                (entries.identity).get_or_insert((pkcs8(entry.key().as_der()), chain));
            }
            KeyStoreEntry::Secret(_) => {}
        }
    }
    Ok(entries)
}

fn pem(bytes: &[u8], password: &str, with_key: bool) -> Result<Entries, String> {
    const DAMAGED: &str = "a PEM block in it is damaged, or encrypted in OpenSSL's old way; \
                           `openssl pkcs8 -topk8` converts such a key";
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_start_matches('\u{feff}');
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let trusted = certificates.map_err(|_| DAMAGED)?;
    let key = match text.split_once("-----BEGIN ENCRYPTED PRIVATE KEY-----") {
        _ if !with_key => None,
        Some((_, rest)) => {
            let body = rest.split('-').next().unwrap_or_default();
            let sealed = BASE64_STANDARD.decode(String::from_iter(body.split_whitespace()));
            Some(decrypt(&sealed.map_err(|_| DAMAGED)?, password).ok_or(WRONG_PASSWORD)?)
        }
        None => PrivateKeyDer::from_pem_slice(text.as_bytes()).ok(),
    };
    Ok(Entries {
        identity: key.map(|key| (key, trusted.clone())),
        trusted,
    })
}

/// Java wants PEM keys under PKCS12's ciphers, which only the PKCS12 library has. So the key is
/// handed to it as the one bag of an archive.
fn decrypt(sealed: &[u8], password: &str) -> Option<PrivateKeyDer<'static>> {
    const DATA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01";
    const SHROUDED_KEY: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02";
    let typed = |oid, content: &[u8]| {
        let (oid, content) = (element(der::OID, &[oid]), element(context(0), &[content]));
        element(der::SEQUENCE, &[&oid, &content])
    };
    let list_of = |only: &[u8]| {
        let list = element(der::SEQUENCE, &[only]);
        typed(DATA, &element(der::OCTET_STRING, &[&list]))
    };
    let safes = list_of(&list_of(&typed(SHROUDED_KEY, sealed)));
    let archive = element(der::SEQUENCE, &[&[der::INTEGER, 1, 3], &safes]);
    let archive = Pkcs12Archive::from_pkcs12(&archive, password).ok()?;
    Some(pkcs8(archive.keys.first()?.key.as_der()))
}

/// Java writes an elliptic-curve key without its public point, which ring needs. The certificate has
/// that, and ring checks that the two belong together. `None` for any other key.
fn with_public_point(
    key: &PrivateKeyDer<'_>,
    leaf: &CertificateDer<'_>,
) -> Option<PrivateKeyDer<'static>> {
    use ::der::{AnyRef, Decode, Encode, Tag, Tagged};
    let [version, algorithm, inner] = Vec::<AnyRef<'_>>::from_der(key.secret_der()).ok()?[..]
    else {
        return None;
    };
    let fields = Vec::<AnyRef<'_>>::from_der(inner.value()).ok()?;
    let (&secret, rest) = fields.get(1..)?.split_first()?;
    let has_point = rest.iter().any(|it| it.tag().number().0 == 1);
    (secret.tag() == Tag::OctetString && !has_point).then_some(())?;
    let point = trust::parse(leaf)
        .ok()?
        .tbs_certificate
        .subject_pki
        .subject_public_key
        .data;
    let point = element(context(1), &[&element(der::BIT_STRING, &[&[0], &point])]);
    let [version, algorithm, secret] = [version, algorithm, secret].map(|it| it.to_der().ok());
    let inner = element(der::SEQUENCE, &[&[der::INTEGER, 1, 1], &secret?, &point]);
    let inner = element(der::OCTET_STRING, &[&inner]);
    Some(pkcs8(&element(
        der::SEQUENCE,
        &[&version?, &algorithm?, &inner],
    )))
}

fn pkcs8(key: &[u8]) -> PrivateKeyDer<'static> {
    PrivatePkcs8KeyDer::from(key.to_vec()).into()
}
