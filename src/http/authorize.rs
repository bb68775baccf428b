//! Commands that change or reveal everything are for those with every permission on `/`.

use hyper::body::Incoming;
use hyper::header::AUTHORIZATION;
use hyper::{Request, StatusCode};

use super::desk::Desk;
use super::{Stage, Visit};
use crate::acl::Identities;
use crate::commands::{NOT_SERVING, Query};
use crate::config::{Admin, Config};

pub type Refusal = (StatusCode, String);

pub async fn authorize(
    desk: &Desk,
    settings: &Admin,
    request: &Request<Incoming>,
    visit: &Visit,
) -> Result<(), Refusal> {
    let unauthorized = |why: &str| (StatusCode::UNAUTHORIZED, why.to_owned());
    let header = request.headers().get(AUTHORIZATION);
    let header = header.ok_or_else(|| unauthorized("Auth info is missing for the command"))?;
    let who = identify(header.as_bytes(), &desk.config, settings, request, visit);
    let who = who.ok_or_else(|| unauthorized("Not authenticated"))?;
    match desk.ask(Query::Authorize(who.encode())).await.refusal {
        Some(why) if why == NOT_SERVING => Err((StatusCode::OK, why)),
        Some(why) => Err((StatusCode::FORBIDDEN, why)),
        None => {
            visit.stage.set(Stage::Transferring);
            Ok(())
        }
    }
}

/// Only the identity of the scheme that the header names.
fn identify(
    header: &[u8],
    config: &Config,
    settings: &Admin,
    request: &Request<Incoming>,
    visit: &Visit,
) -> Option<Identities> {
    match header.split(|&byte| byte == b' ').collect::<Vec<_>>()[..] {
        [b"digest", secret] => {
            let mut who = Identities::decode(Identities::NONE_ENCODED, config.skip_acl);
            let super_digest = config.super_digest.as_deref();
            who.authenticate(Some(b"digest"), Some(secret), super_digest)
                .ok()?;
            Some(who)
        }
        [b"x509"] | [b"x509", _] => {
            let mut who = Identities::decode(Identities::NONE_ENCODED, config.skip_acl);
            let subject = visit.subject.get();
            who.add_x509(
                subject?.clone(),
                subject == config.security.x509_super_user.as_ref(),
            );
            Some(who)
        }
        [b"ip"] | [b"ip", _] => {
            let forwarded = request.headers().get("x-forwarded-for");
            let address = match forwarded.filter(|_| settings.trusts_forwarded_for) {
                Some(list) => list.to_str().ok()?.split(',').next()?.trim().parse().ok()?,
                None => visit.peer.ip(),
            };
            Some(Identities::new(address, config.skip_acl))
        }
        _ => None,
    }
}
