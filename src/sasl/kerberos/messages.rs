//! The parts of Kerberos messages that an acceptor needs. Field numbers are those of RFC 4120.

use ::der::asn1::{AnyRef, GeneralizedTime};
use ::der::{Decode, Encode, Tag, TagNumber, Tagged};

use super::key::Key;
use crate::wire::der::{self, application, context, element};

/// The OID 1.2.840.113554.1.2.2, which every first token starts with.
pub const MECHANISM: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
pub const REQUEST_ID: &[u8] = &[1, 0];
const REPLY_ID: &[u8] = &[2, 0];
const MUTUAL_REQUIRED: u8 = 0x20;
const TICKET_INVALID: u8 = 0x01;
const GSS_CHECKSUM: i64 = 0x8003;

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
    element(application(27), &[&record(&fields)])
}

/// AP-REP, framed for GSSAPI.
pub fn reply(kind: i64, cipher: &[u8]) -> Vec<u8> {
    let fields = [(0, integer(5)), (1, integer(15)), (2, sealed(kind, cipher))];
    let reply = element(application(15), &[&record(&fields)]);
    element(application(0), &[MECHANISM, REPLY_ID, &reply])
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

pub fn integer(number: i64) -> Vec<u8> {
    number.to_der().expect("every i64 has an encoding")
}

/// The content of `[APPLICATION number]`.
fn tagged(bytes: &[u8], number: u32) -> Option<&[u8]> {
    let tag = Tag::Application {
        constructed: true,
        number: TagNumber(number),
    };
    let element = AnyRef::from_der(bytes).ok()?;
    (element.tag() == tag).then(|| element.value())
}

/// A SEQUENCE whose members have numbers.
struct Fields<'a>(Vec<AnyRef<'a>>);

impl<'a> Fields<'a> {
    fn of(bytes: &'a [u8]) -> Option<Self> {
        Vec::from_der(bytes).ok().map(Fields)
    }

    fn of_application(bytes: &'a [u8], number: u32) -> Option<Self> {
        Fields::of(tagged(bytes, number)?)
    }

    fn raw(&self, number: u32) -> Option<&'a [u8]> {
        let tag = Tag::ContextSpecific {
            constructed: true,
            number: TagNumber(number),
        };
        Some(self.0.iter().find(|field| field.tag() == tag)?.value())
    }

    fn content(&self, number: u32) -> Option<&'a [u8]> {
        Some(AnyRef::from_der(self.raw(number)?).ok()?.value())
    }

    fn nested(&self, number: u32) -> Option<Fields<'a>> {
        Fields::of(self.raw(number)?)
    }

    fn integer(&self, number: u32) -> Option<i64> {
        i64::from_der(self.raw(number)?).ok()
    }

    /// A BIT STRING's content starts with its count of unused bits.
    fn first_flags(&self, number: u32) -> Option<u8> {
        self.content(number)?.get(1).copied()
    }

    fn seconds(&self, number: u32) -> Option<i64> {
        let time = GeneralizedTime::from_der(self.raw(number)?).ok()?;
        time.to_unix_duration().as_secs().try_into().ok()
    }

    fn key(&self, number: u32) -> Option<Key> {
        let key = self.nested(number)?;
        Key::new(key.integer(0)?, key.content(1)?)
    }

    fn sealed(&self, number: u32) -> Option<Sealed<'a>> {
        let sealed = self.nested(number)?;
        Some(Sealed {
            kind: sealed.integer(0)?,
            cipher: sealed.content(2)?,
        })
    }

    /// Separators within a part are escaped, so that no two principals have the same text.
    fn principal(&self, realm: u32, name: u32) -> Option<String> {
        let text = |part| {
            let part = str::from_utf8(part).ok()?.replace('\\', r"\\");
            Some(part.replace('/', r"\/").replace('@', r"\@"))
        };
        let components = self.nested(name)?.nested(1)?.0.into_iter();
        let components: Option<Vec<_>> = components.map(|part| text(part.value())).collect();
        let realm = text(self.content(realm)?)?;
        Some(format!("{}@{realm}", components?.join("/")))
    }
}
