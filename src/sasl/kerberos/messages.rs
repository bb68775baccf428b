//! The parts of Kerberos messages that an acceptor needs. Field numbers are those of RFC 4120.

use ::der::Encode;

use super::fields::{Fields, tagged};
use super::key::Key;
use crate::wire::der::{self, application, context, element};

/// The OID 1.2.840.113554.1.2.2, which every first token starts with.
pub const MECHANISM: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
pub const REQUEST_ID: &[u8] = &[1, 0];
pub const REPLY_ID: &[u8] = &[2, 0];
pub const MUTUAL_REQUIRED: u8 = 0x20;
const TICKET_INVALID: u8 = 0x01;
pub const GSS_CHECKSUM: i64 = 0x8003;

/// AP-REQ
pub struct Request<'a> {
    pub is_mutual: bool,
    pub service: String,
    pub ticket: Sealed<'a>,
    pub authenticator: Sealed<'a>,
}

/// EncryptedData
pub struct Sealed<'a> {
    pub kind: i64,
    pub cipher: &'a [u8],
}

/// EncTicketPart. Times are in seconds since 1970.
pub struct Ticket {
    pub is_invalid: bool,
    pub key: Key,
    pub client: String,
    pub start: i64,
    pub end: i64,
}

pub struct Authenticator {
    pub client: String,
    pub seconds: i64,
    /// `ctime` and `cusec` as they came, for the reply.
    time: [Vec<u8>; 2],
    pub subkey: Option<Key>,
    pub sequence: u32,
}

impl<'a> Request<'a> {
    pub fn decode(token: &'a [u8]) -> Option<Self> {
        let framed = tagged(token, 0)?.strip_prefix(MECHANISM)?;
        let request = Fields::of_application(framed.strip_prefix(REQUEST_ID)?, 14)?;
        let ticket = Fields::of_application(request.raw(3)?, 1)?;
        Some(Request {
            is_mutual: request.first_flags(2)? & MUTUAL_REQUIRED != 0,
            service: ticket.principal(1, 2)?,
            ticket: ticket.sealed(3)?,
            authenticator: request.sealed(4)?,
        })
    }
}

impl Ticket {
    pub fn decode(bytes: &[u8]) -> Option<Ticket> {
        let ticket = Fields::of_application(bytes, 3)?;
        Some(Ticket {
            is_invalid: ticket.first_flags(0)? & TICKET_INVALID != 0,
            key: ticket.key(1)?,
            client: ticket.principal(2, 3)?,
            start: ticket.seconds(if ticket.raw(6).is_some() { 6 } else { 5 })?,
            end: ticket.seconds(7)?,
        })
    }
}

impl Authenticator {
    pub fn decode(bytes: &[u8]) -> Option<Authenticator> {
        let fields = Fields::of_application(bytes, 2)?;
        // Any other was made for a protocol that is not GSSAPI.
        (fields.nested(3)?.integer(0)? == GSS_CHECKSUM).then_some(())?;
        Some(Authenticator {
            client: fields.principal(1, 2)?,
            seconds: fields.seconds(5)?,
            time: [fields.raw(5)?.into(), fields.raw(4)?.into()],
            subkey: match fields.raw(6) {
                Some(_) => Some(fields.key(6)?),
                None => None,
            },
            // Some clients send it as a signed number.
            sequence: fields.integer(7).unwrap_or(0) as u32,
        })
    }
}

/// EncAPRepPart
pub fn reply_part(authenticator: &Authenticator, subkey: &Key, sequence: u32) -> Vec<u8> {
    let [seconds, micros] = authenticator.time.clone();
    let fields = [
        (0, seconds),
        (1, micros),
        (2, key(subkey)),
        (3, integer(sequence.into())),
    ];
    message(27, &fields)
}

/// AP-REP, framed for GSSAPI.
pub fn reply(kind: i64, cipher: &[u8]) -> Vec<u8> {
    let fields = [(0, integer(5)), (1, integer(15)), (2, sealed(kind, cipher))];
    element(
        application(0),
        &[MECHANISM, REPLY_ID, &message(15, &fields)],
    )
}

pub fn record(fields: &[(u8, Vec<u8>)]) -> Vec<u8> {
    let fields = fields
        .iter()
        .flat_map(|(number, value)| element(context(*number), &[value]));
    element(der::SEQUENCE, &[&Vec::from_iter(fields)])
}

pub fn sealed(kind: i64, cipher: &[u8]) -> Vec<u8> {
    record(&[
        (0, integer(kind)),
        (2, element(der::OCTET_STRING, &[cipher])),
    ])
}

pub fn key(key: &Key) -> Vec<u8> {
    let bytes = element(der::OCTET_STRING, &[key.bytes()]);
    record(&[(0, integer(key.kind())), (1, bytes)])
}

/// Its first byte is given.
pub fn flags(first: u8) -> Vec<u8> {
    element(der::BIT_STRING, &[&[0, first, 0, 0, 0]])
}

/// The realm and the name of `service/host@REALM`.
pub fn principal(text: &str) -> (Vec<u8>, Vec<u8>) {
    let string = |text: &str| element(der::GENERAL_STRING, &[text.as_bytes()]);
    let (name, realm) = text.rsplit_once('@').unwrap_or((text, ""));
    let parts = Vec::from_iter(name.split('/').flat_map(string));
    let name = record(&[(0, integer(1)), (1, element(der::SEQUENCE, &[&parts]))]);
    (string(realm), name)
}

/// From seconds since 1970.
pub fn time(seconds: i64) -> Vec<u8> {
    let time = jiff::Timestamp::from_second(seconds).unwrap_or_default();
    let text = time.strftime("%Y%m%d%H%M%SZ").to_string();
    element(der::GENERALIZED_TIME, &[text.as_bytes()])
}

pub fn message(number: u8, fields: &[(u8, Vec<u8>)]) -> Vec<u8> {
    element(application(number), &[&record(fields)])
}

pub fn integer(number: i64) -> Vec<u8> {
    number.to_der().expect("every i64 has an encoding")
}
