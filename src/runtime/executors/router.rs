//! Carries messages between roles: by a plain queue on one executor, in batches over a shared
//! channel between two. A role cannot tell which.
//!
//! The queues need no bound of their own. Every byte in them counts against a limit in
//! [`crate::limits`] until a reply, an ack or a `Sent` releases it.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use glommio::channels::shared_channel::{self, ConnectedSender, SharedReceiver, SharedSender};
use glommio::{GlommioError, ResourceType};

use super::arrivals::Arrivals;
use crate::node::{Message, ToBackground, ToLog};
use crate::processor::Input;
use crate::runtime::host::placement::Placement;
use crate::runtime::net::acceptor::Accepted;
use crate::runtime::net::shard::{Outbox, ShardMessage};

/// Batches that one executor may have on their way to another.
const CHANNEL_BATCHES: usize = 256;

/// What crosses between executors. Only this driver has sockets to hand from one shard to another.
enum Parcel {
    Message(Message),
    Accepted(usize, Box<Accepted>),
}

/// The waker of a task that is asleep.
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

/// The way to another executor.
type Sending = (SharedSender<Vec<Parcel>>, Arc<Arrivals>);

/// One executor's ends of the channels to and from each of the others.
pub struct Ends {
    senders: Vec<Option<Sending>>,
    receivers: Vec<SharedReceiver<Vec<Parcel>>>,
    arrivals: Arc<Arrivals>,
}

pub fn mesh(executors: usize) -> io::Result<Vec<Ends>> {
    let mut all = Vec::new();
    for _ in 0..executors {
        all.push(Ends {
            senders: Vec::new(),
            receivers: Vec::new(),
            arrivals: Arc::new(Arrivals::new()?),
        });
    }
    for (from, to) in (0..executors).flat_map(|from| (0..executors).map(move |to| (from, to))) {
        let (sender, receiver) = (from != to)
            .then(|| shared_channel::new_bounded(CHANNEL_BATCHES))
            .unzip();
        let arrivals = Arc::clone(&all[to].arrivals);
        all[from].senders.push(sender.map(|it| (it, arrivals)));
        all[to].receivers.extend(receiver);
    }
    Ok(all)
}

struct Route {
    channel: ConnectedSender<Vec<Parcel>>,
    arrivals: Arc<Arrivals>,
    batch: RefCell<Vec<Parcel>>,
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
    pub async fn connect(placement: Placement, ends: Ends) -> Rc<Router> {
        // Each end waits for its peer, so all must connect at once or two executors deadlock.
        let senders: Vec<_> = ends
            .senders
            .into_iter()
            .map(|end| end.map(|(end, arrivals)| (glommio::spawn_local(end.connect()), arrivals)))
            .collect();
        let receivers: Vec<_> = ends
            .receivers
            .into_iter()
            .map(|end| glommio::spawn_local(end.connect()))
            .collect();
        let mut routes = Vec::new();
        for sender in senders {
            routes.push(match sender {
                Some((sender, arrivals)) => Some(Route {
                    channel: sender.await,
                    arrivals,
                    batch: RefCell::default(),
                }),
                None => None,
            });
        }
        let router = Rc::new(Router {
            placement,
            routes,
            shard: Inbox::default(),
            processor: Inbox::default(),
            log: Inbox::default(),
            background: Inbox::default(),
            pass_waker: WakerSlot::default(),
            background_waker: WakerSlot::default(),
            has_carried: Cell::new(false),
            arrivals: ends.arrivals,
        });
        for receiver in receivers {
            let (receiver, router) = (receiver.await, Rc::clone(&router));
            // A task of its own, since each poll of a pending `recv` stores another waker.
            let deliver = async move {
                while let Some(batch) = receiver.recv().await {
                    router.arrivals.note_received();
                    for parcel in batch {
                        match parcel {
                            Parcel::Message(message) => router.send(message),
                            Parcel::Accepted(shard, accepted) => router.deal(shard, accepted),
                        }
                    }
                }
            };
            glommio::spawn_local(deliver).detach();
        }
        router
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
            match route.channel.try_send(route.batch.take()) {
                Ok(()) => route.arrivals.note_sent(),
                Err(GlommioError::WouldBlock(ResourceType::Channel(refused))) => {
                    route.batch.replace(refused);
                    held = true;
                }
                // A closed channel means that the process is on its way out.
                Err(_) => {}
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
