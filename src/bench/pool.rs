//! One thread's event loop: keeps its connections supplied with a job's requests.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::fd::OwnedFd;
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::connection::{Clock, Connection, Heard, Nanos, nanos};
use super::error::Error;
use super::reconnect::reconnect;
use super::request::Request;
use super::servers::Servers;
use crate::runtime::mailbox::Mailbox;
use crate::wire::codes::Code;

/// How often to look for idle sessions and a silent server.
const TEND_INTERVAL: Nanos = 50_000_000;
/// Sockets served before a fixed rate may send again.
const EVENTS_MAX: usize = 256;
const TIMER_KEY: u64 = u64::MAX;
const RECONNECTED_KEY: u64 = u64::MAX - 1;

/// A source of requests, which hears how each one ended.
pub trait Job {
    /// `None` once the job has nothing more to send.
    fn next(&mut self, _now: Nanos) -> Option<Request<'_>> {
        None
    }

    fn reply(&mut self, code: Code, since: Nanos, now: Nanos);

    fn event(&mut self, _now: Nanos) {}

    /// The path that a [`Request::Transaction`] has created.
    fn created(&mut self, _path: &[u8]) {}

    /// The encoded names that a [`Request::List`] has found.
    fn children(&mut self, _names: &[u8]) {}

    /// Whether the job goes on after a connection is lost. Its unanswered requests then end in
    /// `ConnectionLoss`.
    fn survives_loss(&self) -> bool {
        false
    }

    /// A connection that was lost has gone from `since` to `now` without a reply.
    fn gap(&mut self, _since: Nanos, _now: Nanos) {}
}

/// After an error, a pool is good only for dropping.
pub struct Pool {
    epoll: OwnedFd,
    /// epoll's own timeout is in whole milliseconds, too coarse for a fixed rate.
    timer: OwnedFd,
    timer_due: Option<Nanos>,
    lanes: Vec<Lane>,
    /// Lanes that `queue` has given something to send.
    unflushed: Vec<usize>,
    /// Where `next_with_room` last stopped.
    cursor: usize,
    in_flight: usize,
    servers: Arc<Servers>,
    /// Lanes whose connection has just ended.
    ended: Vec<usize>,
    /// How many lanes are down, and what becomes of each.
    down: usize,
    reconnected: Mailbox<(usize, Result<Connection, Error>)>,
    timeout: Duration,
    clock: Clock,
    tended_at: Nanos,
}

struct Lane {
    connection: Connection,
    /// The number that chose its first server.
    number: u32,
    awaits_writable: bool,
    /// From the end of its connection until it has a new one.
    is_down: bool,
    /// The last progress before that end, until a new connection brings a reply.
    gap_since: Option<Nanos>,
}

impl Pool {
    /// Opens the connections with these numbers. If `stop` is set meanwhile, one is enough.
    pub fn connect(
        servers: &Arc<Servers>,
        numbers: impl IntoIterator<Item = u32>,
        clock: Clock,
        stop: &AtomicBool,
    ) -> Result<Pool, Error> {
        let mut pool = Pool {
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
            timer_due: None,
            lanes: Vec::new(),
            unflushed: Vec::new(),
            cursor: 0,
            in_flight: 0,
            servers: Arc::clone(servers),
            ended: Vec::new(),
            down: 0,
            reconnected: Mailbox::new()?,
            timeout: servers.timeout(),
            clock,
            tended_at: 0,
        };
        // Edge-triggered, so that an expiry need not be read.
        let edges = EventFlags::IN | EventFlags::ET;
        epoll::add(
            &pool.epoll,
            &pool.timer,
            EventData::new_u64(TIMER_KEY),
            edges,
        )?;
        let key = EventData::new_u64(RECONNECTED_KEY);
        epoll::add(&pool.epoll, &pool.reconnected, key, EventFlags::IN)?;
        for number in numbers {
            let connection = servers.open(number, clock.now())?;
            let key = EventData::new_u64(pool.len() as u64);
            epoll::add(&pool.epoll, connection.socket(), key, EventFlags::IN)?;
            pool.lanes.push(Lane {
                connection,
                number,
                awaits_writable: false,
                is_down: false,
                gap_since: None,
            });
            pool.tend(clock.now())?;
            if stop.load(Ordering::Relaxed) {
                break;
            }
        }
        Ok(pool)
    }

    pub fn now(&self) -> Nanos {
        self.clock.now()
    }

    pub fn len(&self) -> usize {
        self.lanes.len()
    }

    /// Keeps `depth` requests in flight on each connection, until all of the job's are answered.
    pub fn run(&mut self, job: &mut impl Job, depth: u32) -> Result<(), Error> {
        self.replace_ended(job)?;
        for index in 0..self.lanes.len() {
            self.refill(index, job, depth, self.now())?;
        }
        while self.is_waiting() {
            self.turn(job, depth)?;
        }
        Ok(())
    }

    /// Sends what is queued, and waits for every reply.
    pub fn drain(&mut self, job: &mut impl Job) -> Result<(), Error> {
        self.flush()?;
        while self.is_waiting() {
            self.turn(job, 0)?;
        }
        Ok(())
    }

    fn is_waiting(&self) -> bool {
        self.in_flight > 0 || self.down > 0
    }

    /// Sends one request, and returns its code.
    pub fn call(&mut self, request: Request<'_>) -> Result<Code, Error> {
        self.call_on(1, request)
    }

    /// Sends a request on every connection. Each must succeed.
    pub fn call_on_all(&mut self, request: Request<'_>, action: &'static str) -> Result<(), Error> {
        match self.call_on(self.len(), request)? {
            Code::OK => Ok(()),
            code => Err(Error::Refused { action, code }),
        }
    }

    fn call_on(&mut self, lanes: usize, request: Request<'_>) -> Result<Code, Error> {
        let (now, mut outcome) = (self.now(), FirstError(Code::OK));
        (0..lanes).for_each(|lane| self.queue(lane, request, now, now));
        self.drain(&mut outcome)?;
        Ok(outcome.0)
    }

    /// The next connection in turn that has fewer than `depth` requests in flight.
    #[inline]
    pub fn next_with_room(&mut self, depth: u32) -> Option<usize> {
        if self.in_flight >= self.lanes.len() * depth as usize {
            return None;
        }
        let mut lanes = (self.cursor + 1..self.lanes.len()).chain(0..=self.cursor);
        let has_room = |lane: &Lane| !lane.is_down && lane.connection.in_flight() < depth as usize;
        self.cursor = lanes.find(|&at| has_room(&self.lanes[at]))?;
        Some(self.cursor)
    }

    /// Nothing is sent before `flush`.
    #[inline]
    pub fn queue(&mut self, lane: usize, request: Request<'_>, since: Nanos, now: Nanos) {
        let connection = &mut self.lanes[lane].connection;
        if !connection.has_unsent() {
            self.unflushed.push(lane);
        }
        connection.queue(request, since, now);
        self.in_flight += 1;
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        for at in 0..self.unflushed.len() {
            self.send(self.unflushed[at])?;
        }
        self.unflushed.clear();
        Ok(())
    }

    /// Makes `turn` return at that time, or at once if it has passed.
    pub fn wake_at(&mut self, due: Nanos) -> Result<(), Error> {
        if self.timer_due.replace(due) != Some(due) {
            let timer = Itimerspec {
                it_interval: timespec(0),
                // Zero would disarm it.
                it_value: timespec(due.saturating_sub(self.now()).max(1)),
            };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &timer)?;
        }
        Ok(())
    }

    /// Waits once, and serves the connections that are ready, filling each up to `depth`.
    pub fn turn(&mut self, job: &mut impl Job, depth: u32) -> Result<(), Error> {
        self.replace_ended(job)?;
        let mut room = [MaybeUninit::uninit(); EVENTS_MAX];
        let events = match epoll::wait(&self.epoll, &mut room, Some(&timespec(TEND_INTERVAL))) {
            Ok((events, _)) => events,
            // After Ctrl-Z, read what came meanwhile before calling the server silent.
            Err(Errno::INTR) => return Ok(()),
            Err(errno) => return Err(errno.into()),
        };
        let mut read_at = None;
        for &mut Event { data, flags, .. } in events {
            match data.u64() {
                TIMER_KEY => self.timer_due = None,
                RECONNECTED_KEY => self.take_reconnected(job, depth)?,
                index if self.lanes[index as usize].is_down => {}
                index if flags == EventFlags::OUT => self.send(index as usize)?,
                index => read_at = Some(self.exchange(index as usize, job, depth)?),
            }
        }
        self.tend(read_at.unwrap_or_else(|| self.now()))?;
        self.replace_ended(job)
    }

    /// Takes a lane out of use if `result` says that its connection has ended.
    fn note_ended(&mut self, index: usize, result: Result<(), Error>) -> Result<(), Error> {
        let Err(Error::Closed) = result else {
            return result;
        };
        let lane = &mut self.lanes[index];
        lane.is_down = true;
        self.down += 1;
        self.ended.push(index);
        Ok(epoll::delete(&self.epoll, lane.connection.socket())?)
    }

    fn replace_ended(&mut self, job: &mut impl Job) -> Result<(), Error> {
        while let Some(index) = self.ended.pop() {
            if !job.survives_loss() {
                return Err(Error::Closed);
            }
            let (lane, clock) = (&mut self.lanes[index], self.clock);
            lane.gap_since.get_or_insert(lane.connection.progress_at());
            for since in lane.connection.take_unanswered() {
                self.in_flight -= 1;
                job.reply(Code::CONNECTION_LOSS, since, clock.now());
            }
            let (servers, outcome) = (Arc::clone(&self.servers), self.reconnected.sender());
            let (last, session) = (lane.number as usize, lane.connection.session());
            let work = move || outcome.send((index, reconnect(&servers, last, session, clock)));
            std::thread::Builder::new()
                .spawn(work)
                .map_err(Error::Thread)?;
        }
        Ok(())
    }

    fn take_reconnected(&mut self, job: &mut impl Job, depth: u32) -> Result<(), Error> {
        for (index, connection) in self.reconnected.take_all() {
            let (lane, now) = (&mut self.lanes[index], self.clock.now());
            lane.connection = connection?;
            lane.is_down = false;
            lane.awaits_writable = false;
            self.down -= 1;
            let key = EventData::new_u64(index as u64);
            epoll::add(&self.epoll, lane.connection.socket(), key, EventFlags::IN)?;
            // The job may have nothing more to send, and so never get a reply.
            job.gap(lane.gap_since.expect("it was down"), now);
            self.refill(index, job, depth, now)?;
        }
        Ok(())
    }

    /// Ends the sessions. If that fails they expire instead, which harms nobody.
    pub fn close(mut self) {
        let now = self.now();
        for Lane { connection, .. } in &mut self.lanes {
            connection.queue(Request::Close, now, now);
            _ = connection.send();
        }
        let mut lanes = self.lanes.iter_mut();
        _ = lanes.try_for_each(|lane| lane.connection.await_close(self.timeout).map(drop));
    }

    /// Reads replies and sends as many new requests. Returns the time of the read.
    fn exchange(&mut self, index: usize, job: &mut impl Job, depth: u32) -> Result<Nanos, Error> {
        let (received, now) = (self.lanes[index].connection.receive(), self.now());
        if received.is_err() {
            return self.note_ended(index, received).map(|()| now);
        }
        let Lane {
            connection,
            gap_since,
            ..
        } = &mut self.lanes[index];
        connection.take_replies(now, |heard| match heard {
            Heard::Reply { code, since } => {
                self.in_flight -= 1;
                job.reply(code, since, now);
                if let Some(since) = gap_since.take() {
                    job.gap(since, now);
                }
            }
            Heard::Created(path) => job.created(path),
            Heard::Children(names) => job.children(names),
            Heard::Event => job.event(now),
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
        let Lane {
            connection,
            is_down: false,
            ..
        } = &mut self.lanes[index]
        else {
            return Ok(());
        };
        while connection.in_flight() < depth as usize
            && let Some(request) = job.next(now)
        {
            connection.queue(request, now, now);
            self.in_flight += 1;
        }
        self.send(index)
    }

    fn send(&mut self, index: usize) -> Result<(), Error> {
        let Lane {
            connection,
            awaits_writable,
            is_down: false,
            ..
        } = &mut self.lanes[index]
        else {
            return Ok(());
        };
        if let Err(error) = connection.send() {
            return self.note_ended(index, Err(error));
        }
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

struct FirstError(Code);

impl Job for FirstError {
    fn reply(&mut self, code: Code, _since: Nanos, _now: Nanos) {
        if self.0 == Code::OK {
            self.0 = code;
        }
    }
}

fn timespec(time: Nanos) -> Timespec {
    Timespec {
        tv_sec: (time / 1_000_000_000) as _,
        tv_nsec: (time % 1_000_000_000) as _,
    }
}
