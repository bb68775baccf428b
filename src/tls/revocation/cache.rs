//! What an issuer's servers have said lately.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// How soon a revocation takes effect. Java keeps a list for as long.
const FRESH_FOR: Duration = Duration::from_secs(30);
/// How soon a server is asked again, if it has never answered.
const RETRY_GAP: Duration = Duration::from_secs(5);
const ENTRIES_MAX: usize = 16_384;

#[derive(Debug)]
struct Entry<V> {
    value: Result<V, String>,
    fresh_until: Instant,
}

#[derive(Debug)]
pub struct Cache<K, V>(Mutex<HashMap<K, Entry<V>>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Cache(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    /// While `fetch` fails, the last value stands. Its own dates say for how long it may be used.
    pub fn get(&self, key: K, fetch: impl FnOnce() -> Result<V, String>) -> Result<V, String> {
        let lock = || self.0.lock().expect("a panic aborts");
        let last = match lock().get_mut(&key) {
            Some(entry) if Instant::now() < entry.fresh_until => return entry.value.clone(),
            Some(entry) => {
                // Other threads go on with the last value meanwhile.
                entry.fresh_until = Instant::now() + RETRY_GAP;
                entry.value.clone().ok()
            }
            None => None,
        };
        let value = fetch().or_else(|why| last.ok_or(why));
        let fresh_until = Instant::now() + if value.is_ok() { FRESH_FOR } else { RETRY_GAP };
        let mut entries = lock();
        if entries.len() >= ENTRIES_MAX {
            entries.clear();
        }
        entries.insert(
            key,
            Entry {
                value: value.clone(),
                fresh_until,
            },
        );
        value
    }
}

#[test]
fn a_value_is_fetched_once_and_outlasts_its_server() {
    let cache = Cache::default();
    let age =
        || (cache.0.lock().unwrap().values_mut()).for_each(|it| it.fresh_until = Instant::now());
    assert_eq!(cache.get((), || Err("down".into())), Err("down".into()));
    age();
    assert_eq!(cache.get((), || Ok(1)), Ok(1));
    assert_eq!(cache.get((), || Ok(2)), Ok(1));
    age();
    assert_eq!(cache.get((), || Err("down".into())), Ok(1));
    age();
    assert_eq!(cache.get((), || Ok(3)), Ok(3));
}
