//! Carries messages between roles: by a plain queue on one executor, in batches over a shared
//! channel between two. A role cannot tell which.
//!
//! The queues need no bound of their own. Every byte in them is on credit from a limit in
//! [`crate::limits`], and comes back as a reply, an ack or a `Sent`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Waker;

use glommio::channels::shared_channel::{self, ConnectedSender, SharedReceiver, SharedSender};

use super::placement::Placement;
use super::{background, log, shard};
use crate::processor::Input;

/// Batches that one executor may have on their way to another.
const CHANNEL_BATCHES: usize = 256;

pub enum Message {
    Shard(usize, shard::Message),
    Processor(Input),
    Log(log::Message),
    Background(background::Message),
}

impl From<crate::store::keeper::Request> for Message {
    fn from(request: crate::store::keeper::Request) -> Message {
        Message::Background(background::Message::Keeper(request))
    }
}

/// Wakes a task that is asleep.
#[derive(Default)]
pub struct Bell(Cell<Option<Waker>>);

impl Bell {
    pub fn listen(&self, waker: &Waker) {
        self.0.set(Some(waker.clone()));
    }

    pub fn ignore(&self) {
        self.0.take();
    }

    pub fn ring(&self) {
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
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// Moves every message into `batch`, which must be empty and whose memory is reused.
    pub fn take_into(&self, batch: &mut Vec<T>) {
        std::mem::swap(&mut *self.0.borrow_mut(), batch);
    }
}

/// One executor's ends of the channels to and from each of the others.
#[derive(Default)]
pub struct Ends {
    senders: Vec<Option<SharedSender<Vec<Message>>>>,
    receivers: Vec<SharedReceiver<Vec<Message>>>,
}

pub fn mesh(executors: usize) -> Vec<Ends> {
    let mut all: Vec<_> = (0..executors).map(|_| Ends::default()).collect();
    for (from, to) in (0..executors).flat_map(|from| (0..executors).map(move |to| (from, to))) {
        let (sender, receiver) = (from != to)
            .then(|| shared_channel::new_bounded(CHANNEL_BATCHES))
            .unzip();
        all[from].senders.push(sender);
        all[to].receivers.extend(receiver);
    }
    all
}

struct Route {
    channel: ConnectedSender<Vec<Message>>,
    batch: RefCell<Vec<Message>>,
}

pub struct Post {
    placement: Placement,
    /// By executor; `None` for this one.
    routes: Vec<Option<Route>>,
    pub shard: Inbox<shard::Message>,
    pub processor: Inbox<Input>,
    pub log: Inbox<log::Message>,
    pub background: Inbox<background::Message>,
    /// For the task that runs the shard, the processor and the log, and that flushes batches.
    pub bell: Bell,
    pub background_bell: Bell,
}

impl Post {
    pub async fn connect(placement: Placement, ends: Ends) -> Rc<Post> {
        // Each end waits for its peer, so all must connect at once or two executors deadlock.
        let senders: Vec<_> = ends
            .senders
            .into_iter()
            .map(|end| end.map(|end| glommio::spawn_local(end.connect())))
            .collect();
        let receivers: Vec<_> = ends
            .receivers
            .into_iter()
            .map(|end| glommio::spawn_local(end.connect()))
            .collect();
        let mut routes = Vec::new();
        for sender in senders {
            routes.push(match sender {
                Some(sender) => Some(Route {
                    channel: sender.await,
                    batch: RefCell::default(),
                }),
                None => None,
            });
        }
        let post = Rc::new(Post {
            placement,
            routes,
            shard: Inbox::default(),
            processor: Inbox::default(),
            log: Inbox::default(),
            background: Inbox::default(),
            bell: Bell::default(),
            background_bell: Bell::default(),
        });
        for receiver in receivers {
            let (receiver, post) = (receiver.await, Rc::clone(&post));
            // A task of its own, since each poll of a pending `recv` stores another waker.
            let deliver = async move {
                while let Some(batch) = receiver.recv().await {
                    batch.into_iter().for_each(|message| post.send(message));
                }
            };
            glommio::spawn_local(deliver).detach();
        }
        post
    }

    #[inline]
    pub fn send(&self, message: Message) {
        let executor = match message {
            Message::Shard(index, _) => self.placement.shards[index],
            Message::Processor(_) => self.placement.processor,
            Message::Log(_) => self.placement.log,
            Message::Background(_) => self.placement.background,
        };
        match (&self.routes[executor], message) {
            (Some(route), message) => route.batch.borrow_mut().push(message),
            (None, Message::Shard(_, message)) => self.shard.0.borrow_mut().push(message),
            (None, Message::Processor(input)) => self.processor.0.borrow_mut().push(input),
            (None, Message::Log(message)) => self.log.0.borrow_mut().push(message),
            (None, Message::Background(request)) => {
                self.background.0.borrow_mut().push(request);
                return self.background_bell.ring();
            }
        }
        self.bell.ring();
    }

    /// Sends the batches for other executors. Returns whether a full channel has held one back.
    pub fn flush(&self) -> bool {
        let mut held = false;
        for Route { channel, batch } in self
            .routes
            .iter()
            .flatten()
            .filter(|route| !route.batch.borrow().is_empty())
        {
            // A closed channel means that the process is on its way out.
            if let Err(glommio::GlommioError::WouldBlock(glommio::ResourceType::Channel(refused))) =
                channel.try_send(batch.take())
            {
                batch.replace(refused);
                held = true;
            }
        }
        held
    }
}
