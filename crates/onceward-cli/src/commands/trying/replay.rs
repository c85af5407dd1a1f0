//! `replay`.

use std::fs::File;
use std::io::{self, IsTerminal, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use onceward::store::ThreadQuery;
use onceward::testing::{DifferenceKind, Replay, Replayed};
use onceward::trace::Timestamp;
use onceward::{Catalog, Store, ThreadId};

use super::{Tokens, counted, printable};
use crate::operator::{self, text};
use crate::stdout::announce;
use crate::{Error, Result, Setup};

/// How often a log gets a line of progress. A terminal gets a bar.
const LINE_EVERY: Duration = Duration::from_secs(5);
const FILTERS: [&str; 5] = ["since", "until", "agent", "owner", "tenant"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The threads. Without any, those that the filters choose, newest first
    #[arg(value_name = "THREAD", conflicts_with_all = FILTERS, required_unless_present_any = ["since", "limit"])]
    threads: Vec<ThreadId>,
    /// Only threads opened since then: 7d (ago), 2026-03-01 (in UTC) or 2026-03-01T09:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = operator::time)]
    since: Option<jiff::Timestamp>,
    /// Only threads opened before then
    #[arg(long, value_name = "TIME", value_parser = operator::time)]
    until: Option<jiff::Timestamp>,
    /// Only this agent's
    #[arg(long)]
    agent: Option<String>,
    /// Only this user's
    #[arg(long)]
    owner: Option<String>,
    /// Only this tenant's [default: all]
    #[arg(long)]
    tenant: Option<String>,
    /// At most this many threads
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Stop once the models have used this many tokens
    #[arg(long, value_name = "N", conflicts_with = "recorded_model")]
    max_tokens: Option<u64>,
    /// How many threads to play at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=256))]
    concurrency: u32,
    /// Let the models answer as they were recorded. It costs no tokens, and shows changes to tools and gates
    #[arg(long)]
    recorded_model: bool,
    /// Count the threads and their tokens, and play nothing
    #[arg(long)]
    estimate: bool,
    /// Exit with 1 if this differs, or something weightier, or if a thread stops short
    #[arg(long, value_enum, value_name = "WHAT")]
    fail_on: Option<Level>,
    /// Print one JSON object for each thread
    #[arg(long)]
    json: bool,
    /// Write the thread to this new file as a test case, and play nothing
    #[arg(long, value_name = "FILE", requires = "threads", conflicts_with_all = ["estimate", "fail_on", "json"])]
    save: Option<PathBuf>,
}

/// The weightiest thing that differs in a thread.
#[derive(Clone, Copy, PartialEq, PartialOrd, clap::ValueEnum)]
enum Level {
    Actions,
    Gates,
    Answers,
}

pub(crate) async fn run(args: Args, setup: Setup) -> Result {
    if args.since.zip(args.until).is_some_and(|(a, b)| a >= b) {
        return Err(Error::usage("--since must be before --until"));
    }
    let store = setup.existing_store().await?;
    if let Some(path) = &args.save {
        return save(store, &args.threads, path).await;
    }
    let needs_models = !args.recorded_model && !args.estimate;
    let catalog = setup.for_trial(needs_models).await?;
    let replay = configured(Replay::new(&catalog).store(store), &args);

    let estimate = replay.estimate().await?;
    let threads = counted(estimate.threads, "thread");
    let tokens = Tokens(estimate.usage.clone()).with_cost(&catalog);
    let forecast = if args.recorded_model {
        format!("{threads} to replay, with no model call.")
    } else {
        format!("{threads} to replay, for about {tokens}.")
    };
    match (args.estimate, args.json) {
        (true, true) => announce(text::json(&serde_json::json!(estimate))),
        (true, false) => announce(forecast),
        (false, _) => {
            eprintln!("{forecast}");
            return play(&replay, &args, &catalog, estimate.threads).await;
        }
    }
    Ok(())
}

fn configured(mut replay: Replay, args: &Args) -> Replay {
    let time = |time: jiff::Timestamp| Timestamp::from_unix_ms(time.as_millisecond());
    let mut query = ThreadQuery::new();
    if let Some(since) = args.since {
        query = query.since(time(since));
    }
    if let Some(until) = args.until {
        query = query.until(time(until));
    }
    if let Some(agent) = &args.agent {
        query = query.agent(agent);
    }
    if let Some(owner) = &args.owner {
        query = query.owner(owner);
    }
    if let Some(tenant) = &args.tenant {
        query = query.tenant(tenant);
    }
    if !args.threads.is_empty() {
        replay = replay.threads(args.threads.iter().copied());
    }
    if let Some(limit) = args.limit {
        replay = replay.limit(limit as usize);
    }
    if args.recorded_model {
        replay = replay.recorded_model();
    }
    replay
        .matching(query)
        .concurrency(args.concurrency as usize)
}

async fn save(store: Store, threads: &[ThreadId], path: &Path) -> Result {
    let replay = Replay::new(&Catalog::new(store));
    let mut cases = Vec::new();
    for thread in threads {
        cases.push(replay.to_case(*thread).await?);
    }
    let write = || {
        std::fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
        File::create_new(path)?.write_all(cases.join("---\n").as_bytes())
    };
    let path = path.display();
    write().map_err(|error| Error::failed(format!("cannot write {path}: {error}")))?;
    announce(format!("wrote {path}"));
    eprintln!("It holds a user's messages and data. Read it before you commit it.");
    Ok(())
}

async fn play(replay: &Replay, args: &Args, catalog: &Catalog, threads: u64) -> Result {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} threads");
    let bar = ProgressBar::new(threads);
    bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let mut last_line = Instant::now();
    let mut report = Report::new()?;
    let mut replays = replay.run();
    let ended = loop {
        if args
            .max_tokens
            .is_some_and(|most| report.now.total() >= most)
        {
            break Ok(());
        }
        let replayed = match replays.next().await {
            Ok(Some(replayed)) => replayed,
            other => break other.map(drop),
        };
        bar.suspend(|| report.add(&replayed, args.json))?;
        bar.inc(1);
        if !io::stderr().is_terminal() && last_line.elapsed() >= LINE_EVERY {
            eprintln!("{} of {threads} threads", report.threads);
            last_line = Instant::now();
        }
    };
    drop(replays);
    bar.finish_and_clear();
    report.print_rest()?;
    let mut summary = report.summary(catalog, args.recorded_model);
    if report.threads < threads {
        let left = counted(threads - report.threads, "thread");
        summary += &format!("\nNot replayed: {left}.");
    }
    if args.json {
        eprintln!("{summary}");
    } else {
        announce(summary);
    }
    ended?;
    let has_failed = |level: Level| {
        let differing = &report.differing[..=level as usize];
        report.stopped > 0 || differing.iter().any(|count| *count > 0)
    };
    if args.fail_on.is_some_and(has_failed) {
        return Err(Error::only_code(1));
    }
    if args.fail_on.is_some() && (report.threads == 0 || report.threads < threads) {
        let fault = "--fail-on passes only if there are threads, and all of them were replayed";
        return Err(Error::failed(fault));
    }
    Ok(())
}

/// Threads whose actions differ are printed at once. The others wait in files, so that memory stays flat.
struct Report {
    later: [File; 2],
    threads: u64,
    same: u64,
    /// By [`Level`].
    differing: [u64; 3],
    stopped: u64,
    before: Tokens,
    now: Tokens,
}

impl Report {
    fn new() -> io::Result<Self> {
        Ok(Self {
            later: [tempfile::tempfile()?, tempfile::tempfile()?],
            threads: 0,
            same: 0,
            differing: [0; 3],
            stopped: 0,
            before: Tokens::default(),
            now: Tokens::default(),
        })
    }

    fn add(&mut self, replayed: &Replayed, as_json: bool) -> io::Result<()> {
        let level = replayed.differences.first().map(|first| match first.kind {
            DifferenceKind::Action => Level::Actions,
            DifferenceKind::Gate => Level::Gates,
            _ => Level::Answers,
        });
        self.threads += 1;
        self.stopped += u64::from(replayed.stopped.is_some());
        self.before.add(&replayed.usage_before);
        self.now.add(&replayed.usage_now);
        match level {
            Some(level) => self.differing[level as usize] += 1,
            None if replayed.stopped.is_none() => self.same += 1,
            None => {}
        }
        let [gates, answers] = &mut self.later;
        match level {
            _ if as_json => announce(text::json(&serde_json::json!(replayed))),
            Some(Level::Actions) => announce(printable(replayed)),
            Some(Level::Gates) => writeln!(gates, "{}", printable(replayed))?,
            None if replayed.stopped.is_none() => {}
            _ => writeln!(answers, "{}", printable(replayed))?,
        }
        Ok(())
    }

    fn print_rest(&mut self) -> io::Result<()> {
        for file in &mut self.later {
            file.rewind()?;
            match io::copy(file, &mut io::stdout()) {
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    fn summary(&self, catalog: &Catalog, is_recorded: bool) -> String {
        let [actions, gates, answers] = self.differing;
        let mut text = format!(
            "{}: {actions} with other actions, {gates} with other gates, {answers} with other answers, {} the same.",
            counted(self.threads, "thread"),
            self.same
        );
        if self.stopped > 0 {
            text += &format!(" {} stopped short.", self.stopped);
        }
        if !is_recorded {
            let (before, now) = (self.before.with_cost(catalog), self.now.with_cost(catalog));
            text += &format!("\nRecorded: {before}. Replayed: {now}.");
        }
        text
    }
}
