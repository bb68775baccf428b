//! The shell: commands from a terminal, with history and completion, or from a pipe.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use clap::{CommandFactory, Parser};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Context, Editor, ExternalPrinter, Helper};

use super::command::Command;
use super::{Session, watch};
use crate::cli::EXIT_CONFIG;
use crate::cli::tool::{EXIT_OTHER, Failure, Outcome};
use crate::client::Request;
use crate::text::{defused, defused_except, is_active};

/// Between looks for events, each of which also keeps the session alive.
const LOOK_GAP: Duration = Duration::from_millis(100);
/// zkCli.sh writes these with one dash.
const LONG_FLAGS: [&str; 4] = ["-add", "-remove", "-members", "-file"];

#[derive(Parser)]
#[command(
    multicall = true,
    help_template = "{subcommands}\n\n`help COMMAND` says more."
)]
enum Line {
    #[command(flatten)]
    Command(Command),
    /// Change the directory that relative paths start from
    Cd {
        #[arg(default_value = "/")]
        path: String,
    },
    /// Print that directory
    Pwd,
    /// Open a new session, with these servers or the same
    Connect { servers: Option<String> },
    /// End the session
    Close,
    /// Leave the shell
    #[command(alias = "exit")]
    Quit,
}

type Shared = Arc<Mutex<Session>>;

fn lock(session: &Shared) -> MutexGuard<'_, Session> {
    session.lock().expect("no command panics")
}

pub fn run(mut session: Session) -> Outcome {
    session.client()?;
    let session = Arc::new(Mutex::new(session));
    let outcome = match io::stdin().is_terminal() {
        true => from_terminal(&session),
        false => from_pipe(&session),
    };
    lock(&session).client = None;
    outcome
}

/// It goes on after a failure, as zkCli.sh does, and ends with the status of the last.
fn from_pipe(session: &Shared) -> Outcome {
    watch_in_background(Arc::downgrade(session), |line| {
        _ = writeln!(io::stdout(), "{line}")
    });
    let mut failed = None;
    for line in io::stdin().lines() {
        match obey(line?.trim_start_matches('\u{feff}'), &mut lock(session)) {
            Ok(true) => {}
            Ok(false) | Err(Failure { code: 0, .. }) => break,
            Err(failure) => failed = Some(complain(&failure)),
        }
    }
    failed.map_or(Ok(()), |code| Err(Failure::new("a command failed", code)))
}

fn from_terminal(session: &Shared) -> Outcome {
    let broken = |error| Failure::new(format!("cannot use the terminal: {error}"), EXIT_OTHER);
    let config = Config::builder()
        .completion_type(CompletionType::List)
        .history_ignore_space(true);
    let mut editor = Editor::<Paths, FileHistory>::with_config(config.build()).map_err(broken)?;
    editor.set_helper(Some(Paths(Arc::clone(session))));
    match editor.create_external_printer() {
        Ok(mut printer) => watch_in_background(Arc::downgrade(session), move |it| {
            _ = printer.print(it + "\n")
        }),
        Err(_) => watch_in_background(Arc::downgrade(session), |line| {
            _ = writeln!(io::stdout(), "{line}")
        }),
    }
    // A shell is of use without its history.
    let history = std::env::home_dir().map(|home| home.join(".ringkeeper_history"));
    _ = history
        .as_ref()
        .map(|file: &PathBuf| editor.load_history(file));
    loop {
        let prompt = format!("{}> ", defused_except(&lock(session).directory, &[]));
        let line = match editor.readline(&prompt) {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(broken(error)),
        };
        if !line.trim_start().starts_with("addauth") {
            _ = editor.add_history_entry(&line);
            _ = history.as_ref().map(|file| editor.append_history(file));
        }
        match obey(&line, &mut lock(session)) {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            Err(failure) => _ = complain(&failure),
        }
    }
}

fn complain(failure: &Failure) -> u8 {
    _ = writeln!(io::stderr(), "{}", defused(failure.message.trim_end()));
    failure.code
}

/// Between commands, shows the events of the watches that they have left.
fn watch_in_background(
    session: Weak<Mutex<Session>>,
    mut show: impl FnMut(String) + Send + 'static,
) {
    std::thread::spawn(move || {
        while let Some(session) = session.upgrade() {
            let mut lines = Vec::new();
            let mut locked = lock(&session);
            let is_json = locked.out.is_json;
            while let Some(Ok(Some(event))) = locked
                .client
                .as_mut()
                .map(|it| it.await_event(Duration::ZERO))
            {
                let (record, line) = watch::record(&event);
                lines.push(if is_json { record.to_string() } else { line });
            }
            drop(locked);
            lines
                .iter()
                .for_each(|line| show(defused_except(line, &[]).into()));
            std::thread::sleep(LOOK_GAP);
        }
    });
}

/// Returns whether the shell goes on.
fn obey(text: &str, session: &mut Session) -> Result<bool, Failure> {
    let words = shell_words::split(text).map_err(|error| Failure::new(error, EXIT_CONFIG))?;
    let is_reconfig = words.first().is_some_and(|it| it == "reconfig");
    let words = Vec::from_iter(words.into_iter().map(|word| {
        match is_reconfig && LONG_FLAGS.contains(&&*word) {
            true => format!("-{word}"),
            false => word,
        }
    }));
    if words.is_empty() {
        return Ok(true);
    }
    match Line::try_parse_from(words) {
        Err(help) if !help.use_stderr() => help.print()?,
        Err(error) => return Err(Failure::new(error, EXIT_CONFIG)),
        Ok(Line::Command(command)) => session.run(command)?,
        Ok(Line::Cd { path }) => {
            let path = session.absolute(&path);
            session.client()?.ask(&Request::Exists(&path, false))?;
            session.directory = path;
        }
        Ok(Line::Pwd) => session.out.line(&session.directory)?,
        Ok(Line::Connect { servers }) => {
            // What was meant for one ensemble is not shown to another.
            if servers.is_some() {
                (session.settings.server, session.added_auth) = (servers, Vec::new());
            }
            session.client = None;
            session.client()?;
        }
        Ok(Line::Close) => session.client = None,
        Ok(Line::Quit) => return Ok(false),
    }
    while let Some(Ok(Some(event))) = session
        .client
        .as_mut()
        .map(|it| it.await_event(Duration::ZERO))
    {
        watch::print(&event, &mut session.out)?;
    }
    Ok(session.out.flush().map(|()| true)?)
}

/// Completes commands and paths.
struct Paths(Shared);

impl Paths {
    fn children(&self, word: &str) -> Option<Vec<String>> {
        let (parent, begun) = word.split_at(word.rfind('/').map_or(0, |at| at + 1));
        let mut session = lock(&self.0);
        let path = session.absolute(parent);
        let (names, _) = session
            .client
            .as_mut()?
            .ask(&Request::List(&path, false))
            .ok()?
            .children()
            .ok()?;
        let names = names
            .iter()
            .filter(|it| it.starts_with(begun) && !it.contains(is_active));
        Some(Vec::from_iter(
            names.map(|name| format!("{parent}{}", shell_words::quote(name))),
        ))
    }
}

impl Completer for Paths {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let start = line[..at].rfind(' ').map_or(0, |blank| blank + 1);
        let word = &line[start..at];
        if !line[..start].trim().is_empty() {
            return Ok((start, self.children(word).unwrap_or_default()));
        }
        let all = Line::command();
        let shown = all.get_subcommands().filter(|it| !it.is_hide_set());
        let names = shown.map(|it| format!("{} ", it.get_name()));
        Ok((start, names.filter(|it| it.starts_with(word)).collect()))
    }
}

impl rustyline::hint::Hinter for Paths {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Paths {}
impl rustyline::validate::Validator for Paths {}
impl Helper for Paths {}
