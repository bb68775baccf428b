//! The file that lets the server's own user call the AdminServer, and be the super user, with no set-up.
//!
//! Its lines are HTTP headers, so that `curl -H @admin.token` works too. Each start writes a new
//! token, and locks the file for as long as the server runs.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::runtime::files;
use crate::store::Layout;

const AUTHORIZATION: &str = "Authorization: ";
const URL: &str = "Admin-Url: ";

/// Has no `Debug`, because it is a secret.
pub struct Token {
    /// The value of the header.
    pub authorization: String,
    /// Where the commands are. Flags that only the server saw may have moved them. Empty with no AdminServer.
    pub url: String,
}

impl Token {
    pub fn path(layout: &Layout) -> PathBuf {
        layout.snapshot_dir.join("admin.token")
    }

    /// The token is in force while the returned file is open.
    pub fn publish(&self, path: &Path) -> io::Result<File> {
        // An old file may have been opened to others, as Kubernetes does for an fsGroup.
        _ = fs::remove_file(path);
        let mut options = File::options();
        let mut file = options
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?;
        write!(
            file,
            "{AUTHORIZATION}{}\n{URL}{}\n",
            self.authorization, self.url
        )?;
        files::lock(&file).map(|()| file)
    }

    /// `None` unless its server runs, since the port may be another program's by now.
    pub fn read(path: &Path) -> io::Result<Option<Token>> {
        let mut file = match files::open_to_lock(path).or_else(|_| File::open(path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        if file.try_lock_shared().is_ok() {
            return Ok(None);
        }
        let mut text = String::new();
        file.read_to_string(&mut text)?;
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name));
        let fields = field(AUTHORIZATION).zip(field(URL));
        let (authorization, url) = fields.ok_or(ErrorKind::InvalidData)?;
        Ok(Some(Token {
            authorization: authorization.into(),
            url: url.into(),
        }))
    }
}
