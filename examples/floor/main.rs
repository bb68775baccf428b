//! The floor: answers `ringkeeper bench` with no tree, sessions or checksums, and still makes every
//! write durable before its reply. What it costs is the kernel and the device. See perf/README.md.

mod client;
mod log;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::fd::OwnedFd;
use rustix::io::Errno;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use client::{Client, Shared};
use log::Log;

const LISTENER: u64 = u64::MAX;
const WRITE_DONE: u64 = u64::MAX - 1;

/// No one setting is fastest for all work, so perf/compare tries several and keeps the best.
#[derive(Parser)]
struct Args {
    /// Where to accept clients
    listen: SocketAddr,
    /// A new file for the log
    file: PathBuf,
    /// Threads that write the log, and so writes in flight; with 0, the event loop writes and waits
    #[arg(long, default_value_t = 0)]
    writers: u8,
    /// Gathered bytes that are written although the device is busy
    #[arg(long, default_value_t = 16 << 10)]
    gather: usize,
    /// Microseconds to poll before sleeping; above 0, it also keeps to one CPU
    #[arg(long, default_value_t = 0)]
    spin: u64,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let Err(error) = serve(&args);
    eprintln!(
        "error: {error}; the floor needs {} free, and {:?} new and on a file system with O_DIRECT",
        args.listen, args.file
    );
    ExitCode::FAILURE
}

fn serve(args: &Args) -> io::Result<std::convert::Infallible> {
    if args.spin > 0 {
        keep_to_first_cpu()?;
    }
    let log = Log::create(&args.file, args.writers, args.gather)?;
    let listener = TcpListener::bind(args.listen)?;
    listener.set_nonblocking(true)?;
    let epoll = epoll::create(CreateFlags::CLOEXEC)?;
    epoll::add(
        &epoll,
        &listener,
        EventData::new_u64(LISTENER),
        EventFlags::IN,
    )?;
    let edges = EventFlags::IN | EventFlags::ET;
    epoll::add(&epoll, log.bell(), EventData::new_u64(WRITE_DONE), edges)?;

    let mut floor = Floor {
        epoll,
        clients: Vec::new(),
        waiting: Vec::new(),
        shared: Shared::new(log),
    };
    let mut events = Vec::with_capacity(1024);
    let (spin, mut worked_at) = (Duration::from_micros(args.spin), Instant::now());
    loop {
        let spins = worked_at.elapsed() < spin;
        let timeout = spins.then(Timespec::default);
        match epoll::wait(&floor.epoll, spare_capacity(&mut events), timeout.as_ref()) {
            Ok(0) | Err(Errno::INTR) => {
                // The writers and the kernel's flush need this CPU too.
                std::thread::yield_now();
                continue;
            }
            Ok(_) => {}
            Err(errno) => return Err(errno.into()),
        }
        for event in events.drain(..) {
            match event.data.u64() {
                LISTENER => floor.accept(&listener)?,
                WRITE_DONE => {}
                index => floor.serve(index as usize),
            }
        }
        if floor.shared.log.commit()? {
            floor.release();
        }
        worked_at = Instant::now();
    }
}

struct Floor {
    epoll: OwnedFd,
    clients: Vec<Option<Client>>,
    /// The clients that hold replies back for the log.
    waiting: Vec<usize>,
    shared: Shared,
}

impl Floor {
    fn accept(&mut self, listener: &TcpListener) -> io::Result<()> {
        while let Ok((socket, _)) = listener.accept() {
            let index = self
                .clients
                .iter()
                .position(Option::is_none)
                .unwrap_or_else(|| {
                    self.clients.push(None);
                    self.clients.len() - 1
                });
            self.clients[index] = Some(Client::new(socket, &self.epoll, index as u64)?);
        }
        Ok(())
    }

    fn serve(&mut self, index: usize) {
        let Some(client) = &mut self.clients[index] else {
            return;
        };
        let was_waiting = client.is_waiting();
        let served = client.receive(&mut self.shared);
        if served.and_then(|()| client.send(&self.epoll)).is_err() {
            self.clients[index] = None;
        } else if client.is_waiting() && !was_waiting {
            self.waiting.push(index);
        }
    }

    fn release(&mut self) {
        self.waiting.retain(|&index| {
            let Some(client) = &mut self.clients[index] else {
                return false;
            };
            client.release(self.shared.log.durable());
            if client.send(&self.epoll).is_err() {
                self.clients[index] = None;
            }
            self.clients[index].as_ref().is_some_and(Client::is_waiting)
        });
    }
}

/// Threads started later inherit it, so handing a write over wakes no other CPU.
fn keep_to_first_cpu() -> io::Result<()> {
    let (allowed, mut first) = (sched_getaffinity(None)?, CpuSet::new());
    first.set(
        (0..CpuSet::MAX_CPU)
            .find(|&cpu| allowed.is_set(cpu))
            .unwrap_or(0),
    );
    Ok(sched_setaffinity(None, &first)?)
}
