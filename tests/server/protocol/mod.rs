//! Behaviour with literal expectations, including all that depends on a clock or a setting.

mod acls;
mod costly;
mod descriptors;
mod executors;
mod isolation;
mod limits;
mod memory;
mod nodes;
mod pressure;
mod reaping;
mod sessions;
mod throttles;
mod watches;
mod words;
