//! The `onceward` program as a server that nobody calls.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::measure::{ms, percentile};
use crate::process::{Owned, rss_mb};
use crate::{Result, random_text};

const CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/serve.toml");
const RESTARTS: usize = 5;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// `sqlite:///ABSOLUTE_PATH` or `postgres://…`.
    #[arg(long)]
    store: String,
    /// The `onceward` program.
    #[arg(long, default_value = "target/release/onceward")]
    program: PathBuf,
}

pub(crate) fn run(options: &Options) -> Result<Value> {
    let (first_start, _) = start(options)?;
    let (mut restarts, mut most_mb) = (Vec::new(), 0.0_f64);
    for _ in 0..RESTARTS {
        let (time, server) = start(options)?;
        sleep(Duration::from_secs(1));
        restarts.push(time);
        most_mb = most_mb.max(rss_mb(server.0.id())?);
    }
    Ok(
        json!({"first_start_ms": ms(first_start), "ready_ms": ms(percentile(&mut restarts, 50)), "rss_mb": most_mb}),
    )
}

/// The time from spawning the server to its first 200 on `/ready`.
fn start(options: &Options) -> Result<(Duration, Owned)> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut command = Command::new(&options.program);
    command
        .args(["serve", "--config", CONFIG])
        .env("BENCH_STORE", &options.store)
        .env("BENCH_ADDRESS", address.to_string())
        .env("BENCH_TOKEN", random_text::<32>())
        .stdout(Stdio::null());
    let start = Instant::now();
    let spawned = command
        .spawn()
        .map_err(|error| format!("{}: {error}", options.program.display()))?;
    let mut server = Owned(spawned);
    while !is_ready(address).unwrap_or(false) {
        if server.0.try_wait()?.is_some() || start.elapsed() > PATIENCE {
            return Err("the server did not get ready".into());
        }
        sleep(Duration::from_micros(500));
    }
    Ok((start.elapsed(), server))
}

fn is_ready(address: SocketAddr) -> io::Result<bool> {
    let (mut stream, mut reply) = (TcpStream::connect(address)?, String::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(
        format!("GET /ready HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").as_bytes(),
    )?;
    stream.read_to_string(&mut reply)?;
    Ok(reply.starts_with("HTTP/1.1 200"))
}
