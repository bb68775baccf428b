//! Revocation lists and OCSP responses, which anyone on the way from their server can replace.

use x509_parser::prelude::{FromDer, X509Certificate};

use crate::config::security::Tls;
use crate::tls::revocation::crl::Crl;
use crate::tls::revocation::{Issued, ocsp};

pub fn run(input: &[u8]) -> bool {
    let parse = |bytes| {
        X509Certificate::from_der(bytes)
            .expect("it is well formed")
            .1
    };
    let (subject, issuer) = (
        &parse(include_bytes!("revocation/leaf.der")),
        &parse(include_bytes!("revocation/issuer.der")),
    );
    let algorithms = &crate::tls::provider(&Tls::new(None, None)).signature_verification_algorithms;
    let issued = Issued {
        subject,
        issuer,
        algorithms,
    };
    // Nothing that the fuzzer changes is signed any longer, so the signed part gets a turn of its own.
    _ = ocsp::status(input, issued);
    let listed = Crl::read(input, "", issued).and_then(|list| list.status(subject));
    let status =
        listed.or_else(|_| ocsp::read(input, issued, issuer.validity().not_before.timestamp()));
    assert!(
        !status.as_ref().is_ok_and(|it| it.is_revoked),
        "the issuer has signed no such thing"
    );
    status.is_ok()
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![
        include_bytes!("revocation/list.der").into(),
        include_bytes!("revocation/response.der").into(),
    ]
}
