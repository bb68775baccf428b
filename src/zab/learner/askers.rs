//! Whom the leader's next answers are for. It answers syncs in order, and revalidations too, and names
//! neither's asker.

use std::collections::VecDeque;

use crate::id::ConnId;

#[derive(Clone, Copy)]
pub enum Asker {
    Client(ConnId),
    /// By its link to this observer master.
    Observer(ConnId),
}

#[derive(Default)]
pub struct Askers {
    pub syncs: VecDeque<Asker>,
    /// Each is an observer's link, or `None` for this member's own front end.
    pub verdicts: VecDeque<Option<ConnId>>,
}
