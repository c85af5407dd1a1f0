//! `test` and `replay`: trying an agent without sending anything.

mod junit;
pub(super) mod replay;
pub(super) mod test;

use std::collections::BTreeMap;
use std::fmt::Display;

use onceward::trace::Usage;

use crate::operator::text;

/// Several lines that hold other people's text, made safe for a terminal.
fn printable(lines: impl Display) -> String {
    text::block(&lines.to_string(), "")
}

/// Tokens by model, summed over many threads.
#[derive(Default)]
struct Tokens(BTreeMap<String, Usage>);

impl Tokens {
    fn add(&mut self, usage: &BTreeMap<String, Usage>) {
        for (model, more) in usage {
            *self.0.entry(model.clone()).or_default() += *more;
        }
    }

    fn total(&self) -> u64 {
        self.0.values().map(Usage::total).sum()
    }

    /// Such as `1,200 tokens, costing 0.0042`.
    fn with_cost(&self, catalog: &onceward::Catalog) -> String {
        let tokens = indicatif::HumanCount(self.total());
        match catalog.cost(&self.0) {
            Some(cost) => format!("{tokens} tokens, costing {cost:.4}"),
            None => format!("{tokens} tokens"),
        }
    }
}

fn counted(count: u64, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", indicatif::HumanCount(count))
}
