//! A config file as a tree in which every value knows its line.

use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::de::{DeTable, DeValue};

use super::{Node, Variables};
use crate::{Error, Result};

pub(crate) const MAX_FILE_BYTES: usize = 4 << 20;

pub(crate) struct File {
    pub(super) name: String,
    pub(super) text: String,
    /// What relative paths start from.
    pub(crate) folder: PathBuf,
    pub(crate) variables: Arc<Variables>,
    root: Entry,
}

pub(super) struct Entry {
    /// From its key to the end of its value.
    pub(super) span: Range<usize>,
    pub(super) item: Item,
}

pub(super) enum Item {
    Text(String),
    /// A number or a boolean.
    Plain(serde_json::Value),
    List(Vec<Entry>),
    /// In the order of the file.
    Table(Vec<(String, Entry)>),
}

impl File {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let (name, mut bytes) = (path.display().to_string(), Vec::new());
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| {
            Error::usage(format!(
                "cannot read {name}: {error}. Name a file with --config or a Python catalog with --app, or make a file with `onceward init .`"
            ))
        })?;
        if bytes.len() > MAX_FILE_BYTES {
            return Err(Error::usage(format!(
                "{name}: a config file has at most {} MiB",
                MAX_FILE_BYTES >> 20
            )));
        }
        let text = decode(&bytes).map_err(|line| {
            Error::usage(format!(
                "{name}:{line}: this line is not UTF-8. Save the file as UTF-8"
            ))
        })?;
        let folder = std::path::absolute(path)?
            .parent()
            .map(Path::to_owned)
            .unwrap_or_default();
        Self::parse(&name, &text, folder, Variables::from_environment())
    }

    pub(crate) fn parse(
        name: &str,
        text: &str,
        folder: PathBuf,
        variables: Variables,
    ) -> Result<Self> {
        let text = text
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        let fault = |(offset, message): Fault| {
            let line = line_at(&text, offset);
            let hint = typing_hint(text.lines().nth(line - 1).unwrap_or_default());
            Error::usage(format!("{name}:{line}: {message}{hint}"))
        };
        let table = DeTable::parse(&text).map_err(|error| {
            fault((
                error.span().unwrap_or_default().start,
                error.message().to_owned(),
            ))
        })?;
        let root = Entry {
            span: 0..0,
            item: table_item(table.get_ref()).map_err(fault)?,
        };
        Ok(Self {
            name: name.to_owned(),
            text,
            folder,
            variables: Arc::new(variables),
            root,
        })
    }

    pub(crate) fn root(&self) -> Node<'_> {
        Node {
            file: self,
            entry: &self.root,
            path: String::new(),
        }
    }
}

pub(super) fn line_at(text: &str, offset: usize) -> usize {
    text.bytes()
        .take(offset)
        .filter(|byte| *byte == b'\n')
        .count()
        + 1
}

/// What editors and shells write by accident, and which looks right.
pub(crate) fn typing_hint(text: &str) -> &'static str {
    if text.contains(['\u{a0}', '\u{200b}', '\u{202f}']) {
        ". Replace the no-break or zero-width space with a plain one"
    } else if text.contains(['“', '”', '‘', '’']) {
        ". Replace the curly quotes with straight ones"
    } else {
        ""
    }
}

/// UTF-8, or the UTF-16 that Windows PowerShell writes. The error is the line that is neither.
fn decode(bytes: &[u8]) -> Result<String, usize> {
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes.to_vec()).map_err(|error| {
                line_at(
                    &String::from_utf8_lossy(bytes),
                    error.utf8_error().valid_up_to(),
                )
            });
        }
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16(&units).map_err(|_| 1)
}

type Fault = (usize, String);

fn table_item(table: &DeTable<'_>) -> Result<Item, Fault> {
    let mut fields = Vec::new();
    for (key, value) in table {
        let span = key.span().start..value.span().end.max(key.span().end);
        fields.push((key.get_ref().to_string(), entry(span, value.get_ref())?));
    }
    fields.sort_by_key(|(_, entry)| entry.span.start);
    Ok(Item::Table(fields))
}

fn entry(span: Range<usize>, value: &DeValue<'_>) -> Result<Entry, Fault> {
    let number = |number: Option<serde_json::Number>| {
        let fault = || {
            (
                span.start,
                "JSON cannot hold this number. Write it as a string".to_owned(),
            )
        };
        number
            .map(|number| Item::Plain(number.into()))
            .ok_or_else(fault)
    };
    let item = match value {
        DeValue::String(text) => Item::Text(text.to_string()),
        DeValue::Datetime(time) => Item::Text(time.to_string()),
        DeValue::Boolean(value) => Item::Plain((*value).into()),
        DeValue::Integer(value) => number(
            i64::from_str_radix(value.as_str(), value.radix())
                .ok()
                .map(Into::into),
        )?,
        DeValue::Float(value) => number(
            value
                .as_str()
                .parse()
                .ok()
                .and_then(serde_json::Number::from_f64),
        )?,
        DeValue::Array(items) => Item::List(
            items
                .iter()
                .map(|item| entry(item.span(), item.get_ref()))
                .collect::<Result<_, _>>()?,
        ),
        DeValue::Table(table) => table_item(table)?,
    };
    Ok(Entry { span, item })
}
