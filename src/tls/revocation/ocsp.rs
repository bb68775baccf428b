//! OCSP requests and responses, as in RFC 6960.

use ::der::asn1::{AnyRef, GeneralizedTime};
use ::der::{Decode, Encode, Tag, TagNumber, Tagged};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA256, digest};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::{Issued, Signed, Status};
use crate::tls::trust::lifetime;
use crate::wire::der::{INTEGER, OCTET_STRING, OID, SEQUENCE, element};

const SHA1_OID: &[u8] = &[0x2b, 0x0e, 0x03, 0x02, 0x1a];
const BASIC_RESPONSE_OID: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 0x30, 1, 1];
const NULL: &[u8] = &[5, 0];
const GOOD: u32 = 0;
const REVOKED: u32 = 1;

/// It has no nonce, as Java's has none, so that a responder may answer from its cache.
pub fn request(issued: Issued<'_>) -> Vec<u8> {
    let algorithm = element(SEQUENCE, &[&element(OID, &[SHA1_OID]), NULL]);
    let [name, key] =
        issuer_parts(issued).map(|it| element(OCTET_STRING, &[digest(&SHA1, it).as_ref()]));
    let serial = element(INTEGER, &[issued.subject.raw_serial()]);
    let id = element(SEQUENCE, &[&algorithm, &name, &key, &serial]);
    // A request, the list of those, the part that could be signed, and the whole.
    (0..4).fold(id, |inner, _| element(SEQUENCE, &[&inner]))
}

pub fn read(response: &[u8], issued: Issued<'_>, now: i64) -> Result<Status, String> {
    let (signed, rest) = (basic_response(response).and_then(Signed::parse))
        .ok_or("it refuses, or its answer is not OCSP")?;
    let enclosed = rest
        .first()
        .and_then(|it| sequence(it.value()))
        .unwrap_or_default();
    let mut enclosed = enclosed.iter().flat_map(Encode::to_der);
    if !signed.is_by(issued.issuer, issued.algorithms)
        && !enclosed.any(|it| is_by_delegate(&signed, &it, issued, now))
    {
        return Err(
            "its answer is not signed for the certificate's issuer, with SHA-256 or better".into(),
        );
    }
    status(&signed.body, issued).ok_or_else(|| "it does not know the certificate".into())
}

fn basic_response(response: &[u8]) -> Option<&[u8]> {
    let [result, content] = sequence(response)?[..] else {
        return None;
    };
    let [kind, bytes] = sequence(content.value())?[..] else {
        return None;
    };
    (result.value() == [0] && kind.value() == BASIC_RESPONSE_OID).then(|| bytes.value())
}

/// An issuer may name a responder, by signing a certificate for that purpose.
fn is_by_delegate(response: &Signed<'_>, cert: &[u8], issued: Issued<'_>, now: i64) -> bool {
    let Some(((_, parsed), (signed, _))) = X509Certificate::from_der(cert)
        .ok()
        .zip(Signed::parse(cert))
    else {
        return false;
    };
    let usage = parsed.extended_key_usage().ok().flatten();
    usage.is_some_and(|it| it.value.ocsp_signing)
        && lifetime(&parsed).contains(&now)
        && signed.is_by(issued.issuer, issued.algorithms)
        && response.is_by(&parsed, issued.algorithms)
}

/// `body` is the signed part of a response.
pub fn status(body: &[u8], issued: Issued<'_>) -> Option<Status> {
    let all = sequence(body)?
        .into_iter()
        .find(|it| it.tag() == Tag::Sequence)?;
    members(all)?.into_iter().find_map(|one| {
        let fields = members(one)?;
        let [id, verdict, made] = *fields.first_chunk()?;
        let verdict = number(verdict).filter(|it| [GOOD, REVOKED].contains(it))?;
        let next = fields.get(3).filter(|&&it| number(it) == Some(0));
        let next = next.map_or(Some(made), |it| AnyRef::from_der(it.value()).ok())?;
        let holds = seconds(made)?..=seconds(next)?;
        names(id, issued).then_some(Status {
            is_revoked: verdict == REVOKED,
            holds,
        })
    })
}

fn names(id: AnyRef<'_>, issued: Issued<'_>) -> bool {
    let Some([_, name, key, serial]) = members(id).and_then(|it| it.first_chunk().copied()) else {
        return false;
    };
    let is_hashed_by = |hash| {
        let [own_name, own_key] = issuer_parts(issued).map(|it| digest(hash, it));
        own_name.as_ref() == name.value() && own_key.as_ref() == key.value()
    };
    serial.value() == issued.subject.raw_serial() && [&SHA1, &SHA256].into_iter().any(is_hashed_by)
}

fn issuer_parts(
    Issued {
        subject, issuer, ..
    }: Issued<'_>,
) -> [&[u8]; 2] {
    [
        subject.issuer().as_raw(),
        &issuer.public_key().subject_public_key.data,
    ]
}

fn sequence(bytes: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    Decode::from_der(bytes).ok()
}

fn members(sequence: AnyRef<'_>) -> Option<Vec<AnyRef<'_>>> {
    sequence.decode_as().ok()
}

fn number(field: AnyRef<'_>) -> Option<u32> {
    match field.tag() {
        Tag::ContextSpecific {
            number: TagNumber(number),
            ..
        } => Some(number),
        _ => None,
    }
}

fn seconds(time: AnyRef<'_>) -> Option<i64> {
    let time = time.decode_as::<GeneralizedTime>().ok()?;
    time.to_unix_duration().as_secs().try_into().ok()
}
