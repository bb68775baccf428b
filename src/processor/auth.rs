//! How a connection comes by its identities: auth packets, SASL, and its certificate.

use super::client::Client;
use super::clients::Queues;
use super::{Core, Processor};
use crate::config::security::Scheme;
use crate::id::Zxid;
use crate::limits::TURN_WORK_MAX;
use crate::sasl;
use crate::time::warn_throttled;
use crate::wire::codes::Code;
use crate::wire::jute::Writer;
use crate::wire::reply::reply;
use crate::wire::request::{Auth, Header};

impl Processor {
    /// Without a server, SASL requests are answered and prove nothing.
    pub fn with_sasl(mut self, server: Option<sasl::Server>) -> Processor {
        self.core.sasl = server;
        self
    }
}

impl Core {
    /// The TLS handshake is over, and has proved `subject` if there was a certificate.
    pub(super) fn certify(&self, client: &mut Client, subject: Option<String>) {
        client.is_secure = true;
        let Some(subject) = subject else { return };
        let is_super = self.config.security.x509_super_user.as_ref() == Some(&subject);
        client.identities.add_x509(subject, is_super);
        self.review(client);
    }

    /// Answers an auth or a sasl request, and returns the work that it cost.
    pub(super) fn authenticate(
        &mut self,
        client: &mut Client,
        queues: &mut Queues,
        header: Header,
        body: &[u8],
    ) -> usize {
        let work = match Auth::decode(header.op, body) {
            Ok(Auth::Add { scheme, secret }) => {
                let super_digest = self.config.super_digest.as_deref();
                let result = client.identities.authenticate(scheme, secret, super_digest);
                let code = |_: &mut _| result.map_err(|_| Code::AUTH_FAILED);
                (client.outbox).push(|out| reply(out, header.xid, Zxid::ZERO, code));
                if let Err(why) = result {
                    self.metrics.counts.traffic.auth_failures += 1;
                    let why = format_args!("its auth packet failed: {why}");
                    self.refuse(client, queues, why);
                }
                0
            }
            Ok(Auth::Sasl { token }) => {
                self.step_sasl(client, queues, header.xid, token.unwrap_or_default());
                // A ticket costs as much as a whole turn of reads.
                TURN_WORK_MAX
            }
            Err(_) => {
                self.refuse(client, queues, format_args!("its auth packet is malformed"));
                return 0;
            }
        };
        self.count_reply(client);
        self.review(client);
        work
    }

    /// For any other request, while the connection lacks an identity that is enforced.
    #[cold]
    pub(super) fn turn_away(&mut self, client: &mut Client, queues: &mut Queues, xid: i32) {
        let code = |_: &mut _| Err(Code::AUTH_REQUIRED);
        client.outbox.push(|out| reply(out, xid, Zxid::ZERO, code));
        self.count_reply(client);
        let why = format_args!("it has not authenticated, and this server enforces that");
        self.refuse(client, queues, why);
    }

    fn count_reply(&mut self, client: &mut Client) {
        client.activity.packets_sent += 1;
        self.metrics.counts.traffic.packets_sent += 1;
    }

    fn review(&self, client: &mut Client) {
        client.is_barred = !client.identities.satisfy(&self.config.security.enforced);
    }

    fn step_sasl(&mut self, client: &mut Client, queues: &mut Queues, xid: i32, token: &[u8]) {
        let Some(server) = &mut self.sasl else {
            return answer_sasl(client, xid, Code::OK, None);
        };
        let result = server.step(&mut client.sasl, token, self.now);
        self.metrics.counts.traffic.auth_failures += u64::from(result.is_err());
        let is_required = self.config.security.enforced.contains(&Scheme::Sasl);
        match result {
            Ok(sasl::Step { token, id }) => {
                if let Some(id) = id {
                    tracing::debug!("{} has logged in as {id:?}", client.peer);
                    let is_super = server.settings().super_users.contains(&id);
                    client.identities.add_sasl(id, is_super);
                }
                answer_sasl(client, xid, Code::OK, token.as_deref());
            }
            Err(why) if server.settings().allow_failed && !is_required => {
                let peer = client.peer;
                warn_throttled!(self.refusals, self.now, "{peer} failed to log in: {why}");
                answer_sasl(client, xid, Code::OK, None);
            }
            Err(why) => {
                let code = match is_required {
                    true => Code::AUTH_REQUIRED,
                    false => Code::AUTH_FAILED,
                };
                answer_sasl(client, xid, code, None);
                self.refuse(client, queues, format_args!("it failed to log in: {why}"));
            }
        }
    }
}

/// Unlike any other reply, it has its body even with an error, and the Java client reads that.
fn answer_sasl(client: &mut Client, xid: i32, code: Code, token: Option<&[u8]>) {
    client.outbox.push(|out| {
        out.sized(|out| _ = out.int(xid).u64(Zxid::ZERO.0).int(code.0).nullable(token));
    });
}
