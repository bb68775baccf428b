//! A socket that carries frames. A close is a value; a silence is a panic.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use super::{Handshake, PATIENCE, Session};

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    #[track_caller]
    pub fn open(address: SocketAddr) -> Connection {
        Connection::try_open(address).expect("connect to the server")
    }

    pub fn try_open(address: SocketAddr) -> io::Result<Connection> {
        let stream = TcpStream::connect_timeout(&address, PATIENCE)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Connection(BufReader::with_capacity(64 * 1024, stream)))
    }

    /// This end's address, by which the server's log names the client.
    pub fn local_address(&self) -> SocketAddr {
        self.0.get_ref().local_addr().unwrap()
    }

    /// A second handle, for writing from another thread.
    pub fn writer(&self) -> Connection {
        Connection(BufReader::with_capacity(
            0,
            self.0.get_ref().try_clone().unwrap(),
        ))
    }

    /// Sends bytes as they are. If the server has closed, the next read says so.
    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        unless_closed(self.0.get_mut().write_all(bytes));
    }

    /// The next frame without its length, or `None` once the server has closed.
    #[track_caller]
    pub fn read_frame(&mut self) -> Option<Vec<u8>> {
        let mut length = [0; 4];
        unless_closed(self.0.read_exact(&mut length))?;
        let length = i32::from_be_bytes(length);
        assert!(
            (0..1 << 28).contains(&length),
            "the server announced {length} bytes"
        );
        let mut frame = vec![0; length as usize];
        unless_closed(self.0.read_exact(&mut frame))?;
        Some(frame)
    }

    /// `None` if the server closes without an answer.
    #[track_caller]
    pub fn handshake(&mut self, handshake: &Handshake) -> Option<Session> {
        self.write(&handshake.encode());
        self.read_frame().map(|frame| Session::decode(&frame))
    }

    /// Waits for the server to close, with nothing sent first.
    #[track_caller]
    pub fn expect_closed(&mut self) {
        let count = unless_closed(self.0.read(&mut [0])).unwrap_or(0);
        assert_eq!(count, 0, "the server sent more, and should have closed");
    }

    /// Closes our half, and waits until the server has noticed and closed its own.
    #[track_caller]
    pub fn hang_up(&mut self) {
        unless_closed(self.0.get_ref().shutdown(Shutdown::Write));
        self.expect_closed();
    }
}

pub fn four_letter_word(address: SocketAddr, word: &str, patience: Duration) -> io::Result<String> {
    let mut connection = Connection::try_open(address)?;
    connection.0.get_ref().set_read_timeout(Some(patience))?;
    connection.0.get_mut().write_all(word.as_bytes())?;
    let mut answer = String::new();
    connection.0.read_to_string(&mut answer)?;
    Ok(answer)
}

#[track_caller]
fn unless_closed<T>(result: io::Result<T>) -> Option<T> {
    use ErrorKind::{
        BrokenPipe, ConnectionReset, NotConnected, TimedOut, UnexpectedEof, WouldBlock,
    };
    match result.map_err(|error| (error.kind(), error)) {
        Ok(value) => Some(value),
        Err((UnexpectedEof | ConnectionReset | BrokenPipe | NotConnected, _)) => None,
        Err((WouldBlock | TimedOut, _)) => panic!("the server did nothing for {PATIENCE:?}"),
        Err((_, error)) => panic!("socket error: {error}"),
    }
}
