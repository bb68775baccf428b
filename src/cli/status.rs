//! `ringkeeper status`

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::disk::Disk;
use super::{DEFAULT_CONFIG, EXIT_CONFIG, fail};
use crate::config::{self, ClientAddress};

const EXIT_NOT_SERVING: u8 = 1;
/// For connecting, and again for the whole reply.
const TIMEOUT: Duration = Duration::from_secs(5);
/// A `srvr` reply is a few hundred bytes; anything much longer is another program's.
const REPLY_BYTES_MAX: usize = 16 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// The server's configuration file
    #[arg(value_name = "zoo.cfg", default_value = DEFAULT_CONFIG)]
    config: PathBuf,
}

pub fn run(args: &Args) -> ExitCode {
    let mut address = match config::find_client_address(&args.config, &Disk) {
        Ok(address) => address,
        Err(error) => return fail(error, EXIT_CONFIG),
    };
    match address.ip().filter(IpAddr::is_unspecified) {
        Some(IpAddr::V4(_)) => address.host = Some("127.0.0.1".to_owned()),
        Some(IpAddr::V6(_)) => address.host = Some("::1".to_owned()),
        None => {}
    }
    let reply = match connect(&address).and_then(ask) {
        Ok(reply) => reply,
        Err(error) => {
            return fail(
                format!("no answer from {address}: {error}; is the server running?"),
                EXIT_NOT_SERVING,
            );
        }
    };
    match reply.lines().find(|line| line.starts_with("Mode: ")) {
        Some(mode) => {
            // The exit code is the answer even when nobody reads stdout.
            let _ = writeln!(io::stdout(), "{}", mode.escape_debug());
            ExitCode::SUCCESS
        }
        None => {
            let first: String = reply
                .lines()
                .next()
                .unwrap_or_default()
                .chars()
                .take(200)
                .collect();
            fail(
                format!("{address} is not serving; it answered {first:?}"),
                EXIT_NOT_SERVING,
            )
        }
    }
}

fn connect(address: &ClientAddress) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the name has no address");
    for candidate in address.to_string().to_socket_addrs()? {
        match TcpStream::connect_timeout(&candidate, TIMEOUT) {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn ask(mut stream: TcpStream) -> io::Result<String> {
    let deadline = Instant::now() + TIMEOUT;
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.write_all(b"srvr")?;
    let mut reply = Vec::new();
    let mut chunk = [0; 1024];
    while reply.len() < REPLY_BYTES_MAX {
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        stream.set_read_timeout(Some(left))?;
        match stream.read(&mut chunk) {
            Ok(0) => break,
            Ok(count) => reply.extend_from_slice(&chunk[..count]),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                ) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(String::from_utf8_lossy(&reply).into_owned())
}
