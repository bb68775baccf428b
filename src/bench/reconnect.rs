//! Resumes a session whose connection is lost. It has a thread of its own, so that the other
//! connections' load goes on.

use std::thread;
use std::time::{Duration, Instant};

use super::connection::{Clock, Connection};
use super::error::Error;
use super::servers::Servers;
use crate::client::Session;

/// Client libraries wait up to a second between tries, which would hide the servers' own time.
const RETRY_GAP: Duration = Duration::from_millis(2);

/// Tries each server in turn, from the one after `last`. An expired session gives way to a new one.
pub fn reconnect(
    servers: &Servers,
    last: usize,
    mut session: Session,
    clock: Clock,
) -> Result<Connection, Error> {
    let deadline = Instant::now() + servers.timeout();
    for number in last + 1.. {
        match servers.resume(number, session, clock.now()) {
            Ok(connection) => return Ok(connection),
            Err(Error::Expired) => session = Session::NONE,
            Err(error @ Error::Refused { .. }) => return Err(error),
            Err(_) => {}
        }
        if Instant::now() >= deadline {
            break;
        }
        thread::sleep(RETRY_GAP);
    }
    Err(Error::NotBack(servers.timeout()))
}
