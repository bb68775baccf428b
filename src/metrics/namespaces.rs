//! Reads and writes by *namespace*, which is the first name in a path.

use hashbrown::HashMap;

use super::Spread;

/// Clients choose the names, and each becomes a dozen series. Further ones are counted together.
const NAMESPACES_MAX: usize = 256;
const NAME_BYTES_MAX: usize = 128;
/// No znode can have this name.
const OTHERS: &[u8] = b"..";
/// What ZooKeeper adds to each read.
const STAT_BYTES: usize = 68;

#[derive(Clone, Default)]
pub struct Namespace {
    pub name: Box<[u8]>,
    pub read_bytes: Spread,
    pub write_bytes: Spread,
    /// Writes that have been refused for a hard quota.
    pub quota_errors: u64,
}

#[derive(Clone, Default)]
pub struct Namespaces {
    all: Vec<Namespace>,
    places: HashMap<Box<[u8]>, usize, foldhash::fast::RandomState>,
    /// Most requests are for the same one as the last.
    last: usize,
}

impl Namespaces {
    pub fn iter(&self) -> impl Iterator<Item = &Namespace> + Clone {
        self.all.iter()
    }

    #[inline]
    pub fn note_read(&mut self, path: &[u8], bytes: usize) {
        if let Some(namespace) = self.of(path) {
            namespace
                .read_bytes
                .record((path.len() + bytes + STAT_BYTES) as u64);
        }
    }

    #[inline]
    pub fn note_write(&mut self, path: &[u8], bytes: usize) {
        if let Some(namespace) = self.of(path) {
            namespace.write_bytes.record((path.len() + bytes) as u64);
        }
    }

    pub fn note_quota_error(&mut self, path: &[u8]) {
        if let Some(namespace) = self.of(path) {
            namespace.quota_errors += 1;
        }
    }

    /// The root is in none.
    #[inline]
    fn of(&mut self, path: &[u8]) -> Option<&mut Namespace> {
        let below = path.get(1..).filter(|it| !it.is_empty())?;
        let rest = self
            .all
            .get(self.last)
            .and_then(|it| below.strip_prefix(&*it.name));
        if !matches!(rest, Some([] | [b'/', ..])) {
            self.last = self.place(&below[..memchr::memchr(b'/', below).unwrap_or(below.len())]);
        }
        Some(&mut self.all[self.last])
    }

    fn place(&mut self, name: &[u8]) -> usize {
        if let Some(&place) = self.places.get(name) {
            return place;
        } else if name != OTHERS
            && (self.all.len() >= NAMESPACES_MAX || name.len() > NAME_BYTES_MAX)
        {
            return self.place(OTHERS);
        }
        self.places.insert(name.into(), self.all.len());
        self.all.push(Namespace {
            name: name.into(),
            ..Namespace::default()
        });
        self.all.len() - 1
    }
}

#[test]
fn a_name_is_told_from_its_prefix_and_too_many_are_counted_together() {
    let mut all = Namespaces::default();
    for path in ["/", "/a", "/ab", "/a/b"] {
        all.note_write(path.as_bytes(), 0);
    }
    (0..1000).for_each(|name| all.note_write(format!("/{name}").as_bytes(), 0));
    let counts = Vec::from_iter(all.iter().map(|it| (&*it.name, it.write_bytes.count)));
    assert_eq!(counts[..2], [(&b"a"[..], 2), (b"ab", 1)]);
    assert_eq!(
        counts[NAMESPACES_MAX..],
        [(OTHERS, 1002 - NAMESPACES_MAX as u64)]
    );
}
