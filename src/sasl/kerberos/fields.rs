//! Reads the records that Kerberos messages are made of.

use ::der::asn1::{AnyRef, GeneralizedTime};
use ::der::{Decode, Tag, TagNumber, Tagged};

use super::key::Key;
use super::messages::Sealed;

/// The content of `[APPLICATION number]`.
pub fn tagged(bytes: &[u8], number: u32) -> Option<&[u8]> {
    let tag = Tag::Application {
        constructed: true,
        number: TagNumber(number),
    };
    let element = AnyRef::from_der(bytes).ok()?;
    (element.tag() == tag).then(|| element.value())
}

/// A SEQUENCE whose members have numbers.
pub struct Fields<'a>(Vec<AnyRef<'a>>);

impl<'a> Fields<'a> {
    pub fn of(bytes: &'a [u8]) -> Option<Self> {
        Vec::from_der(bytes).ok().map(Fields)
    }

    pub fn of_application(bytes: &'a [u8], number: u32) -> Option<Self> {
        Fields::of(tagged(bytes, number)?)
    }

    pub fn raw(&self, number: u32) -> Option<&'a [u8]> {
        let tag = Tag::ContextSpecific {
            constructed: true,
            number: TagNumber(number),
        };
        Some(self.0.iter().find(|field| field.tag() == tag)?.value())
    }

    pub fn content(&self, number: u32) -> Option<&'a [u8]> {
        Some(AnyRef::from_der(self.raw(number)?).ok()?.value())
    }

    /// The members of a SEQUENCE OF records.
    pub fn list(bytes: &'a [u8]) -> Option<Vec<Fields<'a>>> {
        let items = Vec::<Vec<AnyRef<'a>>>::from_der(bytes).ok()?;
        Some(items.into_iter().map(Fields).collect())
    }

    pub fn nested(&self, number: u32) -> Option<Fields<'a>> {
        Fields::of(self.raw(number)?)
    }

    pub fn integer(&self, number: u32) -> Option<i64> {
        i64::from_der(self.raw(number)?).ok()
    }

    /// A BIT STRING's content starts with its count of unused bits.
    pub fn first_flags(&self, number: u32) -> Option<u8> {
        self.content(number)?.get(1).copied()
    }

    pub fn seconds(&self, number: u32) -> Option<i64> {
        let time = GeneralizedTime::from_der(self.raw(number)?).ok()?;
        time.to_unix_duration().as_secs().try_into().ok()
    }

    pub fn key(&self, number: u32) -> Option<Key> {
        let key = self.nested(number)?;
        Key::new(key.integer(0)?, key.content(1)?)
    }

    pub fn sealed(&self, number: u32) -> Option<Sealed<'a>> {
        let sealed = self.nested(number)?;
        Some(Sealed {
            kind: sealed.integer(0)?,
            cipher: sealed.content(2)?,
        })
    }

    /// Separators within a part are escaped, so that no two principals have the same text.
    pub fn principal(&self, realm: u32, name: u32) -> Option<String> {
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
