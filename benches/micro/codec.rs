//! Requests in, replies out, and txns both ways.

use divan::{Bencher, black_box};
use ringkeeper::internals::{
    AclList, Header, Read, Reader, Stat, Txn, Update, Writer, Zxid, op, reply,
};

use crate::{PATH, VALUE, set_data_txn};

#[divan::bench]
fn decode_get_data(bencher: Bencher) {
    let mut frame = Vec::new();
    frame.int(1).int(op::GET_DATA).bytes(PATH).bool(false);
    bencher.bench(|| {
        let (header, body) = Header::decode(black_box(&frame)).unwrap();
        Read::decode(header.op, &mut Reader::new(body)).unwrap()
    });
}

#[divan::bench]
fn decode_create(bencher: Bencher) {
    let mut frame = Vec::new();
    frame.int(1).int(op::CREATE).bytes(PATH).bytes(VALUE);
    frame.raw(AclList::OPEN.0).int(0);
    bencher.bench(|| {
        let (header, body) = Header::decode(black_box(&frame)).unwrap();
        Update::decode(header.op, body).unwrap()
    });
}

#[divan::bench]
fn encode_get_data_reply(bencher: Bencher) {
    let (mut out, stat) = (Vec::new(), Stat::default());
    bencher.bench_local(|| {
        out.clear();
        reply(black_box(&mut out), 1, Zxid(1), |out| {
            black_box(&stat).encode(out.bytes(black_box(VALUE)));
            Ok(())
        });
    });
}

#[divan::bench]
fn encode_txn(bencher: Bencher) {
    let (mut out, txn) = (Vec::new(), set_data_txn(1));
    bencher.bench_local(|| {
        out.clear();
        black_box(&txn).encode(black_box(&mut out));
    });
}

#[divan::bench]
fn decode_txn(bencher: Bencher) {
    let mut bytes = Vec::new();
    set_data_txn(1).encode(&mut bytes);
    bencher.bench(|| Txn::decode(black_box(&bytes)).unwrap());
}
