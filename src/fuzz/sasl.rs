//! SASL tokens, in both mechanisms, and keytabs. The first piece's tag says what the input is.

use std::path::Path;
use std::sync::{Arc, LazyLock, RwLock};

use rand::SeedableRng;
use rand::rngs::StdRng;

use super::disk::Memory;
use super::pieces::{self, Pieces};
use super::server::START;
use crate::config;
use crate::config::security::{Login, Mechanism, Sasl, Secret, Users};
use crate::sasl::digest::{CLIENTS, Challenge, Response};
use crate::sasl::kerberos::Context;
use crate::sasl::kerberos::grant::{self, Grant};
use crate::sasl::kerberos::initiator::Initiator;
use crate::sasl::kerberos::key::{Key, usage};
use crate::sasl::kerberos::messages::message;
use crate::sasl::kerberos::messages::{self, Authenticator, Ticket, integer, record};
use crate::sasl::{Exchange, Keytab, Server, SharedKeytab};
use crate::wire::der::{SEQUENCE, application, element};
use crate::wire::jute::Writer;

/// A client's tokens.
const DIGEST: u8 = 0;
/// A challenge and a proof, as a member that logs in gets them.
const CHALLENGE: u8 = 1;
const KEYTAB: u8 = 2;
/// A client's tokens.
const KERBEROS: u8 = 3;
/// A ticket and an authenticator in the clear, the request's flags, and the last token unsigned.
/// They are sealed here, as by a client that has the keys.
const CLEAR: u8 = 4;
/// A ticket or an authenticator, with no time spent on ciphers.
const MESSAGE: u8 = 5;

/// A KDC's answer, or else the part of one that is sealed here.
const GRANT: u8 = 6;
/// An acceptor's reply and offer.
const REPLY: u8 = 7;

const PRINCIPAL: &str = "zk/h@R";

static SETTINGS: LazyLock<Sasl> = LazyLock::new(|| {
    let files = Memory::default();
    let lines = "dataDir=/d\nclientPort=1\njava.security.auth.login.config=jaas\n\
                 security.auth_to_local=RULE:[2:$1@$0](.*@R)s/@.*// DEFAULT";
    files.put("zoo.cfg", lines);
    files.put("jaas", super::config::KERBEROS);
    let loaded = config::load(Path::new("zoo.cfg"), &Default::default(), &files);
    let (config, _) = loaded.expect("it is well formed");
    config.security.sasl.expect("it has a Server section")
});

static KEYS: LazyLock<SharedKeytab> = LazyLock::new(|| {
    let keytab = Keytab::parse(&keytab(), PRINCIPAL).expect("it is well formed");
    Arc::new(RwLock::new(keytab))
});

pub fn run(input: &[u8]) -> bool {
    let (tags, bodies): (Vec<_>, Vec<_>) = pieces::split(input).unzip();
    let kerberos = || Mechanism::Kerberos {
        principal: PRINCIPAL.into(),
        keytab: Default::default(),
    };
    match (tags.first().copied(), &bodies[..]) {
        (Some(DIGEST), tokens) => logs_in(Mechanism::DigestMd5(users()), tokens),
        (Some(CHALLENGE), [challenge, proof]) => {
            Response::new(CLIENTS, challenge, &ann(), &mut rng())
                .is_ok_and(|response| response.confirm(proof).is_ok())
        }
        (Some(KEYTAB), [file]) => Keytab::parse(file, PRINCIPAL).is_ok(),
        (Some(KERBEROS), tokens) => logs_in(kerberos(), tokens),
        (Some(CLEAR), [ticket, authenticator, flags, choice]) => {
            let request = request(ticket, authenticator, flags);
            logs_in(kerberos(), &[&request, &signed(choice), &signed(choice)])
        }
        (Some(MESSAGE), [message]) => {
            Ticket::decode(message).is_some() || Authenticator::decode(message).is_some()
        }
        (Some(GRANT), [answer]) => is_answer(answer) || is_answer(&kdc_answer(answer)),
        (Some(REPLY), [reply, offer]) => initiator(Vec::new()).0.finish(reply, offer).is_ok(),
        _ => false,
    }
}

fn is_answer(answer: &[u8]) -> bool {
    let request = grant::Request {
        keytab: &KEYS.read().expect("nothing writes it"),
        service: PRINCIPAL,
        nonce: 7,
        now_ms: START.wall_ms,
    };
    request.read(answer).is_ok()
}

fn kdc_answer(part: &[u8]) -> Vec<u8> {
    let secret = messages::sealed(17, &key().encrypt(usage::GRANT, part).unwrap_or_default());
    message(
        11,
        &[
            (3, string("R")),
            (4, name(&["zk", "h"])),
            (5, integer(0)),
            (6, secret),
        ],
    )
}

fn initiator(ticket: Vec<u8>) -> (Initiator, Vec<u8>) {
    let grant = Grant {
        client: "ann/h@R".into(),
        ticket,
        key: key(),
        start: 0,
        end: 0,
    };
    Initiator::new(&grant, START.wall_ms, &mut rng()).expect("its key is sound")
}

/// The reply and the offer that `initiator` gets for a ticket with this secret part.
fn acceptors_tokens(ticket: &[u8]) -> [Vec<u8>; 2] {
    let (token, keytab) = (
        initiator(sealed_ticket(ticket)).1,
        KEYS.read().expect("nothing writes it"),
    );
    let accepted = Context::accept(
        &token,
        &keytab,
        &mut Default::default(),
        START.wall_ms / 1000,
        &mut rng(),
    );
    let (mut context, reply) = accepted.expect("the ticket is good");
    [reply, context.offer().expect("its key is sound")]
}

fn sealed_ticket(secret: &[u8]) -> Vec<u8> {
    let secret = messages::sealed(
        17,
        &key().encrypt(usage::TICKET, secret).unwrap_or_default(),
    );
    message(1, &[(1, string("R")), (2, name(&["zk", "h"])), (3, secret)])
}

fn logs_in(mechanism: Mechanism, tokens: &[&[u8]]) -> bool {
    let settings = Sasl {
        mechanism,
        ..SETTINGS.clone()
    };
    let (mut server, mut exchange) = (Server::new(settings, KEYS.clone(), rng()), Exchange::Fresh);
    let mut steps = tokens
        .iter()
        .map(|it| server.step(&mut exchange, it, START));
    steps.any(|step| step.is_ok_and(|step| step.id.is_some()))
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |tag, bodies: &[&[u8]]| {
        let mut seed = Pieces::default();
        bodies.iter().for_each(|body| _ = seed.add(tag, body));
        seed.bytes()
    };
    let server = Challenge::new(CLIENTS, &mut rng());
    let challenge = server.token();
    let response = Response::new(CLIENTS, &challenge, &ann(), &mut rng()).expect("it is ours");
    let (_, proof) = server
        .check(&response.token, &users())
        .expect("it is right");

    // The first is `START`.
    let [now, later] = [b"20270115080000Z", b"20270116080000Z"].map(|it| element(0x18, &[it]));
    let flags = element(0x03, &[&[0; 5]]);
    let granted = [
        (0, messages::key(&key())),
        (2, integer(7)),
        (5, now.clone()),
        (7, later.clone()),
        (9, string("R")),
        (10, name(&["zk", "h"])),
    ];
    let list_of = |only: Vec<u8>| element(0x04, &[&element(SEQUENCE, &[&only])]);
    let hints = record(&[(1, integer(19)), (2, list_of(record(&[(0, integer(17))])))]);
    let error = message(30, &[(6, integer(25)), (12, list_of(hints))]);
    let ticket = [
        (0, flags.clone()),
        (1, messages::key(&key())),
        (2, string("R")),
        (3, name(&["ann", "h"])),
        (5, now.clone()),
        (6, now.clone()),
        (7, later),
    ];
    let authenticator = [
        (1, string("R")),
        (2, name(&["ann", "h"])),
        (3, record(&[(0, integer(0x8003))])),
        (4, integer(0)),
        (5, now),
        (6, messages::key(&key())),
        (7, integer(7)),
    ];
    let (ticket, authenticator) = (message(3, &ticket), message(2, &authenticator));
    let choice = Vec::new()
        .raw(b"\x05\x04\0\xff\0\x0c\0\0")
        .u64(7)
        .raw(b"\x01\0\0\0")
        .clone();
    let request = request(&ticket, &authenticator, &flags);
    let [reply, offer] = acceptors_tokens(&ticket);
    vec![
        seed(GRANT, &[&message(25, &granted)]),
        seed(GRANT, &[&error]),
        seed(REPLY, &[&reply, &offer]),
        seed(DIGEST, &[b"", &response.token]),
        seed(CHALLENGE, &[&challenge, &proof]),
        seed(KEYTAB, &[&keytab()]),
        seed(KERBEROS, &[&request, &signed(&choice)]),
        seed(CLEAR, &[&ticket, &authenticator, &flags, &choice]),
        seed(MESSAGE, &[&ticket]),
        seed(MESSAGE, &[&authenticator]),
    ]
}

/// Always the same, so that a seed can answer the nonce.
fn rng() -> StdRng {
    StdRng::seed_from_u64(0)
}

fn ann() -> Login {
    Login {
        user: "ann".into(),
        password: Secret("secret".into()),
    }
}

fn users() -> Users {
    Users::from([(ann().user, ann().password)])
}

/// Serves as the service's key, the session's and the subkey.
fn key() -> Key {
    Key::new(17, &[1; 16]).expect("it is of a known type")
}

fn keytab() -> Vec<u8> {
    let mut file = vec![5, 2];
    file.int(-3).raw(b"gap").sized(|out| {
        out.raw(b"\0\x02\0\x01R\0\x02zk\0\x01h").raw(&[0; 9]);
        out.raw(&[0, 17, 0, 16]).raw(key().bytes());
    });
    file
}

fn request(ticket: &[u8], authenticator: &[u8], flags: &[u8]) -> Vec<u8> {
    let seal = |usage, part| messages::sealed(17, &key().encrypt(usage, part).unwrap_or_default());
    let request = [
        (2, flags.to_vec()),
        (3, sealed_ticket(ticket)),
        (4, seal(usage::AUTHENTICATOR, authenticator)),
    ];
    let request = message(14, &request);
    let parts = [messages::MECHANISM, messages::REQUEST_ID, &request];
    element(application(0), &parts)
}

fn signed(token: &[u8]) -> Vec<u8> {
    let Some((&(mut header), payload)) = token.split_first_chunk::<16>() else {
        return token.into();
    };
    header[4..8].fill(0);
    let checksum = key().checksum(usage::INITIATOR_WRAP, &[payload, &header].concat());
    [token, &checksum.unwrap_or_default()].concat()
}

fn name(parts: &[&str]) -> Vec<u8> {
    let parts = Vec::from_iter(parts.iter().flat_map(|part| string(part)));
    record(&[(0, integer(1)), (1, element(SEQUENCE, &[&parts]))])
}

fn string(text: &str) -> Vec<u8> {
    element(0x1b, &[text.as_bytes()])
}
