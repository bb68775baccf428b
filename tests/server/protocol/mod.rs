//! Behaviour with literal expectations, including all that depends on a clock or a setting.

mod acls;
mod limits;
mod nodes;
mod reaping;
mod sessions;
mod watches;
mod words;
