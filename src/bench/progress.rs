//! Progress bars. They go to stderr, and only if that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub fn bar(phase: &'static str, len: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:<14} {bar:40} {percent:>3}% {msg}");
    ProgressBar::new(len)
        .with_style(style.expect("the template is valid"))
        .with_prefix(phase)
        .with_finish(ProgressFinish::AndClear)
}
