//! `export`: the audit of requests and effects.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::args::{Export, Format};
use super::client::NOT_FOUND;
use super::screen::{Flow, note, progress};
use super::session::Session;
use super::show::{args_of, is_edited, items};
use super::text;
use crate::Error;

const CONCURRENT_READS: usize = 8;
const COLUMNS: [&str; 24] = [
    "record",
    "id",
    "thread_id",
    "created_at",
    "kind",
    "state",
    "outcome",
    "ended_at",
    "owner",
    "tool",
    "key",
    "args",
    "edits",
    "approvers",
    "decided_by",
    "reason",
    "message",
    "answers",
    "idempotency_key",
    "alarm",
    "key_hash",
    "args_hash",
    "asked_args",
    "audit",
];

pub(super) async fn run(session: &Session, args: Export) -> Flow {
    if args
        .since
        .zip(args.until)
        .is_some_and(|(since, until)| since >= until)
    {
        return Err(Error::usage("--since must be before --until").into());
    }
    let Some(path) = &args.output else {
        // A spinner would write between the lines.
        let spinner = if console::user_attended() {
            ProgressBar::hidden()
        } else {
            progress("Exporting")
        };
        return write(session, &args, io::stdout(), &spinner)
            .await
            .map(drop);
    };
    let cannot =
        |error: io::Error| Error::failed(format!("cannot write {}: {error}", path.display()));
    let mut draft =
        tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new("."))).map_err(cannot)?;
    let count = write(session, &args, &mut draft, &progress("Exporting")).await?;
    draft.as_file().sync_all().map_err(cannot)?;
    draft.persist(path).map_err(|error| cannot(error.error))?;
    note(format!("Wrote {count} records to {}.", path.display()));
    Ok(())
}

async fn write(
    session: &Session,
    args: &Export,
    out: impl Write,
    spinner: &ProgressBar,
) -> Flow<u64> {
    let client = &session.client;
    // Someone who may not see effects would get a part of the requests, which must not pass for an audit.
    match client.get("/overview").await {
        Err(error) if error.code() == NOT_FOUND => {
            let message = "only someone with the role `operator` can export the audit";
            return Err(Error::with_code(NOT_FOUND, message).into());
        }
        read => read?,
    };
    if args.threads {
        return super::usage::write(session, args, out, spinner).await;
    }
    let mut sink = Sink {
        out: BufWriter::new(out),
        format: args.format,
        audit_names: BTreeSet::new(),
        count: 0,
    };
    let began = |item: &Value| {
        item["created_at"]
            .as_str()
            .and_then(|time| time.parse::<Timestamp>().ok())
    };
    let is_early = |item: &Value| {
        began(item)
            .zip(args.since)
            .is_some_and(|(time, since)| time < since)
    };
    let is_late = |item: &Value| {
        began(item)
            .zip(args.until)
            .is_some_and(|(time, until)| time >= until)
    };
    let is_wanted = |item: &Value| !is_early(item) && !is_late(item);

    if matches!(args.format, Format::Csv) {
        // The header comes first, so the names of the audit values need a pass of their own.
        let mut pages = client.pages("/effects", &[]);
        while let Some(page) = pages
            .next()
            .await?
            .filter(|page| !page.first().is_some_and(is_early))
        {
            for effect in page.iter().filter(|effect| is_wanted(effect)) {
                let values = effect["audit"].as_object().into_iter().flatten();
                sink.audit_names
                    .extend(values.map(|(name, _)| name.clone()));
            }
        }
        sink.header()?;
    }

    // Oldest first, so the first that is too late ends the list.
    let mut pages = client.pages("/requests", &[]);
    while let Some(page) = pages
        .next()
        .await?
        .filter(|page| !page.first().is_some_and(is_late))
    {
        for request in page.into_iter().filter(is_wanted) {
            sink.add("request", request)?;
        }
        spinner.set_message(format!("Exporting requests: {} records", sink.count));
    }
    // Newest first.
    let mut pages = client.pages("/effects", &[]);
    while let Some(page) = pages
        .next()
        .await?
        .filter(|page| !page.first().is_some_and(is_early))
    {
        let read = |row: Value| async move {
            client
                .get(&format!("/effects/{}", text::plain(&row["id"])))
                .await
        };
        let mut effects = stream::iter(page.into_iter().filter(is_wanted))
            .map(read)
            .buffered(CONCURRENT_READS);
        while let Some(effect) = effects.try_next().await? {
            let is_receipt = effect["key"].is_null();
            let record = if is_receipt { "receipt" } else { "effect" };
            sink.add(record, effect)?;
            spinner.set_message(format!("Exporting effects: {} records", sink.count));
        }
    }
    sink.out.flush()?;
    Ok(sink.count)
}

struct Sink<W: Write> {
    out: BufWriter<W>,
    format: Format,
    /// In CSV, each is a column.
    audit_names: BTreeSet<String>,
    count: u64,
}

impl<W: Write> Sink<W> {
    fn add(&mut self, record: &str, mut item: Value) -> io::Result<()> {
        self.count += 1;
        if let Some(fields) = item.as_object_mut() {
            fields.insert("record".to_owned(), record.into());
        }
        match self.format {
            Format::Jsonl => writeln!(self.out, "{}", text::json(&item)),
            Format::Csv => {
                let derived = if record == "request" {
                    of_request(&item)
                } else {
                    of_effect(&item)
                };
                let fixed = COLUMNS.map(|column| derived.get(column).unwrap_or(&item[column]));
                let audit = self.audit_names.iter().map(|name| &item["audit"][name]);
                self.row(fixed.into_iter().chain(audit).map(text::cell).collect())
            }
        }
    }

    fn header(&mut self) -> io::Result<()> {
        let mut names = COLUMNS.map(str::to_owned).to_vec();
        names.extend(
            self.audit_names
                .iter()
                .map(|name| format!("audit.{}", text::line(name))),
        );
        self.row(names)
    }

    /// Every cell is quoted, so that a spreadsheet which splits at semicolons finds no new cell in it.
    fn row(&mut self, cells: Vec<String>) -> io::Result<()> {
        let quote = |cell: &String| format!("\"{}\"", cell.replace('"', "\"\""));
        let quoted: Vec<_> = cells.iter().map(quote).collect();
        write!(self.out, "{}\r\n", quoted.join(","))
    }
}

/// The columns that are not a request's own fields.
fn of_request(request: &Value) -> Value {
    let votes = items(&request["votes"]);
    let value = &request["value"];
    let decision = votes
        .last()
        .filter(|_| request["state"] == "decided")
        .unwrap_or(&Value::Null);
    let says = |vote: &Value, verdict: bool| {
        vote["answer"] == verdict || vote["answer"]["approved"] == verdict
    };
    let outcome = match decision {
        Value::Null => Value::Null,
        _ if decision["dismissed"] == true => "dismissed".into(),
        _ if says(decision, true) => "approved".into(),
        _ if says(decision, false) => "rejected".into(),
        _ if request["kind"] == "reconcile" => decision["answer"]["outcome"].clone(),
        _ => "answered".into(),
    };
    let is_action = request["kind"] == "approval" || request["kind"] == "reconcile";
    let action = if is_action { value } else { &Value::Null };
    let args = if is_action { args_of(request) } else { value };
    json!({
        "outcome": outcome,
        "ended_at": decision["time"],
        "tool": action["tool"],
        "key": action["key"],
        "args": exact(args),
        "asked_args": is_edited(request).then_some(&value["args"]),
        "edits": decision["answer"]["args"],
        "approvers": votes.iter().filter(|vote| says(vote, true)).map(|vote| &vote["user"]).collect::<Vec<_>>(),
        "decided_by": decision["user"],
        "reason": decision["answer"]["reason"],
        "answers": votes,
        "idempotency_key": action["idempotency_key"],
    })
}

fn of_effect(effect: &Value) -> Value {
    let is_open = matches!(
        effect["state"].as_str(),
        Some("sending" | "pending" | "in_doubt")
    );
    json!({
        "outcome": effect["result"]["outcome"],
        "ended_at": (!is_open).then_some(&effect["updated_at"]),
        "args": exact(&effect["action"]["args"]),
        "reason": effect["result"]["reason"],
    })
}

/// A spreadsheet would round a bare number to 15 digits.
fn exact(args: &Value) -> Value {
    if args.is_number() {
        json!([args])
    } else {
        args.clone()
    }
}
