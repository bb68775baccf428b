//! What each path answers.

use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, StatusCode};
use serde_json::json;

use super::authorize::authorize;
use super::runner::{BUSY, CommandRunner};
use super::transfer::{self, Transfers};
use super::{Https, Visit, control};
use crate::commands::prometheus::Scrapes;
use crate::commands::{self, COMMANDS, Command, Need, Query};
use crate::config::Admin;

const METRICS_PATIENCE: Duration = Duration::from_secs(30);
const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";

pub type Response = hyper::Response<BoxBody<Bytes, std::convert::Infallible>>;

/// What one port serves.
pub struct Site {
    runner: Rc<CommandRunner>,
    kind: Kind,
    pub(super) https: Option<Https>,
}

enum Kind {
    Admin(Admin, Transfers),
    Metrics(Arc<Mutex<Scrapes>>),
}

impl Site {
    pub fn admin(runner: &Rc<CommandRunner>, settings: Admin, https: Option<Https>) -> Site {
        Site {
            runner: Rc::clone(runner),
            kind: Kind::Admin(settings, Transfers::default()),
            https,
        }
    }

    pub fn metrics(runner: &Rc<CommandRunner>, https: Option<Https>) -> Site {
        Site {
            runner: Rc::clone(runner),
            kind: Kind::Metrics(Arc::default()),
            https,
        }
    }

    /// How long a client may take to send its request, again to read the answer, and again to close.
    pub(super) fn patience(&self) -> Duration {
        match &self.kind {
            Kind::Admin(settings, _) => settings.idle_timeout,
            Kind::Metrics(_) => METRICS_PATIENCE,
        }
    }

    pub(super) async fn answer(&self, request: Request<Incoming>, visit: &Visit) -> Response {
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        match (request.uri().path(), &self.kind) {
            ("/health/live" | "/health/ready", _) if is_read => {
                self.health(request.uri().path()).await
            }
            ("/metrics", Kind::Metrics(scrapes)) if is_read => {
                let scrapes = Arc::clone(scrapes);
                let printed = self.runner.print(Query::Look(Need::Metrics), move |view| {
                    scrapes.lock().expect("a panic aborts").text(view).into()
                });
                match printed.await {
                    Some(text) => respond(
                        StatusCode::OK,
                        "text/plain; version=0.0.4; charset=utf-8",
                        text,
                    ),
                    None => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, BUSY),
                }
            }
            (path, Kind::Admin(settings, transfers)) => {
                match path.strip_prefix(&settings.command_url) {
                    Some("" | "/") if is_read => index(&settings.command_url),
                    Some("/snapshot" | "/snap") if request.method() == Method::GET => {
                        transfers
                            .snapshot(&self.runner, settings, &request, visit)
                            .await
                    }
                    Some("/restore" | "/rest") if request.method() == Method::POST => {
                        transfers
                            .restore(&self.runner, settings, request, visit)
                            .await
                    }
                    Some(name @ ("/snapshot" | "/snap" | "/restore" | "/rest")) => failure(
                        StatusCode::METHOD_NOT_ALLOWED,
                        &name[1..],
                        "snapshot takes GET, and restore POST",
                    ),
                    Some(name @ ("/handover" | "/repair" | "/shed_connections" | "/shed")) => {
                        let name = name[1..].to_owned();
                        control::run(&name, &self.runner, settings, request, visit).await
                    }
                    Some(name) if name.starts_with('/') && is_read => {
                        self.command(&name[1..], settings, &request, visit).await
                    }
                    Some(name) if name.starts_with('/') => failure(
                        StatusCode::METHOD_NOT_ALLOWED,
                        &name[1..],
                        "this command takes GET",
                    ),
                    _ => respond(
                        StatusCode::NOT_FOUND,
                        TEXT,
                        format!("Try {}/\n", settings.command_url),
                    ),
                }
            }
            _ => respond(StatusCode::NOT_FOUND, TEXT, "Try GET /metrics\n"),
        }
    }

    /// Both need the processor's answer, so a server that hangs is neither.
    async fn health(&self, path: &str) -> Response {
        match self
            .runner
            .ask(Query::Look(Need::Nothing))
            .await
            .status
            .sequencer
            .hindrance
        {
            Some(why) if path == "/health/ready" => respond(
                StatusCode::SERVICE_UNAVAILABLE,
                TEXT,
                format!("not ready: {why}\n"),
            ),
            _ => respond(StatusCode::OK, TEXT, "ok\n"),
        }
    }

    /// As in ZooKeeper, a command that fails still has status 200.
    async fn command(
        &self,
        name: &str,
        settings: &Admin,
        request: &Request<Incoming>,
        visit: &Visit,
    ) -> Response {
        let Some(command) = Command::named(name) else {
            return failure(StatusCode::OK, name, &format!("Unknown command: {name}"));
        };
        let (name, word) = (command.names[0], command.short_name());
        if command.is_revealing()
            && !self.runner.config.words.allows(word)
            && let Err((status, why)) = authorize(&self.runner, settings, request, visit).await
        {
            let why = match status {
                StatusCode::OK => why,
                _ => format!("{why}; or open it to all with {word} in 4lw.commands.whitelist"),
            };
            return failure(status, name, &why);
        }
        let query = match (
            name,
            parameter(request, "traceMask").map(|mask| mask.parse()),
        ) {
            ("set_trace_mask", Some(Ok(mask))) => Query::SetTraceMask(mask),
            ("set_trace_mask", _) => {
                return failure(
                    StatusCode::OK,
                    name,
                    "setTraceMask requires long traceMask argument",
                );
            }
            _ => Query::Look(command.need),
        };
        match self
            .runner
            .print(query, move |view| commands::reply(name, command.json(view)))
            .await
        {
            Some(text) => respond(StatusCode::OK, JSON, text),
            None => failure(StatusCode::SERVICE_UNAVAILABLE, name, BUSY),
        }
    }
}

/// `url` has been checked to hold nothing that HTML would act on.
fn index(url: &str) -> Response {
    let mut names: Vec<_> = COMMANDS
        .iter()
        .map(|it| it.names[0])
        .chain(transfer::NAMES)
        .chain(control::NAMES)
        .collect();
    names.sort_unstable();
    let links = names
        .iter()
        .map(|name| format!("<a href=\"{url}/{name}\">{name}</a>\n<br/>\n"));
    respond(
        StatusCode::OK,
        "text/html; charset=utf-8",
        links.collect::<String>(),
    )
}

pub fn parameter(request: &Request<Incoming>, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(request.uri().query()?.as_bytes());
    pairs.find_map(|(key, value)| (key == name).then(|| value.into()))
}

pub fn failure(status: StatusCode, command: &str, error: &str) -> Response {
    respond(
        status,
        JSON,
        commands::reply(command, json!({ "error": error })),
    )
}

pub fn success(command: &str, fields: serde_json::Value) -> Response {
    respond(StatusCode::OK, JSON, commands::reply(command, fields))
}

fn respond(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).boxed());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
