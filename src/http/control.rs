//! `handover` and `repair`: commands that change a member's place in its ensemble.

use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use serde_json::json;

use super::Visit;
use super::authorize::authorize;
use super::routes::{Response, failure, success};
use super::runner::CommandRunner;
use crate::commands::{Need, Query};
use crate::config::Admin;

pub const NAMES: [&str; 2] = ["handover", "repair"];

/// Answers once the member serves again.
pub async fn run(
    name: &str,
    runner: &CommandRunner,
    settings: &Admin,
    request: &Request<Incoming>,
    visit: &Visit,
) -> Response {
    if request.method() != Method::POST {
        return failure(
            StatusCode::METHOD_NOT_ALLOWED,
            name,
            "this command takes POST",
        );
    }
    if let Err((status, why)) = authorize(runner, settings, request, visit).await {
        return failure(status, name, &why);
    }
    let query = match name {
        "handover" => Query::Look(Need::HandOver),
        _ => Query::Repair,
    };
    let facts = runner.ask(query).await;
    match facts.refusal {
        Some(why) => failure(StatusCode::CONFLICT, name, &why),
        None => {
            let leader = facts.status.sequencer.member.leader.map(|id| id.0);
            success(
                name,
                json!({ "leader_id": leader, "last_zxid": facts.status.zxid.0 }),
            )
        }
    }
}
