use super::*;

const THREE: &str = "server.1=a:1:2;7\nserver.2=b:1:2\nserver.3=c:1:2\nserver.4=d:1:2:observer\n";

fn parse(text: &str) -> Membership {
    Membership::parse(text.as_bytes()).unwrap()
}

fn decides(membership: &Membership, ids: &[i64]) -> bool {
    membership.is_quorum(|id| ids.contains(&id.0))
}

fn amend(joining: &str, leaving: &str) -> Result<Membership, String> {
    let (joining, leaving) = (Some(joining.as_bytes()), Some(leaving.as_bytes()));
    parse(THREE).reconfigured(joining, leaving, None, Zxid(0x1f), 2)
}

#[test]
fn text_is_zookeepers_and_reads_back() {
    let membership = parse(
        "version=10000000A\nserver.2 = [::1]:1:2:OBSERVER;[::]:3\nserver.1=a:1:2;7\n\
         server.3=c:1:2\ngroup.5=3:1\nweight.3=0",
    );
    assert_eq!(
        membership.text(),
        "server.1=a:1:2:participant;0.0.0.0:7\n\
         server.2=[0:0:0:0:0:0:0:1]:1:2:observer;[0:0:0:0:0:0:0:0]:3\n\
         server.3=c:1:2:participant\ngroup.5=1:3\nweight.1=1\nweight.3=0\nversion=10000000a"
    );
    assert_eq!(parse(&membership.text()), membership);
    let election = membership.members[&ServerId(2)].election.first();
    assert_eq!(election.to_string(), "[::1]:2");
    assert_eq!(
        Address::parse("[0:0:0:0:0:0:0:1]:2").as_ref(),
        Some(election)
    );
    for text in ["", "2", "a", "a:", ":2", "a:65536", "a b:2", "a:1|b:2"] {
        assert_eq!(Address::parse(text), None, "{text}");
    }
}

#[test]
fn a_majority_counts_voters_only() {
    let three = parse(THREE);
    assert!(decides(&three, &[1, 3]) && !decides(&three, &[1, 4, 9]));
    let four = parse(&THREE.replace(":observer", ""));
    assert!(decides(&four, &[1, 2, 4]) && !decides(&four, &[1, 4]));
    let solo = Membership::solo(ServerId(7));
    assert!(decides(&solo, &[7]) && !decides(&solo, &[]));
}

#[test]
fn groups_need_most_of_the_weight_in_most_that_have_any() {
    let servers: String = (1..=8)
        .map(|id| format!("server.{id}=h{id}:1:2\n"))
        .collect();
    let groups = "group.1=1:2:3\ngroup.2=4:5\ngroup.3=6:7\ngroup.4=8\nweight.6=3\nweight.8=0";
    let membership = parse(&(servers + groups));
    assert!(decides(&membership, &[1, 2, 6]) && decides(&membership, &[4, 5, 6]));
    assert!(!decides(&membership, &[1, 2, 3, 4, 7, 8]));
    assert_eq!(
        [1, 6, 8, 9].map(|id| membership.weight(ServerId(id))),
        [1, 3, 0, 0]
    );
    let error = membership.reconfigured(None, Some(b"8"), None, Zxid(1), 1);
    assert!(error.unwrap_err().contains("whole"));
}

#[test]
fn bad_text_is_an_error() {
    for (line, part) in [
        ("server.5=a:1", "write host:"),
        ("server.5=a:1:1", "must differ"),
        ("server.5=a:1:2;3;4;5", "write host:"),
        ("server.01=a:1:2", "same number"),
        ("version=-1", "hex"),
        ("tickTime=1", "only server"),
        ("weight.1=2", "needs a group"),
        ("weight.1=-1", "whole number"),
        ("group.1=1:2", "server.3="),
        ("group.1=1:2:3\ngroup.2=3", "already in a group"),
        ("group.1=1:2:3:4", "not a voter"),
    ] {
        let error = Membership::parse(format!("{THREE}{line}").as_bytes()).unwrap_err();
        assert!(error.contains(part), "{line}: {error}");
    }
    assert!(Membership::parse(b"version=1").is_err());
}

#[test]
fn damaged_text_is_refused_or_reads_back() {
    let text = b"server.1=[::1%e]:1:2:participant;h:3\ngroup.1=1\nweight.1=2\nversion=f";
    for at in 0..text.len() {
        for byte in *b"\0\xff\\\n]:;=-" {
            let mut text = text.to_vec();
            text[at] = byte;
            if let Ok(membership) = Membership::parse(&text) {
                assert_eq!(parse(&membership.text()), membership);
            }
        }
    }
}

#[test]
fn a_reconfig_removes_then_adds() {
    assert_eq!(
        amend(" server.5 = b:1:2;8, 4=d:1:2;d:9,", "2, 3,77")
            .unwrap()
            .text(),
        "server.1=a:1:2:participant;0.0.0.0:7\nserver.4=d:1:2:participant;d:9\n\
         server.5=b:1:2:participant;0.0.0.0:8\nversion=1f"
    );
    assert!(amend("server.2=e:1:2;7,server.5=b:1:2;7", "").is_ok());
    assert!(amend("server.5=localhost:1:2;7,server.6=localhost:1:2;7", "").is_ok());
    for (joining, leaving, part) in [
        ("server.5=e:1:2", "", "client port"),
        ("server.5=B:2:3;7", "", "server 2 has"),
        ("e:1:2;7", "", "write server."),
        ("", "server.1", "not a server id"),
        ("", "1,2", "too few voters"),
    ] {
        let error = amend(joining, leaving).unwrap_err();
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn a_whole_reconfig_ignores_the_lists() {
    let members = Some(&b"server.8=x:1:2,version=9"[..]);
    let whole = |min| parse(THREE).reconfigured(Some(b"?"), None, members, Zxid(3), min);
    assert_eq!(
        whole(1).unwrap().text(),
        "server.8=x:1:2:participant\nversion=3"
    );
    assert!(whole(2).is_err());
}

#[test]
fn several_addresses_are_written_in_zookeepers_order_and_have_one_role() {
    let membership = parse("server.1=b:3:4:observer | a:1:2|b:3:4;5\nserver.2=c:1:2|");
    assert_eq!(
        membership.lines(),
        [
            "server.1=a:1:2|b:3:4:observer;0.0.0.0:5",
            "server.2=c:1:2:participant"
        ]
    );
    assert_eq!(membership.multi_homed(), Some(ServerId(1)));
    let eight = Vec::from_iter((0..8).map(|host| format!("h{host}:1:2"))).join("|");
    for line in [
        "a:1:2:observer|b:1:2:participant",
        "a:1:2||b:1:2",
        "a:1:2|b:1:1",
        &eight,
    ] {
        let text = format!("server.1={line}\nserver.2=c:1:2");
        assert!(Membership::parse(text.as_bytes()).is_err(), "{line}");
    }
}
