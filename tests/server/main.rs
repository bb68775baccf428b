//! Black-box tests: they start the `ringkeeper` binary and talk to it over TCP.
//!
//! |Variable|Meaning|
//! |-|-|
//! |`ZOOKEEPER_CLASSPATH`|The ZooKeeper to compare with; Debian's by default|
//! |`RINGKEEPER_TEST_SUBJECT`|`zookeeper` tests ZooKeeper instead, which proves the tests|
//! |`RINGKEEPER_TEST_SUBJECT_CLASSPATH`|That ZooKeeper, if not `ZOOKEEPER_CLASSPATH`|
//! |`RINGKEEPER_TEST_CORES`|`ringkeeper.cores` for tests that do not set it, such as `0,1,0,1`|
//! |`DIFFERENTIAL_SEED`, `DIFFERENTIAL_REQUESTS`|Replay or lengthen the differential test|

mod differential;
mod ensemble;
mod fixture;
mod monitoring;
mod moving;
mod protocol;
mod runtime;
mod storage;
mod support;
