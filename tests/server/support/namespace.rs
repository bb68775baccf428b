//! Network and mount namespaces of a test's own. They have no way out, and end with its processes.

use std::net::{IpAddr, Ipv4Addr};
use std::process::Command;
use std::{env, fs, thread};

use rustix::process::geteuid;

use super::{Cluster, Id, Program, Seat, Setup};

const INSIDE: &str = "RINGKEEPER_TEST_PARENT_NAMESPACES";

/// Proof that this process may change routes and mounts without touching the machine's.
pub struct Inside(());

impl Inside {
    /// Drops all that is sent to these loopback addresses while `meanwhile` runs.
    pub fn without_network(&self, prefix: &str, meanwhile: impl FnOnce()) {
        // The rule for local addresses comes first unless it is moved.
        run("ip rule add preference 2 table local");
        run(&format!("ip rule add preference 1 to {prefix} blackhole"));
        run("ip rule delete preference 0");
        meanwhile();
        run("ip rule add preference 0 table local");
        run("ip rule delete preference 1");
        run("ip rule delete preference 2");
    }
}

/// Runs the calling test again in new namespaces, where `test` is its body. A process with
/// threads cannot enter a user namespace itself.
pub fn in_namespaces(test: impl FnOnce(&Inside)) {
    let current = ["net", "mnt"].map(|kind| {
        let link = fs::read_link(format!("/proc/self/ns/{kind}")).unwrap();
        link.display().to_string()
    });
    if let Ok(parent) = env::var(INSIDE) {
        let is_new = |name: &String| parent.contains("net:[") && !parent.contains(name);
        assert!(
            current.iter().all(is_new),
            "{INSIDE} is set outside new namespaces"
        );
        run("ip link set lo up");
        run("mount -t tmpfs tmpfs /run");
        return test(&Inside(()));
    }
    let name = thread::current()
        .name()
        .expect("a test's thread")
        .to_owned();
    let mut command = Command::new("unshare");
    if !geteuid().is_root() {
        command.arg("--map-root-user");
    }
    let output = command
        .args(["--net", "--mount", "--propagation=private"])
        .arg(env::current_exe().unwrap())
        .args(["--exact", &name, "--nocapture"])
        .env(INSIDE, current.join(" "))
        .env("PATH", env::var("PATH").unwrap() + ":/usr/sbin:/sbin")
        .output()
        .expect("run unshare");
    let stdout = String::from_utf8_lossy(&output.stdout);
    print!("{stdout}{}", String::from_utf8_lossy(&output.stderr));
    assert!(
        output.status.success() && stdout.contains(" 1 passed"),
        "the test failed in its namespaces, or they need root here"
    );
}

/// A network namespace per member, routed through the test's. Clients always reach every member.
pub struct Network {
    count: usize,
    /// The routing rules in force.
    cuts: Vec<String>,
}

impl Network {
    pub fn new(_: &Inside, count: usize) -> Network {
        // The second lets the test reserve ports on the members' addresses.
        for setting in ["ip_forward", "ip_nonlocal_bind"] {
            fs::write(format!("/proc/sys/net/ipv4/{setting}"), "1").unwrap();
        }
        for id in 1..=count {
            run(&format!("ip netns add member{id}"));
            run(&format!(
                "ip link add to{id} type veth peer name uplink netns member{id}"
            ));
            run(&format!("ip address add 10.0.{id}.1/24 dev to{id}"));
            run(&format!("ip link set to{id} up"));
            let ip = format!("nsenter --net=/run/netns/member{id} ip");
            run(&format!("{ip} address add {}/24 dev uplink", host(id)));
            run(&format!("{ip} link set lo up"));
            run(&format!("{ip} link set uplink up"));
            run(&format!("{ip} route add default via 10.0.{id}.1"));
        }
        Network {
            count,
            cuts: Vec::new(),
        }
    }

    /// One voter of the program under test in each namespace, not yet started.
    pub fn cluster(&self, tune: impl Fn(Setup) -> Setup) -> Cluster {
        let seats = (1..=self.count).map(|id| Seat {
            host: host(id),
            ..Seat::voter(&Program::subject())
        });
        let mut cluster = Cluster::new(seats, tune);
        for id in cluster.ids() {
            let namespace = format!("--net=/run/netns/member{id}");
            cluster.tune(id, |setup| setup.launcher(&["nsenter", &namespace]));
        }
        cluster
    }

    /// Silently drops what `from` sends to `to`.
    pub fn cut(&mut self, from: Id, to: Id) {
        println!("cutting {from} -> {to}");
        let rule = format!("from {} to {} blackhole", host(from), host(to));
        run(&format!("ip rule add {rule}"));
        self.cuts.push(rule);
    }

    pub fn isolate(&mut self, id: Id) {
        for other in (1..=self.count).filter(|&other| other != id) {
            self.cut(id, other);
            self.cut(other, id);
        }
    }

    pub fn heal(&mut self) {
        println!("healing");
        for rule in self.cuts.drain(..) {
            run(&format!("ip rule delete {rule}"));
        }
    }
}

/// The only source of names: a private /etc/hosts.
pub struct Hosts(());

impl Hosts {
    pub fn new(_: &Inside) -> Hosts {
        for (name, text) in [("hosts", ""), ("nsswitch.conf", "hosts: files\n")] {
            fs::write(format!("/run/{name}"), text).unwrap();
            run(&format!("mount --bind /run/{name} /etc/{name}"));
        }
        Hosts(())
    }

    pub fn set(&self, entries: &[(&str, &str)]) {
        let lines = entries
            .iter()
            .map(|(name, address)| format!("{address} {name}\n"));
        fs::write(
            "/run/hosts",
            lines.collect::<String>() + "127.0.0.1 localhost\n",
        )
        .unwrap();
    }
}

fn host(id: Id) -> IpAddr {
    Ipv4Addr::new(10, 0, id as u8, 2).into()
}

#[track_caller]
fn run(line: &str) {
    let mut words = line.split(' ');
    let status = Command::new(words.next().unwrap()).args(words).status();
    assert!(
        status.as_ref().is_ok_and(|status| status.success()),
        "{line}: {status:?}"
    );
}
