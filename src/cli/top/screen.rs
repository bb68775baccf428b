//! One page: the members, and under them what is busiest on all of them together.

use std::collections::BTreeMap;

use console::{Alignment, measure_text_width, pad_str};

use super::reading::{Busy, Entry, Reading, Times};
use super::table::{Table, cut, escaped};
use crate::cli::survey::{Answer, lags};

/// From here on the three lists stand side by side.
const WIDE: usize = 150;
const BETWEEN_LISTS: usize = 3;
const IDENTITY_WIDTH_MAX: usize = 24;
const NO_BUSY: &str =
    "for latencies and lists, add busy to 4lw.commands.whitelist (not in ZooKeeper)";

pub fn draw(readings: &[Reading], earlier: &[Reading], (height, width): (u16, u16)) -> Vec<String> {
    // A line that fills the last column would wrap, or lose its end to the erasing.
    let (height, width) = (usize::from(height), usize::from(width).saturating_sub(1));
    let mut lines = members(readings, earlier).lines(width, readings.len());
    for reading in readings {
        let note = reading
            .answer
            .cause()
            .or(reading.busy.is_none().then_some(NO_BUSY));
        lines.extend(note.map(|it| cut(&escaped(&format!("{}: {it}", reading.name)), width)));
    }
    let held = held_back(readings);
    if !held.rows.is_empty() {
        lines.push(String::new());
        lines.extend(held.lines(width, (height / 4).max(1)));
    }
    if readings.iter().any(|reading| reading.busy.is_some()) {
        let (lists, room) = (lists(readings), height.saturating_sub(lines.len()));
        lines.extend(match width >= WIDE {
            true => side_by_side(&lists, width, room),
            false => stacked(&lists, width, room),
        });
    }
    lines.truncate(height);
    lines
}

fn members(readings: &[Reading], earlier: &[Reading]) -> Table {
    let lags = lags(&Vec::from_iter(readings.iter().map(|it| Some(&it.answer))));
    let rows = readings
        .iter()
        .zip(earlier)
        .zip(lags)
        .map(|((now, then), lag)| {
            let (answer, times) = (&now.answer, now.times(then));
            let rate = |at: usize| now.per_second(then, times.as_ref()?[at].count());
            let connections = match answer {
                Answer::Serving { connections, .. } => *connections,
                _ => None,
            };
            let mut row = vec![
                Some(now.name.clone()),
                Some(answer.mode().unwrap_or(answer.state()).into()),
                answer.zxid().map(|zxid| zxid.to_string()),
                lag.map(|lag| lag.to_string()),
                connections.map(|count| count.to_string()),
                now.request_rate(then).map(figure),
                rate(0).map(figure),
                rate(1).map(figure),
            ];
            row.extend((0..3).map(|at| percentiles(&times.as_ref()?[at])));
            row.into_iter()
                .map(|cell| cell.unwrap_or("-".into()))
                .collect()
        });
    Table {
        columns: &[
            ("MEMBER", 0),
            ("ROLE", 1),
            ("ZXID", 10),
            ("LAG", 3),
            ("CONNS", 8),
            ("REQ/s", 2),
            ("READ/s", 9),
            ("WRITE/s", 6),
            ("READ p50/99", 7),
            ("WRITE p50/99", 4),
            ("SYNC p50/99", 5),
        ],
        rows: rows.collect(),
    }
}

fn held_back(readings: &[Reading]) -> Table {
    let rows = readings.iter().flat_map(|reading| {
        let held = reading.busy.iter().flat_map(|busy| &busy.held);
        held.map(|it| {
            [
                &it.name,
                &identity(it),
                &it.session,
                &reading.name,
                &it.reason,
            ]
            .map(String::clone)
            .into()
        })
    });
    Table {
        columns: &[
            ("HELD BACK", 0),
            ("IDENTITY", 3),
            ("SESSION", 4),
            ("MEMBER", 2),
            ("WHY", 1),
        ],
        rows: rows.collect(),
    }
}

fn lists(readings: &[Reading]) -> [Table; 3] {
    let rows = |list: fn(&Busy) -> &[Entry], row: fn(&Entry, &str) -> Vec<String>| {
        let mut sums = BTreeMap::<&str, (Entry, &str)>::new();
        for reading in readings {
            for entry in reading.busy.iter().flat_map(list) {
                let (sum, _) = sums
                    .entry(&entry.name)
                    .or_insert((Entry::default(), &reading.name));
                *sum = Entry {
                    reads: sum.reads + entry.reads,
                    writes: sum.writes + entry.writes,
                    ..entry.clone()
                };
            }
        }
        let mut sums = Vec::from_iter(sums.into_values());
        sums.sort_by(|(a, _), (b, _)| (b.reads + b.writes).total_cmp(&(a.reads + a.writes)));
        sums.iter()
            .map(|(entry, member)| row(entry, member))
            .collect()
    };
    [
        Table {
            columns: &[("PATH", 0), ("READ/s", 2), ("WRITE/s", 1)],
            rows: rows(
                |it| &it.paths,
                |it, _| vec![it.name.clone(), figure(it.reads), figure(it.writes)],
            ),
        },
        Table {
            columns: &[
                ("CLIENT", 0),
                ("IDENTITY", 4),
                ("SESSION", 5),
                ("MEMBER", 3),
                ("READ/s", 2),
                ("WRITE/s", 1),
            ],
            rows: rows(
                |it| &it.clients,
                |it, member| {
                    vec![
                        it.name.clone(),
                        identity(it),
                        it.session.clone(),
                        member.into(),
                        figure(it.reads),
                        figure(it.writes),
                    ]
                },
            ),
        },
        Table {
            columns: &[("WATCHED", 0), ("EVENTS/s", 1)],
            rows: rows(
                |it| &it.watched,
                |it, _| vec![it.name.clone(), figure(it.reads)],
            ),
        },
    ]
}

fn side_by_side(lists: &[Table; 3], width: usize, height: usize) -> Vec<String> {
    let mut lines = vec![String::new(); height];
    // Clients have the most columns.
    for (list, tenths) in lists.iter().zip([3, 4, 3]) {
        let part = list.lines(width * tenths / 10 - BETWEEN_LISTS, height);
        let cell_width = measure_text_width(&part[0]) + BETWEEN_LISTS;
        for (at, line) in lines.iter_mut().skip(1).enumerate() {
            let cell = part.get(at).map_or("", String::as_str);
            line.push_str(&pad_str(cell, cell_width, Alignment::Left, None));
        }
    }
    lines.truncate(2 + lists.iter().map(|it| it.rows.len()).max().unwrap_or(0));
    lines
}

/// A short list leaves its share of the rows to the others.
fn stacked(lists: &[Table; 3], width: usize, height: usize) -> Vec<String> {
    let needed = |rows: usize| {
        lists
            .iter()
            .map(|it| 2 + it.rows.len().min(rows))
            .sum::<usize>()
    };
    let rows = (1..height)
        .take_while(|&rows| needed(rows) <= height)
        .last();
    let each = lists
        .iter()
        .map(|list| list.lines(width, rows.unwrap_or(1)));
    each.flat_map(|lines| [String::new()].into_iter().chain(lines))
        .collect()
}

fn identity(entry: &Entry) -> String {
    (entry.identities.first()).map_or("-".into(), |it| {
        it.chars().take(IDENTITY_WIDTH_MAX).collect()
    })
}

fn figure(rate: f64) -> String {
    match rate {
        0.0 => "0".into(),
        ..10.0 => format!("{rate:.1}"),
        ..10_000.0 => format!("{rate:.0}"),
        ..1e6 => format!("{:.0}k", rate / 1e3),
        _ => format!("{:.2}M", rate / 1e6),
    }
}

fn percentiles(times: &Times) -> Option<String> {
    let [median, tail] = [50.0, 99.0].map(|percent| times.percentile(percent));
    let ms = |micros: u64| match micros as f64 / 1e3 {
        ms @ ..1.0 => format!("{ms:.2}"),
        ms => figure(ms),
    };
    Some(format!("{}/{}ms", ms(median?), ms(tail?)))
}
