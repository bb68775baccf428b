//! Session passwords are secret unless a member is ZooKeeper, and sessions survive each change.

use super::mistakes::ringkeepers;
use crate::support::{
    Client, Cluster, Connection, Handshake, Member, Program, Request, Session, flag, op, wait_until,
};

fn is_refused(member: &Member, handshake: &Handshake) -> bool {
    Connection::open(member.address()).handshake(handshake) == Some(Session::expired())
}

/// Does what a real client does once it is cut off.
fn come_back(cluster: &Cluster, mut client: Client) -> Client {
    client.connection.expect_closed();
    let mut client = cluster[2].session(&Handshake::resume(&client.session));
    client.ok(Request::Bare(op::PING));
    client
}

#[test]
fn no_member_takes_a_guessed_password_and_the_owner_is_not_disturbed() {
    let mut cluster = ringkeepers(3);
    // The member that is missing at first makes no difference.
    cluster.start(&[2, 3]);
    cluster.leader();
    let mut owner = cluster[2].synced_client();
    owner.ok(Request::create("/mine", "", flag::EPHEMERAL));
    cluster.start(&[1]);
    cluster.leader();
    for id in cluster.ids() {
        assert!(is_refused(
            &cluster[id],
            &Handshake::guess(owner.session.id)
        ));
        owner.ok(Request::set_data("/mine", ""));
    }
    cluster.restart(&[1, 2, 3]);
    for id in cluster.ids() {
        assert!(is_refused(
            &cluster[id],
            &Handshake::guess(owner.session.id)
        ));
        cluster[id].session(&Handshake::resume(&owner.session));
    }
}

#[test]
fn a_session_survives_a_member_that_goes_back_to_zookeeper_and_returns() {
    let mut cluster = ringkeepers(3).formed();
    let mut client = cluster[2].synced_client();
    client.ok(Request::create("/mine", "", flag::EPHEMERAL));
    let guess = Handshake::guess(client.session.id);
    let replace_first = |cluster: &mut Cluster, program: Program| {
        cluster.kill(&[1]);
        cluster[1].empty_disk();
        cluster[1].replace_with(&program);
        cluster.start(&[1]);
    };

    replace_first(&mut cluster, Program::zookeeper());
    client.connection.expect_closed();
    assert_eq!(
        cluster[1].mode(),
        None,
        "it would refuse the secret password"
    );
    let client = come_back(&cluster, client);
    cluster.leader();
    let mut on_java = cluster[1].session(&Handshake::resume(&client.session));
    assert!(on_java.stat("/mine").is_some());
    let client = cluster[2].session(&Handshake::resume(&on_java.session));

    replace_first(&mut cluster, Program::Ringkeeper);
    let mut client = come_back(&cluster, client);
    assert_ne!(client.session.password, guess.password);
    wait_until("the change has ended", || {
        cluster[3]
            .log()
            .contains("every session has a secret password")
    });
    cluster.leader();
    for id in cluster.ids() {
        cluster[id].synced_client().close();
        assert!(is_refused(&cluster[id], &guess));
    }
    client.ok(Request::set_data("/mine", ""));
}
