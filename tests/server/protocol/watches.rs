//! Watch events, where other servers have differed from ZooKeeper.

use crate::support::{Blob, Client, Request, Setup, err, event, op, watch_kind, watch_mode};

#[test]
fn recursive_watch_names_the_node_that_changed() {
    let server = Setup::subject().start();
    let mut writer = server.client();
    for path in ["/a", "/a/b", "/a/b/c"] {
        writer.create(path);
    }
    for base in ["/a", "/"] {
        let mut watcher = server.client();
        watcher.ok(Request::Watch {
            op: op::ADD_WATCH,
            path: base.into(),
            kind: watch_mode::RECURSIVE,
        });
        writer.ok(Request::set_data("/a/b/c", "new"));
        assert_eq!(
            events(&mut watcher),
            [(event::DATA_CHANGED, "/a/b/c".into())]
        );
    }
}

#[test]
fn event_missed_while_disconnected_fires_once() {
    let server = Setup::subject().start();
    let (mut writer, mut watcher) = (server.client(), server.client());
    for path in ["/changed", "/same"] {
        writer.create(path);
        watcher.ok(Request::read_and_watch(op::GET_DATA, path));
    }
    let resume = watcher.disconnect();
    writer.ok(Request::set_data("/changed", "1"));

    let mut watcher = server.connect(&resume);
    let data = vec!["/changed".into(), "/same".into()];
    let lists = vec![Some(data), Some(Vec::new()), Some(Vec::new())];
    watcher.ok(Request::SetWatches {
        relative_zxid: resume.last_zxid_seen,
        lists,
    });
    assert_eq!(
        events(&mut watcher),
        [(event::DATA_CHANGED, "/changed".into())]
    );

    writer.ok(Request::set_data("/changed", "2"));
    writer.ok(Request::set_data("/same", "2"));
    assert_eq!(
        events(&mut watcher),
        [(event::DATA_CHANGED, "/same".into())]
    );
}

fn events(client: &mut Client) -> Vec<(i32, String)> {
    client
        .events()
        .into_iter()
        .map(|event| (event.kind, event.path))
        .collect()
}

#[test]
fn watch_on_a_null_path_is_kept_and_never_fires() {
    let server = Setup::subject().start();
    if server.is_zookeeper_3_8() {
        return;
    }
    let mut client = server.client();
    let on_null = |op, kind| Request::Watch {
        op,
        path: Blob::NULL,
        kind,
    };
    client.ok(on_null(op::ADD_WATCH, watch_mode::RECURSIVE));
    client.create("/null");
    assert_eq!(client.events(), []);
    client.ok(on_null(op::REMOVE_WATCHES, watch_kind::ANY));
    let reply = client.call(on_null(op::CHECK_WATCHES, watch_kind::ANY));
    assert_eq!(reply.err, err::NO_WATCHER);
}
