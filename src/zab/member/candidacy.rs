//! The reasons for which a member would rather not lead.

#[derive(Default)]
pub struct Candidacy {
    is_disk_full: bool,
    /// The process is about to end.
    is_retiring: bool,
    /// From a handover until it takes its next role.
    has_handed_over: bool,
    /// Its last role ended with nothing heard from the others, so it may be unable to receive.
    may_be_deaf: bool,
}

impl Candidacy {
    /// Whether it lets the others stand first in an election.
    pub fn is_reluctant(&self) -> bool {
        self.has_handed_over || self.is_disk_full
    }

    /// If so, it stands only once it has heard another voter. The others could elect it otherwise,
    /// and it would never know.
    pub fn may_be_deaf(&self) -> bool {
        self.may_be_deaf
    }

    pub fn note_silence(&mut self) {
        self.may_be_deaf = true;
    }

    /// Whether it leaves its role by choice, and not for a fault.
    pub fn is_leaving_on_purpose(&self) -> bool {
        self.is_retiring || self.has_handed_over
    }

    pub fn is_disk_full(&self) -> bool {
        self.is_disk_full
    }

    pub fn is_retiring(&self) -> bool {
        self.is_retiring
    }

    pub fn set_disk_full(&mut self, is_full: bool) {
        self.is_disk_full = is_full;
    }

    pub fn retire(&mut self) {
        self.is_retiring = true;
    }

    pub fn note_handover(&mut self) {
        self.has_handed_over = true;
    }

    pub fn note_new_role(&mut self) {
        self.has_handed_over = false;
        self.may_be_deaf = false;
    }
}
