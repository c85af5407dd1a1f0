//! Onceward's benchmarks. Each command prints one JSON line. docs/reference/performance.md has the results.

mod children;
mod database;
mod fill;
#[cfg(feature = "http")]
mod http;
mod idle;
mod load;
mod long;
mod measure;
mod process;
mod refund;
mod serve;
mod slow;

use std::process::ExitCode;

use clap::Parser;

/// As in the `onceward` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

/// Random letters and digits, which a store cannot compress away.
fn random_text<const BYTES: usize>() -> String {
    const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
        .iter()
        .map(|byte| char::from(ALPHABET[usize::from(byte % 64)]))
        .collect()
}

/// Measures Onceward through its public API, with default settings. Use a store that you can throw away.
#[derive(Parser)]
enum Command {
    /// Refund threads a second: open, model, tool, pause, approve, pay, confirm.
    Refund(refund::Options),
    /// The time and the stored bytes of one thread of many model and tool rounds.
    Long(long::Options),
    /// The time and the CPU of one parent with many parallel children.
    Children(children::Options),
    /// Fills an empty store with copies of one real refund thread, for `refund` or `idle` to run on.
    Fill(fill::Options),
    /// An idle worker's CPU and memory, and the time of the first page of open requests.
    Idle(idle::Options),
    /// Memory with many threads inside model calls at once.
    Slow(slow::Options),
    /// The time until `onceward serve` is ready, and its idle memory.
    Serve(serve::Options),
    #[cfg(feature = "http")]
    #[command(flatten)]
    Http(http::Command),
}

#[tokio::main]
async fn main() -> ExitCode {
    let figures = match Command::parse() {
        Command::Refund(options) => refund::run(options).await,
        Command::Long(options) => long::run(options).await,
        Command::Children(options) => children::run(options).await,
        Command::Fill(options) => fill::run(options).await,
        Command::Idle(options) => idle::run(options).await,
        Command::Slow(options) => slow::run(options).await,
        Command::Serve(options) => serve::run(&options),
        #[cfg(feature = "http")]
        Command::Http(command) => command.run().await,
    };
    match figures {
        Ok(figures) => {
            println!("{figures}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            let causes = std::iter::successors(error.source(), |cause| cause.source());
            eprintln!(
                "onceward-bench: {error}{}",
                causes.map(|cause| format!(": {cause}")).collect::<String>()
            );
            ExitCode::FAILURE
        }
    }
}
