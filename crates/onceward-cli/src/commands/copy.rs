//! `copy`.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use onceward::store::{self, CopyProgress, CopyStage};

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
        confirm()?;
    }
    let _logs = logs::start(Format::Text)?;
    let mut meter = Meter::new();
    let copied = store::copy(&from, &to, |progress| meter.show(progress)).await;
    meter.bar.finish_and_clear();
    if let Err(error) = copied {
        let mut message = error.to_string();
        if meter.stage.is_some() {
            message += ". The copy is unfinished: run the same command again";
        }
        return Err(if error.is_transient() {
            Error::unreachable(message)
        } else {
            Error::failed(message)
        });
    }
    match meter.verified_rows {
        Some(rows) => announce(format!("Copied and verified {rows} rows.")),
        None => announce("Finished the copy that was interrupted."),
    }
    announce("The source is closed for good. Set `store` to the target, and start your processes.");
    Ok(())
}

fn confirm() -> Result {
    if !io::stdin().is_terminal() {
        return Err(Error::usage("this closes the source for good: add --yes"));
    }
    let _ = write!(
        io::stderr(),
        "Move the store, and close the source for good? [y/N] "
    );
    let mut reply = String::new();
    io::stdin().read_line(&mut reply)?;
    match reply.trim() {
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
