//! The request path alone, under a workload of `ringkeeper bench`. `perf/count` runs this.

/// The server's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    // `cargo bench` adds the flag `--bench`.
    let flags = Vec::from_iter(std::env::args().skip(1).filter(|flag| flag != "--bench"));
    let flags = match flags.is_empty() {
        true => "--workload=app --requests=1000000".into(),
        false => flags.join(" "),
    };
    let each = ringkeeper::internals::run_request_path(&flags);
    println!("{} ns for each request", each.as_nanos());
}
