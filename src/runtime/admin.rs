//! The thread that serves operators, and its line to the processor.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::mpsc;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::error::{Context, ServeError};
use super::files::token::Token;
use super::host::ThisHost;
use super::host::clock::{Clock, retry_while};
use super::host::placement::Placement;
use super::mailbox::Mailbox;
use super::net::listener;
use super::net::security::Certificates;
use crate::config::{ClientAddress, Config};
use crate::http::{self, CommandRunner, Https, Site};
use crate::processor::{Input, Outgoing};
use crate::store::Layout;
use crate::time::{Throttle, warn_throttled};

pub struct Ports {
    admin: Option<TcpListener>,
    metrics: Option<TcpListener>,
    secure_metrics: Option<TcpListener>,
}

impl Ports {
    pub fn bind(config: &Config) -> Result<Ports, ServeError> {
        let bind = |address: &ClientAddress, keys| {
            retry_while(ErrorKind::AddrInUse, || {
                listener::bind(address, listener::Options::for_http(config))
            })
            .map_err(|source| {
                let address = address.to_string();
                ServeError::Listen {
                    address,
                    source,
                    keys,
                }
            })
        };
        let monitoring = &config.monitoring;
        let admin = monitoring.admin.as_ref().map(|admin| {
            match bind(&admin.address, "admin.serverPort and admin.serverAddress") {
                Err(error) if admin.is_port_default && is_taken(&error) => {
                    tracing::warn!("going on without the AdminServer: {error}");
                    Ok(None)
                }
                socket => socket.map(Some),
            }
        });
        let keys = "metricsProvider.httpPort and metricsProvider.httpHost";
        Ok(Ports {
            admin: admin.transpose()?.flatten(),
            metrics: (monitoring.metrics.as_ref())
                .filter(|_| monitoring.metrics != monitoring.secure_metrics)
                .map(|at| bind(at, keys))
                .transpose()?,
            secure_metrics: (monitoring.secure_metrics.as_ref())
                .map(|at| bind(at, "metricsProvider.httpsPort and metricsProvider.httpHost"))
                .transpose()?,
        })
    }
}

fn is_taken(error: &ServeError) -> bool {
    matches!(error, ServeError::Listen { source, .. } if source.kind() == ErrorKind::AddrInUse)
}

/// The processor's end. Each query and word is answered once, and both are bounded where they start.
pub struct Line {
    outgoing: UnboundedSender<Outgoing>,
    inputs: Mailbox<Input>,
}

impl Line {
    /// Where to send what the processor has for operators, and where their inputs arrive.
    pub fn split(self) -> (UnboundedSender<Outgoing>, Mailbox<Input>) {
        (self.outgoing, self.inputs)
    }
}

/// Starts the thread, on the background role's CPU.
pub fn spawn(
    config: &Config,
    ports: Ports,
    [for_admin, for_metrics]: [Option<Certificates>; 2],
    host: ThisHost,
    placement: Placement,
) -> Result<Line, ServeError> {
    let (outgoing, from_processor) = unbounded_channel();
    let inputs = Mailbox::new().context("make an eventfd")?;
    let to_processor = inputs.sender();
    let (line, tell_processor) = (Line { outgoing, inputs }, move |it| to_processor.send(it));
    for (socket, what) in [
        (&ports.admin, "the AdminServer"),
        (&ports.metrics, "/metrics"),
        (&ports.secure_metrics, "/metrics over TLS"),
    ] {
        if let Some(socket) = socket {
            tracing::info!(
                "serving {what} on {}",
                socket.local_addr().context("name a port")?
            );
        }
    }
    let token = config.token.clone().expect("a server has one").0;
    // A full disk must not keep a server from starting.
    let token_file = publish_token(config, &ports, &token).inspect_err(|error| {
        tracing::warn!("cannot write admin.token under dataDir: {error}; `ringkeeper admin` and `undo` will not work until a start that can");
    });
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.thread_keep_alive(Duration::from_secs(u32::MAX.into()));
    let runtime = builder.enable_all().thread_name("admin").build();
    let (runtime, config) = (runtime.context("start the admin thread")?, config.clone());
    let (report, started) = mpsc::channel();
    let serve = async move |config: Config| {
        let _locked = token_file;
        let settings = config.monitoring.admin.clone();
        let https = |certificates: Certificates, takes_plain| {
            let (throttle, clock) = (RefCell::new(Throttle::default()), Clock::start());
            let warn = move |line| warn_throttled!(throttle.borrow_mut(), clock.now(), "{line}");
            Https::new(move || certificates.current(), takes_plain, warn)
        };
        let is_one_port = config.monitoring.metrics == config.monitoring.secure_metrics;
        let for_metrics = for_metrics.map(|it| https(it, is_one_port));
        let https = for_admin.map(|it| https(it, config.security.admin_unification));
        let runner = CommandRunner::new(config, token, host, tell_processor);
        let admin = ports
            .admin
            .zip(settings.map(|settings| Site::admin(&runner, settings, https)));
        let metrics = ports
            .metrics
            .map(|socket| (socket, Site::metrics(&runner, None)));
        let secure = ports.secure_metrics.zip(for_metrics);
        let secure = secure.map(|(socket, https)| (socket, Site::metrics(&runner, Some(https))));
        let mut sites = admin.into_iter().chain(metrics).chain(secure);
        _ = report.send(sites.try_for_each(|(socket, site)| http::listen(socket, site)));
        runner.run(from_processor).await;
        // Tasks that are dropped would take their askers' senders with them.
        std::future::pending().await
    };
    let body = move || {
        placement.pin(placement.background);
        // tokio panics if it has no thread in its pool and cannot start one, so one is there for good.
        runtime.spawn_blocking(|| ());
        tokio::task::LocalSet::new().block_on::<_>(&runtime, serve(config))
    };
    let thread = std::thread::Builder::new().name("admin".into());
    let _: std::thread::JoinHandle<()> = thread.spawn(body).context("start the admin thread")?;
    started
        .recv()
        .expect("a panic aborts")
        .context("listen for HTTP")?;
    Ok(line)
}

fn publish_token(config: &Config, ports: &Ports, token: &str) -> io::Result<File> {
    let token = Token {
        authorization: format!("token {token}"),
        url: url_of(config, ports)?.unwrap_or_default(),
    };
    let layout = Layout::new(&config.data_dir, &config.data_log_dir);
    token.publish(&Token::path(&layout))
}

fn url_of(config: &Config, ports: &Ports) -> io::Result<Option<String>> {
    let (Some(socket), Some(admin)) = (&ports.admin, &config.monitoring.admin) else {
        return Ok(None);
    };
    let (mut address, security) = (socket.local_addr()?, &config.security);
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let scheme = match security.admin_tls.is_some() && !security.admin_unification {
        true => "https",
        false => "http",
    };
    Ok(Some(format!("{scheme}://{address}{}", admin.command_url)))
}
