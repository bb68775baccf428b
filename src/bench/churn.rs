//! The churn workload: one session after another, each timed from its dial to the end of its close.

use std::thread;
use std::time::Duration;

use super::args::Args;
use super::connection::Clock;
use super::error::Error;
use super::recorder::Recorder;
use super::request::Request;
use super::schedule::Schedule;
use super::servers::Servers;
use super::share::Share;

/// The longest sleep, so that an interrupt is noticed.
const NAP: Duration = Duration::from_millis(50);

pub fn run(
    args: &Args,
    servers: &Servers,
    share: Share,
    clock: Clock,
    schedule: &mut Schedule<'_>,
    recorder: &mut Recorder,
) -> Result<(), Error> {
    loop {
        let now = clock.now();
        let Some(due) = schedule.due(now) else {
            return Ok(());
        };
        if due > now {
            thread::sleep(NAP.min(Duration::from_nanos(due - now)));
            continue;
        }
        schedule.advance();
        let mut connection = servers.open(share.first, now)?;
        connection.queue(Request::Close, due, now);
        let code = connection.await_close(args.timeout)?;
        recorder.record(code, due, clock.now());
        connection.await_hang_up();
    }
}
