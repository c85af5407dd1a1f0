//! What a thread has used.

use onceward::Thread;
use onceward::trace::Usage;

use super::text::{count, grouped};

/// Such as `3,300 tokens (1,200 cached), cost 0.0072`. Its children's count too.
pub(crate) fn usage(thread: &Thread) -> String {
    let mut total = Usage::default();
    for usage in thread.usage().values() {
        total += *usage;
    }
    let mut words = count(total.total(), "token", "tokens");
    if total.cached_tokens > 0 {
        words += &format!(" ({} cached)", grouped(&total.cached_tokens.to_string()));
    }
    match thread.cost().filter(|cost| *cost > 0.0) {
        Some(cost) if cost < 0.0001 => format!("{words}, cost under 0.0001"),
        Some(cost) => format!("{words}, cost {cost:.4}"),
        None => words,
    }
}
