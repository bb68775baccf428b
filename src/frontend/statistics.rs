//! One connection's counts for operators, who may reset them at any time. So they can only be
//! recorded and printed, and no decision can depend on them.

use std::time::Duration;

use super::Context;
use super::dialect::is_keeper_write;
use crate::id::Zxid;
use crate::metrics::{Activity, Answered, Metrics};
use crate::wire::codes::op;
use crate::wire::request::{Header, Route};

#[derive(Default)]
pub struct Statistics(Activity);

impl Statistics {
    pub fn for_operators(&self) -> Activity {
        self.0
    }

    #[inline]
    pub fn note_request(&mut self, metrics: &mut Metrics) {
        self.0.packets_received += 1;
        metrics.counts.traffic.packets_received += 1;
    }

    /// For events, or replies whose time is not measured.
    #[inline]
    pub fn note_packets(&mut self, count: usize, metrics: &mut Metrics) {
        self.0.packets_sent += count as u64;
        metrics.counts.traffic.packets_sent += count as u64;
    }

    pub fn note_handshake_reply(&mut self, cx: &mut Context<'_>) {
        self.note_packets(1, cx.metrics);
        self.0.last_cxid = Some(0);
        self.0.last = Some(Answered {
            op: op::CREATE_SESSION,
            zxid: Zxid::UNKNOWN,
            at: cx.now.elapsed,
        });
    }

    /// `bytes` is the size of the reply, with its length.
    #[inline]
    pub fn note_reply(
        &mut self,
        request: &Header,
        arrived: Duration,
        bytes: usize,
        cx: &mut Context<'_>,
    ) {
        self.note_packets(1, cx.metrics);
        let micros = cx.now.elapsed.saturating_sub(arrived).as_micros() as u64;
        let traffic = &mut cx.metrics.counts.traffic;
        traffic.latency_micros.record(micros);
        traffic.reply_bytes.record(bytes.saturating_sub(4) as u64);
        match Route::of(request.op) == Route::Write || is_keeper_write(request.op) {
            true => cx.metrics.update_micros.record(micros),
            false => cx.metrics.read_micros.record(micros),
        }
        self.0.latency_micros.record(micros);
        self.0.last = Some(Answered {
            op: request.op,
            zxid: cx.state.zxid,
            at: cx.now.elapsed,
        });
        if request.xid >= 0 {
            self.0.last_cxid = Some(request.xid);
        }
    }
}
