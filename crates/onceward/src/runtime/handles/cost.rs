//! What threads cost.

use std::collections::BTreeMap;

use super::catalog::Catalog;
use super::thread::Thread;
use crate::model::Prices;
use crate::runtime::deploy::Deploy;
use crate::trace::Usage;

/// Costs are rounded to a billionth, so that no sum prints as `0.30000000000000004`.
const PRECISION: f64 = 1e9;

impl Catalog {
    /// Sets the prices of the model that the vendor knows by this name, as [`Thread::usage`] has it.
    #[must_use]
    pub fn prices(self, model: &str, prices: Prices) -> Self {
        self.configure(|deploy| {
            deploy.prices.insert(model.to_owned(), prices);
        })
    }

    /// What a thread's [usage](Thread::usage) costs at this catalog's prices. It is `None` if one of
    /// its models has no prices, or the catalog has none at all.
    pub fn cost(&self, usage: &BTreeMap<String, Usage>) -> Option<f64> {
        cost(self.access.deploy(), usage)
    }
}

impl Thread {
    /// What its [usage](Self::usage) costs. See [`Catalog::cost`].
    pub fn cost(&self) -> Option<f64> {
        cost(self.access.deploy(), self.usage())
    }
}

fn cost(deploy: &Deploy, usage: &BTreeMap<String, Usage>) -> Option<f64> {
    if deploy.prices.is_empty() {
        return None;
    }
    let mut total = 0.0;
    for (model, usage) in usage {
        total += deploy.prices.get(model)?.cost(*usage);
    }
    Some((total * PRECISION).round() / PRECISION)
}
