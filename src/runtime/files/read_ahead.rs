//! A [`Disk`] for recovery, which reads large files from front to back. While one piece is being
//! decoded, another thread reads the next.

use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};

use super::Files;
use super::workers::Workers;
use crate::store::{Disk, DiskError};

const PIECE_BYTES: u64 = 2 << 20;
const PIECES_AHEAD: usize = 4;
/// A read of this size shows that a file is being read through, and not only its header.
const BULK_BYTES_MIN: usize = 256 << 10;

#[derive(Default)]
pub struct ReadAhead {
    stream: RefCell<Option<Stream>>,
    workers: OnceCell<Workers>,
}

struct Stream {
    file: PathBuf,
    pieces: Receiver<Vec<u8>>,
    /// What has arrived and may still be asked for, and the offset at which it starts.
    held: Vec<Vec<u8>>,
    start: u64,
}

impl Stream {
    /// The thread ends with the stream, or at an error, which a plain read will then report.
    fn open(file: &Path, start: u64) -> Option<Stream> {
        let (sender, pieces) = mpsc::sync_channel(PIECES_AHEAD);
        let (path, end) = (file.to_owned(), Files.len(file).ok()?);
        let read_all = move || {
            (start..end)
                .step_by(PIECE_BYTES as usize)
                .try_for_each(|at| {
                    let piece = Files.read(&path, at, PIECE_BYTES.min(end - at) as usize);
                    sender.send(piece.ok()?).ok()
                })
        };
        std::thread::Builder::new().spawn(read_all).ok()?;
        Some(Stream {
            file: file.into(),
            pieces,
            held: Vec::new(),
            start,
        })
    }

    fn read(&mut self, offset: u64, len: usize) -> Option<Vec<u8>> {
        let mut skip = offset.checked_sub(self.start)? as usize;
        let (mut bytes, mut at) = (Vec::with_capacity(len), 0);
        while bytes.len() < len {
            if at == self.held.len() {
                self.held.push(self.pieces.recv().ok()?);
            }
            let piece = &self.held[at];
            if skip >= piece.len() {
                (skip, self.start) = (skip - piece.len(), self.start + piece.len() as u64);
                self.held.remove(0);
            } else {
                bytes.extend(&piece[skip..piece.len().min(skip + len - bytes.len())]);
                (skip, at) = (0, at + 1);
            }
        }
        Some(bytes)
    }
}

impl ReadAhead {
    /// For any call after which a file may read differently.
    fn afresh(&self) -> Files {
        self.stream.take();
        Files
    }
}

impl Disk for ReadAhead {
    fn read(&self, file: &Path, offset: u64, len: usize) -> Result<Vec<u8>, DiskError> {
        let stream = &mut *self.stream.borrow_mut();
        stream.take_if(|stream| stream.file != file || offset < stream.start);
        if stream.is_none() && len >= BULK_BYTES_MIN {
            *stream = Stream::open(file, offset);
        }
        let ahead = stream.as_mut().and_then(|stream| stream.read(offset, len));
        ahead.map_or_else(|| Files.read(file, offset, len), Ok)
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>, DiskError> {
        Files.list(dir)
    }

    fn len(&self, file: &Path) -> Result<u64, DiskError> {
        Files.len(file)
    }

    fn sync(&self, path: &Path) -> Result<(), DiskError> {
        Files.sync(path)
    }

    fn write(&self, file: &Path, offset: u64, bytes: &[u8]) -> Result<(), DiskError> {
        self.afresh().write(file, offset, bytes)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), DiskError> {
        self.afresh().rename(from, to)
    }

    fn remove(&self, file: &Path) -> Result<(), DiskError> {
        self.afresh().remove(file)
    }

    fn create_dir(&self, dir: &Path) -> Result<(), DiskError> {
        Files.create_dir(dir)
    }

    fn settle(&self, segment: &Path) -> Result<(), DiskError> {
        self.afresh().settle(segment)
    }

    fn compute(&self, job: Box<dyn FnOnce() + Send>) {
        self.workers.get_or_init(Workers::start).run(job);
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, RngExt, SeedableRng};

    use super::*;

    #[test]
    fn reads_give_the_files_bytes_in_any_order_and_after_a_write() {
        let (dir, mut rng) = (tempfile::tempdir().unwrap(), SmallRng::seed_from_u64(1));
        let (disk, file) = (ReadAhead::default(), dir.path().join("file"));
        let mut bytes = vec![0; 5 * PIECE_BYTES as usize + 17];
        for _ in 0..2 {
            rng.fill_bytes(&mut bytes);
            disk.write(&file, 0, &bytes).unwrap();
            let mut at = 0;
            for _ in 0..60 {
                let len =
                    rng.random_range(0..=(bytes.len() - at).min(3 << 20)) >> rng.random_range(0..4);
                assert!(disk.read(&file, at as u64, len).unwrap() == bytes[at..][..len]);
                at = if rng.random_ratio(1, 4) {
                    rng.random_range(0..bytes.len())
                } else {
                    at + len
                };
            }
            assert!(disk.read(&file, 0, bytes.len() + 1).is_err());
        }
    }
}
