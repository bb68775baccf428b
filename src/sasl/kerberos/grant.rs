//! Gets a ticket for a service straight from the KDC's authentication service (RFC 4120, 3.1). That
//! needs no ticket-granting ticket, since the service is in the member's own realm.

use super::Keytab;
use super::fields::Fields;
use super::key::{Key, usage};
use super::messages::{self, flags, integer, message, record, sealed, time};
use crate::sasl::Failure;
use crate::wire::der::{self, element};

/// The KDC shortens it to its own limit.
const LIFE_SECONDS: i64 = 24 * 3600;
const ENCRYPTED_TIMESTAMP: i64 = 2;
const KEY_TYPE_HINTS: i64 = 19;
const PROOF_REQUIRED: i64 = 25;

/// A ticket, with its session key. Times are in seconds since 1970.
#[derive(Clone)]
pub struct Grant {
    pub client: String,
    pub ticket: Vec<u8>,
    pub key: Key,
    pub start: i64,
    pub end: i64,
}

pub struct Request<'a> {
    pub keytab: &'a Keytab,
    pub service: &'a str,
    pub nonce: u32,
    pub now_ms: i64,
}

pub enum Answer {
    Granted(Grant),
    /// The KDC wants the request again, with a proof made with this key.
    Prove(Key),
}

impl Request<'_> {
    /// AS-REQ
    pub fn encode(&self, proving: Option<&Key>) -> Result<Vec<u8>, Failure> {
        let mut kinds = Vec::from_iter(self.keytab.newest_first().map(Key::kind));
        kinds.sort_unstable_by(|one, other| other.cmp(one));
        kinds.dedup();
        let kinds = Vec::from_iter(kinds.into_iter().flat_map(integer));
        let (realm, client) = messages::principal(self.keytab.principal());
        let body = record(&[
            (0, flags(0)),
            (1, client),
            (2, realm),
            (3, messages::principal(self.service).1),
            (5, time(self.now_ms / 1000 + LIFE_SECONDS)),
            (7, integer(self.nonce.into())),
            (8, element(der::SEQUENCE, &[&kinds])),
        ]);
        let mut fields = vec![(1, integer(5)), (2, integer(10))];
        if let Some(key) = proving {
            let stamp = record(&[(0, time(self.now_ms / 1000))]);
            let stamp = sealed(key.kind(), &key.encrypt(usage::TIMESTAMP, &stamp)?);
            let value = element(der::OCTET_STRING, &[&stamp]);
            let proof = record(&[(1, integer(ENCRYPTED_TIMESTAMP)), (2, value)]);
            fields.push((3, element(der::SEQUENCE, &[&proof])));
        }
        fields.push((4, body));
        Ok(message(10, &fields))
    }

    pub fn read(&self, answer: &[u8]) -> Result<Answer, Failure> {
        let Some(error) = Fields::of_application(answer, 30) else {
            let grant = self.open(answer).map(Answer::Granted);
            return grant
                .ok_or("no key in the keytab opens the KDC's answer; renew the keytab".into());
        };
        let code = error.integer(6).unwrap_or(0);
        if code == PROOF_REQUIRED
            && let Some(key) = self.hinted_key(&error)
        {
            return Ok(Answer::Prove(key.clone()));
        }
        let why = match code {
            6 => "it does not know this member's principal",
            7 => "it does not know that service; correct quorum.auth.kerberos.servicePrincipal",
            14 | 24 | PROOF_REQUIRED | 31 => "the keytab lacks its current key",
            37 => "its clock is far from this server's; set them by NTP",
            _ => "its log says why",
        };
        let service = self.service;
        Err(Failure(format!(
            "the KDC gives no ticket for {service:?}, with error {code}: {why}"
        )))
    }

    fn hinted_key(&self, error: &Fields<'_>) -> Option<&Key> {
        let methods = Fields::list(error.content(12)?)?;
        let hints = methods
            .iter()
            .find(|it| it.integer(1) == Some(KEY_TYPE_HINTS))?;
        let hints = Fields::list(hints.content(2)?)?;
        let mut kinds = hints.iter().filter_map(|hint| hint.integer(0));
        kinds.find_map(|kind| self.keytab.newest_first().find(|key| key.kind() == kind))
    }

    /// AS-REP
    fn open(&self, answer: &[u8]) -> Option<Grant> {
        let reply = Fields::of_application(answer, 11)?;
        let secret = reply.sealed(6)?;
        let mut keys = self
            .keytab
            .newest_first()
            .filter(|key| key.kind() == secret.kind);
        let secret = keys.find_map(|key| key.decrypt(usage::GRANT, secret.cipher))?;
        // MIT's KDC labels it as the answer of a ticket-granting service.
        let part = Fields::of_application(&secret, 25).or(Fields::of_application(&secret, 26))?;
        // The request was not signed, so it may have been changed on its way.
        let is_ours = part.integer(2)? == i64::from(self.nonce)
            && part.principal(9, 10)?.eq_ignore_ascii_case(self.service);
        is_ours.then_some(Grant {
            client: reply.principal(3, 4)?,
            ticket: reply.raw(5)?.to_vec(),
            key: part.key(0)?,
            start: part.seconds(5)?,
            end: part.seconds(7)?,
        })
    }
}
