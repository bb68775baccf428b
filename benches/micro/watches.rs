//! Setting and firing watches.

use divan::{Bencher, black_box};
use ringkeeper::internals::{Audience, ConnId, EventKind, Modes, Watches};

use crate::{PATH, scattered_paths};

#[divan::bench(args = [1000, 1_000_000])]
fn fire_and_set_again(bencher: Bencher, held: usize) {
    let (mut watches, paths) = (Watches::default(), scattered_paths(held));
    for path in &paths {
        watches.add(ConnId(1), path, Modes::DATA);
    }
    let mut paths = paths.iter().cycle();
    bencher.bench_local(|| {
        let path = paths.next().unwrap();
        black_box(change(&mut watches, path));
        watches.add(ConnId(1), path, Modes::DATA);
    });
}

#[divan::bench(args = [1, 1000])]
fn fire_recursive(bencher: Bencher, watchers: u64) {
    let mut watches = Watches::default();
    (0..watchers).for_each(|conn| watches.add(ConnId(conn), b"/app", Modes::RECURSIVE));
    bencher
        .counter(watchers)
        .bench_local(|| change(&mut watches, black_box(PATH)));
}

/// What every write pays once anyone watches anything.
#[divan::bench]
fn change_unwatched(bencher: Bencher) {
    let mut watches = Watches::default();
    watches.add(ConnId(1), b"/other", Modes::RECURSIVE);
    bencher.bench_local(|| change(&mut watches, black_box(PATH)));
}

fn change(watches: &mut Watches, path: &[u8]) -> Audience {
    let mut audience = Audience::default();
    watches.trigger(path, EventKind::DataChanged, &mut audience);
    audience
}
