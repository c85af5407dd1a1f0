//! The tokens of a thread.

use std::collections::BTreeMap;

use onceward::trace::Usage;
use schemars::JsonSchema;
use serde::Serialize;

/// The tokens of all a thread's turns, with those of the threads below it.
#[derive(Default, Serialize, JsonSchema)]
pub(super) struct ThreadUsage {
    #[serde(flatten)]
    total: Tokens,
    /// By the vendor's name for each model.
    models: BTreeMap<String, Tokens>,
}

#[derive(Default, Serialize, JsonSchema)]
struct Tokens {
    /// Tokens read, cached ones included.
    input_tokens: u64,
    /// Those of them that came from the vendor's cache.
    cached_tokens: u64,
    /// Those of them that the vendor put in its cache, where it charges for that.
    cache_write_tokens: u64,
    /// Tokens written, reasoning included.
    output_tokens: u64,
}

impl From<Usage> for Tokens {
    fn from(usage: Usage) -> Self {
        Self {
            input_tokens: usage.input_tokens,
            cached_tokens: usage.cached_tokens,
            cache_write_tokens: usage.cache_write_tokens,
            output_tokens: usage.output_tokens,
        }
    }
}

impl ThreadUsage {
    pub(super) fn of(thread: &onceward::Thread) -> Self {
        let mut total = Usage::default();
        let mut models = BTreeMap::new();
        for (model, usage) in thread.usage() {
            total += *usage;
            models.insert(model.clone(), Tokens::from(*usage));
        }
        Self {
            total: total.into(),
            models,
        }
    }
}
