//! The HTTP ports: when they are taken, and what bounds their clients.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use super::{Http, ringkeeper, start};
use crate::support::{PATIENCE, in_namespaces, wait_until};

#[test]
fn a_taken_default_port_is_a_warning() {
    in_namespaces(|_| {
        let _taken = TcpListener::bind("127.0.0.1:8080").unwrap();
        let server = ringkeeper().key("admin.enableServer", true).start();
        server.client().create("/served");
        wait_until("it has warned", || {
            server
                .log()
                .contains("going on without the AdminServer: cannot listen on 127.0.0.1:8080")
        });
    });
}

#[test]
fn a_taken_port_that_was_asked_for_stops_the_start() {
    let admin = Http::new();
    let _taken = TcpListener::bind(admin.address()).unwrap();
    let mut server = admin.as_admin_of(ringkeeper()).spawn();
    assert_eq!(server.wait_for_exit().code(), Some(1));
    assert!(
        server.log().contains("change admin.serverPort"),
        "{}",
        server.log()
    );
}

#[test]
fn silent_and_oversized_requests_keep_no_probe_out() {
    let (_server, admin) = start(ringkeeper().key("admin.idleTimeout", 3_600_000));
    let silent: Vec<_> = (0..100)
        .map(|_| TcpStream::connect(admin.address()).unwrap())
        .collect();
    assert_eq!(admin.get("/health/ready").status, 200);
    silent[0].set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!((&silent[0]).read(&mut [0]).unwrap(), 0);
    let large = format!("X: {}", "x".repeat(20_000));
    assert_eq!(
        admin.curl("/health/ready", &["--header", &large]).status,
        431
    );
    assert_eq!(
        admin.curl("/commands/ruok", &["--request", "TRACE"]).status,
        405
    );
    assert_eq!(admin.get("/elsewhere").status, 404);
}

#[test]
fn half_a_request_is_closed_after_the_idle_timeout() {
    let admin = Http::new();
    let setup = ringkeeper()
        .key("admin.idleTimeout", 500)
        .key("admin.commandURL", "/zk/");
    let _server = admin.as_admin_of(setup).start();
    assert!(
        admin
            .wait_for("/zk/ruok", 200)
            .contains("\"command\" : \"ruok\"")
    );
    assert_eq!(admin.exchange(&[b"GET /zk/ruok HTTP/1.1\r\n"]), "");
}
