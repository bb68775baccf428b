//! `snapshot` and `restore`: the whole data set, out and in.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::channel::{Channel, Sender};
use hyper::body::Incoming;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use hyper::{Request, StatusCode};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::timeout;

use super::Visit;
use super::authorize::{Refusal, authorize};
use super::routes::{Response, failure, parameter, success};
use super::runner::CommandRunner;
use crate::commands::{Facts, Need, Query};
use crate::config::{Admin, Config};
use crate::id::Epoch;
use crate::interop::{Download, Upload};
use crate::state::State;

pub const NAMES: [&str; 2] = ["snapshot", "restore"];

/// When each was last allowed.
#[derive(Default)]
pub struct Transfers {
    snapshot_at: Cell<Option<Instant>>,
    restore_at: Cell<Option<Instant>>,
    /// Held while a snapshot is sized, which goes on even if its client has gone.
    sizing: Arc<Mutex<()>>,
}

impl Transfers {
    pub async fn snapshot(
        &self,
        runner: &Rc<CommandRunner>,
        settings: &Admin,
        request: &Request<Incoming>,
        visit: &Visit,
    ) -> Response {
        let work = async {
            authorize(runner, settings, request, visit).await?;
            // ZooKeeper 3.9.5 reads the interval as microseconds here, and schedules rely on that.
            admit(
                settings.snapshots,
                &self.snapshot_at,
                settings.rate_interval / 1000,
            )?;
            let turn = Arc::clone(&self.sizing).lock_owned().await;
            let Facts {
                frozen, refusal, ..
            } = *runner.ask(Query::Look(Need::Snapshot)).await;
            let state = frozen.ok_or_else(|| broken(refusal.unwrap_or_default()))?;
            let download = || Download::new(state.clone(), runner.config.txn_digests);
            let measured = download();
            let size = blocking(move || {
                let _turn = turn;
                measured.map(|piece| piece.len()).sum::<usize>()
            })
            .await;
            let is_streaming =
                parameter(request, "streaming").is_none_or(|it| it.eq_ignore_ascii_case("true"));
            let mut response = success("snapshot", json!({}));
            if is_streaming {
                let (sender, body) = Channel::new(1);
                spawn_local(send(download(), sender, settings.idle_timeout));
                response = Response::new(body.boxed());
                let headers = response.headers_mut();
                headers.insert(
                    CONTENT_TYPE,
                    HeaderValue::from_static("application/octet-stream"),
                );
                headers.insert(CONTENT_LENGTH, size.into());
            }
            let zxid = state.zxid.to_string().try_into().expect("hex digits");
            response.headers_mut().insert("last_zxid", zxid);
            response.headers_mut().insert("snapshot_size", size.into());
            Ok(response)
        };
        work.await
            .unwrap_or_else(|(status, why): Refusal| failure(status, "snapshot", &why))
    }

    pub async fn restore(
        &self,
        runner: &Rc<CommandRunner>,
        settings: &Admin,
        request: Request<Incoming>,
        visit: &Visit,
    ) -> Response {
        let work = async {
            authorize(runner, settings, &request, visit).await?;
            admit(settings.restores, &self.restore_at, settings.rate_interval)?;
            let (state, epoch) =
                receive(request.into_body(), settings.idle_timeout, &runner.config).await?;
            let facts = runner.ask(Query::Restore(Box::new(state), epoch)).await;
            match facts.refusal {
                Some(why) => {
                    self.restore_at.set(None);
                    Err((StatusCode::CONFLICT, why))
                }
                None => Ok(success(
                    "restore",
                    json!({ "last_zxid": facts.status.zxid.0 }),
                )),
            }
        };
        work.await
            .unwrap_or_else(|(status, why): Refusal| failure(status, "restore", &why))
    }
}

fn admit(
    is_enabled: bool,
    last: &Cell<Option<Instant>>,
    interval: Duration,
) -> Result<(), Refusal> {
    if !is_enabled {
        let why = "admin.snapshot.enabled or admin.restore.enabled turns this command off";
        return Err((StatusCode::SERVICE_UNAVAILABLE, why.into()));
    }
    if last.get().is_some_and(|at| at.elapsed() < interval) {
        let why = "it is too soon after the last; see admin.rateLimiterIntervalInMS";
        return Err((StatusCode::TOO_MANY_REQUESTS, why.into()));
    }
    last.set(Some(Instant::now()));
    Ok(())
}

/// A client that stops reading gets fewer bytes than it was told of.
async fn send(mut download: Download, mut sender: Sender<Bytes>, patience: Duration) -> Option<()> {
    loop {
        let piece;
        (piece, download) = blocking(move || (download.next(), download)).await;
        timeout(patience, sender.send_data(piece?.into()))
            .await
            .ok()?
            .ok()?;
    }
}

async fn receive(
    mut body: Incoming,
    patience: Duration,
    config: &Config,
) -> Result<(State, Epoch), Refusal> {
    let damaged = |cause| {
        broken(format!(
            "the body is not a whole, uncompressed and usable snapshot: {cause}"
        ))
    };
    let mut upload = Upload::new(config.txn_bytes_max());
    loop {
        let Ok(frame) = timeout(patience, body.frame()).await else {
            return Err(broken(
                "the body stopped for longer than admin.idleTimeout".into(),
            ));
        };
        let Some(frame) = frame else {
            return blocking(move || upload.finish()).await.map_err(damaged);
        };
        let bytes = frame
            .map_err(|error| broken(error.to_string()))?
            .into_data()
            .unwrap_or_default();
        let pushed = blocking(move || upload.push(&bytes).map(|()| upload));
        upload = pushed.await.map_err(damaged)?;
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    spawn_blocking(work).await.expect("a panic aborts")
}

fn broken(why: String) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, why)
}
