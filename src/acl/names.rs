//! Which ids an ACL may hold in the `sasl` and `x509` schemes.

use crate::config::security::Principal;

const KEYWORDS: &str = "CN C L S ST O OU T IP STREET DC DNQUALIFIER DNQ SURNAME GIVENNAME \
                        INITIALS GENERATION EMAIL EMAILADDRESS UID SERIALNUMBER";

pub fn is_principal(id: &[u8]) -> bool {
    Principal::parse(&String::from_utf8_lossy(id)).is_some()
}

/// Attributes that Java knows, or that are given by number, each with a value.
pub fn is_distinguished_name(id: &[u8]) -> bool {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let ends_attribute = |&byte: &u8| {
        let is_plain = !is_escaped;
        is_escaped = is_plain && byte == b'\\';
        is_quoted ^= is_plain && byte == b'"';
        is_plain && !is_quoted && b",;+".contains(&byte)
    };
    id.is_empty() || (id.split(ends_attribute).all(is_attribute) && !is_quoted && !is_escaped)
}

fn is_attribute(text: &[u8]) -> bool {
    let Some(equals) = memchr::memchr(b'=', text) else {
        return false;
    };
    let key = String::from_utf8_lossy(text[..equals].trim_ascii()).to_ascii_uppercase();
    let number = key.strip_prefix("OID.").unwrap_or(&key);
    KEYWORDS.split(' ').any(|keyword| keyword == key)
        || (number.contains('.') && number.split('.').all(|arc| arc.parse::<u128>().is_ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_valid_as_in_java() {
        for id in [
            "",
            "CN=a",
            "cn=a, O=b+OU=c",
            r#"O="a,b""#,
            r"O=a\,b",
            "1.2.3=#0500",
        ] {
            assert!(is_distinguished_name(id.as_bytes()), "{id}");
        }
        for id in ["alice", "CN=a,", "NAME=a", "O=a,b", r#"O="a"#, r"O=a\"] {
            assert!(!is_distinguished_name(id.as_bytes()), "{id}");
        }
        assert!(
            ["", "a", "a/b/c", "a/b@R"]
                .map(str::as_bytes)
                .into_iter()
                .all(is_principal)
        );
        assert!(
            !["a@b@c", "a/b/c@R", "a@R/b"]
                .map(str::as_bytes)
                .into_iter()
                .any(is_principal)
        );
    }
}
