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
use crate::sasl::kerberos::key::{Key, usage};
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
        _ => false,
    }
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
    vec![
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
    let ticket = [
        (1, string("R")),
        (2, name(&["zk", "h"])),
        (3, seal(usage::TICKET, ticket)),
    ];
    let request = [
        (2, flags.to_vec()),
        (3, message(1, &ticket)),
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

fn message(number: u8, fields: &[(u8, Vec<u8>)]) -> Vec<u8> {
    element(application(number), &[&record(fields)])
}

fn name(parts: &[&str]) -> Vec<u8> {
    let parts = Vec::from_iter(parts.iter().flat_map(|part| string(part)));
    record(&[(0, integer(1)), (1, element(SEQUENCE, &[&parts]))])
}

fn string(text: &str) -> Vec<u8> {
    element(0x1b, &[text.as_bytes()])
}
