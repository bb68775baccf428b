//! Answers auth and sasl requests.

use subtle::ConstantTimeEq;

use super::Context;
use super::client::Client;
use crate::acl::Identities;
use crate::config::security::Scheme;
use crate::id::Zxid;
use crate::limits::TURN_WORK_MAX;
use crate::sasl;
use crate::time::{Throttle, warn_throttled};
use crate::wire::codes::Code;
use crate::wire::jute::Writer;
use crate::wire::reply::reply;
use crate::wire::request::{Auth, Header};

#[derive(Default)]
pub struct Authenticator {
    /// Without one, SASL requests are answered and prove nothing.
    sasl: Option<sasl::Server>,
    failures: Throttle,
}

impl Authenticator {
    pub fn new(sasl: Option<sasl::Server>) -> Authenticator {
        Authenticator {
            sasl,
            failures: Throttle::default(),
        }
    }

    /// Returns the work that it cost.
    pub fn answer(
        &mut self,
        client: &mut Client,
        header: &Header,
        body: &[u8],
        cx: &mut Context<'_>,
    ) -> usize {
        let work = match Auth::decode(header.op, body) {
            Ok(Auth::Add {
                scheme: Some(b"token"),
                secret: Some(secret),
            }) if (cx.config.token.as_ref())
                .is_some_and(|it| it.0.as_bytes().ct_eq(secret).into()) =>
            {
                client.login.change(cx.config, Identities::add_owner);
                answer_auth(client, header.xid, Ok(()));
                0
            }
            Ok(Auth::Add {
                scheme: Some(b"ensemble"),
                secret,
            }) if let Some(names) = &cx.config.security.ensemble_names => {
                let asked = secret.unwrap_or_default();
                let counts = &mut cx.metrics.counts;
                if asked.is_empty() || names.is_empty() {
                    counts.ensemble_auths_skipped += 1;
                    answer_auth(client, header.xid, Ok(()));
                } else if names.iter().any(|it| it.as_bytes() == asked) {
                    counts.ensemble_auths += 1;
                    answer_auth(client, header.xid, Ok(()));
                } else {
                    // With no reply, the client tries its next server.
                    counts.ensemble_auths_failed += 1;
                    counts.traffic.auth_failures += 1;
                    client.refuse("it asks for an ensemble that ensembleAuthName does not name");
                }
                0
            }
            Ok(Auth::Add { scheme, secret }) => {
                let super_digest = cx.config.super_digest.as_deref();
                let result = (client.login).change(cx.config, |it| {
                    it.authenticate(scheme, secret, super_digest)
                });
                answer_auth(client, header.xid, result.map_err(|_| Code::AUTH_FAILED));
                if let Err(why) = result {
                    cx.metrics.counts.traffic.auth_failures += 1;
                    client.refuse(format!("its auth packet failed: {why}"));
                }
                0
            }
            Ok(Auth::Sasl { token }) => {
                self.step_sasl(client, header.xid, token.unwrap_or_default(), cx);
                // A ticket costs as much as a whole turn of reads.
                TURN_WORK_MAX
            }
            Err(_) => {
                client.refuse("its auth packet is malformed");
                return 0;
            }
        };
        client.statistics.note_packets(1, cx.metrics);
        work
    }

    fn step_sasl(&mut self, client: &mut Client, xid: i32, token: &[u8], cx: &mut Context<'_>) {
        let Some(server) = &mut self.sasl else {
            return answer_sasl(client, xid, Code::OK, None);
        };
        let result = client.login.step_sasl(server, token, cx.now);
        cx.metrics.counts.traffic.auth_failures += u64::from(result.is_err());
        let is_required = cx.config.security.enforced.contains(&Scheme::Sasl);
        let peer = client.peer();
        match result {
            Ok(sasl::Step { token, id }) => {
                if let Some(id) = id {
                    tracing::debug!("{peer} has logged in as {id:?}");
                    let is_super = server.settings().super_users.contains(&id);
                    client
                        .login
                        .change(cx.config, |it| it.add_sasl(id, is_super));
                }
                answer_sasl(client, xid, Code::OK, token.as_deref());
            }
            Err(why) if server.settings().allow_failed && !is_required => {
                warn_throttled!(self.failures, cx.now, "{peer} failed to log in: {why}");
                answer_sasl(client, xid, Code::OK, None);
            }
            Err(why) => {
                let code = match is_required {
                    true => Code::AUTH_REQUIRED,
                    false => Code::AUTH_FAILED,
                };
                answer_sasl(client, xid, code, None);
                client.refuse(format!("it failed to log in: {why}"));
            }
        }
    }
}

/// For any other request, while the connection lacks an identity that is enforced.
#[cold]
pub fn refuse_unauthenticated(client: &mut Client, xid: i32, cx: &mut Context<'_>) {
    answer_auth(client, xid, Err(Code::AUTH_REQUIRED));
    client.statistics.note_packets(1, cx.metrics);
    let why = cx.config.security.why_nobody_is_admitted();
    client.refuse(why.unwrap_or("it has not authenticated, and this server enforces that"));
}

fn answer_auth(client: &mut Client, xid: i32, result: Result<(), Code>) {
    client
        .outbox
        .push(|out| reply(out, xid, Zxid::ZERO, |_| result));
}

/// Unlike any other reply, it has its body even with an error, and the Java client reads that.
fn answer_sasl(client: &mut Client, xid: i32, code: Code, token: Option<&[u8]>) {
    client.outbox.push(|out| {
        out.sized(|out| _ = out.int(xid).u64(Zxid::ZERO.0).int(code.0).nullable(token));
    });
}
