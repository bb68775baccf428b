//! Lets one test at a time run ensembles with Java members, and one those without: members starved
//! of CPU miss their ticks.

use std::cell::RefCell;
use std::fs::File;
use std::path::Path;
use std::rc::{Rc, Weak};

thread_local! {
    static HELD: RefCell<Weak<File>> = const { RefCell::new(Weak::new()) };
}

/// A file lock, because some tests run in a process of their own. One thread may hold several.
pub struct Turn {
    _lock: Rc<File>,
}

impl Turn {
    pub fn take(has_java: bool) -> Turn {
        let _lock = HELD.with_borrow(Weak::upgrade).unwrap_or_else(|| {
            let name = if has_java {
                "mixed.lock"
            } else {
                "ensemble.lock"
            };
            let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
            let file = File::create(path).unwrap();
            file.lock().unwrap();
            Rc::new(file)
        });
        HELD.set(Rc::downgrade(&_lock));
        Turn { _lock }
    }
}
