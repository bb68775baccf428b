//! `scripts/ensemble` with the files in `conf/ensemble/`.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::{Command, Output};

use tempfile::TempDir;

use crate::support::{Client, Handshake, Request, in_namespaces};

#[test]
fn the_script_starts_and_stops_three_members() {
    // The example's ports are fixed, and may be taken outside.
    in_namespaces(|_| {
        let checkout = Checkout::new();
        let address = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let connect = |port| Client::connect(address(port), &Handshake::default());
        checkout.ok("start");
        connect(2181).create("/kept");
        let status = checkout.ok("status");
        let count = |mode| status.matches(mode).count();
        assert_eq!((count("leader"), count("follower")), (1, 2), "{status}");

        checkout.ok("stop");
        assert!(!checkout.run("status").status.success());
        assert!((2181..=2183).all(|port| TcpStream::connect(address(port)).is_err()));

        checkout.ok("start");
        for mut client in (2181..=2183).map(connect) {
            client.ok(Request::sync());
            assert!(client.stat("/kept").is_some());
        }
    });
}

/// A copy of what the script needs, since it keeps its data beside them.
struct Checkout(TempDir);

impl Checkout {
    fn new() -> Checkout {
        let root = TempDir::with_prefix_in("checkout-", env!("CARGO_TARGET_TMPDIR")).unwrap();
        let configs = (1..=3).map(|id| format!("conf/ensemble/zoo{id}.cfg"));
        for file in configs.chain(["scripts/ensemble".into()]) {
            let copy = root.path().join(&file);
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(format!("{}/{file}", env!("CARGO_MANIFEST_DIR")), copy).unwrap();
        }
        Checkout(root)
    }

    fn run(&self, action: &str) -> Output {
        Command::new(self.0.path().join("scripts/ensemble"))
            .arg(action)
            .env("RINGKEEPER_BIN", env!("CARGO_BIN_EXE_ringkeeper"))
            .output()
            .unwrap()
    }

    #[track_caller]
    fn ok(&self, action: &str) -> String {
        let output = self.run(action);
        assert!(output.status.success(), "{action}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        self.run("stop");
    }
}
