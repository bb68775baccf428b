//! Records the build date, which `srvr` reports as ZooKeeper does.

use std::env;

use time::UtcDateTime;

fn main() {
    println!("cargo::rerun-if-changed=Cargo.lock");
    println!("cargo::rerun-if-env-changed=SOURCE_DATE_EPOCH");
    let fixed = env::var("SOURCE_DATE_EPOCH")
        .ok()
        .and_then(|seconds| seconds.parse().ok());
    let at = fixed.and_then(|seconds| UtcDateTime::from_unix_timestamp(seconds).ok());
    let at = at.unwrap_or_else(UtcDateTime::now);
    println!(
        "cargo::rustc-env=RINGKEEPER_BUILT={} {:02}:{:02} UTC",
        at.date(),
        at.hour(),
        at.minute()
    );
}
