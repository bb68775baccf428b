//! Watch events, where other servers have differed from ZooKeeper.

use crate::support::{Client, Request, Setup, event, op, watch_mode};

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
