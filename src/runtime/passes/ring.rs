//! An io_uring for file writes, beside glommio's.
//!
//! glommio has the submitting thread start each write, and Linux may make that thread wait: ext4
//! joins its journal to update the file's time. On Linux 6.18 one disk stall in six then stops the
//! whole executor. `IOSQE_ASYNC` rules that out, and glommio cannot set it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use io_uring::{IoUring, opcode, squeue, types};

use super::buffer::Buffer;

/// Far more than the log has in flight. Within it, the completion queue cannot overflow.
const WRITES_MAX: usize = 32;
/// A write that the ring has not finished so often is made by a plain call. A kernel that cannot
/// start a worker would cancel it for ever.
const SUBMISSIONS_MAX: u32 = 3;
/// So are this many after it, since the kernel takes 50 ms to give up on each.
const PLAIN_WRITES: u32 = 1000;
const SUBMIT_RETRY: std::time::Duration = std::time::Duration::from_millis(1);

/// Each write is given as a `W`, which holds its file open and comes back with the result.
pub struct Ring<W> {
    ring: IoUring,
    may_wait: bool,
    plain_writes_left: u32,
    slots: Vec<Slot<W>>,
}

struct Slot<W> {
    /// While this is set, the kernel may read `buffer`.
    write: Option<W>,
    buffer: Buffer,
    offset: u64,
    len: usize,
    submissions: u32,
    /// Of a plain call. The ring then only makes its descriptor readable.
    outcome: Option<io::Result<()>>,
}

impl<W: AsRef<File>> Slot<W> {
    fn write_plainly(&mut self) -> io::Result<()> {
        let file = self.write.as_ref().expect("the slot is in use").as_ref();
        file.write_all_at(self.buffer.aligned(self.len), self.offset)
    }
}

impl<W: AsRef<File>> Ring<W> {
    /// Unless this thread `may_wait` for the disk, a kernel worker starts each write.
    pub fn new(may_wait: bool) -> io::Result<Ring<W>> {
        let free = || Slot {
            write: None,
            buffer: Buffer::default(),
            offset: 0,
            len: 0,
            submissions: 0,
            outcome: None,
        };
        Ok(Ring {
            ring: IoUring::new(WRITES_MAX as u32)?,
            may_wait,
            plain_writes_left: 0,
            slots: std::iter::repeat_with(free).take(WRITES_MAX).collect(),
        })
    }

    /// Starts writing at `offset` the `len` bytes that `fill` sets. After an error the write may
    /// still happen.
    pub fn write(
        &mut self,
        write: W,
        offset: u64,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> io::Result<()> {
        let free = self.slots.iter().position(|slot| slot.write.is_none());
        let index = free.ok_or_else(|| io::Error::other("too many writes are in flight"))?;
        let slot = &mut self.slots[index];
        fill(slot.buffer.aligned(len));
        (slot.write, slot.offset, slot.len, slot.submissions) = (Some(write), offset, len, 0);
        if self.plain_writes_left > 0 {
            self.plain_writes_left -= 1;
            slot.outcome = Some(slot.write_plainly());
        }
        self.submit(index)?;
        if !self.may_wait {
            // A worker woken on this CPU would wait out our time slice: that adds half to the p99.
            std::thread::yield_now();
        }
        Ok(())
    }

    /// The kernel must not have the slot's write already.
    fn submit(&mut self, index: usize) -> io::Result<()> {
        let slot = &mut self.slots[index];
        slot.submissions += 1;
        let length = u32::try_from(slot.len).map_err(io::Error::other)?;
        let file = slot.write.as_ref().expect("the slot is in use").as_ref();
        let flags = match self.may_wait {
            true => squeue::Flags::empty(),
            false => squeue::Flags::ASYNC,
        };
        let bytes = slot.buffer.aligned(slot.len).as_ptr();
        let write = opcode::Write::new(types::Fd(file.as_raw_fd()), bytes, length);
        let entry = match slot.outcome {
            None => write.offset(slot.offset).build().flags(flags),
            Some(_) => opcode::Nop::new().build(),
        };
        let entry = entry.user_data(index as u64);
        // SAFETY: the entry refers to the slot's heap buffer and to the file that the slot's `W`
        // holds open. Neither is touched until the entry's completion has been popped, and `drop`
        // leaks a slot that is still in use.
        #[expect(unsafe_code)]
        unsafe { self.ring.submission().push(&entry) }.map_err(io::Error::other)?;
        loop {
            match self.ring.submit() {
                Ok(0) => return Err(io::Error::other("io_uring did not take the write")),
                // The entry is still in the queue.
                Err(error) if is_passing(&error) => std::thread::sleep(SUBMIT_RETRY),
                submitted => return submitted.map(drop),
            }
        }
    }

    /// A write that is whole, or has failed for good.
    pub fn pop_finished(&mut self) -> Option<(W, io::Result<()>)> {
        loop {
            let entry = self.ring.completion().next()?;
            if let Some(finished) = self.complete(entry.user_data() as usize, entry.result()) {
                return Some(finished);
            }
        }
    }

    /// A write that was only interrupted or cut short is made again, all of it. None of it has been
    /// acknowledged, and the bytes are the same.
    fn complete(&mut self, index: usize, result: i32) -> Option<(W, io::Result<()>)> {
        let slot = &mut self.slots[index];
        let outcome = match usize::try_from(result).map_err(|_| -result) {
            _ if let Some(outcome) = slot.outcome.take() => outcome,
            Ok(written) if written == slot.len => Ok(()),
            Err(code) if !is_passing(&io::Error::from_raw_os_error(code)) => {
                Err(io::Error::from_raw_os_error(code))
            }
            _ if slot.submissions < SUBMISSIONS_MAX => match self.submit(index) {
                Ok(()) => return None,
                Err(error) => {
                    // The entry may still be taken, so its buffer must never be freed.
                    std::mem::forget(std::mem::take(&mut self.slots[index].buffer));
                    Err(error)
                }
            },
            _ => {
                self.plain_writes_left = PLAIN_WRITES;
                slot.write_plainly()
            }
        };
        let slot = &mut self.slots[index];
        slot.buffer.trim();
        Some((slot.write.take().expect("a write completes once"), outcome))
    }
}

/// Whether it says nothing of the device.
fn is_passing(error: &io::Error) -> bool {
    let codes = [libc::EAGAIN, libc::EINTR, libc::ECANCELED];
    error.raw_os_error().is_some_and(|it| codes.contains(&it))
}

/// Readable once a write has ended.
impl<W> AsFd for Ring<W> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

impl<W> Drop for Ring<W> {
    /// Closing a ring does not wait for its writes.
    fn drop(&mut self) {
        let in_use = self.slots.drain(..).filter(|slot| slot.write.is_some());
        in_use.for_each(std::mem::forget);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::NamedTempFile;

    use super::super::buffer::{ALIGN, BYTES_KEPT};
    use super::*;

    fn rings() -> [Ring<Box<File>>; 2] {
        [false, true].map(|may_wait| Ring::new(may_wait).unwrap())
    }

    fn next_result(ring: &mut Ring<Box<File>>) -> io::Result<()> {
        loop {
            if let Some((_, result)) = ring.pop_finished() {
                return result;
            }
            ring.ring.submit_and_wait(1).unwrap();
        }
    }

    #[test]
    fn writes_in_flight_together_each_land_from_aligned_memory() {
        for mut ring in rings() {
            let file = NamedTempFile::new().unwrap();
            let mut expected = Vec::new();
            // Later rounds reuse the buffers.
            for (count, len) in [(WRITES_MAX, 512), (2, BYTES_KEPT), (3, 4096)] {
                for byte in 1..=count as u8 {
                    let fill = |buffer: &mut [u8]| {
                        assert_eq!(buffer.as_ptr().addr() % ALIGN, 0);
                        buffer.fill(byte);
                    };
                    let holder = Box::new(file.reopen().unwrap());
                    (ring.write(holder, expected.len() as u64, len, fill)).unwrap();
                    expected.resize(expected.len() + len, byte);
                }
                (0..count).for_each(|_| next_result(&mut ring).unwrap());
            }
            assert!(fs::read(file.path()).unwrap() == expected);
        }
    }

    #[test]
    fn a_failed_write_gives_its_error() {
        for mut ring in rings() {
            let full = File::options().write(true).open("/dev/full").unwrap();
            ring.write(full.into(), 0, 1, |it| it.fill(0)).unwrap();
            let error = next_result(&mut ring).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::StorageFull);
        }
    }

    /// Each real completion is undone, and replaced by `result`.
    #[test]
    fn a_write_that_is_interrupted_or_short_is_made_again_and_one_that_fails_is_not() {
        for result in [
            -libc::EAGAIN,
            -libc::EINTR,
            -libc::ECANCELED,
            0,
            2,
            -libc::EIO,
        ] {
            let ([mut ring, _], file) = (rings(), NamedTempFile::new().unwrap());
            let holder = Box::new(file.reopen().unwrap());
            ring.write(holder, 0, 4, |it| it.fill(7)).unwrap();
            let outcome = loop {
                ring.ring.submit_and_wait(1).unwrap();
                let entry = ring.ring.completion().next().unwrap();
                file.as_file().set_len(0).unwrap();
                if let Some((_, outcome)) = ring.complete(entry.user_data() as usize, result) {
                    break outcome;
                }
            };
            let seen = (outcome.map_err(|it| it.raw_os_error()), fs::read(&file));
            let expected = match -result {
                libc::EIO => (Err(Some(libc::EIO)), vec![]),
                _ => (Ok(()), vec![7; 4]),
            };
            assert_eq!((seen.0, seen.1.unwrap()), expected, "{result}");
        }
    }
}
