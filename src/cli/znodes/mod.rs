//! Subtrees from a server, a dump or a store's history, each as znodes in the order of a walk.

pub mod acl;
pub mod dump;
pub mod past;

use std::cmp::Ordering;
use std::io::{self, IsTerminal};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::tool::Failure;
use crate::client::walk::{self, Znode};

pub type Next = Result<Option<Znode>, Failure>;

/// Shows `each` every path that either subtree has, with its znode on each side. Each side is its top and
/// a function for its next znode.
pub fn compare(
    (one_top, mut one): (&str, impl FnMut() -> Next),
    (other_top, mut other): (&str, impl FnMut() -> Next),
    mut each: impl FnMut(Option<Znode>, Option<Znode>) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let (mut left, mut right) = (one()?, other()?);
    loop {
        let order = match (&left, &right) {
            (None, None) => return Ok(()),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (Some(left), Some(right)) => {
                walk::compare(relative(left, one_top), relative(right, other_top))
            }
        };
        let first = order.is_le().then(&mut one).transpose()?;
        let second = order.is_ge().then(&mut other).transpose()?;
        each(
            first.and_then(|next| std::mem::replace(&mut left, next)),
            second.and_then(|next| std::mem::replace(&mut right, next)),
        )?;
    }
}

pub fn relative<'a>(znode: &'a Znode, top: &str) -> &'a str {
    walk::below(&znode.path, top).expect("a subtree has only paths below its top")
}

/// Whether the servers keep it for themselves, so that no copy of a whole tree takes it along.
pub fn is_servers_own(path: &str, top: &str) -> bool {
    top == "/" && walk::below(path, "/zookeeper").is_some()
}

/// Counts znodes on stderr, if that is a terminal. With `prints` it keeps off one that the output goes to.
pub fn progress(verb: &'static str, prints: bool) -> ProgressBar {
    if prints && io::stdout().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{msg} {human_pos} znodes");
    ProgressBar::no_length()
        .with_style(style.expect("the template is valid"))
        .with_message(verb)
        .with_finish(ProgressFinish::AndClear)
}
