//! ClickHouse's variants of the client stream: xids of 64 bits, compression, and a tracing context
//! after each request. They are translated here, so the processor sees only ZooKeeper's frames.

use std::collections::VecDeque;

use super::blocks;
use crate::wire::codes::op;
use crate::wire::jute::{DecodeError, Decoded, Reader, Writer};

/// What a handshake announces in every variant, though the variant's own bytes come on top.
const HANDSHAKE_BYTES: usize = 45;
const WITH_COMPRESSION: i32 = 10;
const WITH_LONG_XIDS: i32 = 11;
const WITH_TRACING: i32 = 12;
const TRACE_LINES: usize = 4;
const TRACE_BYTES_MAX: usize = 4096;
/// A frame's length, and its xid or its version.
const HEAD_BYTES: usize = 8;

pub struct Variant {
    version: i32,
    /// Until the handshake has come whole.
    form: Option<Form>,
    /// Received, and not yet a whole block or a whole request.
    compressed: Vec<u8>,
    plain: Vec<u8>,
    /// Of the requests that await replies. The processor sees the low 31 bits of each.
    xids: VecDeque<i64>,
    replies: Replies,
}

#[derive(Clone, Copy, Default)]
struct Form {
    has_long_xids: bool,
    is_compressed: bool,
    is_traced: bool,
}

/// Where in a frame the bytes to send have got to.
#[derive(Default)]
struct Replies {
    head: Vec<u8>,
    body_left: usize,
    has_answered_handshake: bool,
}

impl Variant {
    /// `start` is the first bytes of a connection.
    pub fn of(start: &[u8]) -> Option<Variant> {
        let mut input = Reader::new(start);
        let (length, version) = (input.u32().ok()?, input.int().ok()?);
        let is_one = length as usize == HANDSHAKE_BYTES
            && (WITH_COMPRESSION..=WITH_TRACING).contains(&version);
        is_one.then(|| Variant {
            version,
            form: None,
            compressed: Vec::new(),
            plain: Vec::new(),
            xids: VecDeque::new(),
            replies: Replies::default(),
        })
    }

    /// The memory that unfinished requests take.
    pub fn held(&self) -> usize {
        self.compressed.capacity() + self.plain.capacity()
    }

    /// Adds to `frames` the requests that `fresh` completes. An error is for the log.
    pub fn decode(
        &mut self,
        fresh: &[u8],
        frame_bytes_max: usize,
        frames: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        let Some(form) = self.form else {
            self.plain.extend_from_slice(fresh);
            let Ok((form, rest)) = self.handshake(frames) else {
                return Ok(());
            };
            (self.form, self.plain) = (Some(form), Vec::new());
            return self.decode(&rest, frame_bytes_max, frames);
        };
        match form.is_compressed {
            true => {
                self.compressed.extend_from_slice(fresh);
                let bytes_max = HEAD_BYTES + frame_bytes_max + TRACE_BYTES_MAX;
                let used = blocks::decompress(&self.compressed, bytes_max, &mut self.plain)?;
                consume(&mut self.compressed, used);
            }
            false => self.plain.extend_from_slice(fresh),
        }
        let mut rest = &self.plain[..];
        loop {
            let mut input = Reader::new(rest);
            match request(&mut input, form, frame_bytes_max) {
                Ok(frame) if form.has_long_xids => narrow(frame, &mut self.xids, frames)?,
                Ok(frame) => _ = frames.bytes(frame),
                Err(DecodeError::Invalid(why)) => return Err(why),
                Err(_) => break,
            }
            rest = input.rest();
        }
        let used = self.plain.len() - rest.len();
        consume(&mut self.plain, used);
        Ok(())
    }

    /// Adds it in ZooKeeper's form, and returns the bytes after it too.
    fn handshake(&self, frames: &mut Vec<u8>) -> Decoded<(Form, Vec<u8>)> {
        let mut input = Reader::new(&self.plain[HEAD_BYTES..]);
        let form = Form {
            has_long_xids: self.version == WITH_LONG_XIDS
                || (self.version == WITH_TRACING && input.bool()?),
            is_compressed: self.version == WITH_COMPRESSION || input.bool()?,
            is_traced: self.version == WITH_TRACING,
        };
        let fields = input.take(HANDSHAKE_BYTES - size_of::<i32>())?;
        frames.sized(|out| _ = out.int(0).raw(fields));
        Ok((form, input.rest().into()))
    }

    /// `bytes` goes on from the last call's, and may end anywhere in a frame.
    pub fn encode(&mut self, mut bytes: &[u8]) -> Vec<u8> {
        let (form, replies) = (self.form.unwrap_or_default(), &mut self.replies);
        let (mut handshake, mut frames) = (Vec::new(), Vec::with_capacity(bytes.len()));
        while !bytes.is_empty() {
            let is_handshake = !replies.has_answered_handshake;
            let out = if is_handshake {
                &mut handshake
            } else {
                &mut frames
            };
            let mut take = |len: usize| {
                bytes
                    .split_off(..len.min(bytes.len()))
                    .expect("it is so long")
            };
            if replies.body_left > 0 {
                let body = take(replies.body_left);
                out.raw(body);
                replies.body_left -= body.len();
                replies.has_answered_handshake |= replies.body_left == 0;
                continue;
            }
            replies.head.extend(take(HEAD_BYTES - replies.head.len()));
            let mut head = Reader::new(&replies.head);
            let (Ok(length), Ok(xid)) = (head.u32(), head.int()) else {
                break;
            };
            match (is_handshake, form.has_long_xids) {
                (true, _) => out.u32(length).int(self.version),
                (false, true) => out
                    .u32(length.saturating_add(4))
                    .long(widen(xid, &mut self.xids)),
                (false, false) => out.raw(&replies.head),
            };
            replies.body_left = (length as usize).saturating_sub(size_of::<i32>());
            replies.head.clear();
        }
        match form.is_compressed {
            true => blocks::compress(&frames, &mut handshake),
            false if handshake.is_empty() => return frames,
            false => handshake.extend(frames),
        }
        handshake
    }
}

/// Without its length and its tracing context, of which the server has no use.
fn request<'a>(input: &mut Reader<'a>, form: Form, frame_bytes_max: usize) -> Decoded<&'a [u8]> {
    let length = input.u32()? as usize;
    if length > frame_bytes_max {
        return Err(DecodeError::Invalid(
            "a request is longer than jute.maxbuffer allows",
        ));
    }
    let frame = input.take(length)?;
    if form.is_traced && input.bool()? {
        let text = &input.rest()[..input.rest().len().min(TRACE_BYTES_MAX)];
        match memchr::memchr_iter(b'\n', text).nth(TRACE_LINES - 1) {
            Some(end) => _ = input.take(end + 1)?,
            None if text.len() < TRACE_BYTES_MAX => return Err(DecodeError::Truncated),
            None => {
                return Err(DecodeError::Invalid(
                    "a tracing context is longer than 4 KiB",
                ));
            }
        }
    }
    Ok(frame)
}

fn narrow(
    frame: &[u8],
    xids: &mut VecDeque<i64>,
    frames: &mut Vec<u8>,
) -> Result<(), &'static str> {
    let mut input = Reader::new(frame);
    let (Ok(long), Ok(code)) = (input.long(), input.int()) else {
        return Err("a frame holds no request");
    };
    let xid = i32::try_from(long).unwrap_or(low_bits(long));
    // The replies to these two have xids of their own.
    if xid >= 0 && code != op::PING && code != op::WORD {
        xids.push_back(long);
    }
    frames.sized(|out| _ = out.int(xid).int(code).raw(input.rest()));
    Ok(())
}

fn widen(xid: i32, xids: &mut VecDeque<i64>) -> i64 {
    let long = xids.pop_front_if(|long| low_bits(*long) == xid);
    long.unwrap_or(xid.into())
}

fn low_bits(xid: i64) -> i32 {
    xid as i32 & i32::MAX
}

/// It gives back the memory of a long request once that has come whole.
fn consume(buffer: &mut Vec<u8>, used: usize) {
    if used > 0 {
        *buffer = buffer[used..].into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG_XID: i64 = 5 << 32 | 7;

    fn hello(version: i32, extra: &[u8]) -> Vec<u8> {
        Vec::new()
            .int(45)
            .int(version)
            .raw(extra)
            .raw(&[9; 41])
            .clone()
    }

    fn decode(stream: &[u8], piece_bytes: usize) -> (Variant, Result<Vec<u8>, &'static str>) {
        let (mut variant, mut frames) = (Variant::of(stream).unwrap(), Vec::new());
        let (start, rest) = stream.split_at(HEAD_BYTES);
        let mut pieces = [start].into_iter().chain(rest.chunks(piece_bytes));
        let result = pieces.try_for_each(|piece| variant.decode(piece, 2000, &mut frames));
        (variant, result.map(|()| frames))
    }

    #[test]
    fn every_variant_survives_any_split_both_ways() {
        for (version, extra, has_long_xids, is_compressed) in [
            (10, &[][..], false, true),
            (11, &[0], true, false),
            (11, &[1], true, true),
            (12, &[0, 0], false, false),
            (12, &[1, 1], true, true),
        ] {
            let frame = |xid: i64, is_long: bool, body: &[u8]| {
                let xid = &xid.to_be_bytes()[if is_long { 0 } else { 4 }..];
                Vec::new().bytes(&[xid, body].concat()).clone()
            };
            let (read, ping) = (b"\0\0\0\x04path", b"\0\0\0\x0b");
            let traces: [&[u8]; 2] = if version == 12 {
                [b"\x01a\nb\n\nd\n", b"\0"]
            } else {
                [b"", b""]
            };
            let requests = [
                &frame(LONG_XID, has_long_xids, read),
                traces[0],
                &frame(-2, has_long_xids, ping),
                traces[1],
            ];
            let mut stream = hello(version, extra);
            match is_compressed {
                true => blocks::compress(&requests.concat(), &mut stream),
                false => stream.extend(requests.concat()),
            }
            let answers = |is_long| {
                [-1, LONG_XID, -2]
                    .map(|xid| frame(xid, is_long, b"reply"))
                    .concat()
            };
            let replies = [frame(0, false, b"welcome"), answers(false)].concat();
            for size in 1..stream.len() {
                let (mut variant, frames) = decode(&stream, size);
                assert_eq!(
                    frames,
                    Ok([hello(0, &[]), frame(7, false, read), frame(-2, false, ping)].concat())
                );
                let sent = Vec::from_iter(replies.chunks(size).flat_map(|it| variant.encode(it)));
                let rest = sent
                    .strip_prefix(&frame(version.into(), false, b"welcome")[..])
                    .unwrap();
                let mut plain = Vec::from(if is_compressed { &[] } else { rest });
                if is_compressed {
                    assert_eq!(blocks::decompress(rest, 100, &mut plain), Ok(rest.len()));
                }
                assert_eq!(plain, answers(has_long_xids));
                assert!(variant.xids.is_empty() && variant.held() == 0);
            }
        }
    }

    #[test]
    fn what_is_too_long_or_damaged_is_refused() {
        let why = |stream: &[u8]| decode(stream, 100).1.unwrap_err();
        let block = |plain: &[u8]| {
            let mut stream = hello(10, &[]);
            blocks::compress(plain, &mut stream);
            stream
        };
        // Its header is enough.
        assert!(why(&block(&[0; 1 << 20])[..80]).contains("holds more than"));
        assert!(why(&block(b"\0\0\x10\0")).contains("request is longer"));
        let mut damaged = block(b"\0\0\0\x01a");
        *damaged.last_mut().unwrap() ^= 1;
        assert!(why(&damaged).contains("damaged"));
        let endless = [&hello(12, &[0, 0])[..], b"\0\0\0\0\x01", &[b'x'; 5000]].concat();
        assert!(why(&endless).contains("tracing context"));
    }
}
