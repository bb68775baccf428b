//! Decides whether a peer's certificate is trusted. webpki checks the chain and every signature.
//!
//! Two kinds of certificate that Java takes and rustls's own verifiers refuse are common among
//! ZooKeeper's users: X.509 v1, and a self-signed one that is itself in the trust store.
//! Host names are checked after the handshake, in [`super::names`], since that may need DNS.

use std::ops::RangeInclusive;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, ServerName,
    SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, TrustAnchor, UnixTime,
};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme,
};
use webpki::{EndEntityCert, KeyUsage, RawPublicKeyEntity, VerifiedPath};
use x509_parser::prelude::{FromDer, KeyUsage as KeyBits, X509Certificate, X509Version};

use super::revocation::{Checker, Issued, Refusal};
use crate::config::security::{ClientAuth, Revocation};
use crate::wire::der::{self, context, element};

/// Java refuses a handshake message over 32 KiB. With no list, a client chooses for itself.
const ISSUER_LIST_BYTES_MAX: usize = 16 * 1024;

#[derive(Debug)]
pub struct Trust {
    /// A leaf that is one of these needs no issuer. It must be the same in every byte, since the
    /// holder of a key can sign other dates and names with it.
    trusted: Vec<CertificateDer<'static>>,
    /// Those that may issue, and when. webpki would let any of them, at any time.
    anchors: Vec<(
        TrustAnchor<'static>,
        RangeInclusive<i64>,
        CertificateDer<'static>,
    )>,
    issuers: Vec<DistinguishedName>,
    client_auth: ClientAuth,
    algorithms: WebPkiSupportedAlgorithms,
    revocation: Option<Checker>,
}

impl Trust {
    pub fn new(
        trusted: Vec<CertificateDer<'static>>,
        client_auth: ClientAuth,
        revocation: Option<Revocation>,
        provider: &CryptoProvider,
    ) -> Trust {
        let anchor = |cert: &CertificateDer<'static>| {
            let anchor = webpki::anchor_from_trusted_cert(cert).ok()?.to_owned();
            Some((anchor, lifetime(&parse(cert).ok()?), cert.clone()))
        };
        let anchors = Vec::from_iter(trusted.iter().filter(|it| may_issue(it)).filter_map(anchor));
        let parsed = trusted.iter().flat_map(parse);
        let subjects = Vec::from_iter(parsed.map(|it| it.subject().as_raw().to_vec()));
        let issuers = match subjects.iter().map(Vec::len).sum() {
            ..=ISSUER_LIST_BYTES_MAX => subjects.into_iter().map(DistinguishedName::from).collect(),
            _ => Vec::new(),
        };
        Trust {
            trusted,
            anchors,
            issuers,
            client_auth,
            revocation: revocation.map(Checker::new),
            algorithms: provider.signature_verification_algorithms,
        }
    }

    fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        stapled: &[u8],
        now: UnixTime,
        usage: KeyUsage,
    ) -> Result<(), Error> {
        let parsed = parse(leaf)?;
        let (lifetime, seconds) = (lifetime(&parsed), now.as_secs() as i64);
        if seconds > *lifetime.end() {
            return Err(CertificateError::Expired.into());
        } else if seconds < *lifetime.start() {
            return Err(CertificateError::NotValidYet.into());
        } else if self.trusted.iter().any(|it| it[..] == leaf[..]) {
            return Ok(());
        } else if !allows(&parsed, KeyBits::digital_signature) {
            return Err(CertificateError::InvalidPurpose.into());
        }
        let intermediates =
            Vec::from_iter(intermediates.iter().filter(|it| may_issue(it)).cloned());
        let old = match parsed.version() {
            X509Version::V1 => Some(Upgraded::new(leaf).ok_or(CertificateError::BadEncoding)?),
            _ => None,
        };
        let algorithms = (self.algorithms.all.iter()).map(|&inner| AsSigned { inner, old: &old });
        let algorithms = Vec::from_iter(algorithms);
        let algorithms = Vec::from_iter(algorithms.iter().map(|it| it as _));
        let leaf = old.as_ref().map_or(leaf, |old| &old.certificate);
        let leaf = EndEntityCert::try_from(leaf).map_err(refusal)?;
        let in_date = self.anchors.iter().filter(|it| it.1.contains(&seconds));
        let anchors = Vec::from_iter(in_date.map(|it| it.0.clone()));
        let path = leaf.verify_for_usage(
            &algorithms,
            &anchors,
            &intermediates,
            now,
            usage,
            None,
            None,
        );
        self.check_revocation(&path.map_err(refusal)?, stapled, seconds)
    }

    /// As in Java, it covers each certificate of the chain but the trusted one.
    fn check_revocation(
        &self,
        path: &VerifiedPath<'_>,
        stapled: &[u8],
        now: i64,
    ) -> Result<(), Error> {
        let Some(checker) = &self.revocation else {
            return Ok(());
        };
        let anchor = self.anchors.iter().find(|it| it.0 == *path.anchor());
        let mut chain = vec![path.end_entity().der()];
        chain.extend(path.intermediate_certificates().map(|it| it.der()));
        chain.push(anchor.expect("the path ends in one of them").2.clone());
        let chain = chain.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        // From the top, so that no address from a revoked issuer is used.
        let checked = chain
            .array_windows()
            .rev()
            .try_for_each(|[subject, issuer]| {
                checker.check(
                    Issued {
                        subject,
                        issuer,
                        algorithms: &self.algorithms,
                    },
                    stapled,
                    now,
                )
            });
        checked.map_err(|why: Refusal| CertificateError::Other(OtherError(Arc::new(why))).into())
    }

    /// In TLS 1.2 a scheme does not name the curve, so it stands for several algorithms.
    fn verify_tls12(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(cert)?;
        let key = RawPublicKeyEntity::try_from(&key).map_err(refusal)?;
        let mapping = self.algorithms.mapping.iter();
        let mut algorithms = mapping
            .filter(|it| it.0 == signed.scheme)
            .flat_map(|it| it.1);
        match algorithms.any(|&it| {
            key.verify_signature(it, message, signed.signature())
                .is_ok()
        }) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(cert)?;
        rustls::crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }
}

/// In seconds since 1970.
pub fn lifetime(cert: &X509Certificate<'_>) -> RangeInclusive<i64> {
    cert.validity().not_before.timestamp()..=cert.validity().not_after.timestamp()
}

/// As in Java, a v1 certificate may, since it has no way to say. webpki takes one only as a root.
fn may_issue(cert: &CertificateDer<'_>) -> bool {
    parse(cert).is_ok_and(|cert| {
        cert.version() == X509Version::V1 || cert.is_ca() && allows(&cert, KeyBits::key_cert_sign)
    })
}

/// webpki does not read the key usage extension. Without one, any use is allowed.
pub fn allows(cert: &X509Certificate<'_>, usage: fn(&KeyBits) -> bool) -> bool {
    (cert.key_usage()).is_ok_and(|bits| bits.is_none_or(|bits| usage(bits.value)))
}

/// A v1 certificate with a version field put in, which makes it a v3 one without extensions.
#[derive(Debug)]
struct Upgraded {
    certificate: CertificateDer<'static>,
    body: Vec<u8>,
    /// The body that the issuer signed.
    original_body: Vec<u8>,
}

impl Upgraded {
    fn new(certificate: &[u8]) -> Option<Upgraded> {
        use ::der::{AnyRef, Decode};
        let whole = AnyRef::from_der(certificate).ok()?.value();
        let (fields, signature) = AnyRef::from_der_partial(whole).ok()?;
        let v3 = element(context(0), &[&[der::INTEGER, 1, 2]]);
        let body = element(der::SEQUENCE, &[&v3, fields.value()]);
        Some(Upgraded {
            certificate: element(der::SEQUENCE, &[&body, signature]).into(),
            body,
            original_body: whole[..whole.len() - signature.len()].to_vec(),
        })
    }
}

/// Checks the signature of an [`Upgraded`] certificate over its original bytes.
#[derive(Debug)]
struct AsSigned<'a> {
    inner: &'a dyn SignatureVerificationAlgorithm,
    old: &'a Option<Upgraded>,
}

impl SignatureVerificationAlgorithm for AsSigned<'_> {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let message = match self.old {
            Some(old) if old.body == message => &old.original_body,
            _ => message,
        };
        self.inner.verify_signature(public_key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.signature_alg_id()
    }
}

pub fn parse<'a>(cert: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, Error> {
    match X509Certificate::from_der(cert) {
        Ok(([], parsed)) => Ok(parsed),
        _ => Err(CertificateError::BadEncoding.into()),
    }
}

pub fn public_key<'a>(cert: &'a CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'a>, Error> {
    Ok(parse(cert)?.tbs_certificate.subject_pki.raw.into())
}

fn refusal(error: webpki::Error) -> Error {
    Error::from(match error {
        // The second is what `openssl req -x509` makes, when it is not in the trust store.
        webpki::Error::UnknownIssuer | webpki::Error::CaUsedAsEndEntity => {
            CertificateError::UnknownIssuer
        }
        webpki::Error::CertExpired { .. } => CertificateError::Expired,
        other => CertificateError::Other(OtherError(Arc::new(other))),
    })
}

/// The methods that rustls's two verifier traits have in common.
macro_rules! handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            cert: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.verify_tls12(message, cert, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            cert: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.verify_tls13(message, cert, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for Trust {
    fn offer_client_auth(&self) -> bool {
        self.client_auth != ClientAuth::None
    }

    fn client_auth_mandatory(&self) -> bool {
        self.client_auth == ClientAuth::Need
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.issuers
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(leaf, intermediates, &[], now, KeyUsage::client_auth())
            .map(|()| ClientCertVerified::assertion())
    }

    handshake_signatures!();
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        stapled: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(leaf, intermediates, stapled, now, KeyUsage::server_auth())
            .map(|()| ServerCertVerified::assertion())
    }

    handshake_signatures!();
}
