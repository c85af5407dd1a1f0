//! `prices` in `[models.NAME]`.

use std::collections::BTreeMap;

use onceward::Catalog;
use onceward::model::Prices;

use crate::Result;
use crate::config::source::Node;

pub(crate) fn add_to(root: &Node<'_>, mut catalog: Catalog) -> Result<Catalog> {
    let mut by_name = BTreeMap::new();
    for (_, model) in root.fields_of("models")? {
        let Some(node) = model.get("prices") else {
            continue;
        };
        // A thread's usage goes by the vendor's name for the model.
        let name = model.required("name")?.name()?;
        let prices = read(&node)?;
        if *by_name.entry(name.clone()).or_insert(prices) != prices {
            return Err(node.fault(format!(
                "another table gives `{name}` other prices. Make them equal"
            )));
        }
        catalog = catalog.prices(&name, prices);
    }
    Ok(catalog)
}

fn read(node: &Node<'_>) -> Result<Prices> {
    node.with_keys(&["input", "output", "cached", "cache_write"])?;
    let input = price(&node.required("input")?)?;
    let mut prices = Prices::new(input, price(&node.required("output")?)?);
    if let Some(cached) = node.optional("cached", price)? {
        prices = prices.cached(cached);
    }
    if let Some(cache_write) = node.optional("cache_write", price)? {
        prices = prices.cache_write(cache_write);
    }
    Ok(prices)
}

fn price(node: &Node<'_>) -> Result<f64> {
    let value = node.json()?;
    let from_text = || value.as_str()?.parse().ok();
    let price = value.as_f64().or_else(from_text);
    let price = price.filter(|price| (0.0..1e12).contains(price));
    price.ok_or_else(|| node.fault("write the price of a million tokens as a number, such as 2.5"))
}
