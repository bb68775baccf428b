//! The event loop: keeps every connection supplied with a job's requests.

use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::fd::OwnedFd;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::args::Args;
use super::connection::{Connection, Nanos, nanos};
use super::error::Error;
use super::request::Request;
use crate::wire::codes::Code;

/// How often to look for idle sessions and a silent server.
const TEND_INTERVAL: Nanos = 50_000_000;

/// A source of requests, which hears how each one ended.
pub trait Job {
    /// `None` once the job has nothing more to send.
    fn next(&mut self, now: Nanos) -> Option<Request<'_>>;

    fn reply(&mut self, code: Code, sent_at: Nanos, now: Nanos);
}

/// After an error, a pool is good only for dropping.
pub struct Pool {
    epoll: OwnedFd,
    lanes: Vec<Lane>,
    in_flight: usize,
    timeout: Duration,
    epoch: Instant,
    tended_at: Nanos,
}

struct Lane {
    connection: Connection,
    awaits_writable: bool,
}

impl Pool {
    /// Opens `count` sessions, or fewer if `stop` is set meanwhile.
    pub fn connect(args: &Args, count: u32, stop: &AtomicBool) -> Result<Pool, Error> {
        allow_all_files();
        let mut addresses: Vec<_> = args
            .server
            .to_socket_addrs()
            .map_err(Error::Address)?
            .collect();
        let mut pool = Pool {
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            lanes: Vec::new(),
            in_flight: 0,
            timeout: args.timeout,
            epoch: Instant::now(),
            tended_at: 0,
        };
        for index in (0..count as usize).take_while(|_| !stop.load(Ordering::Relaxed)) {
            let socket = dial(&addresses, args.timeout).map_err(Error::Connect)?;
            // A name may stand for several servers, and one is being measured.
            if let Ok(address) = socket.peer_addr() {
                addresses = vec![address];
            }
            let connection =
                Connection::open(socket, args.value_size as usize, args.timeout, pool.now())
                    .map_err(|error| match error {
                        Error::Closed => Error::NoSession { number: index + 1 },
                        other => other,
                    })?;
            let key = EventData::new_u64(index as u64);
            epoll::add(&pool.epoll, connection.socket(), key, EventFlags::IN)?;
            pool.lanes.push(Lane {
                connection,
                awaits_writable: false,
            });
            pool.tend(pool.now())?;
        }
        Ok(pool)
    }

    pub fn now(&self) -> Nanos {
        nanos(self.epoch.elapsed())
    }

    /// Keeps `depth` requests in flight on each connection, until all of the job's are answered.
    pub fn run(&mut self, job: &mut impl Job, depth: u32) -> Result<(), Error> {
        for index in 0..self.lanes.len() {
            self.refill(index, job, depth, self.now())?;
        }
        let mut events = Vec::with_capacity(self.lanes.len());
        let wait = Timespec {
            tv_sec: 0,
            tv_nsec: TEND_INTERVAL as _,
        };
        while self.in_flight > 0 {
            match epoll::wait(&self.epoll, spare_capacity(&mut events), Some(&wait)) {
                Ok(_) => {}
                // After Ctrl-Z, read what came meanwhile before calling the server silent.
                Err(Errno::INTR) => continue,
                Err(errno) => return Err(errno.into()),
            }
            let mut read_at = None;
            for event in events.drain(..) {
                let (index, flags) = (event.data.u64() as usize, event.flags);
                if flags == EventFlags::OUT {
                    self.send(index)?;
                } else {
                    read_at = Some(self.exchange(index, job, depth)?);
                }
            }
            self.tend(read_at.unwrap_or_else(|| self.now()))?;
        }
        Ok(())
    }

    /// Ends the sessions. If that fails they expire instead, which harms nobody.
    pub fn close(mut self) {
        let now = self.now();
        for Lane { connection, .. } in &mut self.lanes {
            connection.queue(Request::Close, now);
            _ = connection.send();
        }
        _ = self
            .lanes
            .into_iter()
            .try_for_each(|lane| lane.connection.await_close());
    }

    /// Reads replies and sends as many new requests. Returns the time of the read.
    fn exchange(&mut self, index: usize, job: &mut impl Job, depth: u32) -> Result<Nanos, Error> {
        self.lanes[index].connection.receive()?;
        let now = self.now();
        self.lanes[index]
            .connection
            .take_replies(now, |code, sent_at| {
                self.in_flight -= 1;
                job.reply(code, sent_at, now);
            })?;
        self.refill(index, job, depth, now)?;
        Ok(now)
    }

    fn refill(
        &mut self,
        index: usize,
        job: &mut impl Job,
        depth: u32,
        now: Nanos,
    ) -> Result<(), Error> {
        let connection = &mut self.lanes[index].connection;
        while connection.in_flight() < depth as usize
            && let Some(request) = job.next(now)
        {
            connection.queue(request, now);
            self.in_flight += 1;
        }
        self.send(index)
    }

    fn send(&mut self, index: usize) -> Result<(), Error> {
        let Lane {
            connection,
            awaits_writable,
        } = &mut self.lanes[index];
        connection.send()?;
        if connection.has_unsent() != *awaits_writable {
            *awaits_writable = connection.has_unsent();
            let mut interest = EventFlags::IN;
            interest.set(EventFlags::OUT, *awaits_writable);
            let key = EventData::new_u64(index as u64);
            epoll::modify(&self.epoll, connection.socket(), key, interest)?;
        }
        Ok(())
    }

    fn tend(&mut self, now: Nanos) -> Result<(), Error> {
        if now - self.tended_at < TEND_INTERVAL {
            return Ok(());
        }
        self.tended_at = now;
        for index in 0..self.lanes.len() {
            let connection = &mut self.lanes[index].connection;
            if connection.silence(now) > nanos(self.timeout) {
                return Err(Error::Silent(self.timeout));
            }
            connection.queue_ping_if_due(now);
            self.send(index)?;
        }
        Ok(())
    }
}

fn dial(addresses: &[SocketAddr], timeout: Duration) -> io::Result<TcpStream> {
    let mut result = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in addresses {
        result = result.or_else(|_| TcpStream::connect_timeout(address, timeout));
    }
    result
}

/// The usual soft limit is 1024. If it cannot be raised, `dial` reports the shortage.
fn allow_all_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}
