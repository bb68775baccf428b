//! One request to an AdminServer, for the commands that run beside a server.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Read, Write};

use bytes::Bytes;
use futures_lite::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::client::conn::http1;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Method, Request, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::TRANSFER_TIME_MAX;
use crate::tls;

const PIECE_BYTES: usize = 1 << 20;

pub type CallError = Box<dyn Error>;

pub struct Call {
    pub method: Method,
    /// Its host is an IP address.
    pub url: Uri,
    pub authorization: String,
    pub body: Box<dyn Read + Send>,
    pub tls: Option<tls::Context>,
}

impl Call {
    /// Returns the answer, unless that is a file, which goes to `download`.
    pub fn send(mut self, download: &mut dyn Write) -> Result<Option<Vec<u8>>, CallError> {
        let exchange = async {
            let address = self.url.authority().ok_or("the URL has no address")?;
            let socket = TcpStream::connect(address.as_str()).await?;
            let Some(tls) = self.tls.take() else {
                return self.exchange(socket, download).await;
            };
            let name = socket.peer_addr()?.ip().into();
            let stream = TlsConnector::from(tls.client_config()).connect(name, socket);
            self.exchange(stream.await?, download).await
        };
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build()?;
        runtime.block_on(async { timeout(TRANSFER_TIME_MAX, exchange).await })?
    }

    async fn exchange(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        download: &mut dyn Write,
    ) -> Result<Option<Vec<u8>>, CallError> {
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request = Request::builder()
            .method(self.method)
            .uri(self.url.path_and_query().map_or("/", |it| it.as_str()))
            .header(HOST, self.url.authority().map_or("", |it| it.as_str()))
            .header(AUTHORIZATION, self.authorization)
            .body(StreamBody::new(stream::iter(pieces(self.body))))?;
        let (head, mut body) = sender.send_request(request).await?.into_parts();
        let kind = head.headers.get(CONTENT_TYPE);
        if kind.is_none_or(|kind| kind != "application/octet-stream") {
            return Ok(Some(body.collect().await?.to_bytes().into()));
        }
        while let Some(frame) = body.frame().await {
            download.write_all(&frame?.into_data().unwrap_or_default())?;
        }
        download.flush()?;
        Ok(None)
    }
}

fn pieces(body: impl Read) -> impl Iterator<Item = io::Result<Frame<Bytes>>> {
    let mut body = BufReader::with_capacity(PIECE_BYTES, body);
    let mut next = move || {
        let piece = Bytes::copy_from_slice(body.fill_buf()?);
        body.consume(piece.len());
        Ok((!piece.is_empty()).then(|| Frame::data(piece)))
    };
    std::iter::from_fn(move || next().transpose())
}
