//! Makes glommio's executors.

use std::time::Duration;

use glommio::{GlommioError, LocalExecutorBuilder};

use crate::runtime::ServeError;
use crate::runtime::host::machine::check_memlock;

const NEVER: Duration = Duration::from_secs(u32::MAX as u64);

/// How every executor is made.
///
/// glommio falls asleep with tasks left to run if its preemption timer fires between its arming
/// and their turn, as it does when the thread is kept off the CPU for that long. No task here
/// runs on without waiting, so the timer is put out of reach.
///
/// glommio pins a thread only after reading `/sys`, and panics without it, so the driver does the pinning.
pub fn executor_builder() -> LocalExecutorBuilder {
    LocalExecutorBuilder::new(glommio::Placement::Unbound)
        .io_memory(0)
        .preempt_timer(NEVER)
}

/// Starts and drops an executor, so that a machine that cannot run one is told so before any
/// file is touched.
pub fn check_io_uring() -> Result<(), ServeError> {
    check_memlock()?;
    let probe = executor_builder().spawn(|| async {});
    probe.and_then(|probe| probe.join()).map_err(executor_error)
}

pub fn executor_error(error: GlommioError<()>) -> ServeError {
    let error = error.to_string();
    ServeError::IoUring(error.split(". ").next().unwrap_or_default().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_executor_that_is_kept_off_the_cpu_is_not_preempted() {
        let executor = executor_builder().make();
        executor.unwrap().run(async {
            // Three times glommio's own interval.
            std::thread::sleep(Duration::from_millis(300));
            assert!(!glommio::executor().need_preempt());
        });
    }
}
