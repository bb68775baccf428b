//! An io_uring for file writes, beside glommio's.
//!
//! glommio has the submitting thread start each write, and Linux may make that thread wait: ext4
//! joins its journal to update the file's time. On Linux 6.18 one disk stall in six then stops the
//! whole executor. `IOSQE_ASYNC` rules that out, and glommio cannot set it.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::task::Waker;

use glommio::io::PollableFd;
use io_uring::{IoUring, opcode, squeue, types};

use super::readiness::Readiness;

/// Far more than the log has in flight. Within it, the completion queue cannot overflow.
const WRITES_MAX: usize = 32;
/// No device asks more of the memory behind an O_DIRECT write.
const BUFFER_ALIGN: usize = 4096;
/// A larger buffer is freed after its write.
const BUFFER_BYTES_KEPT: usize = 2 << 20;

/// Each write is given as a `W`, which names its file and comes back with the result.
pub struct Ring<W> {
    ring: PollableFd<IoUring>,
    readiness: Readiness,
    may_wait: bool,
    slots: Vec<Slot<W>>,
}

struct Slot<W> {
    /// While this is set, the kernel may read `buffer`.
    write: Option<W>,
    buffer: Vec<u8>,
}

impl<W: AsFd> Ring<W> {
    /// Unless this thread `may_wait` for the disk, a kernel worker starts each write.
    pub fn new(may_wait: bool) -> io::Result<Ring<W>> {
        let free = || Slot {
            write: None,
            buffer: Vec::new(),
        };
        Ok(Ring {
            ring: PollableFd::new(IoUring::new(WRITES_MAX as u32)?)?,
            readiness: Readiness::default(),
            may_wait,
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
        let length = u32::try_from(len).map_err(io::Error::other)?;
        let free = self.slots.iter().position(|slot| slot.write.is_none());
        let index = free.ok_or_else(|| io::Error::other("too many writes are in flight"))?;
        let slot = &mut self.slots[index];
        if slot.buffer.len() < len + BUFFER_ALIGN {
            slot.buffer = vec![0; len + BUFFER_ALIGN];
        }
        let skip = slot.buffer.as_ptr().addr().wrapping_neg() % BUFFER_ALIGN;
        let bytes = &mut slot.buffer[skip..][..len];
        fill(bytes);
        let file = slot.write.insert(write).as_fd().as_raw_fd();
        let flags = match self.may_wait {
            true => squeue::Flags::empty(),
            false => squeue::Flags::ASYNC,
        };
        let entry = opcode::Write::new(types::Fd(file), bytes.as_ptr(), length)
            .offset(offset)
            .build()
            .flags(flags)
            .user_data(index as u64);
        let ring = self.ring.get_mut();
        // SAFETY: the entry refers to the slot's heap buffer and to the file that the slot's `W`
        // holds open. Neither is touched until the entry's completion frees the slot, and `drop`
        // leaks a slot that is still in use.
        #[expect(unsafe_code)]
        unsafe { ring.submission().push(&entry) }.map_err(io::Error::other)?;
        if ring.submit()? == 0 {
            return Err(io::Error::other("io_uring did not take the write"));
        }
        if !self.may_wait {
            // A worker woken on this CPU would wait out our time slice: that adds half to the p99.
            std::thread::yield_now();
        }
        Ok(())
    }

    /// A write that has ended, and how many bytes it wrote.
    pub fn pop_finished(&mut self) -> Option<(W, io::Result<usize>)> {
        let entry = self.ring.get_mut().completion().next()?;
        let slot = &mut self.slots[entry.user_data() as usize];
        if slot.buffer.len() > BUFFER_BYTES_KEPT {
            slot.buffer = Vec::new();
        }
        let write = slot.write.take().expect("a write completes once");
        let written = usize::try_from(entry.result());
        let error = |_| io::Error::from_raw_os_error(-entry.result());
        Some((write, written.map_err(error)))
    }

    /// Has the task woken when a write has ended.
    pub fn await_finished(&mut self, task: &Waker) -> io::Result<()> {
        self.readiness.watch(&self.ring, task)
    }
}

impl<W> AsFd for Ring<W> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.get_ref().as_fd()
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
    use std::fs::{self, File};
    use std::future::poll_fn;
    use std::task::Poll;

    use glommio::Placement;
    use tempfile::NamedTempFile;

    use super::*;
    use crate::runtime::executors::builder::executor_builder;

    fn with_each_ring(test: impl AsyncFn(Ring<File>)) {
        for may_wait in [false, true] {
            let executor = executor_builder(Placement::Unbound).make().unwrap();
            executor.run(async { test(Ring::new(may_wait).unwrap()).await });
        }
    }

    async fn next_result(ring: &mut Ring<File>) -> io::Result<usize> {
        poll_fn(|cx| match ring.pop_finished() {
            Some((_, result)) => Poll::Ready(result),
            None => {
                ring.await_finished(cx.waker()).unwrap();
                Poll::Pending
            }
        })
        .await
    }

    #[test]
    fn writes_in_flight_together_each_land_from_aligned_memory() {
        with_each_ring(async |mut ring| {
            let file = NamedTempFile::new().unwrap();
            let mut expected = Vec::new();
            // Later rounds reuse the buffers.
            for (count, len) in [(WRITES_MAX, 512), (2, BUFFER_BYTES_KEPT), (3, 4096)] {
                for byte in 1..=count as u8 {
                    let fill = |buffer: &mut [u8]| {
                        assert_eq!(buffer.as_ptr().addr() % BUFFER_ALIGN, 0);
                        buffer.fill(byte);
                    };
                    ring.write(file.reopen().unwrap(), expected.len() as u64, len, fill)
                        .unwrap();
                    expected.resize(expected.len() + len, byte);
                }
                for _ in 0..count {
                    assert_eq!(next_result(&mut ring).await.unwrap(), len);
                }
            }
            assert!(fs::read(file.path()).unwrap() == expected);
            assert!(
                ring.slots
                    .iter()
                    .all(|it| it.buffer.len() <= BUFFER_BYTES_KEPT)
            );
        });
    }

    #[test]
    fn a_failed_write_gives_its_error() {
        with_each_ring(async |mut ring| {
            let full = File::options().write(true).open("/dev/full").unwrap();
            ring.write(full, 0, 1, |it| it.fill(0)).unwrap();
            let error = next_result(&mut ring).await.unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::StorageFull);
        });
    }
}
