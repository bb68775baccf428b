//! The percentiles that every report shows.

use hdrhistogram::Histogram;
use miniserde::Serialize;

#[derive(Serialize)]
pub struct Percentiles {
    p50: f64,
    p90: f64,
    p99: f64,
    #[serde(rename = "p99.9")]
    p999: f64,
    #[serde(rename = "p99.99")]
    p9999: f64,
    max: f64,
}

impl Percentiles {
    /// `None` if nothing was recorded.
    pub fn of(histogram: &Histogram<u64>) -> Option<Percentiles> {
        Percentiles::in_units(histogram, 1.0)
    }

    pub fn micros_of(nanos: &Histogram<u64>) -> Option<Percentiles> {
        Percentiles::in_units(nanos, 1e3)
    }

    fn in_units(histogram: &Histogram<u64>, unit: f64) -> Option<Percentiles> {
        let at = |quantile| histogram.value_at_quantile(quantile) as f64 / unit;
        (!histogram.is_empty()).then(|| Percentiles {
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            p9999: at(0.9999),
            max: at(1.0),
        })
    }

    pub fn heading() -> String {
        let names = ["p50", "p90", "p99", "p99.9", "p99.99", "max"];
        names.map(|name| format!(" {name:>9}")).concat()
    }

    pub fn row(&self) -> String {
        let values = [
            self.p50, self.p90, self.p99, self.p999, self.p9999, self.max,
        ];
        values.map(|value| format!(" {value:>9.0}")).concat()
    }
}
