//! Gives etcd the flat workloads of `ringkeeper bench`, for `perf/compare`. It takes the same flags,
//! and prints the part of the same JSON that applies.
//!
//! Its reads are serializable ones, which like ZooKeeper's ask no other member.

use std::cell::RefCell;
use std::error::Error;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use clap::{Parser, ValueEnum};
use h2::client::SendRequest;
use hdrhistogram::Histogram;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::net::TcpStream;
use tokio::task::{JoinSet, LocalSet, spawn_local};

type Outcome<T> = Result<T, Box<dyn Error>>;

const KEYS: u32 = 1000;
const VALUE: [u8; 100] = [b'x'; 100];

#[derive(Clone, Parser)]
struct Args {
    #[arg(long, required = true, value_delimiter = ',')]
    server: Vec<String>,
    #[arg(long)]
    workload: Workload,
    #[arg(long, default_value_t = 16)]
    connections: usize,
    #[arg(long, default_value_t = 32)]
    depth: usize,
    /// In seconds
    #[arg(long)]
    duration: f64,
    /// Only write each key once
    #[arg(long)]
    fill: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    Set,
    Get,
    Mix,
}

#[derive(Clone)]
struct Connection {
    sender: SendRequest<Bytes>,
    /// For a put, and for a range.
    routes: [hyper::Uri; 2],
}

fn main() -> Outcome<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    LocalSet::new().block_on(&runtime, run(Args::parse()))
}

async fn run(args: Args) -> Outcome<()> {
    let mut connections = Vec::new();
    for server in args.server.iter().cycle().take(args.connections) {
        connections.push(Connection::open(server).await?);
    }
    let latencies = Rc::new(RefCell::new(Histogram::<u64>::new(3)?));
    let end = Instant::now() + Duration::from_secs_f64(args.duration);
    let slots = connections
        .iter()
        .cycle()
        .take(args.connections * args.depth);
    let (count, mut tasks) = (slots.clone().count(), JoinSet::new());
    for (slot, connection) in slots.cloned().enumerate() {
        let latencies = Rc::clone(&latencies);
        tasks.spawn_local(async move {
            for key in (slot as u32..KEYS).step_by(count).filter(|_| args.fill) {
                connection.call(key, true).await?;
            }
            let mut random = SmallRng::seed_from_u64(slot as u64);
            while let since = Instant::now()
                && since < end
            {
                let writes = match args.workload {
                    Workload::Set => true,
                    Workload::Get => false,
                    Workload::Mix => random.random_ratio(1, 10),
                };
                connection
                    .call(random.random_range(0..KEYS), writes)
                    .await?;
                if Instant::now() < end {
                    latencies
                        .borrow_mut()
                        .record(since.elapsed().as_nanos() as u64)?;
                }
            }
            Outcome::Ok(())
        });
    }
    tasks
        .join_all()
        .await
        .into_iter()
        .collect::<Outcome<()>>()?;

    let latencies = latencies.borrow();
    let micros = |quantile| latencies.value_at_quantile(quantile) as f64 / 1e3;
    let report = serde_json::json!({
        "requests": latencies.len(),
        "per_second": latencies.len() as f64 / args.duration,
        "latency_us": {"p50": micros(0.5), "p99": micros(0.99)},
    });
    println!("{report}");
    Ok(())
}

impl Connection {
    async fn open(server: &str) -> Outcome<Connection> {
        let socket = TcpStream::connect(server).await?;
        socket.set_nodelay(true)?;
        let (sender, driver) = h2::client::handshake(socket).await?;
        spawn_local(driver);
        let route = |method| format!("http://{server}/etcdserverpb.KV/{method}").parse();
        let routes = [route("Put")?, route("Range")?];
        Ok(Connection { sender, routes })
    }

    /// One call of gRPC. A read must find its key.
    async fn call(&self, key: u32, writes: bool) -> Outcome<()> {
        // In protobuf: the key is field 1 of both requests. A put's value is 2, and `serializable` is 7.
        let key = format!("/ringkeeper-bench-00000000/{key:010x}");
        let mut message = [&[0x0a, key.len() as u8], key.as_bytes()].concat();
        match writes {
            true => message.extend([0x12, VALUE.len() as u8].iter().chain(&VALUE)),
            false => message.extend([0x38, 1]),
        }
        let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
        let request = hyper::Request::post(&self.routes[usize::from(!writes)])
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(())?;
        let (response, mut body) = self
            .sender
            .clone()
            .ready()
            .await?
            .send_request(request, false)?;
        body.send_data(frame.into(), true)?;

        let (mut reply, mut len) = (response.await?.into_body(), 0);
        while let Some(bytes) = reply.data().await.transpose()? {
            len += bytes.len();
            reply.flow_control().release_capacity(bytes.len())?;
        }
        let trailers = reply.trailers().await?.unwrap_or_default();
        match trailers.get("grpc-status").is_some_and(|it| it == "0")
            && (writes || len > VALUE.len())
        {
            true => Ok(()),
            false => Err(format!("etcd answered with {len} bytes, and {trailers:?}").into()),
        }
    }
}
