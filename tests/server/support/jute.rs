//! Jute's primitives. The reader panics on anything malformed: that is a failed test.

use std::fmt;

/// A string or buffer as the wire has it: any bytes, or null.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blob(pub Option<Vec<u8>>);

impl Blob {
    pub const NULL: Blob = Blob(None);

    /// Null reads as empty.
    pub fn bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }
}

impl<T: AsRef<[u8]>> From<T> for Blob {
    fn from(bytes: T) -> Blob {
        Blob(Some(bytes.as_ref().to_vec()))
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 100;
        match &self.0 {
            None => write!(f, "null"),
            Some(bytes) if bytes.len() <= SHOWN => write!(f, "\"{}\"", bytes.escape_ascii()),
            Some(bytes) => write!(
                f,
                "\"{}\"... ({} bytes)",
                bytes[..SHOWN].escape_ascii(),
                bytes.len()
            ),
        }
    }
}

#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn int(&mut self, value: i32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn long(&mut self, value: i64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn bool(&mut self, value: bool) -> &mut Self {
        self.raw(&[value.into()])
    }

    pub fn blob(&mut self, blob: &Blob) -> &mut Self {
        match &blob.0 {
            None => self.int(-1),
            Some(bytes) => self.int(bytes.len() as i32).raw(bytes),
        }
    }

    pub fn list<T>(&mut self, items: Option<&[T]>, write: impl Fn(&mut Self, &T)) -> &mut Self {
        self.int(items.map_or(-1, |items| items.len() as i32));
        for item in items.unwrap_or_default() {
            write(self, item);
        }
        self
    }

    /// Puts a length before whatever `write` appends.
    pub fn frame(&mut self, write: impl FnOnce(&mut Self)) -> &mut Self {
        let start = self.int(0).0.len();
        write(self);
        let length = (self.0.len() - start) as i32;
        self.0[start - 4..start].copy_from_slice(&length.to_be_bytes());
        self
    }
}

pub struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    fn take(&mut self, count: usize) -> &[u8] {
        self.0
            .split_off(..count)
            .expect("the server's frame ends inside a field")
    }

    pub fn int(&mut self) -> i32 {
        i32::from_be_bytes(self.take(4).try_into().unwrap())
    }

    pub fn long(&mut self) -> i64 {
        i64::from_be_bytes(self.take(8).try_into().unwrap())
    }

    pub fn bool(&mut self) -> bool {
        let byte = self.take(1)[0];
        assert!(byte <= 1, "the server sent {byte} as a bool");
        byte == 1
    }

    pub fn blob(&mut self) -> Blob {
        match self.int() {
            -1 => Blob::NULL,
            length => self.take(length as usize).into(),
        }
    }

    pub fn string(&mut self) -> String {
        let bytes = self.blob().0.expect("the server sent a null string");
        String::from_utf8(bytes).expect("the server sent a string that is not UTF-8")
    }

    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let count = self.int();
        assert!(count >= 0, "the server sent a list of {count} items");
        (0..count).map(|_| read(self)).collect()
    }

    pub fn finish(self) {
        assert!(
            self.0.is_empty(),
            "the server's frame has {} bytes to spare",
            self.0.len()
        );
    }
}
