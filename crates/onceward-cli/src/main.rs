//! The `onceward` command.

#[tokio::main]
async fn main() -> std::process::ExitCode {
    onceward_cli::run_file().await
}
