//! What one key may answer, if its operations take turns.
//!
//! A key is a lock or a list of tokens. A znode is the list of all its values, so its version is
//! the length less one. A parent is the list of its sequential children.

use todc_utils::specifications::Specification;

pub type Token = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key {
    tokens: Vec<Token>,
    holder: Option<Token>,
    has_ended: bool,
}

#[derive(Clone, Debug)]
pub enum Step {
    Answered(Verb),
    /// It took effect at some time after its call, or never.
    Unanswered(Verb),
    /// Follows every answer. An unanswered step that never took effect is placed after it, which
    /// spares the search from trying that step everywhere as one that does nothing.
    End,
}

#[derive(Clone, Debug)]
pub enum Verb {
    Append {
        token: Token,
        at: Option<usize>,
    },
    Refused {
        at: usize,
    },
    Read {
        length: usize,
        last: Option<Token>,
    },
    /// A read that may be stale.
    Recall {
        length: usize,
        last: Option<Token>,
    },
    List(Vec<Token>),
    Acquire(Token),
    Busy,
    Release(Token),
}

impl Specification for Key {
    type State = Key;
    type Operation = Step;

    fn init() -> Key {
        Key::default()
    }

    fn apply(step: &Step, key: &Key) -> (bool, Key) {
        let mut key = key.clone();
        let is_possible = match step {
            Step::Unanswered(_) if key.has_ended => true,
            Step::Answered(verb) | Step::Unanswered(verb) => key.perform(verb),
            Step::End => {
                key.has_ended = true;
                true
            }
        };
        (is_possible, key)
    }
}

impl Key {
    fn perform(&mut self, verb: &Verb) -> bool {
        let count = self.tokens.len();
        match *verb {
            Verb::Append { token, at } => {
                self.tokens.push(token);
                at.is_none_or(|at| at == count)
            }
            Verb::Refused { at } => at != count,
            Verb::Read { length, last } => length == count && self.once_was(length, last),
            Verb::Recall { length, last } => self.once_was(length, last),
            Verb::List(ref tokens) => *tokens == self.tokens,
            Verb::Acquire(owner) => self.holder.replace(owner).is_none(),
            Verb::Busy => self.holder.is_some(),
            Verb::Release(owner) => self.holder.take() == Some(owner),
        }
    }

    fn once_was(&self, length: usize, last: Option<Token>) -> bool {
        let past = self.tokens.get(..length);
        past.is_some_and(|past| past.last().copied() == last)
    }
}
