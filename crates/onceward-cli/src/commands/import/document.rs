//! An API's description, read as plain JSON. Real ones break their standard too often for a typed reader.

use std::io::Read;
use std::path::Path;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use super::swagger;
use super::write::one_line;
use crate::{Error, Result};

const MAX_BYTES: u64 = 64 << 20;
const MAX_YAML_NODES: usize = 5_000_000;
/// A `$ref` to a `$ref`, this many times over, is taken for a circle.
const MAX_HOPS: usize = 32;

pub(super) struct Document {
    pub(super) root: Value,
}

impl Document {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let fault =
            |why: String| Error::usage(format!("{}: {}", path.display(), one_line(&why, 400)));
        Self::parse(&read_text(path).map_err(fault)?).map_err(fault)
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut root = parse(text)?;
        let version = root.get("openapi").or(root.get("swagger"));
        let version = version.map(Value::to_string).unwrap_or_default();
        match version.trim_matches('"').split('.').next() {
            Some("3") => {}
            Some("2") => swagger::upgrade(&mut root),
            _ => {
                let why = "this is neither OpenAPI 3 nor Swagger 2, which start with `openapi` or `swagger`";
                return Err(why.to_owned());
            }
        }
        Ok(Self { root })
    }

    pub(super) fn resolve<'d>(&'d self, value: &'d Value) -> Result<&'d Value, String> {
        resolve(&self.root, value)
    }
}

/// The value, or what its `$ref` leads to. Nothing outside the document is fetched.
pub(super) fn resolve<'d>(root: &'d Value, mut value: &'d Value) -> Result<&'d Value, String> {
    for _ in 0..MAX_HOPS {
        let Some(reference) = value["$ref"].as_str() else {
            return Ok(value);
        };
        let Some(pointer) = reference.strip_prefix('#') else {
            return Err(format!(
                "the $ref {reference} leads to another file. Bundle the description into one"
            ));
        };
        let target = root.pointer(&percent_decode_str(pointer).decode_utf8_lossy());
        value = target.ok_or_else(|| format!("the $ref {reference} leads nowhere"))?;
    }
    Err(format!("the $ref {} goes in a circle", value["$ref"]))
}

fn read_text(path: &Path) -> Result<String, String> {
    let unreadable = |error| format!("cannot read it: {error}");
    let too_big = || format!("a description has at most {} MiB", MAX_BYTES >> 20);
    let file = std::fs::File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.len() > MAX_BYTES {
        return Err(too_big());
    }
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(unreadable)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(too_big());
    }
    // A byte order mark chooses UTF-16.
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    if is_damaged {
        return Err("it is not UTF-8. Save it as that".to_owned());
    }
    Ok(text.into_owned())
}

fn parse(text: &str) -> Result<Value, String> {
    if text.trim_start().starts_with('{') {
        return serde_json::from_str(text)
            .map_err(|error| format!("this is not valid JSON: {error}"));
    }
    let mut options = serde_saphyr::Options::default();
    options.budget = serde_saphyr::budget! {
        max_nodes: MAX_YAML_NODES,
        max_events: 2 * MAX_YAML_NODES,
    };
    // Otherwise an enum of `yes` and `no`, or Norway's `NO`, would be read as booleans.
    options.strict_booleans = true;
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.with_snippet = false;
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| format!("this cannot be read as YAML: {error}"))
}
