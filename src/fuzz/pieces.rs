//! An input is a list of pieces, each a tag and a body. A mark parts them, so any bytes are a list.

const MARK: &[u8] = b"\xf5\xf6\xf7\xf8";

pub fn split(input: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let mut start = 0;
    let ends = memchr::memmem::find_iter(input, MARK).chain([input.len()]);
    ends.filter_map(move |end| {
        let piece = &input[std::mem::replace(&mut start, end + MARK.len())..end];
        piece.split_first().map(|(&tag, body)| (tag, body))
    })
}

/// An input that is being made or changed.
#[derive(Default)]
pub struct Pieces(pub Vec<(u8, Vec<u8>)>);

impl Pieces {
    #[cfg(feature = "unstable-internals")]
    pub fn of(input: &[u8]) -> Pieces {
        Pieces(split(input).map(|(tag, body)| (tag, body.into())).collect())
    }

    pub fn add(&mut self, tag: u8, body: impl AsRef<[u8]>) -> &mut Pieces {
        self.0.push((tag, body.as_ref().into()));
        self
    }

    /// Adds what `write` appends.
    pub fn write(&mut self, tag: u8, write: impl FnOnce(&mut Vec<u8>)) -> &mut Pieces {
        let mut body = Vec::new();
        write(&mut body);
        self.add(tag, body)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (tag, body) in &self.0 {
            out.push(*tag);
            out.extend(body);
            out.extend(MARK);
        }
        out
    }
}
