//! One principal's keys, from a keytab file as MIT, Heimdal and Windows write it.

use super::key::{Key, usage};
use super::messages::Sealed;
use crate::sasl::Failure;
use crate::wire::jute::{Decoded, Reader};

const VERSION: [u8; 2] = [5, 2];

#[derive(Clone, Default)]
pub struct Keytab {
    principal: String,
    /// The newest last.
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
        entries.sort_by_key(|entry| entry.version);
        let keys = Vec::from_iter(entries.into_iter().filter_map(|entry| entry.key));
        if keys.is_empty() {
            return Err(format!(
                "it has no AES key for {principal:?}; `klist -ke` lists what it has"
            ));
        }
        let principal = principal.into();
        Ok(Keytab { principal, keys })
    }

    pub fn principal(&self) -> &str {
        &self.principal
    }

    pub(super) fn newest_first(&self) -> impl Iterator<Item = &Key> {
        self.keys.iter().rev()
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
        let mut keys = self.newest_first().filter(|key| key.kind() == kind);
        let opened = keys.find_map(|key| key.decrypt(usage::TICKET, ticket.cipher));
        opened.ok_or_else(|| {
            Failure(format!(
                "no key in the keytab opens its ticket, of encryption type {kind}; \
                 the keytab needs the KDC's current key, of an AES type"
            ))
        })
    }
}

struct Entry {
    principal: String,
    version: u32,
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
    let [_name_type_and_time @ .., short_version] = input.array::<9>()?;
    let kind = short(&mut input)?;
    let key = Key::new(kind.into(), counted(&mut input)?);
    let long_version = input.u32().ok().filter(|&version| version != 0);
    Ok(Entry {
        principal,
        version: long_version.unwrap_or(short_version.into()),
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
