//! Dynamic membership.

use std::fs;

use super::load::Load;
use super::writes::fill;
use super::{Mix, in_mixes};
use crate::support::{
    Blob, Body, Client, Cluster, Handshake, Id, Member, Request, Role, Seat, Setup, digest_id, err,
    op, wait_until,
};

pub const SUPER: &str = "super:secret";

#[derive(Clone, Copy)]
enum Style {
    Incremental,
    Whole,
}

in_mixes!(incremental);
in_mixes!(whole);
in_mixes!(members_change_ports_and_roles);

fn incremental(mix: Mix) {
    reshape(mix, Style::Incremental);
}

fn whole(mix: Mix) {
    reshape(mix, Style::Whole);
}

fn reshape(mix: Mix, style: Style) {
    let seats = [
        Seat::voter(&mix.leader),
        Seat::voter(&mix.learner),
        Seat::voter(&mix.leader),
        Seat::observer(&mix.learner),
    ];
    let mut cluster = Cluster::new(seats, allow_reconfig);
    (1..=3).for_each(|id| cluster[id].configure(&cluster.lines(&[1, 2, 3])));
    cluster.form(&[1, 2, 3]);
    let load = Load::start(&cluster, &[2]);

    // Once it adopts a config that leaves it out, ZooKeeper calls itself a follower.
    cluster.start(&[4]);
    wait_until("the newcomer serves", || cluster[4].mode().is_some());
    change(&mut cluster, style, 4, &[1, 2, 3, 4]);
    cluster[4].role = Role::Voter;
    change(&mut cluster, style, 4, &[1, 2, 3, 4]);
    load.progress(&[2]);

    change(&mut cluster, style, 1, &[2, 3, 4]);
    assert_eq!(cluster.leader(), 3, "a leader that still votes stays");
    load.progress(&[2]);
    // The leader goes, and has to hand over to the other program.
    change(&mut cluster, style, 3, &[2, 4]);
    load.progress(&[2]);

    // Neither could find a quorum with the file that it first started from.
    cluster.assert_no_digest_mismatch();
    cluster.restart(&[2, 4]);
    load.progress(&[2]);
    load.verify(&mut cluster);
    for id in [2, 4] {
        assert_eq!(listed_members(&cluster[id]), Some(cluster.lines(&[2, 4])));
    }
    fill(&cluster[4], "/after", 1);
}

fn members_change_ports_and_roles(mix: Mix) {
    let seats = [&mix.learner, &mix.learner, &mix.leader].map(Seat::voter);
    let mut cluster = Cluster::new(seats, allow_reconfig).formed();
    let all = cluster.ids();
    let load = Load::start(&cluster, &[2]);
    for id in [1, 3] {
        let _old = cluster[id].take_new_ports();
        change(&mut cluster, Style::Incremental, id, &all);
        load.progress(&[2]);
        // A restarted member has no link left from before.
        cluster.restart(&[2]);
    }
    let demoted = if cluster.leader() == 1 { 1 } else { 3 };
    cluster[demoted].role = Role::Observer;
    change(&mut cluster, Style::Incremental, demoted, &all);
    load.progress(&[2]);
    load.verify(&mut cluster);
}

#[test]
fn a_refused_reconfig_changes_nothing() {
    let mut cluster = Cluster::of_subjects(3, allow_reconfig);
    cluster.form(&[2, 3]);
    let request = |joining: Blob, leaving: Blob| Request::Reconfig {
        joining,
        leaving,
        members: Blob::NULL,
        from_config: -1,
    };
    let remove = |ids: &str| request(Blob::NULL, ids.into());
    for id in [2, 3] {
        let mut client = cluster[id].synced_client();
        let before = config(&mut client);
        assert_eq!(client.call(remove("1")).err, err::NO_AUTH);
        client.ok(Request::digest_auth(SUPER));
        for (request, code) in [
            (remove("2"), err::NEW_CONFIG_NO_QUORUM),
            (remove("1,2,3"), err::BAD_ARGUMENTS),
            (remove("one"), err::BAD_ARGUMENTS),
            (
                request("server.4=host".into(), Blob::NULL),
                err::BAD_ARGUMENTS,
            ),
        ] {
            assert_eq!(client.call(request.clone()).err, code, "{request:?}");
        }
        assert_eq!(config(&mut client), before);
        client.create(&format!("/via-{id}"));
    }
    cluster.agreed_tree();
}

pub fn allow_reconfig(setup: Setup) -> Setup {
    setup
        .key("reconfigEnabled", true)
        .key("standaloneEnabled", false)
        .key("DigestAuthenticationProvider.superDigest", digest_id(SUPER))
}

/// Moves to `members` by adding, altering or removing `changed`. A removed member is then killed.
#[track_caller]
fn change(cluster: &mut Cluster, style: Style, changed: Id, members: &[Id]) {
    println!("reconfiguring to {members:?}");
    let lines = cluster.lines(members);
    let stays = members.contains(&changed);
    let (joining, leaving, whole) = match style {
        Style::Incremental if stays => (cluster[changed].line().into(), Blob::NULL, Blob::NULL),
        Style::Incremental => (Blob::NULL, changed.to_string().into(), Blob::NULL),
        Style::Whole => (Blob::NULL, Blob::NULL, lines.join(",").into()),
    };
    let request = |from_config| Request::Reconfig {
        joining: joining.clone(),
        leaving: leaving.clone(),
        members: whole.clone(),
        from_config,
    };
    let changes_leader = cluster[changed].mode().as_deref() == Some("leader");
    let mut client = cluster[2].synced_client();
    client.ok(Request::digest_auth(SUPER));
    let (_, version) = config(&mut client).unwrap();
    assert_eq!(client.call(request(version + 1)).err, err::BAD_VERSION);
    match client.try_call(request(version)) {
        Some(reply) if reply.err != err::CONNECTION_LOSS => {
            let Body::Data(text, stat) = &reply.body else {
                panic!("{reply:?}")
            };
            assert_eq!(parse(text), (lines.clone(), stat.mzxid));
        }
        // The handover may close the connection first.
        _ => assert!(changes_leader, "the reconfig went unanswered"),
    }

    for &id in members {
        wait_until(&format!("member {id} lists {lines:?}"), || {
            listed_members(&cluster[id]).as_ref() == Some(&lines)
        });
    }
    if !stays {
        cluster.kill(&[changed]);
    }
    cluster.leader();
    let (_, version) = config(&mut cluster[2].synced_client()).unwrap();
    for &id in members {
        wait_until(
            &format!("member {id} has saved version {version:x}"),
            || saved_members(&cluster[id], version).as_ref() == Some(&lines),
        );
    }
}

/// The server lines in its `/zookeeper/config`; `None` while it is not serving.
pub fn listed_members(member: &Member) -> Option<Vec<String>> {
    member.mode()?;
    let mut client = Client::try_connect(member.address(), &Handshake::default())?;
    Some(config(&mut client)?.0)
}

/// The lines of that version's dynamic file, if zoo.cfg points to it.
fn saved_members(member: &Member, version: i64) -> Option<Vec<String>> {
    let read = |name: &str| fs::read_to_string(member.directory().join(name)).ok();
    let name = format!("zoo.cfg.dynamic.{version:x}");
    read("zoo.cfg")?
        .lines()
        .find(|line| line.starts_with("dynamicConfigFile=") && line.ends_with(&name))?;
    Some(read(&name)?.lines().map(Into::into).collect())
}

fn config(client: &mut Client) -> Option<(Vec<String>, i64)> {
    match client
        .try_call(Request::read(op::GET_DATA, "/zookeeper/config"))?
        .body
    {
        Body::Data(text, _) => Some(parse(&text)),
        _ => None,
    }
}

fn parse(text: &Blob) -> (Vec<String>, i64) {
    let text = text.text();
    let (lines, version) = text.rsplit_once("version=").expect("a version line");
    let mut lines: Vec<String> = lines.lines().map(Into::into).collect();
    lines.sort();
    (lines, i64::from_str_radix(version, 16).unwrap())
}

#[test]
fn a_leader_stays_if_its_address_is_only_respelt_and_hands_over_if_that_is_another() {
    let mut cluster = Cluster::of_subjects(3, allow_reconfig).formed();
    let epoch = cluster[3].epoch();
    let respell = |cluster: &Cluster, host: &str| {
        let mut client = cluster[1].synced_client();
        client.ok(Request::digest_auth(SUPER));
        client.try_call(Request::Reconfig {
            joining: cluster[3].line_with_host(host).into(),
            leaving: Blob::NULL,
            members: Blob::NULL,
            from_config: -1,
        });
        wait_until("the leader has the new line", || {
            cluster[3]
                .word("conf")
                .contains(&format!("server.3={host}:"))
        });
    };
    respell(&cluster, "localhost");
    // A restarted member finds the leader at its new line.
    assert_eq!((cluster.restart(&[2]), cluster[3].epoch()), (3, epoch));
    respell(&cluster, "127.0.0.2");
    wait_until("another member leads", || cluster.leader() != 3);
    cluster.agreed_tree();
}
