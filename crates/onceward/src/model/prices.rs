//! What a model's tokens cost.

use crate::trace::Usage;

const TOKENS_PER_PRICE: f64 = 1_000_000.0;

/// A model's prices for a million tokens, in the currency of your choice.
///
/// ```
/// use onceward::model::Prices;
/// use onceward::trace::Usage;
///
/// let prices = Prices::new(2.0, 8.0).cached(0.5);
/// assert_eq!(prices.cost(Usage::new(500_000, 250_000)), 3.0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prices {
    input: f64,
    output: f64,
    cached: f64,
    cache_write: f64,
}

impl Prices {
    /// The prices of tokens read and written. Cached tokens cost as much as others that are read.
    pub fn new(input: f64, output: f64) -> Self {
        Self {
            input,
            output,
            cached: input,
            cache_write: input,
        }
    }

    /// The price of tokens that come from the vendor's cache.
    #[must_use]
    pub fn cached(self, cached: f64) -> Self {
        Self { cached, ..self }
    }

    /// The price of tokens that the vendor puts in its cache.
    #[must_use]
    pub fn cache_write(self, cache_write: f64) -> Self {
        Self {
            cache_write,
            ..self
        }
    }

    /// What these tokens cost.
    pub fn cost(&self, usage: Usage) -> f64 {
        let of_cache = usage.cached_tokens.saturating_add(usage.cache_write_tokens);
        let parts = [
            (usage.input_tokens.saturating_sub(of_cache), self.input),
            (usage.cached_tokens, self.cached),
            (usage.cache_write_tokens, self.cache_write),
            (usage.output_tokens, self.output),
        ];
        let costs = parts.map(|(tokens, price)| tokens as f64 * price);
        costs.iter().sum::<f64>() / TOKENS_PER_PRICE
    }
}
