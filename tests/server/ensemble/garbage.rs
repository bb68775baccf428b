//! Bad bytes on the ports that members use among themselves.

use std::io::{self, ErrorKind, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

use crate::support::{Blob, Cluster, PATIENCE, Writer};

const GREETING: i64 = -65536;
/// Above every member's id, so that the link is one to keep.
const STRANGER: i64 = 99;
const PROPOSAL: i32 = 2;
const FOLLOWER_INFO: i32 = 11;

#[test]
fn garbage_on_a_member_port_closes_only_that_link() {
    let mut cluster = Cluster::of_subjects(3, |setup| setup).formed();
    let mut clients = [1, 2, 3].map(|id| cluster[id].synced_client());
    let epoch = cluster[3].epoch();

    let greet = |out: &mut Writer| {
        out.long(GREETING)
            .long(STRANGER)
            .blob(&cluster[1].election_address().to_string().into());
    };
    for id in [1, 3] {
        let port = cluster[id].election_address();
        expect_close(port, |out| out.raw(&[0xff; 64]));
        expect_close(port, |out| out.long(GREETING).long(STRANGER).int(i32::MAX));
        expect_close(port, |out| out.long(GREETING).long(STRANGER).int(-2));
        for length in [0, -1, i32::MAX] {
            expect_close(port, |out| {
                greet(out);
                out.int(length)
            });
        }
        cut_short(port, &GREETING.to_be_bytes()[..5]);
    }

    let port = cluster[3].quorum_address();
    expect_close(port, |out| out.raw(&[0xff; 64]));
    expect_close(port, |out| {
        out.raw(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
    });
    expect_close(port, |out| {
        out.int(PROPOSAL).long(1).blob(&Blob::NULL).int(-1)
    });
    expect_close(port, |out| out.int(FOLLOWER_INFO).long(0).int(i32::MAX));
    cut_short(port, &FOLLOWER_INFO.to_be_bytes());

    // A member that had left its role would have closed its clients' connections.
    for (n, client) in clients.iter_mut().enumerate() {
        client.create(&format!("/after-{n}"));
    }
    assert_eq!(cluster[3].epoch(), epoch, "there was an election");
    assert_eq!(cluster.restart(&[1]), 3, "both ports still admit a member");
    cluster.agreed_tree();
}

#[track_caller]
fn expect_close(address: SocketAddr, write: impl FnOnce(&mut Writer) -> &mut Writer) {
    drain(send(address, &write(&mut Writer::default()).0));
}

#[track_caller]
fn cut_short(address: SocketAddr, bytes: &[u8]) {
    let stream = send(address, bytes);
    stream.shutdown(Shutdown::Write).unwrap();
    drain(stream);
}

fn send(address: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

/// A vote may come before the close.
#[track_caller]
fn drain(mut stream: TcpStream) {
    if let Err(error) = io::copy(&mut stream, &mut io::sink()) {
        assert_eq!(
            error.kind(),
            ErrorKind::ConnectionReset,
            "the link stayed open"
        );
    }
}
