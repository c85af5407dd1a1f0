//! Standard output, tables, colour and progress.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use console::{Alignment, Style, measure_text_width, pad_str, style};
use indicatif::ProgressBar;

use crate::{Error, stdout};

/// Why a command ends before its end.
pub(super) enum Stop {
    /// The reader has all that it wants, as `head` does. That is no failure.
    PipeClosed,
    Error(Error),
}

pub(super) type Flow<T = ()> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::BrokenPipe {
            Self::PipeClosed
        } else {
            Self::Error(error.into())
        }
    }
}

pub(super) fn print(text: impl Display) -> Flow {
    Ok(stdout::write(text)?)
}

pub(super) fn say(text: impl Display) -> Flow {
    print(format_args!("{text}\n"))
}

/// A hint for the person, on standard error, so that pipes carry only the data.
pub(super) fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", style(text).dim().for_stderr());
}

/// A spinner on standard error, if that is a terminal. Dropping it clears it.
pub(super) fn progress(message: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(message);
    spinner.enable_steady_tick(Duration::from_millis(120));
    spinner
}

pub(super) fn dim(text: impl Display) -> String {
    style(text).dim().to_string()
}

pub(super) fn bold(text: impl Display) -> String {
    style(text).bold().to_string()
}

/// A state, an outcome or a type of event, in its colour.
pub(super) fn state(name: &str) -> String {
    let colour = match name {
        "finished" | "done" | "already_done" | "approved" | "effect_result" => Style::new().green(),
        "waiting" | "open" | "pending" | "sleeping" | "request" | "approval" | "nearly_spent" => {
            Style::new().yellow()
        }
        "failed" | "failure" | "refused" | "rejected" | "conflict" | "spent" | "not_done" => {
            Style::new().red()
        }
        "On hold" | "in_doubt" | "in doubt" | "alarm" | "reconcile" | "left" => {
            Style::new().red().bold()
        }
        "running" | "sending" | "effect_intent" => Style::new().cyan(),
        _ => Style::new(),
    };
    colour.apply_to(name).to_string()
}

pub(super) fn pad(text: &str, width: usize) -> String {
    pad_str(text, width, Alignment::Left, None).into_owned()
}

/// Columns are never cut or wrapped, so that an id can be copied and a line can be searched.
pub(super) fn table(header: &[&str], rows: Vec<Vec<String>>) -> Flow {
    let rows: Vec<_> = std::iter::once(header.iter().map(dim).collect())
        .chain(rows)
        .collect();
    // One very long cell must not push every other row off the screen.
    let width = |column: usize| {
        rows.iter()
            .map(|row| measure_text_width(&row[column]).min(48))
            .max()
    };
    let widths: Vec<_> = (0..header.len()).filter_map(width).collect();
    rows.iter().try_for_each(|row| {
        let cells: Vec<_> = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| pad(cell, *width))
            .collect();
        say(cells.join("  ").trim_end())
    })
}

/// Labelled values, one under the other. Empty ones are left out.
pub(super) fn fields(mut fields: Vec<(String, String)>) -> Flow {
    fields.retain(|(_, value)| !value.is_empty());
    let width = fields
        .iter()
        .map(|(label, _)| measure_text_width(label).min(32))
        .max()
        .unwrap_or(0);
    fields
        .iter()
        .try_for_each(|(label, value)| say(format_args!("  {}  {value}", pad(&dim(label), width))))
}
