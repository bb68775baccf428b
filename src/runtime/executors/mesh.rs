//! glommio's channels between every two executors.

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use glommio::channels::shared_channel::{self, ConnectedSender, SharedReceiver, SharedSender};
use glommio::{GlommioError, ResourceType};

use crate::runtime::host::placement::Placement;
use crate::runtime::passes::arrivals::Arrivals;
use crate::runtime::passes::router::{Channel, Parcel, Route, Router};

/// Batches that one executor may have on their way to another.
const CHANNEL_BATCHES: usize = 256;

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

impl Ends {
    pub async fn connect(self, placement: Placement) -> Rc<Router> {
        // Each end waits for its peer, so all must connect at once or two executors deadlock.
        let connect = |(end, arrivals): Sending| (glommio::spawn_local(end.connect()), arrivals);
        let senders = Vec::from_iter(self.senders.into_iter().map(|end| end.map(connect)));
        let receivers = self.receivers.into_iter();
        let receivers = Vec::from_iter(receivers.map(|end| glommio::spawn_local(end.connect())));
        let mut routes = Vec::new();
        for sender in senders {
            routes.push(match sender {
                Some((sender, arrivals)) => Some(Route::new(channel(sender.await), arrivals)),
                None => None,
            });
        }
        let router = Rc::new(Router::new(placement, routes, self.arrivals));
        for receiver in receivers {
            let (receiver, router) = (receiver.await, Rc::clone(&router));
            // A task of its own, since each poll of a pending `recv` stores another waker.
            let deliver = async move {
                while let Some(batch) = receiver.recv().await {
                    router.receive(batch);
                }
            };
            glommio::spawn_local(deliver).detach();
        }
        router
    }
}

fn channel(sender: ConnectedSender<Vec<Parcel>>) -> Channel {
    Box::new(move |batch| match sender.try_send(batch) {
        Err(GlommioError::WouldBlock(ResourceType::Channel(refused))) => Err(refused),
        // A closed channel means that the process is on its way out.
        _ => Ok(()),
    })
}
