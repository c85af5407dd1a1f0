//! Standard output. `println!` would panic on a closed pipe.

use std::fmt::Display;
use std::io::{self, Write};

pub(crate) fn write(text: impl Display) -> io::Result<()> {
    let mut out = io::stdout().lock();
    write!(out, "{text}")?;
    out.flush()
}

/// A line from a command that must run to its end whether or not anyone reads it.
pub(crate) fn announce(line: impl Display) {
    let _ = write(format_args!("{line}\n"));
}
