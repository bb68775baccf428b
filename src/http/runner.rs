//! Fetches facts from the processor, and has them printed where that can hold nothing else up.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::task::{spawn_blocking, spawn_local};

use crate::commands::{Command, Facts, Host, Need, Query, Ticket, View};
use crate::config::Config;
use crate::id::ConnId;
use crate::processor::{Input, Outgoing};

/// Answers being made or sent at once. A listing can take a hundred megabytes.
const LISTINGS_MAX: usize = 2;
const OTHERS_MAX: usize = 4;
/// Commands that wait for one of those places. Fewer than all words, to leave room for `ruok`.
const WAITING_MAX: usize = 256;
pub const BUSY: &str = "Too many commands are waiting; try again later";

pub struct CommandRunner {
    pub config: Arc<Config>,
    /// Whoever shows it has the super user's rights.
    pub(super) token: String,
    host: Arc<dyn Host + Send + Sync>,
    tell_processor: Box<dyn Fn(Input)>,
    tickets: Cell<u64>,
    asked: RefCell<HashMap<Ticket, oneshot::Sender<Box<Facts>>>>,
    listings: Arc<Semaphore>,
    others: Arc<Semaphore>,
    waiting: Semaphore,
}

/// Printed bytes. Their place is taken until they are dropped.
pub struct Printed(
    Vec<u8>,
    #[expect(dead_code, reason = "held")] OwnedSemaphorePermit,
);

impl AsRef<[u8]> for Printed {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl From<Printed> for Bytes {
    fn from(printed: Printed) -> Bytes {
        Bytes::from_owner(printed)
    }
}

impl CommandRunner {
    pub fn new(
        config: Config,
        token: String,
        host: impl Host + Send + Sync + 'static,
        tell_processor: impl Fn(Input) + 'static,
    ) -> Rc<CommandRunner> {
        Rc::new(CommandRunner {
            config: Arc::new(config),
            token,
            host: Arc::new(host),
            tell_processor: Box::new(tell_processor),
            tickets: Cell::new(0),
            asked: RefCell::default(),
            listings: Arc::new(Semaphore::new(LISTINGS_MAX)),
            others: Arc::new(Semaphore::new(OTHERS_MAX)),
            waiting: Semaphore::new(WAITING_MAX),
        })
    }

    /// Returns once the processor has gone.
    pub async fn run(self: Rc<CommandRunner>, mut from_processor: UnboundedReceiver<Outgoing>) {
        while let Some(outgoing) = from_processor.recv().await {
            match outgoing {
                Outgoing::Word(conn, command, mask) => {
                    spawn_local(Rc::clone(&self).answer_word(conn, command, mask));
                }
                Outgoing::Facts(ticket, facts) => {
                    let asker = self.asked.borrow_mut().remove(&ticket);
                    // Its connection may have closed.
                    _ = asker.expect("each ticket is answered once").send(facts);
                }
            }
        }
    }

    pub async fn ask(&self, query: Query) -> Box<Facts> {
        let (ticket, (sender, facts)) = (Ticket(self.tickets.get()), oneshot::channel());
        self.tickets.set(ticket.0 + 1);
        self.asked.borrow_mut().insert(ticket, sender);
        (self.tell_processor)(Input::Query(ticket, Box::new(query)));
        facts.await.expect("the runner keeps the sender")
    }

    /// `None` if too many are waiting.
    pub async fn print(
        self: &Rc<CommandRunner>,
        query: Query,
        print: impl FnOnce(&View<'_>) -> Vec<u8> + Send + 'static,
    ) -> Option<Printed> {
        let places = match query {
            Query::Look(Need::List(_)) => &self.listings,
            _ => &self.others,
        };
        let waiting = self.waiting.try_acquire().ok()?;
        let place = Arc::clone(places).acquire_owned().await.ok()?;
        drop(waiting);
        // A task of its own, or a client that hangs up would free its place with the work undone.
        let runner = Rc::clone(self);
        let work = async move {
            let facts = runner.ask(query).await;
            let (config, host) = (Arc::clone(&runner.config), Arc::clone(&runner.host));
            let printed = spawn_blocking(move || {
                let (facts, config, host) = (&*facts, &*config, &*host);
                let mut bytes = print(&View {
                    facts,
                    config,
                    host,
                });
                bytes.shrink_to_fit();
                Printed(bytes, place)
            });
            printed.await.ok()
        };
        spawn_local(work).await.ok()?
    }

    async fn answer_word(
        self: Rc<CommandRunner>,
        conn: ConnId,
        command: &'static Command,
        mask: Option<i64>,
    ) {
        let query = mask.map_or(Query::Look(command.need), Query::SetTraceMask);
        let text = if command.is_slow {
            let printed = self.print(query, |view| command.text(view).into()).await;
            // From here on the limits on unsent bytes apply to it.
            printed.map_or_else(|| format!("{BUSY}\n").into(), |printed| printed.0)
        } else {
            let (facts, config, host) = (&*self.ask(query).await, &*self.config, &*self.host);
            command
                .text(&View {
                    facts,
                    config,
                    host,
                })
                .into()
        };
        (self.tell_processor)(Input::Answer(conn, text));
    }
}
