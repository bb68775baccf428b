//! The AdminServer and the metrics endpoint. They share one thread, off the request path, which
//! also prints the answers to four-letter words.

mod authorize;
pub mod client;
mod control;
mod routes;
mod runner;
mod transfer;

use std::cell::{Cell, OnceCell};
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, spawn_blocking, spawn_local};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

pub use self::routes::Site;
pub use self::runner::CommandRunner;
use crate::tls;

/// For each port. They come out of the descriptors that are kept back from clients.
const CONNECTIONS_MAX: usize = crate::limits::HTTP_CONNECTIONS_MAX;
/// A request's line and headers.
const HEAD_BYTES_MAX: usize = 16 << 10;
/// An authorised command, such as a snapshot or a restore.
const TRANSFER_TIME_MAX: Duration = Duration::from_secs(3600);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// How far a connection has come, which is also the order in which connections are given up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Closing,
    Silent,
    Asking,
    Transferring,
}

/// One connection, which carries one request.
struct Visit {
    peer: SocketAddr,
    stage: Cell<Stage>,
    /// That of the client's certificate.
    subject: OnceCell<String>,
}

pub struct Https {
    /// The one in force.
    context: Box<dyn Fn() -> Arc<tls::Context>>,
    takes_plain: bool,
    /// For a refusal after the handshake, whose reason the client is not told.
    warn: Box<dyn Fn(String)>,
    /// A check goes on after its client has hung up, so connections do not bound their threads.
    checks: Arc<Semaphore>,
}

impl Https {
    pub fn new(
        context: impl Fn() -> Arc<tls::Context> + 'static,
        takes_plain: bool,
        warn: impl Fn(String) + 'static,
    ) -> Https {
        Https {
            context: Box::new(context),
            takes_plain,
            warn: Box::new(warn),
            checks: Semaphore::new(CONNECTIONS_MAX).into(),
        }
    }

    /// Returns the subject of the client's certificate too, if it has shown one.
    async fn accept<'a>(
        &self,
        stream: &'a mut TcpStream,
        peer: SocketAddr,
    ) -> io::Result<(TlsStream<&'a mut TcpStream>, Option<String>)> {
        let context = (self.context)();
        let acceptor = TlsAcceptor::from(context.server_config()?);
        let stream = acceptor.accept(stream).await?;
        let Some(chain) = stream.get_ref().1.peer_certificates().map(<[_]>::to_vec) else {
            return Ok((stream, None));
        };
        let place = Arc::clone(&self.checks).acquire_owned().await;
        let subject = spawn_blocking(move || {
            let _place = place;
            context.verify_chain(&chain)?;
            io::Result::Ok(chain.first().and_then(|leaf| tls::subject_of(leaf)))
        });
        let warn = |why: &io::Error| (self.warn)(format!("refused {peer} on an HTTPS port: {why}"));
        Ok((stream, subject.await?.inspect_err(warn)?))
    }
}

/// Serves `site` from a task of its own.
pub fn listen(socket: std::net::TcpListener, site: Site) -> io::Result<()> {
    spawn_local(accept(TcpListener::from_std(socket)?, Rc::new(site)));
    Ok(())
}

async fn accept(listener: TcpListener, site: Rc<Site>) {
    let mut open: Vec<(Rc<Visit>, JoinHandle<_>)> = Vec::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        open.retain(|(_, task)| !task.is_finished());
        // A probe must get in however many others have connected and said nothing.
        if open.len() >= CONNECTIONS_MAX
            && let Some(at) = (0..open.len()).min_by_key(|&at| open[at].0.stage.get())
        {
            open.remove(at).1.abort();
        }
        let (stage, subject) = (Cell::new(Stage::Silent), OnceCell::new());
        let visit = Rc::new(Visit {
            peer,
            stage,
            subject,
        });
        let task = spawn_local(run_connection(stream, Rc::clone(&visit), Rc::clone(&site)));
        open.push((visit, task));
        tokio::task::yield_now().await;
    }
}

/// Errors are not logged, since the client sees them for itself.
async fn run_connection(mut stream: TcpStream, visit: Rc<Visit>, site: Rc<Site>) {
    _ = greet(&mut stream, &visit, &site).await;
    // A close with bytes unread is a reset, and a client that is still sending would report that
    // in place of the refusal that it was sent (RFC 9112, section 9.6).
    visit.stage.set(Stage::Closing);
    _ = stream.shutdown().await;
    _ = timeout(site.patience(), copy(&mut stream, &mut sink())).await;
}

async fn greet(stream: &mut TcpStream, visit: &Visit, site: &Site) -> io::Result<()> {
    let Some(https) = &site.https else {
        return serve(stream, visit, site).await;
    };
    let mut first = [0];
    timeout(site.patience(), stream.peek(&mut first)).await??;
    if https.takes_plain && first[0].is_ascii_alphabetic() {
        return serve(stream, visit, site).await;
    }
    let (stream, subject) = timeout(site.patience(), https.accept(stream, visit.peer)).await??;
    if let Some(subject) = subject {
        visit.subject.get_or_init(|| subject);
    }
    serve(stream, visit, site).await
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    visit: &Visit,
    site: &Site,
) -> io::Result<()> {
    let answer = |request| async {
        visit.stage.set(Stage::Asking);
        Ok::<_, Infallible>(site.answer(request, visit).await)
    };
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(site.patience())
        .max_buf_size(HEAD_BYTES_MAX)
        .keep_alive(false)
        .half_close(true)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(stream), service_fn(answer));
    let mut connection = pin!(connection);
    let is_late = timeout(2 * site.patience(), &mut connection).await.is_err();
    if is_late && visit.stage.get() == Stage::Transferring {
        _ = timeout(TRANSFER_TIME_MAX, connection).await?;
    }
    Ok(())
}
