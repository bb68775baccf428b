//! `/metrics`, in Prometheus's text format. Names are ZooKeeper's: no prefix, and no `_total`.
//!
//! The client libraries add that suffix and have no summaries, so the few lines are written here.

use std::collections::VecDeque;
use std::fmt::{self, Write};
use std::time::Duration;

use hdrhistogram::Histogram;

use super::View;
use super::samples::{labels, samples, summaries};

/// As in ZooKeeper, quantiles are those of about the last ten minutes.
const WINDOW: Duration = Duration::from_secs(600);
const WINDOW_STEP: Duration = Duration::from_secs(120);

/// Earlier readings of every summary, oldest first.
#[derive(Default)]
pub struct Scrapes(VecDeque<(Duration, Vec<Histogram<u64>>)>);

impl Scrapes {
    pub fn text(&mut self, view: &View<'_>) -> String {
        let mut out = String::new();
        let written = self.write(view, &mut out);
        written.expect("a string takes any write");
        out
    }

    fn write(&mut self, view: &View<'_>, out: &mut String) -> fmt::Result {
        let mut last = "";
        for sample in labels(view).into_iter().chain(samples(view)) {
            let (name, value) = (sample.name, sample.value);
            if std::mem::replace(&mut last, name) != name {
                let kind = if sample.is_counter {
                    "counter"
                } else {
                    "gauge"
                };
                writeln!(out, "# HELP {name} {}\n# TYPE {name} {kind}", sample.help)?;
            }
            match sample.label {
                Some((label, which)) => writeln!(out, "{name}{{{label}=\"{which}\"}} {value}")?,
                None => writeln!(out, "{name} {value}")?,
            }
        }
        let summaries = summaries(view.metrics());
        let (totals, sums): (Vec<_>, Vec<_>) = summaries.iter().map(|it| it.values.read()).unzip();
        let recent = self.recent(view.status().now.elapsed, &totals);
        for (at, summary) in summaries.iter().enumerate() {
            let (name, unit) = (summary.name, summary.unit as f64);
            writeln!(out, "# HELP {name} {}\n# TYPE {name} summary", summary.help)?;
            for quantile in [0.5, 0.9, 0.99] {
                let value = match recent[at].len() {
                    0 => f64::NAN,
                    _ => recent[at].value_at_quantile(quantile) as f64 / unit,
                };
                writeln!(out, "{name}{{quantile=\"{quantile}\"}} {value}")?;
            }
            writeln!(out, "{name}_count {}", totals[at].len())?;
            writeln!(out, "{name}_sum {}", sums[at] as f64 / unit)?;
        }
        super::namespaces::write_for_prometheus(view, out)
    }

    /// What has been added since the newest reading that is a window old.
    fn recent(&mut self, now: Duration, totals: &[Histogram<u64>]) -> Vec<Histogram<u64>> {
        let is_old = |(at, _): &&(Duration, _)| *at + WINDOW <= now;
        while self.0.get(1).filter(is_old).is_some() {
            self.0.pop_front();
        }
        let mut recent = totals.to_vec();
        if let Some((_, earlier)) = self.0.front().filter(is_old) {
            for (recent, earlier) in recent.iter_mut().zip(earlier) {
                recent.subtract(earlier).expect("counts only grow");
            }
        }
        if self.0.back().is_none_or(|(at, _)| *at + WINDOW_STEP <= now) {
            self.0.push_back((now, totals.to_vec()));
        }
        recent
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Distribution;

    #[test]
    fn quantiles_forget_what_is_older_than_the_window() {
        let (mut scrapes, mut values) = (Scrapes::default(), Distribution::default());
        let mut worst_after = |minute: u64| {
            values.record(if minute == 0 { 200 } else { 1 });
            scrapes.recent(Duration::from_secs(60 * minute), &[values.read().0])[0].max()
        };
        let worst: Vec<_> = (0..60).map(&mut worst_after).collect();
        assert_eq!((&worst[..10], &worst[10..]), (&[200; 10][..], &[1; 50][..]));
        assert!(scrapes.0.len() <= 7);
    }
}
