//! The Kerberos tickets with which this member logs in to the others.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::dialer::connect;
use crate::config::Address;
use crate::config::security::KerberosLogin;
use crate::runtime::host::clock::Clock;
use crate::sasl::SharedKeytab;
use crate::sasl::kerberos::grant::{Answer, Grant, Request};
use crate::wire::jute::Writer;

/// For each KDC, so that a dead one leaves time to ask the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_BYTES_MAX: u32 = 1 << 20;

pub struct Tickets {
    login: KerberosLogin,
    keytab: SharedKeytab,
    /// By the member's host. An election need not wait for a KDC then, nor fail with it.
    kept: Mutex<BTreeMap<String, Grant>>,
    renewals: Mutex<BTreeMap<String, JoinHandle<()>>>,
}

impl Tickets {
    pub fn new(login: KerberosLogin, keytab: SharedKeytab) -> Tickets {
        Tickets {
            login,
            keytab,
            kept: Mutex::default(),
            renewals: Mutex::default(),
        }
    }

    /// It waits for a KDC only if it has no ticket. One in the second half of its life is replaced.
    pub fn for_host(self: &Arc<Self>, host: &str) -> io::Result<Grant> {
        let now = Clock::start().now().wall_ms / 1000;
        let kept = self.kept.lock().expect("a panic aborts").get(host).cloned();
        let Some(kept) = kept.filter(|it| now < it.end) else {
            return self.fetch(host);
        };
        if now >= kept.start.midpoint(kept.end) {
            self.renew_in_background(host);
        }
        Ok(kept)
    }

    /// Also for a ticket that was refused, since the service may have a new key.
    pub fn renew_in_background(self: &Arc<Self>, host: &str) {
        let mut renewals = self.renewals.lock().expect("a panic aborts");
        renewals.retain(|_, thread| !thread.is_finished());
        let (tickets, own) = (Arc::clone(self), host.to_owned());
        let renew = move || {
            if let Err(error) = tickets.fetch(&own) {
                tracing::debug!("keeping the ticket for {own}: {error}");
            }
        };
        if !renewals.contains_key(host)
            && let Ok(thread) = thread::Builder::new().name("dialer".into()).spawn(renew)
        {
            renewals.insert(host.to_owned(), thread);
        }
    }

    fn fetch(&self, host: &str) -> io::Result<Grant> {
        let service = self.login.service_at(host);
        let mut result = Err(io::ErrorKind::NotFound.into());
        for kdc in &self.login.kdcs {
            result = result.or_else(|_: io::Error| {
                let answer = self.ask(kdc, &service);
                answer.map_err(|error| io::Error::other(format!("asking the KDC {kdc}: {error}")))
            });
        }
        let (grant, mut kept) = (result?, self.kept.lock().expect("a panic aborts"));
        kept.insert(host.to_owned(), grant.clone());
        Ok(grant)
    }

    fn ask(&self, kdc: &Address, service: &str) -> io::Result<Grant> {
        // A copy, so that no reload waits for the KDC.
        let keytab = self.keytab.read().expect("a panic aborts").clone();
        let request = Request {
            keytab: &keytab,
            service,
            nonce: rand::random_range(0..1 << 31),
            now_ms: Clock::start().now().wall_ms,
        };
        let send = |proving| {
            let message = request.encode(proving).map_err(io::Error::other)?;
            request
                .read(&exchange(kdc, &message)?)
                .map_err(io::Error::other)
        };
        match send(None)? {
            Answer::Granted(grant) => Ok(grant),
            Answer::Prove(key) => match send(Some(&key))? {
                Answer::Granted(grant) => Ok(grant),
                Answer::Prove(_) => Err(io::Error::other("a key is not proof enough for it")),
            },
        }
    }
}

fn exchange(kdc: &Address, message: &[u8]) -> io::Result<Vec<u8>> {
    let mut socket = connect(kdc, CONNECT_TIMEOUT)?;
    socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    socket.write_all(Vec::new().bytes(message))?;
    let mut length = [0; 4];
    socket.read_exact(&mut length).map_err(name_timeout)?;
    let mut answer = vec![0; u32::from_be_bytes(length).min(ANSWER_BYTES_MAX) as usize];
    socket.read_exact(&mut answer).map_err(name_timeout)?;
    Ok(answer)
}

/// The system's words for it are "Resource temporarily unavailable".
fn name_timeout(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::WouldBlock => io::Error::other(format!(
            "it gives no answer within {ANSWER_TIMEOUT:?}; check that server, or list another in krb5.conf"
        )),
        _ => error,
    }
}
