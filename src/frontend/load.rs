//! Samples requests and watch events, for `top`.
//!
//! A window takes every one at first, and half as many after each few hundred. So a quiet server
//! is counted exactly, and a busy one costs a counter per request and a few thousand samples.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use super::client::Client;
use crate::commands::{Restraint, Sample, Samples, Source, Window};
use crate::id::SessionId;
use crate::wire::request::{Header, Route, first_path};

const WINDOW: Duration = Duration::from_secs(2);
const SAMPLES_PER_STRIDE: usize = 512;
const RESTRAINED_MAX: usize = 256;
const PATH_BYTES_MAX: usize = 256;

#[derive(Default)]
pub struct Load {
    requests: Sampler,
    events: Sampler,
    restrained: BTreeMap<SocketAddr, (SessionId, Restraint)>,
    identities: BTreeMap<SessionId, Vec<String>>,
    since: Duration,
    /// The last whole window.
    last: Window,
}

#[derive(Default)]
struct Sampler {
    samples: Samples,
    /// How many to pass over before the next sample, and how many that one will stand for.
    skip: u64,
    skipped: u64,
    noise: u64,
}

impl Load {
    pub fn last_window(&self) -> &Window {
        &self.last
    }

    #[inline]
    pub fn note_request(&mut self, client: &Client, frame: &[u8]) {
        if self.requests.is_due() {
            self.sample_request(client, frame);
        }
    }

    #[cold]
    fn sample_request(&mut self, client: &Client, frame: &[u8]) {
        let request = Header::decode(frame).ok();
        let source = Source::Request {
            peer: client.peer(),
            session: client.session.id,
            is_write: (request.as_ref())
                .is_some_and(|it| client.dialect.route(it.0.op) == Route::Write),
        };
        self.note_identities(client);
        let path = request.and_then(|(header, body)| first_path(header.op, body));
        self.requests.push(source, path.unwrap_or_default(), 1);
    }

    #[inline]
    pub fn note_event(&mut self, path: &[u8], watchers: usize) {
        if self.events.is_due() {
            self.events.push(Source::Event, path, watchers as u64);
        }
    }

    fn note_identities(&mut self, client: &Client) {
        let names = client.login.identities().names();
        self.identities
            .extend((!names.is_empty()).then_some((client.session.id, names)));
    }

    pub fn note_restraint(&mut self, client: &Client, restraint: Restraint) {
        if self.restrained.len() < RESTRAINED_MAX {
            self.note_identities(client);
            (self.restrained).insert(client.peer(), (client.session.id, restraint));
        }
    }

    pub fn tick(&mut self, now: Duration) {
        if now >= self.since + WINDOW {
            self.last.length = now - std::mem::replace(&mut self.since, now);
            self.last.restrained = std::mem::take(&mut self.restrained);
            self.last.identities = std::mem::take(&mut self.identities);
            self.requests.finish(&mut self.last.requests);
            self.events.finish(&mut self.last.events);
        }
    }
}

impl Sampler {
    #[inline]
    fn is_due(&mut self) -> bool {
        self.skipped += 1;
        self.skipped > self.skip
    }

    fn push(&mut self, source: Source, path: &[u8], times: u64) {
        let Samples { all, paths } = &mut self.samples;
        let start = paths.len();
        paths.extend(&path[..path.len().min(PATH_BYTES_MAX)]);
        all.push(Sample {
            source,
            path: start..paths.len(),
            weight: std::mem::take(&mut self.skipped) * times,
        });
        // Uneven gaps, or a client that repeats a pattern would show only one part of it.
        self.noise = (self.noise.wrapping_mul(6_364_136_223_846_793_005)).wrapping_add(1);
        let stride = 1 << (all.len() / SAMPLES_PER_STRIDE);
        self.skip = (self.noise >> 32) % (2 * stride - 1);
    }

    fn finish(&mut self, into: &mut Samples) {
        std::mem::swap(&mut self.samples, into);
        self.samples.all.clear();
        self.samples.paths.clear();
        (self.skip, self.skipped) = (0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_sampled_fairly_in_bounded_memory() {
        let mut load = Load::default();
        for turn in 0..4_000_000 {
            load.note_event([&b"/hot"[..], b"/hot", b"/hot", b"/cool"][turn % 4], 1);
        }
        load.tick(WINDOW);
        let Samples { all, paths } = &load.last.events;
        let of_hot = all.iter().filter(|it| paths[it.path.clone()] == *b"/hot");
        let hot: u64 = of_hot.map(|sample| sample.weight).sum();
        assert!((2_850_000..3_150_000).contains(&hot), "{hot}");
        assert!(all.len() < 7000, "{}", all.len());
    }
}
