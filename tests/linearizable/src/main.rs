//! Reads one key's history from each line, and prints `true` if it is linearizable or `false`.
//!
//! Operations are parted by `;`. Each is `CALLED ANSWERED VERB NUMBER...`, with `-` for the time of
//! an answer that never came.

mod model;

use todc_utils::linearizability::WGLChecker;
use todc_utils::linearizability::history::{Action, History};

use model::{Key, Step, Verb};

const END: u64 = u64::MAX - 1;
const NEVER: u64 = u64::MAX;

struct Operation {
    called: u64,
    answered: u64,
    step: Step,
}

fn main() {
    for line in std::io::stdin().lines() {
        let operations = line.expect("text").split(';').map(parse).collect();
        println!("{}", WGLChecker::<Key>::is_linearizable(order(operations)));
    }
}

fn order(mut operations: Vec<Operation>) -> History<Step> {
    operations.push(Operation {
        called: END,
        answered: END,
        step: Step::End,
    });
    let mut actions = Vec::new();
    for (process, it) in operations.into_iter().enumerate() {
        actions.push((it.called, process, Action::Call(it.step.clone())));
        actions.push((it.answered, process, Action::Response(it.step)));
    }
    // Calls come first in a tie, so operations that touch count as concurrent.
    actions.sort_by_key(|(time, _, action)| (*time, matches!(action, Action::Response(_))));
    History::from_actions(actions.into_iter().map(|it| (it.1, it.2)).collect())
}

fn parse(text: &str) -> Operation {
    let number = |word: &str| word.parse::<u64>().expect("a number");
    let words: Vec<_> = text.split_whitespace().collect();
    let [called, answered, verb, ref rest @ ..] = words[..] else {
        panic!("{text:?} is no operation");
    };
    let numbers: Vec<_> = rest.iter().copied().map(number).collect();
    let (first, second) = (|| numbers[0], numbers.get(1).copied());
    let verb = match verb {
        "append" => Verb::Append {
            token: first(),
            at: second.map(|at| at as usize),
        },
        "refused" => Verb::Refused {
            at: first() as usize,
        },
        "read" => Verb::Read {
            length: first() as usize,
            last: second,
        },
        "recall" => Verb::Recall {
            length: first() as usize,
            last: second,
        },
        "list" => Verb::List(numbers),
        "acquire" => Verb::Acquire(first()),
        "busy" => Verb::Busy,
        "release" => Verb::Release(first()),
        _ => panic!("{verb:?} is no verb"),
    };
    let (answered, step) = match answered {
        "-" => (NEVER, Step::Unanswered(verb)),
        time => (number(time), Step::Answered(verb)),
    };
    Operation {
        called: number(called),
        answered,
        step,
    }
}
