//! Markers for the sources that tools return.
//!
//! `[S12.2]` is the second source of the tool output at `seq` 12, so it never changes its meaning.

use std::fmt::Write;
use std::ops::Range;

use crate::trace::{ModelOutput, Source, ToolOutput, Trace};

/// Event 0 is never a tool output, so a model that copies the example cites nothing.
pub(super) const INSTRUCTION: &str = "Sources in tool results have markers of the form [S0.1]. \
    After a statement that rests on a source, write that source's marker. Use no other markers.";

/// The longest group of markers in one pair of brackets.
const MAX_GROUP_BYTES: usize = 200;

/// A marker in an answer, and the source that it stands for.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Citation {
    /// The marker, such as `[S12.2]`.
    pub marker: String,
    /// The bytes of the answer that hold it, brackets included. The markers of `[S3.1, S3.2]` share one range.
    pub range: Range<usize>,
    /// The source.
    pub source: Source,
}

/// The markers in `answer` that stand for a source in this trace, in order. An invented marker gives nothing.
pub fn citations(answer: &str, trace: &Trace) -> Vec<Citation> {
    let mut found = Vec::new();
    for (start, _) in answer.match_indices("[S") {
        let Some(length) = answer[start..]
            .bytes()
            .take(MAX_GROUP_BYTES)
            .position(|byte| byte == b']')
        else {
            continue;
        };
        let group = &answer[start + 1..start + length];
        if group.contains('[') {
            continue;
        }
        for name in group.split([',', ';']).map(str::trim) {
            if let Some(source) = resolve(name, trace) {
                let range = start..start + length + 1;
                found.push(Citation {
                    marker: format!("[{name}]"),
                    range,
                    source: source.clone(),
                });
            }
        }
    }
    found
}

fn resolve<'a>(name: &str, trace: &'a Trace) -> Option<&'a Source> {
    let (seq, number) = name.strip_prefix('S')?.split_once('.')?;
    let event = trace.get(seq.parse().ok()?)?;
    let output = event.get::<ToolOutput>()?;
    let shown =
        output.error.is_none() && !trace.get(event.call?.seq())?.get::<ModelOutput>()?.hidden;
    output
        .sources
        .get(number.parse::<usize>().ok()?.checked_sub(1)?)
        .filter(|_| shown)
}

pub(super) fn append_sources(text: &mut String, seq: u64, sources: &[Source]) {
    for (number, source) in (1..).zip(sources) {
        let _ = write!(text, "\n\n[S{seq}.{number}] {}", source.title);
        if let Some(url) = &source.url {
            let _ = write!(text, " ({url})");
        }
        let _ = write!(text, "\n{}", source.text);
    }
}
