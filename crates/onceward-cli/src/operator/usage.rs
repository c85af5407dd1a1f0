//! `export --threads`: each thread with its tokens and its cost.

use std::io::{BufWriter, Write};

use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::args::{Export, Format};
use super::screen::Flow;
use super::session::Session;
use super::text;

const FIELDS: [&str; 6] = ["id", "created_at", "updated_at", "agent", "owner", "state"];
const TOKENS: [&str; 4] = [
    "input_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "output_tokens",
];

/// It gives the number of threads.
pub(super) async fn write(
    session: &Session,
    args: &Export,
    out: impl Write,
    spinner: &ProgressBar,
) -> Flow<u64> {
    let mut out = BufWriter::new(out);
    if matches!(args.format, Format::Csv) {
        let names = [&FIELDS[..], &TOKENS, &["cost"]].concat();
        write!(out, "{}", row(names.into_iter().map(Value::from)))?;
    }
    let [since, until] = [args.since, args.until].map(|time| time.map(|time| time.to_string()));
    // A parent's usage has its children's, so they would count twice.
    let filters = [
        ("top_level", Some("true")),
        ("since", since.as_deref()),
        ("until", until.as_deref()),
    ];
    let mut pages = session.client.pages("/threads", &filters);
    let mut count = 0;
    while let Some(page) = pages.next().await? {
        for thread in &page {
            write!(out, "{}", record(thread, args.format))?;
            count += 1;
        }
        spinner.set_message(format!("Exporting threads: {count} records"));
    }
    out.flush()?;
    Ok(count)
}

fn record(thread: &Value, format: Format) -> String {
    match format {
        Format::Jsonl => {
            let mut record = json!({"record": "thread"});
            for name in FIELDS.into_iter().chain(["metadata", "usage", "cost"]) {
                record[name] = thread[name].clone();
            }
            text::json(&record) + "\n"
        }
        Format::Csv => {
            let fields = FIELDS.map(|name| &thread[name]).into_iter();
            let tokens = TOKENS.map(|name| &thread["usage"][name]);
            row(fields.chain(tokens).chain([&thread["cost"]]).cloned())
        }
    }
}

fn row(cells: impl Iterator<Item = Value>) -> String {
    let quote = |cell| format!("\"{}\"", text::cell(&cell).replace('"', "\"\""));
    Vec::from_iter(cells.map(quote)).join(",") + "\r\n"
}
