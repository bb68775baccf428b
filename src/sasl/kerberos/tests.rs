//! The guards that a real KDC and client will not trip. `tests/clients` has the real ones.

use rand::SeedableRng;
use rand::rngs::StdRng;

use super::grant::Grant;
use super::initiator::Initiator;
use super::key::Key;
use super::messages::{self, flags, integer, message, record, sealed, time};
use super::*;
use crate::wire::der::{application, element};
use crate::wire::jute::Writer;

const NOW: i64 = 1_800_000_000;
const SEQUENCE: u32 = 7;

fn key(byte: u8) -> Key {
    Key::new(18, &[byte; 32]).unwrap()
}

fn keytab_file() -> Vec<u8> {
    let mut file = vec![5, 2];
    file.int(-3).raw(b"gap").sized(|out| {
        out.raw(b"\0\x02\0\x01R\0\x02zk\0\x01h").raw(&[0; 9]);
        out.raw(&[0, 18, 0, 32]).raw(key(1).bytes());
    });
    file
}

#[derive(Clone, Copy)]
struct Login {
    service: &'static [&'static str],
    service_key: u8,
    session_key: u8,
    owner: &'static [&'static str],
    claimed: &'static [&'static str],
    flags: u8,
    start: i64,
    end: i64,
    clock: i64,
}

const GOOD: Login = Login {
    service: &["zk", "h"],
    service_key: 1,
    session_key: 2,
    owner: &["ann"],
    claimed: &["ann"],
    flags: 0,
    start: NOW,
    end: NOW + 600,
    clock: NOW,
};

impl Login {
    fn token(self) -> Vec<u8> {
        let name = |parts: &[&str]| {
            let string = |text: &&str| element(der::GENERAL_STRING, &[text.as_bytes()]);
            let parts = Vec::from_iter(parts.iter().flat_map(string));
            record(&[(0, integer(1)), (1, element(der::SEQUENCE, &[&parts]))])
        };
        let seal = |byte, usage, part: &[u8]| sealed(18, &key(byte).encrypt(usage, part).unwrap());
        let realm = || messages::principal("@R").0;
        let secret = [
            (0, flags(self.flags)),
            (1, messages::key(&key(2))),
            (2, realm()),
            (3, name(self.owner)),
            (5, time(self.start)),
            (7, time(self.end)),
        ];
        let secret = seal(self.service_key, usage::TICKET, &message(3, &secret));
        let ticket = message(1, &[(1, realm()), (2, name(self.service)), (3, secret)]);
        let proof = [
            (1, realm()),
            (2, name(self.claimed)),
            (3, record(&[(0, integer(0x8003))])),
            (4, integer(0)),
            (5, time(self.clock)),
            (7, integer(SEQUENCE.into())),
        ];
        let proof = seal(self.session_key, usage::AUTHENTICATOR, &message(2, &proof));
        let request = message(14, &[(2, flags(0)), (3, ticket), (4, proof)]);
        let parts = [messages::MECHANISM, messages::REQUEST_ID, &request];
        element(application(0), &parts)
    }
}

fn accept(token: &[u8], replays: &mut Replays) -> Result<Context, Failure> {
    let keytab = Keytab::parse(&keytab_file(), "zk/h@R").unwrap();
    let rng = &mut StdRng::seed_from_u64(0);
    Context::accept(token, &keytab, replays, NOW, rng).map(|(context, _)| context)
}

fn finish(login: Login, key: &Key, sequence: u32, layer: u8) -> Result<String, Failure> {
    let wrapper = Wrapper {
        key: key.clone(),
        is_acceptors_key: false,
        initiator_sequence: sequence,
        acceptor_sequence: sequence,
    };
    let choice = wrapper.wrap(Sender::Initiator, &[layer, 0, 0, 0])?;
    accept(&login.token(), &mut Replays::default())?.finish(&choice)
}

#[test]
fn each_fault_in_a_ticket_is_refused() {
    let faults: [(fn(&mut Login), _); 8] = [
        (|it| it.service = &["web", "h"], "is for"),
        (|it| it.service_key = 9, "no key in the keytab"),
        (|it| it.session_key = 9, "session key"),
        (|it| it.claimed = &["admin"], "someone else"),
        (|it| it.flags = 1, "not valid yet"),
        (|it| it.start = NOW + 301, "not valid yet"),
        (|it| it.end = NOW - 301, "expired"),
        (|it| it.clock = NOW - 301, "clock"),
    ];
    for (spoil, why) in faults {
        let mut login = GOOD;
        spoil(&mut login);
        let failure = finish(login, &key(2), SEQUENCE, 1).unwrap_err();
        assert!(failure.0.contains(why), "{failure}");
    }
}

#[test]
fn the_last_token_must_be_signed_for_this_login() {
    assert_eq!(finish(GOOD, &key(2), SEQUENCE, 1).unwrap(), "ann@R");
    assert!(finish(GOOD, &key(9), SEQUENCE, 1).is_err());
    assert!(finish(GOOD, &key(2), SEQUENCE + 1, 1).is_err());
    assert!(finish(GOOD, &key(2), SEQUENCE, 4).is_err());
    for len in 0..40 {
        let context = accept(&GOOD.token(), &mut Replays::default()).unwrap();
        assert!(context.finish(&vec![0; len]).is_err());
    }
}

#[test]
fn a_name_with_a_slash_is_not_two_components() {
    let mut login = GOOD;
    (login.owner, login.claimed) = (&["hbase/h"], &["hbase/h"]);
    assert_eq!(finish(login, &key(2), SEQUENCE, 1).unwrap(), r"hbase\/h@R");
}

#[test]
fn an_authenticator_works_once() {
    let (token, replays) = (GOOD.token(), &mut Replays::default());
    assert!(accept(&token, replays).is_ok());
    assert!(accept(&token, replays).is_err_and(|it| it.0.contains("used before")));
    replays.note(NOW + 301, &[0; 12], NOW + 301).unwrap();
    assert_eq!(replays.0.len(), 1, "the old one is forgotten");
}

#[test]
fn damaged_input_is_an_error() {
    let token = GOOD.token();
    for at in 0..token.len() {
        assert!(accept(&token[..at], &mut Replays::default()).is_err());
        let mut changed = token.clone();
        changed[at] ^= 0x81;
        if let Ok(context) = accept(&changed, &mut Replays::default()) {
            assert_eq!(context.client, "ann@R");
        }
        assert_eq!(key(1).decrypt(usage::TICKET, &token[..at]), None);
    }
    let file = keytab_file();
    assert!((0..file.len()).all(|len| Keytab::parse(&file[..len], "zk/h@R").is_err()));
    assert!(Keytab::parse(&file, "zk/other@R").is_err());
}

#[test]
fn an_initiator_takes_only_its_own_acceptors_tokens() {
    let (token, rng) = (GOOD.token(), &mut StdRng::seed_from_u64(0));
    let framed = fields::tagged(&token, 0).unwrap();
    let request = &framed[messages::MECHANISM.len() + messages::REQUEST_ID.len()..];
    let request = fields::Fields::of_application(request, 14).unwrap();
    let grant = Grant {
        client: "ann@R".into(),
        ticket: request.raw(3).unwrap().to_vec(),
        key: key(2),
        start: NOW,
        end: NOW + 600,
    };
    let keytab = Keytab::parse(&keytab_file(), "zk/h@R").unwrap();
    let [own, other, third] = [(); 3].map(|()| {
        let (initiator, token) = Initiator::new(&grant, NOW * 1000, rng).unwrap();
        let accepted = Context::accept(&token, &keytab, &mut Replays::default(), NOW, rng);
        let (mut context, reply) = accepted.unwrap();
        (initiator, reply, context.offer().unwrap(), context)
    });
    assert!(other.0.finish(&own.1, &own.2).is_err(), "a recorded login");
    assert!(third.0.finish(&third.1, &own.2).is_err(), "another's offer");
    let choice = own.0.finish(&own.1, &own.2).unwrap();
    assert_eq!(own.3.finish(&choice).unwrap(), "ann@R");
}

#[test]
fn keys_with_sha2_notice_any_change() {
    for key in [Key::new(19, &[1; 16]), Key::new(20, &[1; 32])].map(Option::unwrap) {
        for len in 1..40 {
            let mut sealed = key.encrypt(2, &vec![7; len]).unwrap();
            assert_eq!(key.decrypt(2, &sealed), Some(vec![7; len]));
            assert_eq!(key.decrypt(3, &sealed), None);
            assert_eq!(key.decrypt(2, &sealed[..len.min(sealed.len() - 1)]), None);
            sealed[len / 2] ^= 1;
            assert_eq!(key.decrypt(2, &sealed), None);
        }
    }
}
