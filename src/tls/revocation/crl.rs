//! Revocation lists, as in RFC 5280.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use rustls::pki_types::CertificateRevocationListDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::prelude::{
    CertificateRevocationList, FromDer, KeyUsage, ParsedExtension, X509Certificate,
};

use super::{Issued, Signed, Status, uris};
use crate::tls::trust::allows;

#[derive(Debug)]
pub struct Crl {
    serials: HashSet<Vec<u8>>,
    holds: RangeInclusive<i64>,
    /// If it covers only issuers, or only others.
    covers_issuers: Option<bool>,
}

impl Crl {
    /// `bytes` are DER or PEM, and came from `url`.
    pub fn read(bytes: &[u8], url: &str, issued: Issued<'_>) -> Result<Crl, String> {
        let pem = CertificateRevocationListDer::from_pem_slice(bytes);
        let bytes = pem.as_deref().unwrap_or(bytes);
        let parsed = CertificateRevocationList::from_der(bytes)
            .ok()
            .zip(Signed::parse(bytes));
        let ((_, list), (signed, _)) = parsed.ok_or("it is no revocation list")?;
        if list.issuer().as_raw() != issued.issuer.subject().as_raw()
            || !allows(issued.issuer, KeyUsage::crl_sign)
            || !signed.is_by(issued.issuer, issued.algorithms)
        {
            return Err("it is not signed by the certificate's issuer, with SHA-256 or better and the key usage cRLSign".into());
        }
        let mut covers_issuers = None;
        for extension in list.extensions().iter().filter(|it| it.critical) {
            match extension.parsed_extension() {
                ParsedExtension::IssuingDistributionPoint(scope)
                    if scope.only_some_reasons.is_none()
                        && !scope.indirect_crl
                        && !scope.only_contains_attribute_certs
                        && (scope.distribution_point.iter())
                            .all(|point| uris(point).any(|it| it == url)) =>
                {
                    let is_limited = scope.only_contains_ca_certs || scope.only_contains_user_certs;
                    covers_issuers = is_limited.then_some(scope.only_contains_ca_certs);
                }
                _ => {
                    return Err("it is only a part of the issuer's list; publish a full one".into());
                }
            }
        }
        let next = list
            .next_update()
            .ok_or("it does not say when the next is due")?;
        Ok(Crl {
            serials: (list.iter_revoked_certificates())
                .map(|it| it.raw_serial().into())
                .collect(),
            holds: list.last_update().timestamp()..=next.timestamp(),
            covers_issuers,
        })
    }

    pub fn status(&self, cert: &X509Certificate<'_>) -> Result<Status, String> {
        if self.covers_issuers.is_some_and(|it| it != cert.is_ca()) {
            return Err("it is for another kind of certificate".into());
        }
        Ok(Status {
            is_revoked: self.serials.contains(cert.raw_serial()),
            holds: self.holds.clone(),
        })
    }
}
