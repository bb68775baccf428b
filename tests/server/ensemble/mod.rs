//! Ensembles of real processes. In a test's name, "ours" is the program under test and "java" is
//! ZooKeeper.

mod addresses;
mod catch_up;
mod crashes;
mod digests;
mod forwarding;
mod freezes;
mod garbage;
mod history;
mod load;
mod membership;
mod mistakes;
mod modes;
mod moves;
mod observer_masters;
mod oracle;
mod partitions;
mod passwords;
mod reconfig;
mod script;
mod sessions;
mod upgrade;
mod writes;

use crate::support::{Program, Seat};

/// Which program leads at first, and which learns from it.
struct Mix {
    leader: Program,
    learner: Program,
}

impl Mix {
    fn ours_only() -> Mix {
        Mix {
            leader: Program::subject(),
            learner: Program::subject(),
        }
    }

    /// For what ZooKeeper does not do.
    fn ringkeeper_only() -> Mix {
        Mix {
            leader: Program::Ringkeeper,
            learner: Program::Ringkeeper,
        }
    }

    fn ours_leading_java() -> Mix {
        Mix {
            leader: Program::subject(),
            learner: Program::zookeeper(),
        }
    }

    fn java_leading_ours() -> Mix {
        Mix {
            leader: Program::zookeeper(),
            learner: Program::subject(),
        }
    }

    /// Member 2 leads.
    fn two_voters_and_an_observer(&self) -> [Seat; 3] {
        [
            Seat::voter(&self.learner),
            Seat::voter(&self.leader),
            Seat::observer(&self.learner),
        ]
    }
}

/// Makes a module of tests that run the function of the same name, one for each mix.
macro_rules! in_mixes {
    ($scenario:ident) => {
        $crate::ensemble::in_mixes!($scenario: ours_only, ours_leading_java, java_leading_ours);
    };
    ($scenario:ident: $($mix:ident),+) => {
        mod $scenario {
            $(#[test]
            fn $mix() {
                super::$scenario($crate::ensemble::Mix::$mix());
            })+
        }
    };
}
use in_mixes;
