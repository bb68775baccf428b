//! Sends peers an OCSP response along with this server's certificate, so that they need not ask for one.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::{Issued, fetch_response, responder};
use crate::tls::trust::parse;

const RENEWAL_GAP: Duration = Duration::from_secs(30);

/// No handshake waits for the responder: one that finds the response old has it renewed for the next.
#[derive(Clone, Debug)]
pub struct Stapler {
    plain: Arc<CertifiedKey>,
    issuer: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
    latest: Arc<Mutex<Latest>>,
}

#[derive(Debug, Default)]
struct Latest {
    /// With the second until which its response holds.
    stapled: Option<(Arc<CertifiedKey>, i64)>,
    asked_at: Option<Instant>,
    /// When the responder last answered, or failed to.
    renewed_at: Option<Instant>,
    has_warned: bool,
}

impl Stapler {
    /// `None` if the certificate names no responder, or neither its chain nor `trusted` has its issuer.
    pub fn new(
        plain: Arc<CertifiedKey>,
        trusted: &[CertificateDer<'static>],
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Option<Stapler> {
        let leaf = parse(plain.cert.first()?)
            .ok()
            .filter(|it| responder(it).is_some())?;
        let is_issuer =
            |cert: &&CertificateDer<'_>| parse(cert).is_ok_and(|it| it.subject() == leaf.issuer());
        let issuer = plain.cert.iter().chain(trusted).find(is_issuer)?.clone();
        Some(Stapler {
            plain: Arc::clone(&plain),
            issuer,
            algorithms,
            latest: Arc::default(),
        })
    }

    fn renew(&self) {
        let [subject, issuer] =
            &[&self.plain.cert[0], &self.issuer].map(|it| parse(it).expect("it was parsed before"));
        let issued = Issued {
            subject,
            issuer,
            algorithms: &self.algorithms,
        };
        let response = fetch_response(issued, now());
        let mut latest = self.latest.lock().expect("a panic aborts");
        latest.renewed_at = Some(Instant::now());
        let has_warned = std::mem::replace(&mut latest.has_warned, response.is_err());
        match response {
            Ok((bytes, status)) => {
                let key = CertifiedKey {
                    ocsp: Some(bytes),
                    ..CertifiedKey::clone(&self.plain)
                };
                let until = status.holds.start() + 2 * RENEWAL_GAP.as_secs() as i64;
                latest.stapled = Some((key.into(), until.max(*status.holds.end())));
            }
            Err(_) if has_warned => {}
            Err(why) => tracing::warn!(
                "cannot renew the OCSP response for this server's certificate: {why}"
            ),
        }
    }
}

impl ResolvesServerCert for Stapler {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut latest = self.latest.lock().expect("a panic aborts");
        if latest.asked_at.is_none_or(|at| at.elapsed() >= RENEWAL_GAP) {
            latest.asked_at = Some(Instant::now());
            let (stapler, thread) = (self.clone(), std::thread::Builder::new());
            // Without a response, peers ask the responder themselves.
            _ = thread.name("ocsp".into()).spawn(move || stapler.renew());
        }
        // After a quiet spell, the response may be from before a revocation.
        let is_recent = latest
            .renewed_at
            .is_some_and(|at| at.elapsed() < 2 * RENEWAL_GAP);
        let stapled = latest
            .stapled
            .as_ref()
            .filter(|(_, until)| is_recent && now() <= *until);
        Some(Arc::clone(stapled.map_or(&self.plain, |(key, _)| key)))
    }
}

fn now() -> i64 {
    UnixTime::now().as_secs() as i64
}
