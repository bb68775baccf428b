//! Znode paths, as the bytes that clients send.

pub const ROOT: &[u8] = b"/";
pub const ZOOKEEPER: &[u8] = b"/zookeeper";
pub const QUOTA: &[u8] = b"/zookeeper/quota";
pub const CONFIG: &[u8] = b"/zookeeper/config";

/// When the super user makes a child with this and a number as its name, the parent's next sequential child
/// gets at least that number. An undo needs that, and ZooKeeper's txn can carry any such jump.
pub const COUNTER_PREFIX: &str = ".ringkeeper-counter-";

/// The number in such a name.
pub fn counter_in(path: &[u8]) -> Option<i32> {
    let digits = split(path)?.1.strip_prefix(COUNTER_PREFIX.as_bytes())?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// Nodes that every tree has and no client can delete.
pub fn is_built_in(path: &[u8]) -> bool {
    [ROOT, ZOOKEEPER, QUOTA, CONFIG].contains(&path)
}

/// The parent's path and the last name. The root, as a parent, is `/`.
pub fn split(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let slash = memchr::memrchr(b'/', path)?;
    let parent = if slash == 0 { ROOT } else { &path[..slash] };
    Some((parent, &path[slash + 1..]))
}

/// The names from the root down, or `None` for a relative path. ZooKeeper knows the root both
/// as `/` and as the empty string.
pub fn names(path: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    let mut rest = match path {
        b"" | ROOT => None,
        _ => Some(path.strip_prefix(ROOT)?),
    };
    Some(std::iter::from_fn(move || {
        let names = rest?;
        let slash = memchr::memchr(b'/', names);
        rest = slash.map(|slash| &names[slash + 1..]);
        Some(&names[..slash.unwrap_or(names.len())])
    }))
}

/// ZooKeeper's rules for a path that is written to.
pub fn is_valid(path: &[u8]) -> bool {
    path == ROOT
        || (path.starts_with(ROOT)
            && !path.ends_with(ROOT)
            && (is_plain(path) || has_valid_names(path)))
}

/// Passes nearly every path, without a branch: printable ASCII, and no name that starts oddly.
fn is_plain(path: &[u8]) -> bool {
    path.iter()
        .zip(&path[1..])
        .fold(true, |plain, (&before, &byte)| {
            plain
                & (b' '..=b'~').contains(&byte)
                & !((before == b'/') & ((byte == b'/') | (byte == b'.')))
        })
}

fn has_valid_names(path: &[u8]) -> bool {
    let is_valid = |name: &str| !matches!(name, "" | "." | "..") && name.chars().all(is_allowed);
    str::from_utf8(&path[1..]).is_ok_and(|names| names.split('/').all(is_valid))
}

/// Java tests UTF-16 units, so its ban on surrogates covers every astral character.
fn is_allowed(c: char) -> bool {
    matches!(c, ' '..='~' | '\u{a0}'..='\u{d7ff}' | '\u{f900}'..='\u{ffef}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn validity_follows_zookeeper() {
        for good in [
            "/",
            "/a",
            "/a/b",
            "/...",
            "/.a",
            "/a b",
            "/é/世界",
            "/\u{ffef}",
        ] {
            assert!(is_valid(good.as_bytes()), "{good:?}");
        }
        let bad = [
            "", "a", "/a/", "//", "/a//b", "/.", "/a/..", "/\0", "/\u{7f}", "/\u{9f}",
        ];
        for bad in bad.into_iter().chain(["/\u{e000}", "/\u{fff0}", "/😀"]) {
            assert!(!is_valid(bad.as_bytes()), "{bad:?}");
        }
        assert!(!is_valid(b"/\xff"));
    }

    #[test]
    fn split_names_the_root() {
        assert_eq!(split(b"/a"), Some((ROOT, &b"a"[..])));
        assert_eq!(split(b"/a/b"), Some((&b"/a"[..], &b"b"[..])));
        assert_eq!(split(b"a"), None);
    }
}
