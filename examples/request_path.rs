//! The request path alone, under a workload of `ringkeeper bench`. `perf/count` runs this.

/// The server's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let flags = Vec::from_iter(std::env::args().skip(1));
    let flags = match flags.is_empty() {
        true => "--workload=app --requests=1000000".into(),
        false => flags.join(" "),
    };
    let each = ringkeeper::internals::run_request_path(&flags);
    println!("{} ns for each request", each.as_nanos());
}
