//! Who may use the commands that change or reveal the data: the super user, those whom the ACL
//! of `/` names, and the holder of the server's token.

use std::net::IpAddr;

use hyper::body::Incoming;
use hyper::header::AUTHORIZATION;
use hyper::{Request, StatusCode};
use subtle::ConstantTimeEq;

use super::runner::CommandRunner;
use super::{Stage, Visit};
use crate::acl::Identities;
use crate::commands::{NOT_SERVING, Query};
use crate::config::Admin;

pub type Refusal = (StatusCode, String);

const REMEDY: &str = "call as the super user or as one whom the ACL of / names with every \
                      permission, or run `ringkeeper admin` as the server's user";

pub async fn authorize(
    runner: &CommandRunner,
    settings: &Admin,
    request: &Request<Incoming>,
    visit: &Visit,
) -> Result<(), Refusal> {
    let unauthorized = |why| (StatusCode::UNAUTHORIZED, format!("{why}; {REMEDY}"));
    let header = request.headers().get(AUTHORIZATION);
    let header = header.ok_or_else(|| unauthorized("Auth info is missing for the command"))?;
    let who = identify(header.as_bytes(), runner, settings, request, visit);
    let who = who.ok_or_else(|| unauthorized("Not authenticated"))?;
    match runner.ask(Query::Authorize(who.encode())).await.refusal {
        Some(why) if why == NOT_SERVING => Err((StatusCode::OK, why)),
        Some(why) => Err((StatusCode::FORBIDDEN, format!("{why}; {REMEDY}"))),
        None => {
            visit.stage.set(Stage::Transferring);
            Ok(())
        }
    }
}

/// Only the identity of the scheme that the header names.
fn identify(
    header: &[u8],
    runner: &CommandRunner,
    settings: &Admin,
    request: &Request<Incoming>,
    visit: &Visit,
) -> Option<Identities> {
    let (config, mut who) = (
        &runner.config,
        Identities::decode(Identities::NONE_ENCODED, false)
            .with_providers(&runner.config.security.providers),
    );
    match header.split(|&byte| byte == b' ').collect::<Vec<_>>()[..] {
        [b"token", token] => {
            bool::from(token.ct_eq(runner.token.as_bytes())).then(Identities::super_user)
        }
        [b"digest", secret] => {
            let super_digest = config.super_digest.as_deref();
            who.authenticate(Some(b"digest"), Some(secret), super_digest)
                .ok()?;
            Some(who)
        }
        [b"x509"] | [b"x509", _] => {
            let subject = visit.subject.get();
            who.add_x509(
                subject?.clone(),
                subject == config.security.x509_super_user.as_ref(),
            );
            Some(who)
        }
        [b"ip"] | [b"ip", _] => Some(Identities::new(address(settings, request, visit)?, false)),
        _ => None,
    }
}

/// A proxy appends the address that it saw. All before that is the caller's own claim
/// (ZOOKEEPER-5042), and so is any earlier line of the same header.
fn address(settings: &Admin, request: &Request<Incoming>, visit: &Visit) -> Option<IpAddr> {
    let last = request
        .headers()
        .get_all("x-forwarded-for")
        .iter()
        .next_back();
    match last.filter(|_| settings.trusts_forwarded_for) {
        Some(list) => list.to_str().ok()?.rsplit(',').next()?.trim().parse().ok(),
        None => Some(visit.peer.ip()),
    }
}
