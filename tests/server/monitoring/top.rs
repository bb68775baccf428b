//! Who loads a server: the word `busy`, the command `top`, and `ringkeeper top`.

use super::{ringkeeper, start};
use crate::moving::{assert_has, run};
use crate::support::{Request, op, wait_until};

#[test]
fn the_busiest_path_client_and_watch_are_named() {
    let (server, admin) = start(ringkeeper());
    let (mut busy, mut quiet) = (server.client(), server.client());
    busy.create("/hot");
    quiet.create("/cool");
    let mut work = || {
        busy.pipeline(&vec![Request::read(op::GET_DATA, "/hot"); 20]);
        quiet.ok(Request::read_and_watch(op::GET_DATA, "/cool"));
        busy.ok(Request::set_data("/cool", ""));
    };
    let mut top = admin.command("top");
    wait_until("a window is complete", || {
        work();
        top = admin.command("top");
        top["watched"][0]["path"] == "/cool" && top["paths"][0]["path"] == "/hot"
    });
    assert_eq!(
        top["paths"][0]["writes"].as_f64().map(|it| it < 1.0),
        Some(true)
    );
    let page = std::thread::scope(|scope| {
        let page = scope.spawn(|| run(&server, "top zoo.cfg --interval 1", 0));
        while !page.is_finished() {
            work();
        }
        page.join().unwrap()
    });
    let session = format!("{:#x}", busy.session.id);
    assert_eq!(top["clients"][0]["session"], session);
    for part in ["standalone", "/hot", &session, "WATCHED"] {
        assert_has(&page, part);
    }
}

#[test]
fn paths_stay_hidden_unless_the_word_is_allowed() {
    let server = ringkeeper().key("4lw.commands.whitelist", "srvr").start();
    server.client().create("/secret");
    assert_has(&server.word("busy"), "not in the whitelist");
    // As another user, who cannot read it.
    std::fs::remove_file(server.data_dir().join("ringkeeper/admin.token")).unwrap();
    let page = run(&server, "top zoo.cfg --interval 1", 0);
    assert_has(&page, "add busy to 4lw.commands.whitelist");
    assert!(page.contains("standalone") && !page.contains("/secret"));
}
