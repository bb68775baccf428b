//! Connections that have sent a four-letter word. Another thread makes the text of each answer.

use super::client::Client;
use crate::commands::Command;
use crate::config::Config;
use crate::id::ConnId;
use crate::limits::WORDS_WAITING_MAX;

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
            None => client.refuse(format!("{word:?} is not a four-letter word")),
            Some(_) if !config.words.allows(word) => {
                let text = format!("{word} is not executed because it is not in the whitelist.\n");
                answer(client, text.into());
            }
            Some(_) if self.waiting >= WORDS_WAITING_MAX => client.refuse(format!(
                "{WORDS_WAITING_MAX} four-letter words await their answers"
            )),
            Some(command) => {
                self.waiting += 1;
                self.fresh.push((client.conn(), command, argument));
            }
        }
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
    // The text of a listing may be large, so it is moved and not copied.
    client.outbox.push(|out| match out.is_empty() {
        true => *out = text,
        false => out.extend(text),
    });
    client.close();
}
