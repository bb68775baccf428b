//! `du`: the size of each subtree, printed as soon as it is known.

use indicatif::HumanBytes;
use serde_json::json;

use super::Session;
use super::search::each_readable;
use crate::cli::inspect::print::Printer;
use crate::cli::tool::Outcome;
use crate::cli::znodes;
use crate::client::walk::{Detail, Walk, below};

#[derive(clap::Args)]
pub struct Du {
    #[arg(default_value = ".")]
    path: String,
    /// Print subtrees down to so many levels below it
    #[arg(short, long, default_value_t = 1)]
    depth: usize,
}

struct Total {
    path: String,
    znodes: u64,
    bytes: u64,
}

pub fn run(args: &Du, session: &mut Session) -> Outcome {
    let walk = Walk::new(&session.absolute(&args.path), Detail::Stat);
    let (client, out) = session.parts()?;
    let (mut open, bar) = (Vec::<Total>::new(), znodes::progress("counted", false));
    let close = |open: &mut Vec<Total>, next: Option<&str>, out: &mut Printer| -> Outcome {
        while let Some(Total {
            path,
            znodes,
            bytes,
        }) = open.pop_if(|it| next.is_none_or(|next| below(next, &it.path).is_none()))
        {
            if let Some(parent) = open.last_mut() {
                (parent.znodes, parent.bytes) = (parent.znodes + znodes, parent.bytes + bytes);
            }
            if open.len() <= args.depth {
                let record = json!({"path": path, "znodes": znodes, "bytes": bytes});
                let size = HumanBytes(bytes).to_string();
                out.either(record, format_args!("{znodes:>10} {size:>11}  {path}"))?;
                bar.suspend(|| out.flush())?;
            }
        }
        Ok(())
    };
    let walked = each_readable(walk, client, |znode| {
        close(&mut open, Some(&znode.path), out)?;
        let (path, znodes, bytes) = (znode.path, 1, znode.stat.data_length.into());
        open.push(Total {
            path,
            znodes,
            bytes,
        });
        bar.inc(1);
        Ok(())
    });
    // Totals that a lost connection has cut short would mislead.
    if !client.is_lost() {
        close(&mut open, None, out)?;
    }
    walked
}
