//! `copy`.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use onceward::store::{self, CopyProgress, CopyStage, StoreError};

use super::logs::{self, Format};
use crate::stdout::announce;
use crate::{Error, Result};

/// How often a log gets a line of progress. A terminal gets a bar.
const LINE_EVERY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(super) struct Args {
    /// The store to move. Stop every process that uses it first
    #[arg(long, value_name = "URL")]
    from: String,
    /// Where it goes: a new or empty store
    #[arg(long, value_name = "URL")]
    to: String,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

pub(super) async fn run(Args { from, to, yes }: Args) -> Result {
    if !yes {
        confirm(&from).await?;
    }
    let _logs = logs::start(Format::Text)?;
    let mut meter = Meter::new();
    let ended = tokio::select! {
        copied = store::copy(&from, &to, |progress| meter.show(progress)) => Some(copied),
        Ok(()) = tokio::signal::ctrl_c() => None,
    };
    meter.bar.finish_and_clear();
    match ended {
        Some(Ok(())) => {}
        Some(Err(error)) => return Err(failure(&error, meter.stage)),
        None => {
            let standing = standing(meter.stage);
            return Err(Error::failed(format!(
                "the copy was interrupted. {standing}. To finish, run the same command again"
            )));
        }
    }
    match meter.verified_rows {
        Some(rows) => announce(format!("Copied and verified {rows} rows.")),
        None => announce("Finished the copy that was interrupted."),
    }
    announce(format!(
        "The source is closed for good. Set `store` to {}, and start your processes.",
        setting_for(&to)?
    ));
    Ok(())
}

/// A config file reads a relative path from its own folder, where it would make a new store with no keys.
/// PostgreSQL's URL is not repeated, since it may have a password.
fn setting_for(target: &str) -> io::Result<String> {
    Ok(match target.strip_prefix("sqlite://") {
        Some(path) => format!("sqlite://{}", std::path::absolute(path)?.display()),
        None => "the target".to_owned(),
    })
}

/// Whether the source is closed, after a copy that stopped at this stage.
fn standing(stage: Option<CopyStage>) -> &'static str {
    match stage {
        None => "This run has not closed the source",
        Some(CopyStage::ClaimingTarget | CopyStage::Copying | CopyStage::Verifying) => {
            "The source is not closed, so you can still use it"
        }
        Some(CopyStage::OpeningTarget) => "The source is closed, so do not delete the target",
        Some(_) => "The source may be closed, so do not delete the target",
    }
}

fn failure(error: &StoreError, stage: Option<CopyStage>) -> Error {
    let mut message = error.to_string();
    if stage.is_some() {
        message = format!("{message}. {}", standing(stage));
        if error.is_transient() {
            message += ". To finish, run the same command again";
        }
    }
    if error.is_transient() {
        Error::unreachable(message)
    } else {
        Error::failed(message)
    }
}

async fn confirm(from: &str) -> Result {
    let mut warning = "this closes the source for good".to_owned();
    let is_older = store::is_migration_due(from).await;
    if is_older.map_err(|error| failure(&error, None))? {
        warning += ". First it migrates the source, which the older release then cannot use, even if \
                    the copy fails";
    }
    if !io::stdin().is_terminal() {
        return Err(Error::usage(format!("{warning}: add --yes")));
    }
    let _ = write!(io::stderr(), "Warning: {warning}.\nMove the store? [y/N] ");
    let mut reply = String::new();
    io::stdin().read_line(&mut reply)?;
    match reply.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::failed("nothing was copied")),
    }
}

/// Shows progress on standard error.
struct Meter {
    bar: ProgressBar,
    stage: Option<CopyStage>,
    last_line: Instant,
    verified_rows: Option<u64>,
}

impl Meter {
    fn new() -> Self {
        let style =
            ProgressStyle::with_template("{msg} {wide_bar} {human_pos} of {human_len} rows");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        Self {
            bar: ProgressBar::no_length().with_style(style),
            stage: None,
            last_line: Instant::now(),
            verified_rows: None,
        }
    }

    fn show(&mut self, progress: CopyProgress) {
        let CopyProgress {
            stage,
            rows,
            total_rows,
            ..
        } = progress;
        let is_new_stage = self.stage.replace(stage) != Some(stage);
        let doing = match stage {
            CopyStage::Copying => "Copying",
            CopyStage::Verifying => {
                self.verified_rows = Some(rows);
                "Verifying"
            }
            _ => return,
        };
        if !self.bar.is_hidden() {
            self.bar.set_message(doing);
            self.bar.set_length(total_rows);
            self.bar.set_position(rows);
        } else if is_new_stage || self.last_line.elapsed() >= LINE_EVERY {
            self.last_line = Instant::now();
            let _ = writeln!(io::stderr(), "{doing}: {rows} of {total_rows} rows");
        }
    }
}
