//! ACLs as people write them: `scheme:id:permissions`.

use crate::wire::jute::Writer;

const LETTERS: &str = "rwcda";

/// Encoded. The entries are as [`crate::cli::inspect::print::acl`] gives them.
pub fn encode<'a>(entries: impl IntoIterator<Item = &'a str>) -> Result<Vec<u8>, String> {
    let entries = Vec::from_iter(entries);
    let mut out = Vec::new();
    out.count(entries.len());
    for entry in entries {
        let (scheme, id, perms) = parts(entry).ok_or_else(|| {
            format!(
                "{entry:?} is no ACL entry; write scheme:id:permissions, such as world:anyone:cdrwa"
            )
        })?;
        out.int(perms).bytes(scheme.as_bytes()).bytes(id.as_bytes());
    }
    Ok(out)
}

fn parts(entry: &str) -> Option<(&str, &str, i32)> {
    let (scheme, rest) = entry.split_once(':')?;
    let (id, letters) = rest.rsplit_once(':')?;
    let bits = letters
        .chars()
        .map(|letter| Some(1 << LETTERS.find(letter)?));
    Some((
        scheme,
        id,
        bits.collect::<Option<Vec<i32>>>()?
            .iter()
            .fold(0, |all, bit| all | bit),
    ))
}

/// Entries with commas between. A certificate's subject has commas too, so only one after permissions counts.
pub fn parse(text: &str) -> Result<Vec<u8>, String> {
    let (mut entries, mut start) = (Vec::new(), 0);
    for (at, _) in text.match_indices(',') {
        if parts(&text[start..at]).is_some() {
            entries.push(&text[start..at]);
            start = at + 1;
        }
    }
    encode(entries.into_iter().chain([&text[start..]]))
}

#[test]
fn entries_are_split_only_after_their_permissions() {
    use crate::cli::inspect::print;
    use crate::wire::records::AclList;
    let acl = parse("x509:CN=a,O=b:r,digest:u:h=:cdrwa,ip:::1:").unwrap();
    let entries = serde_json::json!(["x509:CN=a,O=b:r", "digest:u:h=:rwcda", "ip:::1:"]);
    assert_eq!(print::acl(AclList(&acl)), entries);
    assert!(parse("world:anyone:rx").is_err());
}
