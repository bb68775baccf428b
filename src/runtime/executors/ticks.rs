//! An executor's one timer.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use crate::runtime::host::clock::Clock;
use crate::runtime::passes::router::Router;

#[derive(Default)]
pub struct Ticks {
    has_ticked: Cell<bool>,
    next: Cell<Duration>,
}

impl Ticks {
    pub fn start(period: Duration, clock: Clock, router: Rc<Router>) -> Rc<Ticks> {
        let ticks = Rc::new(Ticks::default());
        let shared = Rc::clone(&ticks);
        let ticker = async move {
            loop {
                shared.next.set(clock.elapsed() + period);
                glommio::timer::sleep(period).await;
                shared.has_ticked.set(true);
                router.pass_waker().wake();
                router.background_waker().wake();
            }
        };
        glommio::spawn_local(ticker).detach();
        ticks
    }

    /// Whether a tick has come since the last call.
    pub fn take(&self) -> bool {
        self.has_ticked.take()
    }

    /// When the next is due. It comes only by way of glommio's reactor.
    pub fn next(&self) -> Duration {
        self.next.get()
    }
}
