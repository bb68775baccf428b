//! The memory limit: who pays at each total, and what goes on at it.

use super::pressure::{MEGABYTE, multi_read, setup, wait_for_log, with_big_node};
use crate::support::{Cluster, Program, Request, Seat, Server, Setup, err, flag, op, wait_until};

/// An eighth of it is for buffers, and another for watches.
fn limited(setup: Setup, mib: usize) -> Setup {
    setup.property("ringkeeper.memoryLimitInKb", mib << 10)
}

/// Creates large nodes until that is refused, and returns how many there are.
fn fill(server: &Server) -> usize {
    let mut client = server.client();
    let create =
        |number| Request::create(&format!("/{number}"), vec![1; MEGABYTE], flag::PERSISTENT);
    let mut codes = (0..200).map(|number| client.call(create(number)).err);
    let count = codes.position(|code| code == err::QUOTA_EXCEEDED);
    count.expect("the tree reaches its limit")
}

#[test]
fn a_full_tree_refuses_only_writes_that_add_data() {
    let mut server = limited(setup(), 192).start();
    let count = fill(&server);
    assert!((60..84).contains(&count), "{count}");
    assert!(server.log().contains("refusing writes that add data"));
    server.kill();
    server.restart();

    let mut client = server.client();
    assert_eq!(server.mntr("memory_full"), 1);
    let longer = Request::set_data("/0", vec![1; MEGABYTE + 1]);
    assert_eq!(client.call(longer).err, err::QUOTA_EXCEEDED);
    client.ok(Request::set_data("/0", vec![2; MEGABYTE]));
    assert_eq!(client.data("/1").len(), MEGABYTE);
    (0..count).for_each(|number| _ = client.ok(Request::delete(&format!("/{number}"))));
    client.create("/room");
    assert_eq!(server.mntr("memory_full"), 0);
}

#[test]
fn a_leader_keeps_the_tree_within_its_smallest_follower() {
    let seats = [&Program::Ringkeeper; 3].map(Seat::voter);
    let mut cluster = Cluster::new(seats, |setup| setup);
    cluster.tune(1, |setup| limited(setup, 128));
    let cluster = cluster.formed();
    assert!(fill(&cluster[3]) < 34);
    assert!(cluster[3].log().contains("the memory limit of member 1"));
}

#[test]
fn the_memory_of_deleted_nodes_goes_back_to_the_kernel() {
    let server = limited(setup(), 320).start();
    let (count, mut client) = (fill(&server), server.client());
    let resident = || server.mntr("process_resident_memory_bytes");
    let full = resident();
    (0..count).for_each(|number| _ = client.ok(Request::delete(&format!("/{number}"))));
    wait_until("half is given back", || resident() < full / 2);
}

/// Their own timeouts are far longer than the test's patience.
#[test]
fn at_the_total_for_buffers_only_the_largest_holder_is_closed() {
    let server = limited(setup(), 512).start();
    let mut other = with_big_node(&server, MEGABYTE);
    let (mut large, mut small) = (server.client(), server.client());
    large.send(&[multi_read(60)]);
    wait_until("the reply is made", || {
        server.mntr("buffer_bytes") > 45 << 20
    });
    small.send(&[multi_read(25)]);
    wait_for_log(&server, &large.connection, "it holds the most");
    assert_eq!(small.next_reply().unwrap().err, err::OK);
    assert_eq!(other.data("/big").len(), MEGABYTE);
    assert_eq!(server.mntr("connections_evicted"), 1);
}

#[test]
fn frames_that_never_end_count_towards_the_total() {
    let server = limited(setup(), 128).start();
    let mut bystander = server.client();
    let mut senders = Vec::from_iter((0..30).map(|_| server.client()));
    let start = [&1_000_000_i32.to_be_bytes()[..], &[0; 900_000]].concat();
    senders
        .iter_mut()
        .for_each(|it| it.connection.write(&start));
    wait_until("some are closed", || {
        server.mntr("connections_evicted") >= 10
    });
    assert!(server.mntr("buffer_bytes") <= 16 << 20);
    bystander.create("/served");
}

#[test]
fn at_the_total_for_watches_only_the_largest_holder_is_closed() {
    let server = limited(setup(), 128).start();
    let (mut greedy, mut modest) = (server.client(), server.client());
    modest.call(Request::read_and_watch(op::EXISTS, "/wanted"));
    let watch = |number| Request::read_and_watch(op::EXISTS, &format!("/{number:060000}"));
    assert!((0..400).any(|number| greedy.try_call(watch(number)).is_none()));
    wait_for_log(&server, &greedy.connection, "its own take the most");
    server.client().create("/wanted");
    assert_eq!(modest.events().len(), 1);
}
