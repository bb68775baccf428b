//! Connections that have sent a four-letter word. Another thread makes the text of each answer.

use super::Context;
use super::client::Client;
use crate::commands::Command;
use crate::config::Config;
use crate::id::{ConnId, SessionId, Zxid};
use crate::limits::WORDS_WAITING_MAX;
use crate::tree::NodeId;
use crate::wire::codes::{Code, xid};
use crate::wire::jute::Writer;
use crate::wire::reply::reply;

/// The number is `stmk`'s.
pub type Word = (ConnId, &'static Command, Option<i64>);

#[derive(Default)]
pub struct Words {
    fresh: Vec<Word>,
    /// Those that have come, fresh or not, and are not answered.
    waiting: usize,
}

impl Words {
    pub fn take_in(
        &mut self,
        client: &mut Client,
        word: &str,
        argument: Option<i64>,
        config: &Config,
    ) {
        match Command::of_word(word) {
            _ if client.is_done() => {}
            None => client.refuse(format!("{word:?} is not a four-letter word")),
            Some(command) if !command.is_allowed(&config.words) => {
                let text = format!("{word} is not executed because it is not in the whitelist.\n");
                answer(client, text.into());
            }
            Some(_) if word == "stmk" && argument.is_none() => {}
            Some(command) => self.admit(client, command, argument),
        }
    }

    /// The whitelist does not bind a client that may use every command of the AdminServer.
    pub fn take_in_session(&mut self, client: &mut Client, word: &[u8], cx: &Context<'_>) {
        let (tree, who) = (&cx.state.tree, client.login.identities());
        let is_administrator = who.administers(tree.acl(&tree[NodeId::ROOT]));
        let code = match Command::of_word(&String::from_utf8_lossy(word)) {
            Some(command) if is_administrator || command.is_allowed(&cx.config.words) => {
                return self.admit(client, command, None);
            }
            Some(_) => Code::NO_AUTH,
            None => Code::UNIMPLEMENTED,
        };
        (client.outbox).push(|out| reply(out, xid::WORD, Zxid::ZERO, |_| Err(code)));
    }

    fn admit(&mut self, client: &mut Client, command: &'static Command, argument: Option<i64>) {
        if self.waiting >= WORDS_WAITING_MAX {
            return client.refuse(format!(
                "{WORDS_WAITING_MAX} four-letter words await their answers"
            ));
        }
        self.waiting += 1;
        self.fresh.push((client.conn(), command, argument));
    }

    pub fn take_fresh(&mut self) -> Vec<Word> {
        std::mem::take(&mut self.fresh)
    }

    pub fn note_answered(&mut self) {
        assert!(self.waiting > 0, "each word is answered once");
        self.waiting -= 1;
    }
}

pub fn answer(client: &mut Client, text: Vec<u8>) {
    if client.session.id != SessionId::NONE {
        let body = |out: &mut Vec<u8>| {
            out.bytes(&text);
            Ok(())
        };
        client
            .outbox
            .push(|out| reply(out, xid::WORD, Zxid::ZERO, body));
        return;
    }
    // The text of a listing may be large, so it is moved and not copied.
    client.outbox.push(|out| match out.is_empty() {
        true => *out = text,
        false => out.extend(text),
    });
    client.close();
}
