//! What operators see: words, the AdminServer, `/metrics`, health and the audit log.

mod audit;
mod control;
mod health;
mod ports;
mod prometheus;
mod rights;
mod shapes;
mod top;
mod transfer;
mod values;

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::Command;

use serde_json::Value;

use crate::support::{PATIENCE, Port, Program, Server, Setup, digest_id, wait_until};

/// ZooKeeper runs its AdminServer only if it finds these.
const JETTY: &str = "jackson-annotations jackson-core jackson-databind jetty9-http jetty9-io \
    jetty9-security jetty9-server jetty9-servlet jetty9-util servlet-api";

const ROOT: &str = "Authorization: digest root:secret";

/// Makes `ROOT` the super user.
fn with_root(setup: Setup) -> Setup {
    setup.key(
        "DigestAuthenticationProvider.superDigest",
        digest_id("root:secret"),
    )
}

fn zookeeper() -> Program {
    let Program::ZooKeeper { mut classpath } = Program::zookeeper() else {
        unreachable!()
    };
    classpath.extend(
        JETTY
            .split_whitespace()
            .map(|jar| format!(":/usr/share/java/{jar}.jar")),
    );
    Program::ZooKeeper { classpath }
}

/// A port for HTTP, and curl as its client.
struct Http(Port);

struct Answer {
    status: u16,
    head: String,
    body: Vec<u8>,
}

impl Http {
    fn new() -> Http {
        Http(Port::reserve(Ipv4Addr::LOCALHOST.into()))
    }

    fn address(&self) -> SocketAddr {
        self.0.address
    }

    fn as_admin_of(&self, setup: Setup) -> Setup {
        setup
            .key("admin.enableServer", true)
            .key("admin.serverAddress", self.address().ip())
            .key("admin.serverPort", self.address().port())
    }

    /// Status 0 is no answer.
    fn curl(&self, path: &str, arguments: &[&str]) -> Answer {
        let output = Command::new("curl")
            .args([
                "--silent",
                "--include",
                "--noproxy",
                "*",
                "--header",
                "Expect:",
            ])
            .args(["--max-time", &PATIENCE.as_secs().to_string()])
            .args(arguments)
            .arg(format!("http://{}{path}", self.address()))
            .output()
            .expect("curl is installed");
        let end = output.stdout.windows(4).position(|it| it == b"\r\n\r\n");
        let (head, body) = output.stdout.split_at(end.map_or(0, |at| at + 4));
        let head = String::from_utf8_lossy(head).to_lowercase();
        let status = head.split(' ').nth(1).map_or(0, |it| it.parse().unwrap());
        Answer {
            status,
            head,
            body: body.into(),
        }
    }

    /// Sends all of `parts`, and only then reads, until the server closes.
    #[track_caller]
    fn exchange(&self, parts: &[&[u8]]) -> String {
        let mut stream = TcpStream::connect(self.address()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(&parts.concat()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }

    fn get(&self, path: &str) -> Answer {
        self.curl(path, &[])
    }

    #[track_caller]
    fn command(&self, name: &str) -> Value {
        let answer = self.get(&format!("/commands/{name}"));
        assert_eq!(answer.status, 200, "{name}");
        answer.json()
    }

    fn wait_until_serving(&self) {
        wait_until("the AdminServer says ruok", || {
            self.get("/commands/ruok")
                .text()
                .contains("\"error\" : null")
        });
    }

    #[track_caller]
    fn wait_for(&self, path: &str, status: u16) -> String {
        let mut text = String::new();
        wait_until(&format!("{path} answers {status}"), || {
            let answer = self.get(path);
            text = answer.text();
            answer.status == status
        });
        text
    }
}

impl Answer {
    fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|_| panic!("{}{}", self.head, self.text()))
    }
}

fn ringkeeper() -> Setup {
    Setup::new(Program::Ringkeeper)
}

fn start(setup: Setup) -> (Server, Http) {
    let admin = Http::new();
    let server = admin.as_admin_of(setup).start();
    admin.wait_until_serving();
    (server, admin)
}

/// Gives each member of a cluster that has not started an AdminServer.
fn equip(cluster: &mut crate::support::Cluster) -> Vec<Http> {
    let (ids, lines) = (cluster.ids(), cluster.lines(&cluster.ids()));
    let each = |id| {
        let admin = Http::new();
        cluster.tune(id, |setup| admin.as_admin_of(setup));
        cluster[id].configure(&lines);
        admin
    };
    ids.into_iter().map(each).collect()
}
