//! Threads on the cores that recovery itself leaves idle.

use std::cell::Cell;
use std::sync::mpsc::{self, Sender};
use std::thread;

type Job = Box<dyn FnOnce() + Send>;

/// With more, the thread that takes their results is the slower.
const WORKERS_MAX: usize = 3;

/// They end once this is dropped.
pub struct Workers {
    queues: Vec<Sender<Job>>,
    jobs: Cell<usize>,
}

impl Workers {
    /// There are none on one core, and fewer under a limit on threads.
    pub fn start() -> Workers {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Workers::at_most(WORKERS_MAX.min(cores - 1))
    }

    fn at_most(count: usize) -> Workers {
        let queues = (0..count).map_while(|_| {
            let (queue, jobs) = mpsc::channel::<Job>();
            let serve = move || jobs.iter().for_each(|job| job());
            thread::Builder::new().spawn(serve).ok().map(|_| queue)
        });
        Workers {
            queues: queues.collect(),
            jobs: Cell::new(0),
        }
    }

    pub fn run(&self, job: Job) {
        let number = self.jobs.replace(self.jobs.get() + 1);
        match number.checked_rem(self.queues.len()) {
            Some(worker) => {
                (self.queues[worker].send(job)).expect("it runs until its queue closes")
            }
            None => job(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_job_runs_with_any_number_of_workers() {
        for count in 0..=WORKERS_MAX {
            let (workers, (sender, results)) = (Workers::at_most(count), mpsc::channel());
            for number in 0..20 {
                let sender = sender.clone();
                workers.run(Box::new(move || sender.send(number).unwrap()));
            }
            drop(sender);
            assert_eq!(results.iter().sum::<u32>(), 190);
        }
    }
}
