//! A certificate's subject as an `x509` id. Stored ACLs hold Java's spelling of RFC 2253, so this
//! one must be the same to the byte.

use std::fmt::Write;

use rustls::pki_types::CertificateDer;
use x509_parser::asn1_rs::{BmpString, Tag, ToDer};
use x509_parser::prelude::AttributeTypeAndValue;

const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub fn of(certificate: &CertificateDer<'_>) -> Option<String> {
    let certificate = super::trust::parse(certificate).ok()?;
    let mut parts = Vec::new();
    for part in certificate.subject().iter() {
        let attributes: Option<Vec<_>> = part.iter().map(attribute).collect();
        parts.push(attributes?.join("+"));
    }
    parts.reverse();
    Some(parts.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let (oid, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let keyword = KEYWORDS.iter().find(|it| it.0 == oid).map(|it| it.1);
    let text = match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::GeneralString => {
            str::from_utf8(value.data).ok().map(str::to_owned)
        }
        Tag::TeletexString => Some(value.data.iter().copied().map(char::from).collect()),
        Tag::BmpString => BmpString::try_from(value).ok().map(|it| it.string()),
        _ => None,
    };
    if let (Some(keyword), Some(text)) = (keyword, text) {
        return Some(format!("{keyword}={}", escaped(&text)));
    }
    let mut out = format!("{}=#", keyword.unwrap_or(&oid));
    for byte in value.to_der_vec().ok()? {
        _ = write!(out, "{byte:02x}");
    }
    Some(out)
}

fn escaped(text: &str) -> String {
    let blanks = [' ', '\r'];
    let inner =
        text.len() - text.trim_start_matches(blanks).len()..text.trim_end_matches(blanks).len();
    let mut out = String::new();
    for (at, c) in text.char_indices() {
        match c {
            '\0' => out.push_str(r"\00"),
            _ if ",=+<>#;\"\\".contains(c) || !inner.contains(&at) => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    out
}
