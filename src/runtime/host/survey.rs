//! A look at the disk that does not hang with it: operators need their metrics most in a stall.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

/// From the start of a look, after which the one before it has to do.
const PATIENCE: Duration = Duration::from_millis(500);
const NO_POISON: &str = "a panic aborts";

pub struct Survey<T>(Arc<Shared<T>>);

struct Shared<T> {
    look: Box<dyn Fn() -> T + Send + Sync>,
    state: Mutex<State<T>>,
    finished: Condvar,
}

struct State<T> {
    seen: T,
    /// Of the look under way. There is one at most.
    deadline: Option<Instant>,
}

impl<T: Clone + Send + 'static> Survey<T> {
    /// Takes the first look, however long that takes.
    pub fn new(look: impl Fn() -> T + Send + Sync + 'static) -> Survey<T> {
        let (seen, deadline) = (look(), None);
        Survey(Arc::new(Shared {
            look: Box::new(look),
            state: Mutex::new(State { seen, deadline }),
            finished: Condvar::new(),
        }))
    }

    pub fn latest(&self) -> T {
        let mut state = self.0.state.lock().expect(NO_POISON);
        if state.deadline.is_none() {
            let shared = Arc::clone(&self.0);
            let thread = std::thread::Builder::new().spawn(move || shared.refresh());
            state.deadline = thread.is_ok().then(|| Instant::now() + PATIENCE);
        }
        let awaited = state.deadline;
        let left = awaited.map_or(Duration::ZERO, |it| it.duration_since(Instant::now()));
        let waited = (self.0.finished).wait_timeout_while(state, left, |it| it.deadline == awaited);
        waited.expect(NO_POISON).0.seen.clone()
    }
}

impl<T> Shared<T> {
    fn refresh(&self) {
        let (seen, deadline) = ((self.look)(), None);
        *self.state.lock().expect(NO_POISON) = State { seen, deadline };
        self.finished.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_look_that_hangs_is_not_repeated_and_gives_the_one_before() {
        let (answer, answers) = mpsc::channel();
        let answers = Mutex::new(answers);
        answer.send(1).unwrap();
        let survey = Survey::new(move || answers.lock().unwrap().recv().unwrap_or(2));
        assert_eq!([(); 3].map(|()| survey.latest()), [1; 3]);
        assert_eq!(Arc::strong_count(&survey.0), 2, "one thread is looking");

        drop(answer);
        while survey.latest() != 2 {
            std::thread::yield_now();
        }
    }
}
