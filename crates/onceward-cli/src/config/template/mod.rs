//! The config file's templates and expressions. Nothing here does I/O.

mod engine;
mod expression;
mod order;
mod scope;
#[cfg(test)]
mod tests;
mod text;
pub(crate) mod url;

pub(crate) use crate::config::source::pieces::{
    KEY, Piece, Resolve, encode, parse, resolve, store,
};
pub(crate) use expression::Expression;
pub(crate) use scope::{RESULTS, Scope, Values};
pub(crate) use text::Template;

/// The URL that a request's `url` gives when the argument `a` is `value`. This is for fuzzers.
#[cfg(any(test, feature = "unstable-internals"))]
#[cfg_attr(not(feature = "unstable-internals"), expect(unreachable_pub))]
pub fn render_url(template: &str, value: &str) -> Result<String, String> {
    let values = Values::default().with("args", serde_json::json!({ "a": value }));
    let variable = |name: &str| Ok(format!("value-of-{name}"));
    let stored = url::store(
        &text::render(&engine::STRICT, template, &values)?,
        &variable,
    )?;
    url::resolve(&stored, &variable).map(String::from)
}
