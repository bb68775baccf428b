//! A server's roles, put together: how they are built, what they send each other, and all that the
//! log and background roles decide.
//!
//! Nothing here does IO, reads a clock or draws randomness of its own. A *driver* supplies those,
//! and carries each [`Message`] to its role, in order from each sender. The runtime, the simulator,
//! the store's tests and the fuzzer are all drivers of this one module.
//!
//! | Role          | Type                | What its driver does                                    |
//! |---------------|---------------------|---------------------------------------------------------|
//! | network shard | [`SocketState`]     | Accepts, dials, reads and writes sockets                |
//! | processor     | `Processor`         | Calls `step`, routes its effects, calls `send_replies`  |
//! | log           | [`LogRole`]         | Implements [`LogFiles`], and reports what has finished  |
//! | background    | [`BackgroundRole`]  | Runs each `Step`   where it may block                   |

mod assembly;
mod background;
mod log;
mod message;
mod socket;

#[cfg(test)]
pub use assembly::{Geometry, first_zxid, storage_roles};
pub use assembly::{Host, Roles, divergence, new_store};
pub use background::BackgroundRole;
#[cfg(test)]
pub use background::Step;
pub use log::{LogFiles, LogRole};
pub use message::{Message, SendToShards, ToBackground, ToLog, ToShard};
pub use socket::{Disposal, SocketState};
