//! The chain that a TLS peer shows, leaf first. Libraries parse it, before the peer has proved anything.

use std::sync::LazyLock;
use std::time::Duration;

use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;

use super::pieces::{self, Pieces};
use crate::config::security::Tls;
use crate::tls::{self, Trust};

/// When the seeds are in date.
const NOW: UnixTime = UnixTime::since_unix_epoch(Duration::from_secs(1_798_383_128));

static TRUST: LazyLock<Trust> = LazyLock::new(|| {
    let (root, settings) = (
        include_bytes!("certificates/root.der"),
        Tls::new(None, None),
    );
    let provider = tls::provider(&settings);
    Trust::new(vec![root[..].into()], settings.client_auth, None, &provider)
});

pub fn run(input: &[u8]) -> bool {
    let chain = Vec::from_iter(pieces::split(input).map(|it| CertificateDer::from(it.1)));
    chain.split_first().is_some_and(|(leaf, issuers)| {
        tls::subject_of(leaf).is_some() & TRUST.verify_client_cert(leaf, issuers, NOW).is_ok()
    })
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (mut chain, mut old) = (Pieces::default(), Pieces::default());
    chain.add(0, include_bytes!("certificates/leaf.der"));
    chain.add(0, include_bytes!("certificates/middle.der"));
    old.add(0, include_bytes!("certificates/v1.der"));
    vec![chain.bytes(), old.bytes()]
}
