//! A snapshot file as a stream of plain bytes, however it is compressed.

use std::io::{self, BufReader, Read};
use std::path::Path;

use flate2::bufread::GzDecoder;

use crate::store::Disk;

pub const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
pub const SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";
const READ_BYTES: usize = 1 << 20;
/// snappy-java writes blocks of 32 KiB.
const SNAPPY_BLOCK_BYTES_MAX: usize = 16 << 20;

/// Goes by the content, so that a copy under any name can be read.
pub fn open<'a>(disk: &'a dyn Disk, path: &'a Path, len: u64) -> io::Result<Box<dyn Read + 'a>> {
    let file = Sequential {
        disk,
        path,
        offset: 0,
        len,
    };
    let mut file = BufReader::with_capacity(READ_BYTES, file);
    let start = io::BufRead::fill_buf(&mut file)?;
    Ok(if start.starts_with(GZIP_MAGIC) {
        Box::new(GzDecoder::new(file))
    } else if start.starts_with(SNAPPY_MAGIC) {
        // The magic and two version numbers.
        file.read_exact(&mut [0; 16])?;
        let block = io::Cursor::default();
        Box::new(Snappy { file, block })
    } else {
        Box::new(file)
    })
}

struct Sequential<'a> {
    disk: &'a dyn Disk,
    path: &'a Path,
    offset: u64,
    len: u64,
}

impl Read for Sequential<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = (self.len - self.offset).min(buffer.len() as u64) as usize;
        let bytes = self.disk.read(self.path, self.offset, len);
        buffer[..len].copy_from_slice(&bytes.map_err(io::Error::other)?);
        self.offset += len as u64;
        Ok(len)
    }
}

/// snappy-java's own framing, which is not the standard one: raw blocks, each after its length.
struct Snappy<R> {
    file: R,
    block: io::Cursor<Vec<u8>>,
}

impl<R: io::BufRead> Read for Snappy<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bounded = |len: usize| match len {
            ..=SNAPPY_BLOCK_BYTES_MAX => Ok(len),
            _ => Err(io::Error::other("a snappy block has a bad length")),
        };
        while self.block.position() == self.block.get_ref().len() as u64 {
            if self.file.fill_buf()?.is_empty() {
                return Ok(0);
            }
            let mut len = [0; 4];
            self.file.read_exact(&mut len)?;
            let mut packed = vec![0; bounded(u32::from_be_bytes(len) as usize)?];
            self.file.read_exact(&mut packed)?;
            bounded(snap::raw::decompress_len(&packed)?)?;
            self.block = io::Cursor::new(snap::raw::Decoder::new().decompress_vec(&packed)?);
        }
        self.block.read(buffer)
    }
}
