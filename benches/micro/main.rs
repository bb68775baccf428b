//! Micro-benchmarks of the request path's parts, without sockets or disks:
//!
//! ```text
//! cargo bench --features unstable-internals [-- FILTER]
//! ```

mod codec;
mod log;
mod tree;
mod watches;

use ringkeeper::internals::{Change, SessionId, Txn, TxnHeader, Zxid};

/// The server's allocator, since several of these mostly allocate.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PATH: &[u8] = b"/app/service/node-0000000042";
const VALUE: &[u8] = &[b'x'; 100];

fn main() {
    divan::main();
}

fn set_data_txn(zxid: u64) -> Txn<'static> {
    Txn {
        header: TxnHeader {
            session: SessionId(1),
            cxid: 1,
            zxid: Zxid(zxid),
            time: 1,
        },
        change: Change::SetData {
            path: PATH,
            data: Some(VALUE),
            version: 1,
        },
        digest: Some(1),
    }
}

/// Distinct paths, in an order that no cache can predict.
fn scattered_paths(count: usize) -> Vec<Vec<u8>> {
    const PRIME: usize = 2_654_435_761;
    let path = |at| format!("/app/node-{:010}", at * PRIME % count).into_bytes();
    (0..count).map(path).collect()
}
