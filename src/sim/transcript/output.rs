//! The lines that a command has brought about.

use std::fmt::Display;

#[derive(Clone, Copy, PartialEq)]
pub enum Topic {
    /// Changes of role, and all that clients are told. It is always shown.
    Service,
    Votes,
    /// The quorum port, without its pings.
    Packets,
    Disk,
}

#[derive(Default)]
pub struct Output {
    shown: Vec<Topic>,
    text: String,
    /// It goes before the next line, if there is one.
    heading: Option<String>,
}

impl Output {
    pub fn show(&mut self, names: &[&str]) {
        self.shown = Vec::from_iter(names.iter().map(|&name| match name {
            "votes" => Topic::Votes,
            "packets" => Topic::Packets,
            "disk" => Topic::Disk,
            _ => panic!("{name} cannot be shown"),
        }));
    }

    pub fn set_heading(&mut self, heading: String) {
        self.heading = Some(heading);
    }

    pub fn say(&mut self, topic: Topic, line: impl Display) {
        if topic == Topic::Service || self.shown.contains(&topic) {
            self.text.extend(self.heading.take().map(|it| it + "\n"));
            self.text += &format!("  {line}\n");
        }
    }

    pub fn take(&mut self) -> String {
        self.heading = None;
        std::mem::take(&mut self.text)
    }
}
