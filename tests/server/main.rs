//! Black-box tests: they start the `ringkeeper` binary and talk to it over TCP.
//! `docs/testing.md` lists the variables that they read.

mod differential;
mod ensemble;
mod fixture;
mod monitoring;
mod moving;
mod protocol;
mod runtime;
mod storage;
mod support;
