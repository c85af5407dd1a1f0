//! Onceward's benchmarks. Each command prints one JSON line. docs/performance.md has the results.

mod load;
mod measure;
mod refund;

use std::process::ExitCode;

use clap::Parser;

type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

/// Measures Onceward through its public API, with default settings. Use a store that you can throw away.
#[derive(Parser)]
enum Command {
    /// Refund threads a second: open, model, tool, pause, approve, pay, confirm.
    Refund(refund::Options),
}

#[tokio::main]
async fn main() -> ExitCode {
    let figures = match Command::parse() {
        Command::Refund(options) => refund::run(options).await,
    };
    match figures {
        Ok(figures) => {
            println!("{figures}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("onceward-bench: {error}");
            ExitCode::FAILURE
        }
    }
}
