//! Sessions: their ids, passwords and deadlines.

mod expiry;
mod ids;
mod password;

pub use self::expiry::{Expiry, Owner};
pub use self::ids::SessionIds;
pub use self::password::PasswordCheck;
#[cfg(any(test, feature = "unstable-internals"))]
pub use self::password::password;
