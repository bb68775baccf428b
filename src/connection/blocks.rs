//! ClickHouse's compressed blocks: a checksum of the rest, a method, two sizes, and LZ4.

use crate::wire::jute::Writer;

const CHECKSUM_BYTES: usize = 16;
/// The method, the size of the block without its checksum, and the plain size.
const HEADER_BYTES: usize = 9;
const LZ4: u8 = 0x82;
const PLAIN_BYTES_SENT_MAX: usize = 1 << 20;
/// LZ4 cannot do better.
const RATIO_MAX: usize = 255;

pub fn compress(plain: &[u8], out: &mut Vec<u8>) {
    for piece in plain.chunks(PLAIN_BYTES_SENT_MAX) {
        let (compressed, mut block) = (lz4_flex::block::compress(piece), vec![LZ4]);
        for size in [HEADER_BYTES + compressed.len(), piece.len()] {
            block.raw(&(size as u32).to_le_bytes());
        }
        block.extend(compressed);
        out.raw(&checksum(&block)).raw(&block);
    }
}

/// Adds to `out` what the whole blocks at the start of `bytes` hold, and returns their length.
pub fn decompress(
    bytes: &[u8],
    plain_bytes_max: usize,
    out: &mut Vec<u8>,
) -> Result<usize, &'static str> {
    let mut used = 0;
    while let Some((sum, rest)) = bytes[used..].split_first_chunk::<CHECKSUM_BYTES>()
        && let Some(header) = rest.first_chunk::<HEADER_BYTES>()
    {
        let size_at =
            |at: usize| u32::from_le_bytes(std::array::from_fn(|it| header[at + it])) as usize;
        let (size, plain_size) = (size_at(1), size_at(5));
        if plain_size > plain_bytes_max {
            return Err("a compressed block holds more than jute.maxbuffer allows");
        }
        let size_max = HEADER_BYTES + lz4_flex::block::get_maximum_output_size(plain_size);
        if header[0] != LZ4 || !(HEADER_BYTES + plain_size / RATIO_MAX..=size_max).contains(&size) {
            return Err("a compressed block is not LZ4");
        }
        let Some(block) = rest.get(..size) else { break };
        let start = out.len();
        out.resize(start + plain_size, 0);
        // A fuzzer could never get past the checksum.
        let is_whole = (cfg!(fuzzing) || checksum(block) == *sum)
            && lz4_flex::block::decompress_into(&block[HEADER_BYTES..], &mut out[start..])
                .is_ok_and(|len| len == plain_size);
        if !is_whole {
            return Err("a compressed block is damaged");
        }
        used += CHECKSUM_BYTES + size;
    }
    Ok(used)
}

fn checksum(block: &[u8]) -> [u8; CHECKSUM_BYTES] {
    cityhash_rs::cityhash_102_128(block)
        .rotate_right(64)
        .to_le_bytes()
}
