//! Carries messages between roles: by a plain queue on one executor, in batches over the driver's
//! channel between two. A role cannot tell which.
//!
//! The queues need no bound of their own. Every byte in them counts against a limit in
//! [`crate::limits`] until a reply, an ack or a `Sent` releases it.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::task::Waker;

use super::arrivals::Arrivals;
use crate::node::{Message, ToBackground, ToLog};
use crate::processor::Input;
use crate::runtime::host::placement::Placement;
use crate::runtime::net::acceptor::Accepted;
use crate::runtime::net::shard::{Outbox, ShardMessage};

/// What crosses between executors. Sockets are handed from one shard to another, which `node` never sees.
pub enum Parcel {
    Message(Message),
    Accepted(usize, Box<Accepted>),
}

/// The waker of a task that is asleep. A driver without tasks leaves it empty.
#[derive(Default)]
pub struct WakerSlot(Cell<Option<Waker>>);

impl WakerSlot {
    pub fn register(&self, waker: &Waker) {
        self.0.set(Some(waker.clone()));
    }

    pub fn clear(&self) {
        self.0.take();
    }

    pub fn wake(&self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }
}

pub struct Inbox<T>(RefCell<Vec<T>>);

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Inbox(RefCell::default())
    }
}

impl<T> Inbox<T> {
    fn push(&self, message: T) {
        self.0.borrow_mut().push(message);
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// Moves every message into `batch`, which must be empty and whose memory is reused.
    pub fn take_into(&self, batch: &mut Vec<T>) {
        assert!(batch.is_empty(), "the last batch has been handled");
        std::mem::swap(&mut *self.0.borrow_mut(), batch);
    }
}

/// Sends a batch to another executor, or gives it back if there is no room.
pub type Channel = Box<dyn Fn(Vec<Parcel>) -> Result<(), Vec<Parcel>>>;

pub struct Route {
    channel: Channel,
    arrivals: Arc<Arrivals>,
    batch: RefCell<Vec<Parcel>>,
}

impl Route {
    /// `arrivals` are those of the other executor.
    pub fn new(channel: Channel, arrivals: Arc<Arrivals>) -> Route {
        Route {
            channel,
            arrivals,
            batch: RefCell::default(),
        }
    }
}

pub struct Router {
    placement: Placement,
    /// By executor; `None` for this one.
    routes: Vec<Option<Route>>,
    shard: Inbox<ShardMessage>,
    processor: Inbox<Input>,
    log: Inbox<ToLog>,
    background: Inbox<ToBackground>,
    pass_waker: WakerSlot,
    background_waker: WakerSlot,
    has_carried: Cell<bool>,
    arrivals: Arc<Arrivals>,
}

impl Router {
    pub fn new(
        placement: Placement,
        routes: Vec<Option<Route>>,
        arrivals: Arc<Arrivals>,
    ) -> Router {
        Router {
            placement,
            routes,
            shard: Inbox::default(),
            processor: Inbox::default(),
            log: Inbox::default(),
            background: Inbox::default(),
            pass_waker: WakerSlot::default(),
            background_waker: WakerSlot::default(),
            has_carried: Cell::new(false),
            arrivals,
        }
    }

    /// A batch from another executor.
    pub fn receive(&self, batch: Vec<Parcel>) {
        self.arrivals.note_received();
        for parcel in batch {
            match parcel {
                Parcel::Message(message) => self.send(message),
                Parcel::Accepted(shard, accepted) => self.deal(shard, accepted),
            }
        }
    }

    #[inline]
    pub fn send(&self, message: Message) {
        self.has_carried.set(true);
        let executor = match message {
            Message::Shard(index, _) => self.placement.shards[index],
            Message::Processor(_) => self.placement.processor,
            Message::Log(_) => self.placement.log,
            Message::Background(_) => self.placement.background,
        };
        match (&self.routes[executor], message) {
            (Some(route), message) => route.batch.borrow_mut().push(Parcel::Message(message)),
            (None, Message::Shard(_, message)) => self.shard.push(ShardMessage::Role(message)),
            (None, Message::Processor(input)) => self.processor.push(input),
            (None, Message::Log(message)) => self.log.push(message),
            (None, Message::Background(message)) => {
                self.background.push(message);
                return self.background_waker.wake();
            }
        }
        self.pass_waker.wake();
    }

    /// Whether any role here has sent or been sent a message since the last call. All work begins so.
    pub fn take_has_carried(&self) -> bool {
        self.has_carried.take()
    }

    /// Whether the background role runs on this executor.
    pub fn has_background(&self) -> bool {
        self.routes[self.placement.background].is_none()
    }

    pub fn arrivals(&self) -> &Arrivals {
        &self.arrivals
    }

    pub fn shard_inbox(&self) -> &Inbox<ShardMessage> {
        &self.shard
    }

    pub fn processor_inbox(&self) -> &Inbox<Input> {
        &self.processor
    }

    pub fn log_inbox(&self) -> &Inbox<ToLog> {
        &self.log
    }

    pub fn background_inbox(&self) -> &Inbox<ToBackground> {
        &self.background
    }

    /// For the task that runs the shard, the processor and the log, and that flushes batches.
    pub fn pass_waker(&self) -> &WakerSlot {
        &self.pass_waker
    }

    pub fn background_waker(&self) -> &WakerSlot {
        &self.background_waker
    }

    /// Sends the batches for other executors. Returns whether a full channel has held one back.
    pub fn flush(&self) -> bool {
        let mut held = false;
        let routes = self.routes.iter().flatten();
        for route in routes.filter(|route| !route.batch.borrow().is_empty()) {
            match (route.channel)(route.batch.take()) {
                Ok(()) => route.arrivals.note_sent(),
                Err(refused) => {
                    route.batch.replace(refused);
                    held = true;
                }
            }
        }
        held
    }
}

impl Outbox for Router {
    #[inline]
    fn tell(&self, input: Input) {
        self.send(Message::Processor(input));
    }

    fn deal(&self, shard: usize, accepted: Box<Accepted>) {
        match &self.routes[self.placement.shards[shard]] {
            Some(route) => route
                .batch
                .borrow_mut()
                .push(Parcel::Accepted(shard, accepted)),
            None => self.shard.push(ShardMessage::Adopt(accepted)),
        }
        self.pass_waker.wake();
    }
}
