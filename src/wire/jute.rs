//! Jute, ZooKeeper's record encoding: big-endian integers and length-prefixed bytes.

/// Why bytes are not the record that was expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the record ends early")]
    Truncated,
    #[error("the record has a bad {0}")]
    Invalid(&'static str),
}

pub type Decoded<T> = Result<T, DecodeError>;

/// A cursor whose results borrow from the input, so an announced length allocates nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Reader(bytes)
    }

    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Decoded<&'a [u8]> {
        self.0.split_off(..len).ok_or(DecodeError::Truncated)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub fn int(&mut self) -> Decoded<i32> {
        self.array().map(i32::from_be_bytes)
    }

    #[inline]
    pub fn long(&mut self) -> Decoded<i64> {
        self.array().map(i64::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Decoded<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Decoded<u64> {
        self.array().map(u64::from_be_bytes)
    }

    #[inline]
    pub fn bool(&mut self) -> Decoded<bool> {
        self.array().map(|[byte]| byte != 0)
    }

    /// A buffer or a string. Null and empty are different values.
    #[inline]
    pub fn nullable(&mut self) -> Decoded<Option<&'a [u8]>> {
        match self.int()? {
            -1 => Ok(None),
            ..-1 => Err(DecodeError::Invalid("length")),
            len => self.take(len as usize).map(Some),
        }
    }

    /// A buffer or a string that must be there.
    #[inline]
    pub fn bytes(&mut self) -> Decoded<&'a [u8]> {
        self.nullable()?.ok_or(DecodeError::Invalid("null"))
    }

    /// A buffer from a stream, where a length over `max` must not be waited for. Null is empty.
    #[inline]
    pub fn at_most(&mut self, max: usize) -> Decoded<&'a [u8]> {
        match { *self }.int()? {
            len if len > 0 && len as usize > max => Err(DecodeError::Invalid("length")),
            _ => self.nullable().map(Option::unwrap_or_default),
        }
    }

    /// The length of a list. A null list has no items.
    #[inline]
    pub fn count(&mut self) -> Decoded<usize> {
        self.int().map(|count| count.max(0) as usize)
    }

    /// Checks a list with `item` and returns the bytes that it spans, count included.
    pub fn list<T>(&mut self, item: impl Fn(&mut Self) -> Decoded<T>) -> Decoded<&'a [u8]> {
        let start = self.0;
        for _ in 0..self.count()? {
            item(self)?;
        }
        Ok(&start[..start.len() - self.0.len()])
    }

    /// The items of a list that [`Reader::list`] has accepted.
    pub fn items<T>(mut self, item: impl Fn(&mut Self) -> Decoded<T>) -> impl Iterator<Item = T> {
        let count = self.count().unwrap_or(0);
        (0..count).map_while(move |_| item(&mut self).ok())
    }
}

/// Appends jute values. Each method returns the buffer, so a record reads as one chain.
pub trait Writer {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self;

    /// Writes what `body` appends, preceded by its length.
    fn sized<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T;

    #[inline]
    fn int(&mut self, value: i32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    #[inline]
    fn long(&mut self, value: i64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    #[inline]
    fn u32(&mut self, value: u32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    #[inline]
    fn u64(&mut self, value: u64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    #[inline]
    fn bool(&mut self, value: bool) -> &mut Self {
        self.raw(&[value.into()])
    }

    #[inline]
    fn count(&mut self, count: usize) -> &mut Self {
        self.int(count as i32)
    }

    #[inline]
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.count(bytes.len()).raw(bytes)
    }

    #[inline]
    fn nullable(&mut self, bytes: Option<&[u8]>) -> &mut Self {
        match bytes {
            Some(bytes) => self.bytes(bytes),
            None => self.int(-1),
        }
    }
}

impl Writer for Vec<u8> {
    #[inline]
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }

    #[inline]
    fn sized<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.int(0).len();
        let result = body(self);
        let len = (self.len() - start) as i32;
        self[start - 4..start].copy_from_slice(&len.to_be_bytes());
        result
    }
}
