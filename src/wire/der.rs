//! Wraps bytes that are already DER in a further element.

use der::{Encode, Length};

pub const INTEGER: u8 = 0x02;
pub const BIT_STRING: u8 = 0x03;
pub const OCTET_STRING: u8 = 0x04;
pub const OID: u8 = 0x06;
pub const GENERALIZED_TIME: u8 = 0x18;
pub const GENERAL_STRING: u8 = 0x1b;
pub const SEQUENCE: u8 = 0x30;

pub const fn application(number: u8) -> u8 {
    0x60 | number
}

pub const fn context(number: u8) -> u8 {
    0xa0 | number
}

pub fn element(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let length = Length::try_from(body.len()).and_then(|length| length.to_der());
    let length = length.expect("no file or token comes near DER's limit");
    [&[tag][..], &length, &body].concat()
}
