//! `test`.

use std::path::{Path, PathBuf};
use std::time::Instant;

use onceward::testing::{Case, CaseTest};

use super::{Tokens, counted, junit, printable};
use crate::stdout::announce;
use crate::{Error, Result, Setup};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Case files in YAML, or folders of them
    #[arg(value_name = "FILE", default_value = "cases")]
    files: Vec<PathBuf>,
    /// Run each case this often with the real models, in place of its script
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    repeat: Option<u32>,
    /// The share of those runs that must pass, as 0.9 or 90% [default: all]
    #[arg(long, value_name = "SHARE", requires = "repeat", value_parser = share)]
    pass_rate: Option<f64>,
    /// Also play each script with a crash at every point in turn
    #[arg(long, conflicts_with = "repeat")]
    crash: bool,
    /// Only the cases whose name has this in it
    #[arg(long, value_name = "WORDS")]
    only: Option<String>,
    /// Write the results to this file as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = match text.strip_suffix('%') {
        Some(percent) => percent.trim().parse().map(|percent: f64| percent / 100.0),
        None => text.parse(),
    };
    let share = share.ok().filter(|share| *share > 0.0 && *share <= 1.0);
    share.ok_or("write a share above 0 and up to 1, as in 0.9 or 90%")
}

pub(crate) async fn run(args: Args, setup: Setup) -> Result {
    let cases = cases(&args)?;
    let catalog = setup.for_trial(args.repeat.is_some()).await?;
    let mut test = CaseTest::new(&catalog).pass_rate(args.pass_rate.unwrap_or(1.0));
    if let Some(runs) = args.repeat {
        test = test.repeat(runs);
    }
    if args.crash {
        test = test.crash();
    }
    let mut results = Vec::new();
    let mut tokens = Tokens::default();
    for case in &cases {
        let began = Instant::now();
        let report = test.run(case).await;
        announce(printable(&report));
        tokens.add(&report.usage);
        results.push((report, began.elapsed()));
    }
    let failed = results.iter().filter(|(report, _)| !report.passed).count();
    let passed = results.len() - failed;
    let all = counted(results.len() as u64, "case");
    announce(format!("\n{all}: {passed} passed, {failed} failed."));
    if args.repeat.is_some() {
        announce(format!("They used {}.", tokens.with_cost(&catalog)));
    }
    if let Some(path) = &args.junit {
        let written = std::fs::write(path, junit::report(&results));
        written
            .map_err(|error| Error::usage(format!("cannot write {}: {error}", path.display())))?;
    }
    if failed > 0 {
        return Err(Error::only_code(1));
    }
    Ok(())
}

/// Every file is read before any case runs. A run of no case must not pass for a green one.
fn cases(args: &Args) -> Result<Vec<Case>> {
    let mut files = Vec::new();
    for path in &args.files {
        let listed = add_files(path, &mut files);
        listed.map_err(|error| Error::usage(format!("cannot read {}: {error}", path.display())))?;
    }
    let mut cases = Vec::new();
    let mut faults = Vec::new();
    for file in files {
        match Case::load(file) {
            Ok(more) => cases.extend(more),
            Err(fault) => faults.push(printable(fault)),
        }
    }
    if !faults.is_empty() {
        return Err(Error::usage(faults.join("\nerror: ")));
    }
    if cases.is_empty() {
        return Err(Error::usage("there is no .yaml or .yml file there"));
    }
    if let Some(words) = &args.only {
        cases.retain(|case| case.name().to_lowercase().contains(&words.to_lowercase()));
        if cases.is_empty() {
            return Err(Error::usage(format!("no case has {words:?} in its name")));
        }
    }
    Ok(cases)
}

fn add_files(path: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    if !path.is_dir() {
        files.push(path.to_owned());
        return Ok(());
    }
    let mut entries = path.read_dir()?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(std::fs::DirEntry::file_name);
    for entry in entries {
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let is_case = name.ends_with(".yaml") || name.ends_with(".yml");
        // A link to a folder is not followed, since it may lead in a circle.
        if !name.starts_with('.') && (is_case || entry.file_type()?.is_dir()) {
            add_files(&entry.path(), files)?;
        }
    }
    Ok(())
}
