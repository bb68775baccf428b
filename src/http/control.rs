//! Commands that change a member's place in its ensemble, or its share of the clients.

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use serde_json::{Value, json};

use super::Visit;
use super::authorize::authorize;
use super::routes::{Response, failure, success};
use super::runner::CommandRunner;
use crate::commands::{Need, Query};
use crate::config::Admin;

pub const NAMES: [&str; 3] = ["handover", "repair", "shed_connections"];
const BODY_BYTES_MAX: usize = 4096;

/// `handover` and `repair` answer once the member serves again.
pub async fn run(
    name: &str,
    runner: &CommandRunner,
    settings: &Admin,
    request: Request<Incoming>,
    visit: &Visit,
) -> Response {
    if request.method() != Method::POST {
        return failure(
            StatusCode::METHOD_NOT_ALLOWED,
            name,
            "this command takes POST",
        );
    }
    if let Err((status, why)) = authorize(runner, settings, &request, visit).await {
        return failure(status, name, &why);
    }
    let query = match name {
        "handover" => Query::Look(Need::HandOver),
        "repair" => Query::Repair,
        _ => return shed(runner, request.into_body()).await,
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

async fn shed(runner: &CommandRunner, body: Incoming) -> Response {
    const NAME: &str = "shed_connections";
    let body = Limited::new(body, BODY_BYTES_MAX).collect().await;
    let fields = body
        .ok()
        .and_then(|it| serde_json::from_slice::<Value>(&it.to_bytes()).ok());
    let Some(percent @ 0..=100) = fields.and_then(|it| it["percentage"].as_u64()) else {
        let remedy = r#"send a body such as {"percentage": 25}, with 0 to 100"#;
        return failure(StatusCode::BAD_REQUEST, NAME, remedy);
    };
    let facts = runner.ask(Query::Shed(percent as u8)).await;
    let shed = facts.connections_shed;
    match facts.refusal {
        Some(why) => failure(StatusCode::CONFLICT, NAME, &why),
        None => success(
            NAME,
            json!({ "connections_shed": shed, "percentage_requested": percent }),
        ),
    }
}
