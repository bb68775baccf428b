//! Containers and TTL nodes, which the server deletes by itself.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::support::{Client, Request, Server, Setup, err, event, flag, op, wait_until};

#[test]
fn container_is_reaped_only_after_its_last_child() {
    let server = start();
    let mut client = server.client();
    for path in ["/unused", "/used"] {
        client.ok(Request::create(path, "", flag::CONTAINER));
    }
    client.create("/used/child");
    wait_for_a_sweep(&mut client);
    assert_eq!(client.stat("/used").unwrap().ephemeral_owner, 0);

    client.ok(Request::read_and_watch(op::EXISTS, "/used"));
    client.ok(Request::delete("/used/child"));
    wait_until("the container is reaped", || client.stat("/used").is_none());
    let events = client.events();
    assert_eq!(
        events.iter().map(|event| event.kind).collect::<Vec<_>>(),
        [event::DELETED]
    );

    wait_for_a_sweep(&mut client);
    assert_eq!(client.children("/"), ["unused", "zookeeper"]);
}

#[test]
fn ttl_node_is_reaped_once_it_is_old_and_childless() {
    const TTL_MS: i64 = 500;
    let server = start();
    let mut client = server.client();
    client.ok(Request::create_with_ttl("/lasting", 3_600_000));
    // One txn, so that no sweep finds the parent without its child.
    let requests = vec![
        Request::create_with_ttl("/parent", 1),
        Request::create("/parent/child", "", flag::PERSISTENT),
    ];
    client.ok(Request::Multi {
        op: op::MULTI,
        requests,
    });

    let before_ms = now_ms();
    client.ok(Request::create_with_ttl("/brief", TTL_MS));
    wait_until("the node is reaped", || client.stat("/brief").is_none());
    assert!(now_ms() - before_ms >= TTL_MS, "reaped early");
    assert_eq!(client.children("/"), ["lasting", "parent", "zookeeper"]);
    assert_eq!(client.stat("/lasting").unwrap().ephemeral_owner, 0);

    client.ok(Request::delete("/parent/child"));
    wait_until("the parent is reaped", || client.stat("/parent").is_none());
}

#[test]
fn containers_and_ttl_nodes_are_still_reaped_after_a_restart() {
    let mut server = start();
    let mut client = server.client();
    let child = |path| Request::create(path, "", flag::PERSISTENT);
    let requests = vec![
        Request::create("/container", "", flag::CONTAINER),
        child("/container/child"),
        Request::create_with_ttl("/ttl", 1),
        child("/ttl/child"),
    ];
    client.ok(Request::Multi {
        op: op::MULTI,
        requests,
    });
    server.kill();
    server.restart();

    let mut client = server.client();
    client.ok(Request::delete("/container/child"));
    client.ok(Request::delete("/ttl/child"));
    wait_until("both are reaped", || client.children("/") == ["zookeeper"]);
}

#[test]
fn ttl_needs_extended_types() {
    let server = Setup::subject().start();
    let reply = server.client().call(Request::create_with_ttl("/ttl", 1000));
    assert_eq!(reply.err, err::UNIMPLEMENTED);
}

fn start() -> Server {
    Setup::subject()
        .key("extendedTypesEnabled", true)
        .property("znode.container.checkIntervalMs", 50)
        .start()
}

/// Two baits in turn, so that one whole sweep has both begun and ended.
fn wait_for_a_sweep(client: &mut Client) {
    for _ in 0..2 {
        client.ok(Request::create_with_ttl("/bait", 1));
        wait_until("the bait is reaped", || client.stat("/bait").is_none());
    }
}

fn now_ms() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_millis() as i64
}
