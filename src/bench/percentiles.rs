//! The percentiles that every report shows.

use hdrhistogram::Histogram;
use serde_json::Value;

const QUANTILES: [(&str, f64); 6] = [
    ("p50", 0.5),
    ("p90", 0.9),
    ("p99", 0.99),
    ("p99.9", 0.999),
    ("p99.99", 0.9999),
    ("max", 1.0),
];

pub struct Percentiles([f64; QUANTILES.len()]);

impl Percentiles {
    /// `None` if nothing was recorded.
    pub fn of(histogram: &Histogram<u64>) -> Option<Percentiles> {
        let values = QUANTILES.map(|(_, quantile)| histogram.value_at_quantile(quantile) as f64);
        (!histogram.is_empty()).then_some(Percentiles(values))
    }

    pub fn micros_of(nanos: &Histogram<u64>) -> Option<Percentiles> {
        Percentiles::of(nanos).map(|Percentiles(values)| Percentiles(values.map(|it| it / 1e3)))
    }

    pub fn heading() -> String {
        QUANTILES.map(|(name, _)| format!(" {name:>9}")).concat()
    }

    pub fn row(&self) -> String {
        self.0.map(|value| format!(" {value:>9.0}")).concat()
    }

    pub fn json(&self) -> Value {
        QUANTILES
            .iter()
            .map(|(name, _)| *name)
            .zip(self.0)
            .collect()
    }
}
