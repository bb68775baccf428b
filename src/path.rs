//! Znode paths, as the bytes that clients send.

pub const ROOT: &[u8] = b"/";
pub const ZOOKEEPER: &[u8] = b"/zookeeper";
pub const QUOTA: &[u8] = b"/zookeeper/quota";
pub const CONFIG: &[u8] = b"/zookeeper/config";

/// Nodes that every tree has and no client can delete.
pub fn is_built_in(path: &[u8]) -> bool {
    [ROOT, ZOOKEEPER, QUOTA, CONFIG].contains(&path)
}

/// The parent's path and the last name. The root, as a parent, is `/`.
pub fn split(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let slash = path.iter().rposition(|&byte| byte == b'/')?;
    let parent = if slash == 0 { ROOT } else { &path[..slash] };
    Some((parent, &path[slash + 1..]))
}

/// The names from the root down, or `None` for a relative path. ZooKeeper knows the root both
/// as `/` and as the empty string.
pub fn names(path: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    let path = if path == ROOT { &[] } else { path };
    let mut names = path.split(|&byte| byte == b'/');
    names.next()?.is_empty().then_some(names)
}

/// ZooKeeper's rules for a path that is written to.
pub fn is_valid(path: &[u8]) -> bool {
    let plain = path
        .iter()
        .fold(true, |plain, byte| plain & (b' '..=b'~').contains(byte));
    !path.is_empty()
        && (plain || str::from_utf8(path).is_ok_and(|text| text.chars().all(is_allowed)))
        && names(path)
            .is_some_and(|mut names| names.all(|name| !matches!(name, b"" | b"." | b"..")))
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
