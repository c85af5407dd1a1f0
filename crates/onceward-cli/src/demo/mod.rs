//! `onceward demo`.

use crate::{Error, Result};

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) async fn run(_: Args) -> Result {
    Err(Error::failed("this build has no demo"))
}
