//! ZooKeeper's files, through an import and the start that follows it, and as an upload.

use std::io::Write;
use std::path::Path;

use flate2::write::GzEncoder;
use rand::SeedableRng;
use simd_adler32::adler32;

use super::disk::{FILE, Memory, RAW};
use super::pieces::Pieces;
use crate::config::{Config, Files};
use crate::hard_state::HardState;
use crate::interop::{Dirs, Download, Upload, import};
use crate::state::State;
use crate::store::Layout;
use crate::store::recovery::recover;
use crate::txn::Txn;
use crate::wire::jute::Writer;

/// A txn, which gets its checksum, length and end mark.
const TXN: u8 = b'T';
/// A part of a snapshot, which gets its seal.
const SEALED: u8 = b'S';

const LOG_HEADER: &[u8] = b"ZKLG\0\0\0\x02\0\0\0\0\0\0\0\0";
const SEAL_BYTES: usize = 13;

pub fn run(input: &[u8]) -> bool {
    let (disk, dir) = (Memory::default(), Path::new("/data"));
    let (dirs, layout) = (Dirs::new(dir, dir), Layout::new(dir, dir));
    disk.lay_out(&dirs.log_dir, input, append);
    let Ok(Some(listing)) = import::pending(&disk, &dirs, &layout) else {
        return false;
    };
    for (_, path) in &listing.snapshots {
        upload(&disk.read(path).expect("it is listed"));
    }
    let mut config = Config::new(dir.into());
    // With digests compared, hardly any mutated tree would get as far as the store.
    (config.txn_digests, config.trust_empty_snapshot) = (false, true);
    let rng = SeedableRng::seed_from_u64(0);
    let Ok(last) = import::import(&disk, &dirs, &listing, &layout, &config, rng) else {
        return false;
    };
    let recovered = recover(&disk, &layout, None).expect("what is imported starts");
    assert_eq!(recovered.state.zxid, last);
    super::check_serves(&recovered.state, recovered.hard_state);
    true
}

fn append(tag: u8, body: &[u8], file: &mut Vec<u8>) {
    match tag {
        TXN => file.u64(adler32(&body).into()).bytes(body).raw(b"B"),
        SEALED => {
            let sum = adler32(&file.raw(body).as_slice());
            file.u64(sum.into()).bytes(b"/")
        }
        _ => file.raw(body),
    };
}

fn upload(file: &[u8]) {
    let mut upload = Upload::new(2048);
    if let Ok((state, epoch)) = upload.push(file).and_then(|()| upload.finish()) {
        super::check_serves(&state, HardState::in_epochs(epoch, epoch));
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let file = |name, bytes: &[u8]| Pieces::default().add(FILE, name).add(RAW, bytes).bytes();
    let snappy =
        include_bytes!("../../tests/fixtures/zookeeper/3.9.5-snappy/version-2/snapshot.0.snappy");
    let old = include_bytes!("../../tests/fixtures/zookeeper/3.4.14/version-2/snapshot.e");
    let log = include_bytes!("../../tests/fixtures/zookeeper-3.9.5-txns");
    let mut gzip = GzEncoder::new(Vec::new(), Default::default());
    let gzip = gzip.write_all(old).and_then(|()| gzip.finish());
    let mut seeds = vec![
        file("snapshot.0.snappy", snappy),
        file("snapshot.ff.gz", &gzip.expect("memory does not fail")),
        file("snapshot.ff", old),
        file("log.1", log),
    ];
    seeds.extend(super::clients::histories().iter().map(|it| fuzzy(it)));
    seeds
}

/// A snapshot that is named for the first txn and shows half of them, and a log with a torn end.
fn fuzzy(history: &[Vec<u8>]) -> Vec<u8> {
    let mut state = State::default();
    for txn in &history[..history.len().div_ceil(2)] {
        _ = state.apply(&Txn::decode(txn).expect("logged"), &mut ());
    }
    let snapshot = Vec::from_iter(Download::new(state.freeze(), true).flatten());
    let (mut rest, mut parts) = (&snapshot[..], Vec::new());
    // From the end: the last zxid, and the digest.
    for len in [8, 20] {
        let (before, part) = rest.split_at(rest.len() - len - SEAL_BYTES);
        parts.insert(0, &part[..len]);
        rest = before;
    }
    parts.insert(0, &rest[..rest.len() - SEAL_BYTES]);

    let mut seed = Pieces::default();
    seed.add(FILE, "currentEpoch").add(RAW, "0");
    seed.add(FILE, "snapshot.1");
    parts.iter().for_each(|part| _ = seed.add(SEALED, part));
    seed.add(FILE, "log.1").add(RAW, LOG_HEADER);
    history.iter().for_each(|txn| _ = seed.add(TXN, txn));
    seed.add(RAW, Vec::new().u64(1).int(40).raw(b"torn\0\0"));
    seed.bytes()
}
