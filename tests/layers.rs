//! The source keeps to its layers: imports point down, and the logic does no IO of its own.

use std::fs;
use std::path::{Path, PathBuf};

/// Top-level modules, lowest first. A module may use its own layer and those below.
const LAYERS: [&[&str]; 10] = [
    &[
        "cache", "id", "index", "limits", "memory", "mode", "pages", "path", "quorum", "text",
        "time",
    ],
    &[
        "config",
        "hard_state",
        "metrics",
        "transport",
        "txn",
        "wire",
    ],
    &[
        "acl", "interop", "sasl", "session", "state", "store", "tree", "watch", "zab",
    ],
    &["commands", "connection"],
    &["sequencer"],
    &["frontend"],
    &["processor"],
    &["node"],
    &["client", "http", "runtime", "sim", "tls"],
    &["bench", "cli", "fuzz", "internals", "lib", "main"],
];
const LOGIC_LAYER_MAX: usize = 7;

/// Each may use those before it.
const STORE_MODULES: &str = "change position origin disk layout error preamble reserve \
    manifest log snapshot replaced recovery maintenance offline";

/// Names that give access to files, sockets, threads, clocks or ambient randomness. Addresses,
/// durations, generators that are handed in and per-process hash seeds are allowed.
const AMBIENT: &str = "fs File OpenOptions read_dir canonicalize try_exists is_file is_dir \
    TcpStream TcpListener UdpSocket UnixStream UnixListener ToSocketAddrs rustix socket2 \
    thread Instant SystemTime ThreadRng OsRng SysRng getrandom make_rng \
    rand::rng rand::fill rand::random rand::random_range rand::random_bool rand::random_ratio";

#[test]
fn imports_point_down() {
    check(|source| {
        let is_above = |module: &&str| layer_of(module).is_some_and(|it| it > source.layer);
        let roots = source.paths.iter().filter_map(|path| source.root_of(path));
        roots.filter(is_above).map(String::from).collect()
    });
}

#[test]
fn the_modules_of_the_store_import_each_other_in_no_circle() {
    let rank = |name: &str| STORE_MODULES.split_whitespace().position(|it| it == name);
    check(|source| match &source.module[..] {
        [store, own, ..] if store == "store" => {
            let own = rank(own).unwrap_or_else(|| panic!("add {own} to STORE_MODULES"));
            let targets = source.paths.iter().map(|path| source.absolute(path));
            let names = targets
                .filter(|it| it.starts_with(&["store"]))
                .filter_map(|it| it.get(1).copied());
            // The store's root exports the types of its first modules, which must not go through it.
            let is_later = |name: &&str| rank(name).or(rank("manifest")).is_some_and(|it| it > own);
            names.filter(is_later).map(String::from).collect()
        }
        _ => Vec::new(),
    });
}

#[test]
fn only_the_executors_use_glommio_and_only_the_ring_io_uring() {
    check(|source| match &source.module[..] {
        [runtime, executors, ..] if runtime == "runtime" && executors == "executors" => Vec::new(),
        [runtime, _, ring] if runtime == "runtime" && ring == "ring" => source.mentions("glommio"),
        _ => source.mentions("glommio io_uring"),
    });
}

#[test]
fn the_logic_has_no_files_sockets_clocks_or_randomness() {
    check(|source| match source.layer {
        ..=LOGIC_LAYER_MAX => source.mentions(AMBIENT),
        _ => Vec::new(),
    });
}

#[test]
fn the_scan_sees_through_groups_and_skips_what_is_not_code() {
    let code = r#"
        use crate::{cli::{self, a}, id::Zxid};
        // std::fs
        #[cfg(test)]
        mod tests { use std::thread; }
        fn f() { g!("Instant", super::super::runtime::x) }
    "#;
    let source = Source::parse(Path::new("tree/node.rs"), code);
    let roots = source.paths.iter().filter_map(|path| source.root_of(path));
    assert_eq!(Vec::from_iter(roots), ["cli", "cli", "id", "runtime"]);
    assert_eq!(source.mentions(AMBIENT), [""; 0]);
    let source = Source::parse(Path::new("id.rs"), "use {std::{fs}, rand::{rng}};");
    assert_eq!(source.mentions(AMBIENT), ["fs", "rand::rng"]);
}

fn check(faults_in: impl Fn(&Source) -> Vec<String>) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut pending, mut faults) = (vec![root.clone()], Vec::<(PathBuf, _)>::new());
    while let Some(path) = pending.pop() {
        if path.file_stem().unwrap() == "tests" {
            continue;
        } else if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let name = path.strip_prefix(&root).unwrap();
            let found = faults_in(&Source::parse(name, &fs::read_to_string(&path).unwrap()));
            faults.extend(found.into_iter().map(|fault| (name.into(), fault)));
        }
    }
    assert!(faults.is_empty(), "{faults:?}");
}

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

/// One file, without its `#[cfg(test)]` items.
struct Source {
    module: Vec<String>,
    layer: usize,
    /// Every `a::b::c` in it, with `use` groups spelt out.
    paths: Vec<Vec<String>>,
}

impl Source {
    fn parse(name: &Path, code: &str) -> Source {
        let name = name.with_extension("");
        let parts = name.iter().map(|part| part.to_str().unwrap().to_owned());
        let module: Vec<_> = parts.filter(|part| part != "mod").collect();
        let layer = layer_of(&module[0]).unwrap_or_else(|| panic!("add {name:?} to LAYERS"));
        let mut paths = Vec::new();
        scan(code.parse().unwrap(), &[], &mut paths);
        Source {
            module,
            layer,
            paths,
        }
    }

    /// A path from the crate's root. It is empty unless it begins with `crate` or `super`.
    fn absolute<'a>(&'a self, path: &'a [String]) -> Vec<&'a str> {
        let supers = path.iter().take_while(|part| *part == "super").count();
        let (kept, skipped) = match supers {
            0 if path[0] == "crate" => (0, 1),
            0 => return Vec::new(),
            _ => (self.module.len().saturating_sub(supers), supers),
        };
        let parts = self.module[..kept].iter().chain(&path[skipped..]);
        parts.map(String::as_str).collect()
    }

    /// The top-level module that a path reaches.
    fn root_of<'a>(&'a self, path: &'a [String]) -> Option<&'a str> {
        self.absolute(path).first().copied()
    }

    fn mentions(&self, names: &str) -> Vec<String> {
        let is_used = |name: &&str| {
            let name: Vec<_> = name.split("::").collect();
            let holds = |path: &Vec<String>| path.windows(name.len()).any(|part| part == name);
            self.paths.iter().any(holds)
        };
        let names = names.split_whitespace();
        names.filter(is_used).map(String::from).collect()
    }
}

fn scan(tokens: proc_macro2::TokenStream, prefix: &[String], paths: &mut Vec<Vec<String>>) {
    use proc_macro2::{Delimiter, TokenTree};

    let ends_item = |token: TokenTree| match token {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        other => other.to_string() == ";",
    };
    let (mut tokens, mut path, mut colons) = (tokens.into_iter(), prefix.to_vec(), 0);
    while let Some(token) = tokens.next() {
        if matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':') {
            colons += 1;
            continue;
        }
        if std::mem::take(&mut colons) < 2 && path.len() > prefix.len() {
            paths.push(std::mem::replace(&mut path, prefix.to_vec()));
        }
        match token {
            TokenTree::Ident(name) => path.push(name.to_string()),
            TokenTree::Group(group) if group.to_string().replace(' ', "") == "[cfg(test)]" => {
                tokens.any(ends_item);
            }
            TokenTree::Group(group) => {
                let outer = std::mem::replace(&mut path, prefix.to_vec());
                scan(group.stream(), &outer, paths);
            }
            _ => {}
        }
    }
    paths.extend((path.len() > prefix.len()).then_some(path));
}
