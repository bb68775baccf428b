//! Whether an issuer has revoked a certificate, by OCSP or by its revocation list (CRL).
//!
//! As in Java, both come from the addresses in the certificate, and one whose status cannot be
//! learnt is refused. Only chains that are trusted otherwise get here, so an issuer chose those addresses.

mod cache;
pub mod crl;
pub mod ocsp;
mod stapling;

use std::io::Read;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use webpki::RawPublicKeyEntity;
use x509_parser::oid_registry::OID_PKIX_ACCESS_DESCRIPTOR_OCSP;
use x509_parser::prelude::{DistributionPointName, GeneralName, ParsedExtension, X509Certificate};

use self::cache::{Answer, Cache};
use self::crl::Crl;
pub use self::stapling::Stapler;
use crate::config::security::Revocation;

/// Less than a member's `cnxTimeout`, so that what was fetched before can still be used in time.
const FETCH_TIMEOUT: Duration = Duration::from_secs(3);
const CRL_BYTES_MAX: u64 = 32 << 20;
const OCSP_BYTES_MAX: u64 = 60 << 10;
/// How far the issuer's clock may be off, in seconds, as in Java.
const CLOCK_SKEW: i64 = 15 * 60;

/// A certificate with the one that signed it.
#[derive(Clone, Copy)]
pub struct Issued<'a> {
    pub subject: &'a X509Certificate<'a>,
    pub issuer: &'a X509Certificate<'a>,
    pub algorithms: &'a WebPkiSupportedAlgorithms,
}

/// What an issuer has said of a certificate.
#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub is_revoked: bool,
    /// In seconds since 1970.
    pub holds: RangeInclusive<i64>,
}

impl Status {
    /// Whether the certificate is revoked.
    fn at(&self, now: i64) -> Result<bool, String> {
        let holds = self.holds.start() - CLOCK_SKEW..=self.holds.end() + CLOCK_SKEW;
        match self.is_revoked || holds.contains(&now) {
            true => Ok(self.is_revoked),
            false => Err("it is out of date".into()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the certificate of {0:?} has been revoked")]
    Revoked(String),
    #[error("whether the certificate of {0:?} is revoked cannot be learnt: {1}")]
    Unknown(String, String),
}

#[derive(Debug)]
pub struct Checker {
    method: Revocation,
    /// By address and issuer.
    lists: Cache<(String, Vec<u8>), Arc<Crl>>,
    /// By request.
    answers: Cache<Vec<u8>, Status>,
}

impl Checker {
    pub fn new(method: Revocation) -> Checker {
        Checker {
            method,
            lists: Cache::default(),
            answers: Cache::default(),
        }
    }

    /// It may wait for the issuer's servers. `stapled` is the OCSP response that the peer has sent, if any.
    pub fn check(&self, issued: Issued<'_>, stapled: &[u8], now: i64) -> Result<(), Refusal> {
        let by_ocsp = (self.method == Revocation::Ocsp).then(|| {
            let stapled = self.read_stapled(stapled, issued, now);
            stapled.or_else(|_| self.ask_responder(issued, now))
        });
        let is_revoked = match by_ocsp {
            Some(Ok(is_revoked)) => Ok(is_revoked),
            Some(Err(why)) => {
                (self.search_lists(issued, now)).map_err(|other| format!("{why}, and {other}"))
            }
            None => self.search_lists(issued, now),
        };
        let name = || issued.subject.subject().to_string();
        match is_revoked {
            Ok(false) => Ok(()),
            Ok(true) => Err(Refusal::Revoked(name())),
            Err(why) => Err(Refusal::Unknown(name(), why)),
        }
    }

    /// A peer chooses what it staples, so that cannot undo what the responder has said since.
    fn read_stapled(&self, stapled: &[u8], issued: Issued<'_>, now: i64) -> Result<bool, String> {
        let is_revoked = ocsp::read(stapled, issued, now)?.at(now)?;
        let known = self.answers.last(ocsp::request(issued));
        Ok(is_revoked || known.is_some_and(|it| it.is_revoked))
    }

    fn ask_responder(&self, issued: Issued<'_>, now: i64) -> Result<bool, String> {
        let ask = || fetch_response(issued, now).map(|(_, status)| status);
        let Answer { value, is_stale } = self.answers.get(ocsp::request(issued), ask)?;
        let is_revoked =
            (value.at(now)).map_err(|why| format!("the OCSP response cannot be used: {why}"))?;
        // While the responder is down, the list may know better.
        Ok(is_revoked || (is_stale && self.search_lists(issued, now) == Ok(true)))
    }

    fn search_lists(&self, issued: Issued<'_>, now: i64) -> Result<bool, String> {
        let mut result =
            Err("it names no revocation list; issue one that has a CRL distribution point".into());
        for url in list_addresses(issued.subject) {
            result = result.or_else(|_: String| {
                let read = || Ok(Crl::read(&fetch(url, None, CRL_BYTES_MAX)?, url, issued)?.into());
                let list = self
                    .lists
                    .get((url.into(), issued.issuer.as_raw().into()), read);
                let is_revoked = list.and_then(|list| list.value.status(issued.subject)?.at(now));
                is_revoked
                    .map_err(|why| format!("the revocation list at {url:?} cannot be used: {why}"))
            });
        }
        result
    }
}

/// The response as it came, and what it says.
fn fetch_response(issued: Issued<'_>, now: i64) -> Result<(Vec<u8>, Status), String> {
    let url = responder(issued.subject).ok_or("it names no OCSP responder")?;
    let bytes = fetch(url, Some(&ocsp::request(issued)), OCSP_BYTES_MAX);
    let read =
        bytes.and_then(|bytes| ocsp::read(&bytes, issued, now).map(|status| (bytes, status)));
    read.map_err(|why| format!("the OCSP responder at {url:?} gives no status: {why}"))
}

fn responder<'a>(cert: &'a X509Certificate<'_>) -> Option<&'a str> {
    cert.extensions()
        .iter()
        .find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::AuthorityInfoAccess(all) => {
                let mut responders = all
                    .iter()
                    .filter(|it| it.access_method == OID_PKIX_ACCESS_DESCRIPTOR_OCSP);
                responders.find_map(|it| uri(&it.access_location))
            }
            _ => None,
        })
}

/// Leaves out lists that cover only some reasons, or that another issuer signs.
fn list_addresses<'a>(cert: &'a X509Certificate<'_>) -> impl Iterator<Item = &'a str> {
    let points = cert
        .extensions()
        .iter()
        .filter_map(|it| match it.parsed_extension() {
            ParsedExtension::CRLDistributionPoints(all) => Some(all.iter()),
            _ => None,
        });
    let whole = points
        .flatten()
        .filter(|it| it.reasons.is_none() && it.crl_issuer.is_none());
    whole.flat_map(|it| &it.distribution_point).flat_map(uris)
}

fn uris<'a>(point: &'a DistributionPointName<'_>) -> impl Iterator<Item = &'a str> {
    let names = match point {
        DistributionPointName::FullName(names) => &names[..],
        DistributionPointName::NameRelativeToCRLIssuer(_) => &[],
    };
    names.iter().filter_map(uri)
}

fn uri<'a>(name: &'a GeneralName<'_>) -> Option<&'a str> {
    match name {
        GeneralName::URI(uri) => Some(uri),
        _ => None,
    }
}

/// With an OCSP request, it is a POST.
fn fetch(url: &str, request: Option<&[u8]>, bytes_max: u64) -> Result<Vec<u8>, String> {
    if let Some(path) = url.strip_prefix("file:") {
        let (path, mut bytes) = (path.strip_prefix("//").unwrap_or(path), Vec::new());
        let read =
            std::fs::File::open(path).and_then(|it| it.take(bytes_max).read_to_end(&mut bytes));
        return read.map(|_| bytes).map_err(|error| error.to_string());
    } else if !url.starts_with("http://") {
        return Err("ringkeeper reads only http and file addresses".into());
    }
    let config = ureq::Agent::config_builder().timeout_global(Some(FETCH_TIMEOUT));
    let agent = ureq::Agent::from(config.proxy(None).build());
    let response = match request {
        Some(body) => agent
            .post(url)
            .content_type("application/ocsp-request")
            .send(body),
        None => agent.get(url).call(),
    };
    let body = response.and_then(|it| {
        it.into_body()
            .into_with_config()
            .limit(bytes_max)
            .read_to_vec()
    });
    body.map_err(|error| error.to_string())
}

/// The body of a certificate, a list or a response, with its signature.
struct Signed<'a> {
    body: Vec<u8>,
    algorithm: &'a [u8],
    signature: &'a [u8],
}

impl<'a> Signed<'a> {
    /// With the fields that follow the signature.
    fn parse(bytes: &'a [u8]) -> Option<(Signed<'a>, Vec<der::AnyRef<'a>>)> {
        use der::{Decode, Encode};
        let mut fields = Vec::<der::AnyRef<'a>>::from_der(bytes).ok()?;
        let [body, algorithm, signature] = *fields.first_chunk()?;
        let signed = Signed {
            body: body.to_der().ok()?,
            algorithm: algorithm.value(),
            signature: signature.value().strip_prefix(&[0])?,
        };
        Some((signed, fields.split_off(3)))
    }

    fn is_by(&self, signer: &X509Certificate<'_>, algorithms: &WebPkiSupportedAlgorithms) -> bool {
        let key = SubjectPublicKeyInfoDer::from(signer.public_key().raw);
        let mut named =
            (algorithms.all.iter()).filter(|it| *it.signature_alg_id() == *self.algorithm);
        RawPublicKeyEntity::try_from(&key).is_ok_and(|key| {
            named.any(|&it| key.verify_signature(it, &self.body, self.signature).is_ok())
        })
    }
}
