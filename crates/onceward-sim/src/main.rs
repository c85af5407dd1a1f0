//! Runs the real runner, worker and recovery under a virtual clock and seeded faults, and checks the
//! promise against a bank's books. A seed replays exactly.

mod agents;
mod bank;
mod blocking;
mod callers;
mod check;
mod deed;
mod dice;
mod fault;
mod fleet;
mod history;
mod pay;
mod people;
mod plan;
mod seed;
mod team;
#[cfg(test)]
mod tests;
mod trip;
mod world;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;

use crate::world::{Counts, Report};

/// Tries to break Onceward's promise, one seed at a time. It exits with 1 on a violation.
#[derive(Parser)]
struct Options {
    /// The first seed.
    #[arg(long, default_value_t = 0, value_name = "SEED")]
    from: u64,
    /// How many seeds to run.
    #[arg(long, default_value_t = 1000, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// The distance between seeds. With 5, all are of one kind: from 3 they have teams, and from 4 trips.
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    step: u64,
    /// Go on after a violation.
    #[arg(long)]
    keep_going: bool,
    /// Run this seed alone, and print all that happens: p is a process, t a thread, r a request to the bank.
    #[arg(long, value_name = "SEED", conflicts_with_all = ["from", "seeds", "step", "keep_going"])]
    story: Option<u64>,
}

#[derive(Default)]
struct Totals {
    seeds: u64,
    violations: u64,
    faults: Counts,
    paths: Counts,
}

impl Totals {
    fn add(&mut self, report: &Report) {
        self.seeds += 1;
        self.violations += u64::from(report.violation.is_some());
        for (totals, counts) in [
            (&mut self.faults, &report.faults),
            (&mut self.paths, &report.paths),
        ] {
            counts
                .iter()
                .for_each(|(name, count)| *totals.entry(name).or_default() += count);
        }
    }
}

fn main() -> ExitCode {
    match simulate(&Options::parse(), &mut io::stdout().lock()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("onceward-sim: {error}");
            ExitCode::from(2)
        }
    }
}

/// Whether every seed passed.
fn simulate(options: &Options, out: &mut impl Write) -> io::Result<bool> {
    if let Some(seed) = options.story {
        let report = seed::run(seed, true);
        report
            .story
            .iter()
            .try_for_each(|line| writeln!(out, "{line}"))?;
        return Ok(report.violation.is_none());
    }
    let (mut totals, began) = (Totals::default(), Instant::now());
    for seed in (0..options.seeds)
        .map(|offset| options.from.wrapping_add(offset.wrapping_mul(options.step)))
    {
        let report = seed::run(seed, false);
        totals.add(&report);
        if let Some(violation) = report.violation {
            writeln!(out, "seed {seed}: {violation}")?;
            if !options.keep_going {
                writeln!(out, "Replay it with: onceward-sim --story {seed}")?;
                return Ok(false);
            }
        }
    }
    for (title, counts) in [("Faults", &totals.faults), ("Paths", &totals.paths)] {
        writeln!(out, "{title}")?;
        counts
            .iter()
            .try_for_each(|(name, count)| writeln!(out, "{count:>10}  {name}"))?;
    }
    let (
        Totals {
            seeds, violations, ..
        },
        seconds,
    ) = (totals, began.elapsed().as_secs_f64());
    let rate = seeds as f64 / seconds;
    writeln!(
        out,
        "{seeds} seeds from {}, {violations} violations, {seconds:.1} s, {rate:.0} seeds a second",
        options.from
    )?;
    Ok(violations == 0)
}
