//! What an issuer's servers have said lately.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// How soon a revocation takes effect. Java keeps a list for as long.
const FRESH_FOR: Duration = Duration::from_secs(30);
/// How soon a server is asked again, if it has never answered.
const RETRY_GAP: Duration = Duration::from_secs(5);
const ENTRIES_MAX: usize = 16_384;

#[derive(Clone, Debug, PartialEq)]
pub struct Answer<V> {
    pub value: V,
    /// Its server has failed since. The value's own dates say for how long it may still be used.
    pub is_stale: bool,
}

#[derive(Debug)]
struct Entry<V> {
    answer: Result<Answer<V>, String>,
    fresh_until: Instant,
}

/// Each entry has its own lock, so one thread fetches it and only those that need it wait.
#[derive(Debug)]
pub struct Cache<K, V> {
    entries: Mutex<HashMap<K, Arc<Mutex<Entry<V>>>>>,
    has_warned: AtomicBool,
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Cache {
            entries: Mutex::default(),
            has_warned: AtomicBool::new(false),
        }
    }
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn get(
        &self,
        key: K,
        fetch: impl FnOnce() -> Result<V, String>,
    ) -> Result<Answer<V>, String> {
        let entry = self.entry(key);
        let mut entry = lock(&entry);
        if Instant::now() < entry.fresh_until {
            return entry.answer.clone();
        }
        entry.answer = match (fetch(), entry.answer.clone()) {
            (Ok(value), _) => {
                self.has_warned.store(false, Relaxed);
                Ok(Answer {
                    value,
                    is_stale: false,
                })
            }
            (Err(why), Ok(last)) => {
                if !self.has_warned.swap(true, Relaxed) {
                    tracing::warn!("going by what a certificate's issuer said earlier: {why}");
                }
                Ok(Answer {
                    is_stale: true,
                    ..last
                })
            }
            (Err(why), Err(_)) => Err(why),
        };
        entry.fresh_until = Instant::now()
            + if entry.answer.is_ok() {
                FRESH_FOR
            } else {
                RETRY_GAP
            };
        entry.answer.clone()
    }

    /// The last value, however old.
    pub fn last(&self, key: K) -> Option<V> {
        Some(lock(&self.entry(key)).answer.clone().ok()?.value)
    }

    fn entry(&self, key: K) -> Arc<Mutex<Entry<V>>> {
        let mut entries = lock(&self.entries);
        if entries.len() >= ENTRIES_MAX {
            entries.clear();
        }
        let unasked = || Entry {
            answer: Err(String::new()),
            fresh_until: Instant::now(),
        };
        Arc::clone(
            entries
                .entry(key)
                .or_insert_with(|| Mutex::new(unasked()).into()),
        )
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic aborts")
}

#[test]
fn a_value_is_fetched_once_and_outlasts_its_server() {
    let cache = Cache::default();
    let age = || lock(&cache.entry(())).fresh_until = Instant::now();
    let answer = |value, is_stale| Ok(Answer { value, is_stale });
    assert_eq!(cache.get((), || Err("down".into())), Err("down".into()));
    age();
    assert_eq!(cache.get((), || Ok(1)), answer(1, false));
    assert_eq!(cache.get((), || Ok(2)), answer(1, false));
    age();
    assert_eq!(cache.get((), || Err("down".into())), answer(1, true));
    age();
    assert_eq!(cache.get((), || Ok(3)), answer(3, false));
}
