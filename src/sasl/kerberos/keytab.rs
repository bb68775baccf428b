//! One service's keys, from a keytab file as MIT, Heimdal and Windows write it.

use super::key::{Key, usage};
use super::messages::Sealed;
use crate::sasl::Failure;
use crate::wire::jute::{Decoded, Reader};

const VERSION: [u8; 2] = [5, 2];
const AES_SHA2: [u16; 2] = [19, 20];

#[derive(Default)]
pub struct Keytab {
    principal: String,
    keys: Vec<Key>,
}

impl Keytab {
    /// The error names the fault and the remedy.
    pub fn parse(file: &[u8], principal: &str) -> Result<Keytab, String> {
        let entries = file.strip_prefix(&VERSION).map(entries);
        let mut entries = entries
            .and_then(Result::ok)
            .ok_or("it is not a keytab; write one with kadmin's ktadd")?;
        entries.retain(|entry| entry.principal == principal);
        if entries.iter().any(|entry| AES_SHA2.contains(&entry.kind)) {
            tracing::warn!(
                "ringkeeper cannot read tickets of the aes-sha2 types, which {principal:?} has keys for; \
                 if the KDC prefers those, run `ktadd -e aes256-cts:normal` for it"
            );
        }
        let keys = Vec::from_iter(entries.into_iter().filter_map(|entry| entry.key));
        if keys.is_empty() {
            return Err(format!(
                "it has no aes256-cts or aes128-cts key for {principal:?}; `klist -ke` lists what it has"
            ));
        }
        let principal = principal.into();
        Ok(Keytab { principal, keys })
    }

    /// Decrypts a ticket for `service`. Every version of the key is tried, since Windows' version
    /// numbers are often wrong.
    pub(super) fn open(&self, service: &str, ticket: &Sealed<'_>) -> Result<Vec<u8>, Failure> {
        let (principal, kind) = (&self.principal, ticket.kind);
        if !service.eq_ignore_ascii_case(principal) {
            let service: String = service.chars().take(200).collect();
            return Err(Failure(format!(
                "its ticket is for {service:?}, and this server is {principal:?}"
            )));
        }
        let mut keys = self.keys.iter().rev().filter(|key| key.kind() == kind);
        let opened = keys.find_map(|key| key.decrypt(usage::TICKET, ticket.cipher));
        opened.ok_or_else(|| {
            Failure(format!(
                "no key in the keytab opens its ticket, of encryption type {kind}; \
                 the keytab needs the KDC's current key, of type 17 or 18"
            ))
        })
    }
}

struct Entry {
    principal: String,
    kind: u16,
    /// `None` unless it is of a usable type.
    key: Option<Key>,
}

fn entries(file: &[u8]) -> Decoded<Vec<Entry>> {
    let (mut input, mut entries) = (Reader::new(file), Vec::new());
    while !input.rest().is_empty() {
        // A negative length is a hole, and zero is the end.
        match input.int()? {
            0 => break,
            len @ ..0 => _ = input.take(len.unsigned_abs() as usize)?,
            len => entries.push(entry(Reader::new(input.take(len as usize)?))?),
        }
    }
    Ok(entries)
}

fn entry(mut input: Reader<'_>) -> Decoded<Entry> {
    let count = short(&mut input)?;
    let realm = counted(&mut input)?;
    let components = (0..count).map(|_| counted(&mut input));
    let name = components.collect::<Decoded<Vec<_>>>()?.join(&b'/');
    let principal = String::from_utf8_lossy(&[&name, realm].join(&b'@')).into_owned();
    let _name_type_time_and_version = input.take(9)?;
    let kind = short(&mut input)?;
    let key = Key::new(kind.into(), counted(&mut input)?);
    Ok(Entry {
        principal,
        kind,
        key,
    })
}

fn short(input: &mut Reader<'_>) -> Decoded<u16> {
    input.array().map(u16::from_be_bytes)
}

fn counted<'a>(input: &mut Reader<'a>) -> Decoded<&'a [u8]> {
    let len = short(input)?;
    input.take(len.into())
}
