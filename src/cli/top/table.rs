//! Columns that fit a width. Whatever a server or its clients have said is escaped.

use console::{Alignment, measure_text_width, pad_str, style, truncate_str};

const GAP: &str = "  ";
/// Columns go before names are cut shorter than this.
const NAME_WIDTH_MIN: usize = 22;

/// The first column holds names, and the others figures.
pub struct Table {
    /// Each with its rank: where there is no room, the highest goes first.
    pub columns: &'static [(&'static str, u8)],
    pub rows: Vec<Vec<String>>,
}

pub fn escaped(text: &str) -> String {
    text.escape_debug().to_string().replace("\\'", "'")
}

pub fn cut(line: &str, width: usize) -> String {
    truncate_str(line, width, if width > 0 { "~" } else { "" }).into()
}

impl Table {
    /// The heading and at most `rows` more lines, all equally wide.
    pub fn lines(&self, width: usize, rows: usize) -> Vec<String> {
        let heading = Vec::from_iter(self.columns.iter().map(|(title, _)| title.to_string()));
        let rows = self.rows.iter().take(rows);
        let rows = rows.map(|row| row.iter().map(|cell| escaped(cell)).collect());
        let cells: Vec<Vec<String>> = [heading].into_iter().chain(rows).collect();
        let widest = |at: usize| cells.iter().map(|row| measure_text_width(&row[at])).max();
        let mut shown =
            Vec::from_iter((1..self.columns.len()).map(|at| (at, widest(at).unwrap_or(0))));
        let name_width = widest(0).unwrap_or(0);
        let used =
            |shown: &[(usize, usize)]| shown.iter().map(|it| GAP.len() + it.1).sum::<usize>();
        while name_width.min(NAME_WIDTH_MIN) + used(&shown) > width
            && let Some(least) = (0..shown.len()).max_by_key(|&it| self.columns[shown[it].0].1)
        {
            shown.remove(least);
        }
        let name_width = name_width.min(width - used(&shown));
        let line = |row: &Vec<String>| {
            let name = pad_str(
                &tail(&row[0], name_width),
                name_width,
                Alignment::Left,
                None,
            )
            .into_owned();
            let figures = shown
                .iter()
                .map(|&(at, width)| pad_str(&row[at], width, Alignment::Right, None));
            figures.fold(name, |line, figure| line + GAP + &figure)
        };
        let mut lines = Vec::from_iter(cells.iter().map(line));
        lines[0] = style(&lines[0]).reverse().to_string();
        lines
    }
}

/// Paths differ most at their ends.
fn tail(text: &str, width: usize) -> String {
    let reversed = String::from_iter(text.chars().rev());
    cut(&reversed, width).chars().rev().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_fits_any_width_and_passes_no_control_character() {
        let row = ["/一/long/path/that/ends/in/\x1b[2J\nleaf", "12", "3456"];
        let table = Table {
            columns: &[("PATH", 0), ("READS", 1), ("WRITES", 2)],
            rows: vec![row.map(String::from).into()],
        };
        for width in 0..70 {
            let lines = table.lines(width, 1);
            assert!(lines.iter().all(|line| measure_text_width(line) <= width));
            assert!(!lines[1].contains(char::is_control));
        }
        assert!(table.lines(30, 1)[1].ends_with("leaf     12"));
    }
}
