//! A connection as its network shard sees it: bytes in become whole frames, replies queue to go
//! out, and credit from the processor decides whether the socket is read.

pub mod blocks;
mod variant;

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

use self::variant::Variant;
use crate::limits::BACKLOG_BYTES_MAX;
use crate::transport::Inbound;

/// The processor hears of an unfinished frame's size in steps of this.
const PARTIAL_STEP_BYTES: usize = 1024;

#[derive(Default)]
pub struct Connection {
    /// The start of a frame. It grows with the bytes that arrive, not with the length announced.
    partial: Vec<u8>,
    /// What the processor has been told of its size.
    partial_reported: usize,
    seen_frame: bool,
    reading_ended: bool,
    /// Bytes of frames that the processor still holds.
    backlog: usize,
    /// Each with the number of the processor's bytes that it stands for, if it is translated.
    unsent: VecDeque<(Bytes, usize)>,
    variant: Option<Box<Variant>>,
}

impl Connection {
    pub fn wants_read(&self) -> bool {
        !self.reading_ended && self.backlog <= BACKLOG_BYTES_MAX
    }

    pub fn wants_write(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Whether what the processor sends must go through [`Connection::queue`].
    #[inline]
    pub fn translates(&self) -> bool {
        self.variant.is_some()
    }

    pub fn received(
        &mut self,
        fresh: &[u8],
        frame_bytes_max: usize,
        mut emit: impl FnMut(Inbound),
    ) {
        let mut joined = std::mem::take(&mut self.partial);
        if !joined.is_empty() {
            joined.extend_from_slice(fresh);
        }
        let bytes = if joined.is_empty() { fresh } else { &joined };
        if !self.seen_frame && !self.translates() {
            self.variant = Variant::of(bytes).map(Box::new);
        }
        if self.translates() {
            return self.translate(bytes, frame_bytes_max, emit);
        }
        let (whole, bad_length) = whole_frames(bytes, frame_bytes_max);
        if whole > 0 {
            self.pass_on(Bytes::copy_from_slice(&bytes[..whole]), &mut emit);
        }
        if let (Some(mask), false) = (bytes.strip_prefix(b"stmk"), self.seen_frame) {
            match mask.first_chunk() {
                Some(&mask) => {
                    self.reading_ended = true;
                    emit(Inbound::TraceMask(i64::from_be_bytes(mask)));
                }
                None => {
                    self.partial = bytes.to_vec();
                    // If the word is not allowed, its refusal does not wait for the mask.
                    emit(Inbound::Word(*b"stmk"));
                }
            }
        } else if let Some(length) = bad_length {
            self.reading_ended = true;
            let is_word = !self.seen_frame && length.iter().all(u8::is_ascii_lowercase);
            emit(if is_word {
                Inbound::Word(length)
            } else {
                Inbound::BadLength(i32::from_be_bytes(length))
            });
        } else if whole == 0 && !joined.is_empty() {
            self.partial = joined;
        } else {
            self.partial = bytes[whole..].to_vec();
        }
        self.report_held(self.partial.capacity(), emit);
    }

    fn translate(&mut self, fresh: &[u8], frame_bytes_max: usize, mut emit: impl FnMut(Inbound)) {
        let (variant, mut frames) = (
            self.variant.as_mut().expect("the caller has seen it"),
            Vec::new(),
        );
        let (result, held) = (
            variant.decode(fresh, frame_bytes_max, &mut frames),
            variant.held(),
        );
        if !frames.is_empty() {
            self.pass_on(frames.into(), &mut emit);
        }
        if let Err(why) = result {
            self.reading_ended = true;
            emit(Inbound::Garbled(why));
        }
        self.report_held(held, emit);
    }

    #[inline]
    fn pass_on(&mut self, frames: Bytes, emit: &mut impl FnMut(Inbound)) {
        if std::mem::take(&mut self.partial_reported) > 0 {
            emit(Inbound::Unfinished(0));
        }
        self.seen_frame = true;
        self.backlog += frames.len();
        emit(Inbound::Frames(frames));
    }

    #[inline]
    fn report_held(&mut self, bytes: usize, mut emit: impl FnMut(Inbound)) {
        let held = bytes / PARTIAL_STEP_BYTES * PARTIAL_STEP_BYTES;
        if std::mem::replace(&mut self.partial_reported, held) != held {
            emit(Inbound::Unfinished(held));
        }
    }

    pub fn received_unframed(&mut self, fresh: &[u8]) -> Bytes {
        self.backlog += fresh.len();
        Bytes::copy_from_slice(fresh)
    }

    pub fn queue(&mut self, bytes: Bytes, credit: usize) {
        self.backlog -= credit;
        match &mut self.variant {
            _ if bytes.is_empty() => {}
            Some(variant) => self
                .unsent
                .push_back((variant.encode(&bytes).into(), bytes.len())),
            None => self.unsent.push_back((bytes, 0)),
        }
    }

    /// Fills `slices` with what to write next, and returns the part of it that is used.
    pub fn unsent<'a, 's>(&'a self, slices: &'s mut [IoSlice<'a>]) -> &'s [IoSlice<'a>] {
        let used = slices.len().min(self.unsent.len());
        slices
            .iter_mut()
            .zip(&self.unsent)
            .for_each(|(slice, (bytes, _))| *slice = IoSlice::new(bytes));
        &slices[..used]
    }

    /// The socket has taken `len` bytes. Returns how many of the processor's that makes.
    pub fn sent(&mut self, mut len: usize) -> usize {
        let mut sent = if self.translates() { 0 } else { len };
        while let Some((bytes, stands_for)) = self.unsent.pop_front_if(|it| it.0.len() <= len) {
            (len, sent) = (len - bytes.len(), sent + stands_for);
        }
        if let Some((bytes, _)) = self.unsent.front_mut() {
            bytes.advance(len);
        }
        sent
    }
}

/// How many bytes at the front are whole frames, and the bad length after them if there is one.
fn whole_frames(bytes: &[u8], frame_bytes_max: usize) -> (usize, Option<[u8; 4]>) {
    let mut whole = 0;
    while let Some((&length, body)) = bytes[whole..].split_first_chunk() {
        match u32::from_be_bytes(length) as usize {
            len if len > frame_bytes_max => return (whole, Some(length)),
            len if len > body.len() => break,
            len => whole += 4 + len,
        }
    }
    (whole, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn feed<'a>(
        connection: &mut Connection,
        pieces: impl IntoIterator<Item = &'a [u8]>,
    ) -> Vec<Inbound> {
        let mut heard = Vec::new();
        pieces
            .into_iter()
            .for_each(|piece| connection.received(piece, 1 << 20, |event| heard.push(event)));
        heard
    }

    #[test]
    fn frames_survive_any_split() {
        let stream = b"\0\0\0\x03abc\0\0\0\0\0\0\0\x05defgh";
        for size in 1..=stream.len() {
            let frames = feed(&mut Connection::default(), stream.chunks(size))
                .into_iter()
                .map(|event| {
                    let Inbound::Frames(frames) = event else {
                        panic!("{event:?}")
                    };
                    assert_eq!(whole_frames(&frames, 9), (frames.len(), None));
                    frames
                });
            assert_eq!(frames.collect::<Vec<_>>().concat(), stream);
        }
    }

    #[test]
    fn an_announced_length_allocates_nothing() {
        let mut connection = Connection::default();
        assert_eq!(feed(&mut connection, [&b"\0\x0f\xff\xff"[..], b"x"]), []);
        assert!(connection.partial.capacity() <= 16);
    }

    #[test]
    fn only_the_first_length_can_be_a_word() {
        assert_eq!(
            feed(&mut Connection::default(), [&b"ru"[..], b"ok\n"]),
            [Inbound::Word(*b"ruok")]
        );
        let heard = feed(&mut Connection::default(), [&b"\0\0\0\0ruok"[..]]);
        assert_eq!(
            heard,
            [
                Inbound::Frames(vec![0; 4].into()),
                Inbound::BadLength(0x7275_6f6b)
            ]
        );
    }

    #[test]
    fn reading_stops_until_credit_comes() {
        let mut connection = Connection::default();
        feed(&mut connection, [&vec![0; BACKLOG_BYTES_MAX + 4][..]]);
        assert!(!connection.wants_read());
        connection.queue(Bytes::new(), 4);
        assert!(connection.wants_read() && !connection.wants_write());
    }
}
