//! Long replies and floods of events are made in steps. They must still be exact, and in order.

use super::pressure::setup;
use crate::support::{
    Acl, Body, Client, Create, Frame, Request, digest_id, flag, op, perm, watch_mode,
};

/// More than fit in one turn.
const MANY: usize = 20_000;

fn name(number: usize) -> String {
    format!("/wide/{number:05}")
}

fn fill(client: &mut Client, count: usize, create: impl Fn(usize) -> Request) {
    client.create("/wide");
    for start in (0..count).step_by(1000) {
        let requests = (start..count.min(start + 1000)).map(&create).collect();
        let op = op::MULTI;
        client.ok(Request::Multi { op, requests });
    }
}

fn watch_below(path: &str) -> Request {
    Request::Watch {
        op: op::ADD_WATCH,
        path: path.into(),
        kind: watch_mode::RECURSIVE,
    }
}

#[test]
fn a_long_reply_shows_the_moment_of_its_request() {
    let server = setup().start();
    let mut client = server.client();
    fill(&mut client, MANY, |it| {
        Request::create(&name(it), "", flag::EPHEMERAL)
    });
    let list = Request::read(op::GET_CHILDREN, "/wide");
    let mut requests = Vec::new();
    for round in 0..3 {
        requests.push(Request::delete(&name(round)));
        requests.push(list.clone());
        requests.push(Request::Path {
            op: op::GET_EPHEMERALS,
            path: "/wide/0".into(),
        });
        requests.push(Request::Path {
            op: op::GET_ALL_CHILDREN_NUMBER,
            path: "/wide".into(),
        });
    }
    for (round, replies) in client.pipeline(&requests).chunks(4).enumerate() {
        let paths = |end| Vec::from_iter((round + 1..end).map(name));
        let names = Vec::from_iter(paths(MANY).iter().map(|it| it["/wide/".len()..].to_owned()));
        assert_eq!(texts(&replies[1].body), names);
        assert_eq!(texts(&replies[2].body), paths(10_000));
        assert_eq!(replies[3].body, Body::Number((MANY - round - 1) as i32));
    }
    let (op, requests) = (
        op::MULTI_READ,
        vec![list, Request::read(op::GET_DATA, "/wide")],
    );
    let Body::Multi(results) = client.ok(Request::Multi { op, requests }) else {
        panic!("not a multi's reply")
    };
    assert_eq!(texts(&results[0].body).len(), MANY - 3);
    assert!(matches!(results[1].body, Body::Data(..)));
}

/// Each watcher hears of each delete once, and only of nodes that it may read.
#[test]
fn a_flood_of_events_comes_whole_and_before_any_reply_that_shows_it() {
    let server = setup().start();
    let (mut owner, secret) = (server.client(), "reader:secret");
    owner.ok(Request::digest_auth(secret));
    fill(&mut owner, 3000, |number| {
        let own = Acl::new(perm::ALL, "digest", &digest_id(secret));
        Request::Create(Create {
            acl: Some(vec![if number % 3 == 0 { own } else { Acl::open() }]),
            ..Create::new(&name(number), "", flag::EPHEMERAL)
        })
    });
    let mut watchers = [(); 3].map(|()| server.client());
    watchers[0].ok(Request::digest_auth(secret));
    watchers[1].ok(watch_below("/"));
    watchers[2].ok(Request::read_and_watch(op::EXISTS, &name(7)));
    watchers
        .iter_mut()
        .for_each(|it| _ = it.ok(watch_below("/wide")));
    owner.close();

    for (at, watcher) in watchers.iter_mut().enumerate() {
        watcher.send(&[Request::read(op::GET_CHILDREN, "/wide")]);
        let heard = std::iter::from_fn(|| match watcher.next_frame().unwrap() {
            Frame::Event(event) => Some(event.path),
            Frame::Reply(_) => None,
        });
        let expected = (0..3000)
            .filter(|number| at == 0 || number % 3 != 0)
            .map(name);
        assert_eq!(Vec::from_iter(heard), Vec::from_iter(expected));
    }
}

fn texts(body: &Body) -> Vec<String> {
    let Body::Names(names, _) = body else {
        panic!("{body:?}")
    };
    let mut names = names.clone();
    names.sort();
    names
}
