//! A status, as a table or as JSON. Whatever a server has said is escaped.

use serde_json::{Value, json};

use crate::cli::survey::{Answer, Row};
use crate::config::ClientAddress;

const NO_PORT: &str = "its server line has no client port; add one after a semicolon";

pub fn table(rows: &[Row]) -> String {
    let mut cells = vec![["Member", "Address", "Role", "Zxid", "Lag", ""].map(String::from)];
    for row in rows {
        let or_dash = |text: Option<String>| text.unwrap_or("-".into());
        let role = row
            .answer()
            .and_then(Answer::mode)
            .unwrap_or(state(row.answer()));
        cells.push([
            format!("{}{}", row.id, if row.is_local { " (this)" } else { "" }),
            or_dash(address(row)),
            role.escape_debug().to_string(),
            or_dash(zxid(row.answer())),
            or_dash(row.lag.map(|lag| lag.to_string())),
            cause(row.answer())
                .unwrap_or_default()
                .escape_debug()
                .to_string(),
        ]);
    }
    let width = |column: usize| cells.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let line = |row: &[String; 6]| {
        let padded = row
            .iter()
            .enumerate()
            .map(|(at, cell)| format!("{cell:0$}  ", width(at)));
        String::from_iter(padded).trim_end().to_owned()
    };
    let mut lines = Vec::from_iter(cells.iter().map(line));
    let missing = Vec::from_iter(missing(rows).map(|id| id.to_string()));
    if !missing.is_empty() {
        lines.push(format!("Missing: {}", missing.join(", ")));
    }
    lines.join("\n")
}

pub fn json(local: &ClientAddress, answer: &Answer, rows: &[Row]) -> Value {
    let member = |row: &Row| {
        json!({
            "id": row.id.0,
            "local": row.is_local,
            "voter": row.is_voter,
            "address": address(row),
            "state": state(row.answer()),
            "role": row.answer().and_then(Answer::mode),
            "zxid": zxid(row.answer()),
            "lag": row.lag,
            "error": cause(row.answer()),
        })
    };
    json!({
        "address": local.to_string(),
        "state": state(Some(answer)),
        "mode": answer.mode(),
        "zxid": zxid(Some(answer)),
        "error": cause(Some(answer)),
        "members": Vec::from_iter(rows.iter().map(member)),
        "missing": Vec::from_iter(missing(rows)),
    })
}

/// Those that were asked, and are not part of a working ensemble.
fn missing(rows: &[Row]) -> impl Iterator<Item = i64> {
    let is_out = |answer: &Answer| matches!(answer.mode(), None | Some("read-only" | "standalone"));
    let rows = rows
        .iter()
        .filter(move |row| row.answer().is_some_and(is_out));
    rows.map(|row| row.id.0)
}

fn address(row: &Row) -> Option<String> {
    row.asked.as_ref().map(|(address, _)| address.to_string())
}

fn zxid(answer: Option<&Answer>) -> Option<String> {
    Some(answer?.zxid()?.to_string())
}

fn state(answer: Option<&Answer>) -> &'static str {
    answer.map_or("unknown", Answer::state)
}

fn cause(answer: Option<&Answer>) -> Option<&str> {
    answer.map_or(Some(NO_PORT), Answer::cause)
}
