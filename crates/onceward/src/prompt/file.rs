//! Reads the YAML of a prompt file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_saphyr::Spanned;

use super::template::Template;
use super::{Compiled, INPUT_VARIABLES, NO_BREAK_HINT, PromptError, Variant};

const MAX_BYTES: usize = 1 << 20;
const TOO_BIG: &str = "the file is larger than 1 MiB";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Yaml {
    system: Spanned<String>,
    input: Option<Spanned<String>>,
    variants: Option<BTreeMap<String, Spanned<VariantYaml>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct VariantYaml {
    system: Option<Spanned<String>>,
    input: Option<Spanned<String>>,
}

/// UTF-8, or the UTF-16 with a byte order mark that some Windows tools write.
pub(crate) fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot read the file: {error}"))? > MAX_BYTES {
        return Err(TOO_BIG.into());
    }
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        String::from_utf16(&Vec::from_iter(pairs.iter().copied().map(unit)))
            .ok()
            .filter(|_| odd.is_empty())
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    text.filter(|text| !text.contains('\0'))
        .ok_or_else(|| "the file is not UTF-8 text: save it as UTF-8".into())
}

pub(super) fn compile(name: &str, text: &str, variables: &[&str]) -> Result<Compiled, PromptError> {
    if text.len() > MAX_BYTES {
        return Err(PromptError::new(name, None, TOO_BIG));
    }
    let text = text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let yaml: Yaml =
        serde_saphyr::from_str(&text).map_err(|error| describe(name, &text, &error))?;
    let with_input = [variables, &INPUT_VARIABLES].concat();
    let system = |source| Template::new(name, &text, source, variables);
    let input = |source| Template::new(name, &text, source, &with_input).map(Arc::new);
    let variant = |(pattern, yaml): (String, Spanned<VariantYaml>)| {
        if pattern.strip_suffix('*').unwrap_or(&pattern).contains('*') {
            let why = format!("in the variant `{pattern}`, `*` may only be at the end");
            return Err(PromptError::new(
                name,
                Some(yaml.referenced.line() as usize),
                why,
            ));
        }
        let (system, input) = (
            yaml.value.system.map(system).transpose()?,
            yaml.value.input.map(input).transpose()?,
        );
        Ok(Variant {
            pattern,
            system,
            input,
        })
    };
    Ok(Compiled {
        name: name.into(),
        variables: variables
            .iter()
            .map(|variable| variable.to_string())
            .collect(),
        system: system(yaml.system)?,
        input: yaml.input.map(input).transpose()?,
        variants: yaml
            .variants
            .into_iter()
            .flatten()
            .map(variant)
            .collect::<Result<_, _>>()?,
    })
}

fn describe(name: &str, text: &str, error: &serde_saphyr::Error) -> PromptError {
    if text.trim().is_empty() {
        return PromptError::new(name, None, "the file is empty: it needs at least `system`");
    }
    let line = error
        .location()
        .map(|location| location.line() as usize)
        .filter(|line| *line > 0);
    let hint = match line
        .and_then(|line| text.lines().nth(line - 1))
        .unwrap_or_default()
    {
        line if line.contains('\u{a0}') => NO_BREAK_HINT,
        line if line.contains(": {") => "; put a template that starts with `{` in quotes",
        line if line.starts_with("```") => "; remove the Markdown fence",
        _ => "",
    };
    PromptError::new(name, line, format!("{}{hint}", error.without_snippet()))
}
