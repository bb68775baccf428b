//! The metrics that come once for each namespace. Clients choose those names, so each form escapes them.

use std::fmt::{self, Write};

use serde_json::Value;

use super::View;
use crate::metrics::Spread;
use crate::text;

struct Family<'a, T> {
    name: &'static str,
    kind: &'static str,
    help: &'static str,
    /// Each with its namespace.
    values: Vec<(&'a [u8], T)>,
}

#[rustfmt::skip]
fn sizes<'a>(view: &'a View<'_>) -> [Family<'a, Spread>; 2] {
    let all = view.metrics().namespaces.iter();
    let of = |at: usize| all.clone().map(|it| (&*it.name, [it.read_bytes, it.write_bytes][at])).filter(|it| it.1.count > 0).collect();
    [
        Family { name: "read_per_namespace", kind: "summary", help: "Bytes of a read", values: of(0) },
        Family { name: "write_per_namespace", kind: "summary", help: "Bytes of a write", values: of(1) },
    ]
}

#[rustfmt::skip]
fn quotas<'a>(view: &'a View<'_>) -> [Family<'a, i64>; 5] {
    let gauge = |name, at: usize, help| {
        let values = view.facts.quotas.iter().map(|it| (&*it.namespace, [it.limits, it.usage].as_flattened()[at]));
        Family { name, kind: "gauge", help, values: values.collect() }
    };
    let errors = view.metrics().namespaces.iter().map(|it| (&*it.name, it.quota_errors as i64)).filter(|it| it.1 > 0);
    [
        gauge("quota_count_limit_per_namespace", 0, "Znodes that its quotas allow"),
        gauge("quota_bytes_limit_per_namespace", 1, "Bytes that its quotas allow"),
        gauge("quota_count_usage_per_namespace", 2, "Znodes under its quotas"),
        gauge("quota_bytes_usage_per_namespace", 3, "Bytes under its quotas"),
        Family { name: "quota_exceeded_error_per_namespace", kind: "counter", help: "Writes refused for a quota", values: errors.collect() },
    ]
}

/// For `mntr`, where the namespace is a part of the name.
pub fn flat(view: &View<'_>) -> Vec<(String, Value)> {
    let word = |namespace| String::from_iter(form_urlencoded::byte_serialize(namespace));
    let mut all = Vec::new();
    for Family { name, values, .. } in sizes(view) {
        for (namespace, sizes) in values {
            let name = format!("{}_{name}", word(namespace));
            all.push((
                format!("avg_{name}"),
                ((sizes.mean() * 1e4).round() / 1e4).into(),
            ));
            let figures = [
                ("min", sizes.min()),
                ("max", sizes.max),
                ("cnt", sizes.count),
                ("sum", sizes.sum),
            ];
            all.extend(figures.map(|(figure, value)| (format!("{figure}_{name}"), value.into())));
        }
    }
    for Family { name, values, .. } in quotas(view) {
        all.extend(
            values
                .into_iter()
                .map(|(namespace, value)| (format!("{}_{name}", word(namespace)), value.into())),
        );
    }
    all
}

pub fn write_for_prometheus(view: &View<'_>, out: &mut String) -> fmt::Result {
    for family in sizes(view) {
        family.write(out, |sizes| {
            vec![("_count", sizes.count as f64), ("_sum", sizes.sum as f64)]
        })?;
    }
    (quotas(view).iter())
        .try_for_each(|family| family.write(out, |&value| vec![("", value as f64)]))
}

impl<T> Family<'_, T> {
    /// `series` gives the ends of their names, with their values.
    fn write(
        &self,
        out: &mut String,
        series: impl Fn(&T) -> Vec<(&'static str, f64)>,
    ) -> fmt::Result {
        let Family {
            name,
            kind,
            help,
            values,
        } = self;
        writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
        for (namespace, value) in values {
            let key = text::defused_except(&String::from_utf8_lossy(namespace), &[])
                .replace('\\', r"\\")
                .replace('"', "\\\"");
            for (end, value) in series(value) {
                writeln!(out, "{name}{end}{{key=\"{key}\"}} {value}")?;
            }
        }
        Ok(())
    }
}
