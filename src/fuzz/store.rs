//! Our own files, through a check, a start, and a learner's catch-up. Offsets are those of
//! `docs/formats.md`.

use std::ops::ControlFlow;
use std::path::Path;

use rand::SeedableRng;

use super::disk::{FILE, Memory, RAW};
use super::pieces::Pieces;
use super::server::START;
use crate::config::{Config, Files};
use crate::id::{ConnId, Epoch, Zxid};
use crate::interop::{Dirs, import};
use crate::state::State;
use crate::store::maintenance::{Job, Maintenance, Request, SegmentSizes};
use crate::store::offline::{Builder, audit, single};
use crate::store::recovery::{Recovered, recover};
use crate::store::snapshot::Decoder;
use crate::store::{Disk, Layout, Origin, StoreError};
use crate::txn::Txn;
use crate::wire::jute::{Reader, Writer};

/// A manifest without its checksum.
const MANIFEST: u8 = b'M';
/// A segment's header without its checksum.
const SEGMENT: u8 = b'L';
const BATCH: u8 = b'B';
/// A batch whose length is left as it is.
const BATCH_OF_ANY_LENGTH: u8 = b'C';
/// The zeros that fill a segment.
const ZEROS: u8 = b'Z';
/// A snapshot's header up to its zxid, then its records.
const SNAPSHOT: u8 = b'S';

const BLOCK_BYTES: usize = 4096;
const SEGMENT_BYTES: usize = 4 * BLOCK_BYTES;
const BATCH_HEADER_BYTES: usize = 76;

pub fn run(input: &[u8]) -> bool {
    let (disk, layout, mut chain) = (Memory::default(), layout(), [0; 4]);
    disk.lay_out(&layout.log_dir, input, |tag, body, file| {
        append(tag, body, file, &mut chain);
    });
    let theirs = Dirs::new(Path::new("/zk"), Path::new("/zk"));
    disk.put(theirs.log_dir.join("log.1"), *b"ZKLG");
    _ = import::pending(&disk, &theirs, &layout);
    _ = single::segment_txns(&disk, &layout.log_dir.join("log.1"), |_, _| {
        Ok::<_, StoreError>(ControlFlow::Continue(()))
    });
    _ = audit::audit(&disk, &layout);
    let Ok(recovered) = recover(&disk, &layout, None) else {
        return false;
    };
    super::check_serves(&recovered.state, recovered.hard_state.clone());
    let has_txns = recovered.summary.txns > 0;
    feed_learner(&disk, recovered);
    has_txns
}

fn layout() -> Layout {
    Layout::new(Path::new("/data"), Path::new("/data"))
}

/// This reads segments that a start passes over.
fn feed_learner(disk: &Memory, recovered: Recovered) {
    let (config, rng) = (Config::new("/data".into()), SeedableRng::seed_from_u64(0));
    let (link, size) = (ConnId(1), SEGMENT_BYTES as u64);
    let sizes = SegmentSizes {
        least: size,
        most: size,
    };
    if let Ok(mut maintenance) = Maintenance::new(
        disk,
        layout(),
        recovered.inventory,
        &config,
        (sizes, 25),
        rng,
    ) {
        maintenance.request(Request::Feed {
            link,
            after: Zxid(1),
            state: recovered.state.freeze(),
            log_bytes_max: SEGMENT_BYTES,
        });
        _ = maintenance.run(Job::Feed(link), disk, START);
        (0..4).for_each(|_| _ = maintenance.run(Job::Pack, disk, START));
    }
}

/// `chain` is the header checksum of the last batch.
fn append(tag: u8, body: &[u8], file: &mut Vec<u8>, chain: &mut [u8; 4]) {
    let crc = |parts: &[&[u8]]| crc32fast::hash(&parts.concat()).to_be_bytes();
    let mut piece = body.to_vec();
    match (tag, body.len()) {
        (MANIFEST, _) => piece.extend(crc(&[body])),
        (SEGMENT, 64..) => {
            piece[60..64].copy_from_slice(chain);
            piece.extend(crc(&[&piece]));
        }
        (BATCH | BATCH_OF_ANY_LENGTH, BATCH_HEADER_BYTES..) => {
            let txns = &body[BATCH_HEADER_BYTES..];
            if tag == BATCH {
                piece[28..32].copy_from_slice(&(txns.len() as u32).to_be_bytes());
            }
            piece[32..36].copy_from_slice(&crc(&[&body[4..28], txns]));
            piece[36..40].copy_from_slice(chain);
            *chain = crc(&[&piece[..72]]);
            piece[72..76].copy_from_slice(chain);
            file.resize(file.len().next_multiple_of(BLOCK_BYTES), 0);
        }
        (ZEROS, _) => piece = vec![0; SEGMENT_BYTES.saturating_sub(file.len())],
        (SNAPSHOT, 24..) => {
            let records = piece.split_off(24);
            piece.u64(digest(&records).unwrap_or(0));
            piece.extend(crc(&[&piece]));
            for block in [&records[..], &[]] {
                let place = [piece.len(), block.len()].map(|it| (it as u64).to_be_bytes());
                let sum = crc(&[&body[16..24], place.as_flattened(), block]);
                piece.count(block.len()).raw(&sum).raw(block);
            }
        }
        _ => {}
    }
    file.extend(piece);
}

fn digest(records: &[u8]) -> Option<u64> {
    let mut decoder = Decoder::default();
    decoder.feed(records).ok()?;
    Some(decoder.finish(Zxid::ZERO).ok()?.tree.digest())
}

pub fn seeds() -> Vec<Vec<u8>> {
    macro_rules! fixture {
        ($($name:literal),*) => {[$(
            ($name, &include_bytes!(concat!("../../tests/fixtures/format-1/", $name))[..])
        ),*]};
    }
    let fixture = fixture!(
        "manifest.1",
        "snapshot.2",
        "log.1",
        "log.2",
        "log.5",
        "log.6"
    );
    let mut seed = Pieces::default();
    for (name, bytes) in fixture {
        add_file(&mut seed, name, bytes);
    }
    let mut seeds = vec![seed.bytes()];
    seeds.push(seed.add(FILE, fixture[1].0).add(RAW, fixture[1].1).bytes());
    let histories = super::clients::histories();
    let built = histories.iter().map(|history| build(history));
    seeds.extend(built.map(|seed| seed.expect("memory does not fail")));
    seeds
}

/// A store with half of `history` in its snapshot, and the rest in its log.
fn build(history: &[Vec<u8>]) -> Result<Vec<u8>, StoreError> {
    let (disk, layout, mut state) = (Memory::default(), layout(), State::default());
    let (origin, rng) = (
        Origin::Import(Default::default()),
        SeedableRng::seed_from_u64(0),
    );
    let mut builder = Builder::begin(&disk, &layout, origin, rng)?;
    let (before, after) = history.split_at(history.len() / 2);
    for txn in before {
        _ = state.apply(&Txn::decode(txn).expect("logged"), &mut ());
    }
    builder.start_from(state.freeze(), 0)?;
    for (zxid, txn) in (state.zxid.0 + 1..).zip(after) {
        builder.append(Zxid(zxid), txn)?;
    }
    builder.finish(Epoch(0), Epoch(0))?;
    let mut seed = Pieces::default();
    for name in disk.list(&layout.log_dir)? {
        let bytes = Files::read(&disk, &layout.log_dir.join(&name)).expect("it is listed");
        // A second copy would stand in for each mutation of the first.
        if name != "manifest.2" {
            add_file(&mut seed, &name, &bytes);
        }
    }
    Ok(seed.bytes())
}

fn add_file(seed: &mut Pieces, name: &str, bytes: &[u8]) {
    seed.add(FILE, name);
    match &bytes[..4] {
        b"RKMF" => seed.add(MANIFEST, &bytes[..bytes.len() - 4]),
        b"RKSN" => seed.add(
            SNAPSHOT,
            [&bytes[..24], &bytes[44..bytes.len() - 8]].concat(),
        ),
        b"RKLG" => {
            seed.add(SEGMENT, &bytes[..88]);
            let starts = (0..bytes.len()).step_by(BLOCK_BYTES);
            for batch in starts.map(|at| &bytes[at..]) {
                if let (b"RKBT", Ok(len)) = (&batch[..4], Reader::new(&batch[28..]).count()) {
                    seed.add(BATCH, &batch[..BATCH_HEADER_BYTES + len]);
                }
            }
            seed.add(ZEROS, [])
        }
        _ => seed.add(ZEROS, []),
    };
}
