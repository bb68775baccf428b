//! Connections that hold too much, or hold it for too long. At a total that all share, the largest
//! holder is closed, and nobody else.

use std::cmp::Reverse;

use super::Context;
use super::client::Client;
use super::clients::Clients;
use super::load::Load;
use super::queues::Queue;
use super::sessions::Sessions;
use super::usage::Usage;
use crate::commands::Restraint;
use crate::config::Config;
use crate::limits::LINGER;
use crate::time::Now;
use crate::watch::Watches;
use crate::wire::codes::xid;
use crate::wire::reply;

pub struct Totals {
    buffer_bytes_max: usize,
    watch_bytes_max: usize,
}

impl Totals {
    pub fn new(config: &Config) -> Totals {
        Totals {
            buffer_bytes_max: config.memory().buffer_bytes_max(config.frame_bytes_max),
            watch_bytes_max: config.memory().watch_bytes_max(),
        }
    }

    #[inline]
    pub fn enforce(&self, clients: &mut Clients, watches: &mut Watches, now: Now) {
        if clients.buffer_bytes() > self.buffer_bytes_max {
            self.free_buffers(clients, now);
        }
        if watches.bytes() > self.watch_bytes_max {
            self.free_watches(clients, watches, now);
        }
    }

    #[cold]
    fn free_buffers(&self, clients: &mut Clients, now: Now) {
        let holders = clients.queues().iter(Queue::Timer).filter_map(|conn| {
            let client = clients.get(conn)?;
            let bytes = Usage::of(client).buffer_bytes() + client.outbox.deferred().shared;
            Some((Reverse(bytes), conn))
        });
        let mut holders = Vec::from_iter(holders);
        holders.sort_unstable();
        let max = self.buffer_bytes_max;
        for (Reverse(bytes), conn) in holders {
            // A little below, or the next pass would have to search again.
            if clients.buffer_bytes() <= max - max / 64 {
                break;
            }
            let why = format!(
                "all connections' buffers have passed {max} bytes, and it holds the most, {bytes}"
            );
            clients.evict(conn, &why, now);
        }
    }

    #[cold]
    fn free_watches(&self, clients: &mut Clients, watches: &mut Watches, now: Now) {
        clients.departed().for_each(|conn| watches.write_off(conn));
        let max = self.watch_bytes_max;
        while watches.bytes() > max
            && let Some((conn, bytes)) = watches.largest_holder()
        {
            watches.write_off(conn);
            let why =
                format!("all watches take over {max} bytes, and its own take the most, {bytes}");
            clients.evict(conn, &why, now);
        }
    }
}

/// Looks at each connection that holds something, or has not shaken hands.
pub fn tick(clients: &mut Clients, sessions: &mut Sessions, load: &mut Load, cx: &mut Context<'_>) {
    debug_assert!(clients.matches_recount());
    let mut stalled = Vec::new();
    clients.drain(Queue::Timer, |client| {
        stalled.extend(stall_of(client, cx.now).map(|why| (client.conn(), why)));
        if client.outbox.at_shard() > 0 && client.outbox.is_paused() {
            load.note_restraint(client, Restraint::SlowReader);
        } else if client.backlog.is_empty() {
            client.shrink();
        } else if client.is_open() && !client.outbox.is_held() {
            keep_alive(client, sessions, load, cx);
        }
    });
    for (conn, why) in stalled {
        clients.evict(conn, &why, cx.now);
    }
}

/// For a connection whose requests wait for the server. Its pings are behind them, or unread.
fn keep_alive(client: &mut Client, sessions: &mut Sessions, load: &mut Load, cx: &mut Context<'_>) {
    let now = cx.now.elapsed;
    if (client.backlog).excuses_silence(now.saturating_sub(client.session.timeout)) {
        sessions.touch(client, cx);
    }
    let Some(restraint) = client.pace.restraint else {
        return;
    };
    load.note_restraint(client, restraint);
    if client.pace.slot.is_some_and(|slot| slot <= now) {
        client.request_turn();
    } else if client.outbox.progress_at() + client.session.timeout / 4 <= now {
        // A client gives up on a server that says nothing for two thirds of its timeout.
        let (pings, _) = client.backlog.take_pings();
        client.backlog.end_search();
        for _ in 0..pings {
            (client.outbox).push(|out| reply::reply(out, xid::PING, cx.state.zxid, |_| Ok(())));
        }
    }
}

/// What the connection has failed to do, if it has been too long.
fn stall_of(client: &Client, now: Now) -> Option<String> {
    let (outbox, timeout) = (&client.outbox, client.session.timeout);
    let patience = if client.is_done() {
        timeout.min(LINGER)
    } else {
        timeout
    };
    let is_blocked = outbox.at_shard() > 0 && (outbox.is_paused() || client.is_done());
    if client
        .greeting_deadline()
        .is_some_and(|it| it <= now.elapsed)
    {
        Some(format!("no handshake came for {} ms", timeout.as_millis()))
    } else if is_blocked && outbox.progress_at() + patience <= now.elapsed {
        Some(format!("it read nothing for {} ms", patience.as_millis()))
    } else {
        None
    }
}
