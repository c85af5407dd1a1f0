//! The operator's commands.

use crate::{Result, Setup};

#[derive(clap::Subcommand)]
pub(crate) enum Command {}

pub(crate) async fn run(command: Command, setup: Setup) -> Result {
    let _catalog = setup.catalog().await?;
    match command {}
}
