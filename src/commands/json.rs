//! The AdminServer's envelope.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

use crate::text::defused;

/// `fields` is an object, which may have an `error`.
pub fn reply(command: &str, mut fields: Value) -> Vec<u8> {
    let error = fields
        .as_object_mut()
        .and_then(|it| it.shift_remove("error"));
    fields["command"] = command.into();
    fields["error"] = error.into();
    let mut out = Vec::new();
    let mut serializer = Serializer::with_formatter(&mut out, Jackson::default());
    let written = fields.serialize(&mut serializer);
    written.expect("memory takes any write");
    match defused(&String::from_utf8_lossy(&out)) {
        Cow::Owned(text) => text.into(),
        Cow::Borrowed(_) => out,
    }
}

/// Puts a blank before each colon, since probes search the text for `"error" : null`.
#[derive(Default)]
struct Jackson(PrettyFormatter<'static>);

macro_rules! as_pretty {
    ($($method:ident($($first:ident)?)),*) => {$(
        fn $method<W: ?Sized + Write>(&mut self, out: &mut W $(, $first: bool)?) -> io::Result<()> {
            self.0.$method(out $(, $first)?)
        }
    )*};
}

impl Formatter for Jackson {
    as_pretty!(
        begin_array(),
        begin_array_value(first),
        end_array_value(),
        end_array()
    );
    as_pretty!(
        begin_object(),
        begin_object_key(first),
        end_object_value(),
        end_object()
    );

    fn begin_object_value<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b" : ")
    }
}
