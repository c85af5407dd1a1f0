//! One value of a config file, read as a type. Every error names its line.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use super::File;
use super::file::{Entry, Item, line_at};
use crate::{Error, Result};

const MAX_DURATION: Duration = Duration::from_hours(24 * 36_500);
const NO_DURATION: &str =
    r#"this must be a time above 0 with a unit, such as "20s", "15m" or "90d""#;

#[derive(Clone)]
pub(crate) struct Node<'f> {
    pub(crate) file: &'f File,
    pub(super) entry: &'f Entry,
    /// Such as `tools.charge_card.request`.
    pub(super) path: String,
}

impl<'f> Node<'f> {
    pub(crate) fn fault(&self, message: impl Display) -> Error {
        self.fault_at("", message)
    }

    /// A fault at the line of this value that holds `words`.
    pub(crate) fn fault_at(&self, words: &str, message: impl Display) -> Error {
        Error::usage(format!("{}: {message}", self.place_of(words)))
    }

    /// Such as `onceward.toml:12: tools.charge_card.key`.
    pub(crate) fn place(&self) -> String {
        self.place_of("")
    }

    /// Such as `tools.charge_card.key`, for a message that a model or a customer may read.
    pub(crate) fn key_path(&self) -> String {
        self.path.clone()
    }

    /// From now on, the secrets among the variables of `text`, a part of this value, are redacted.
    pub(crate) fn hide_secrets(&self, text: &str) {
        let field = self.path.rsplit('.').next().unwrap_or_default();
        self.file.variables.hide_secrets(text, field);
    }

    fn place_of(&self, words: &str) -> String {
        let (File { name, text, .. }, span) = (self.file, &self.entry.span);
        let within = text
            .get(span.clone())
            .and_then(|written| written.find(words))
            .unwrap_or(0);
        let line = line_at(text, span.start + within);
        if self.path.is_empty() {
            format!("{name}:{line}")
        } else {
            format!("{name}:{line}: {}", self.path)
        }
    }

    /// This table, if it has no other keys.
    pub(crate) fn with_keys(&self, known: &[&str]) -> Result<&Self> {
        match self
            .fields()?
            .into_iter()
            .find(|(key, _)| !known.contains(key))
        {
            Some((key, node)) => Err(node.fault(format!("unknown key. {}", choices(key, known)))),
            None => Ok(self),
        }
    }

    pub(crate) fn fields(&self) -> Result<Vec<(&'f str, Self)>> {
        let Item::Table(fields) = &self.entry.item else {
            return Err(self.fault("this must be a table: [name] or { key = value }"));
        };
        Ok(fields
            .iter()
            .map(|(key, entry)| (key.as_str(), self.child(key, entry)))
            .collect())
    }

    /// The fields of the table under `key`, which may be missing.
    pub(crate) fn fields_of(&self, key: &str) -> Result<Vec<(&'f str, Self)>> {
        Ok(self.optional(key, Self::fields)?.unwrap_or_default())
    }

    pub(crate) fn items(&self) -> Result<Vec<Self>> {
        match &self.entry.item {
            Item::List(items) => Ok(items
                .iter()
                .map(|entry| Self {
                    entry,
                    ..self.clone()
                })
                .collect()),
            Item::Table(_) => {
                Err(self.fault(format!("this must be a list: write [[{}]]", self.path)))
            }
            _ => Err(self.fault("this must be a list: put it in [ ]")),
        }
    }

    /// The items of the list under `key`, which may be missing.
    pub(crate) fn items_of(&self, key: &str) -> Result<Vec<Self>> {
        Ok(self.optional(key, Self::items)?.unwrap_or_default())
    }

    fn child(&self, key: &str, entry: &'f Entry) -> Self {
        let is_bare = key
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
        let key = if is_bare {
            key.to_owned()
        } else {
            format!("{key:?}")
        };
        let path = if self.path.is_empty() {
            key
        } else {
            format!("{}.{key}", self.path)
        };
        Self {
            file: self.file,
            entry,
            path,
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<Self> {
        let Item::Table(fields) = &self.entry.item else {
            return None;
        };
        fields
            .iter()
            .find(|(name, _)| name == key)
            .map(|(_, entry)| self.child(key, entry))
    }

    pub(crate) fn required(&self, key: &str) -> Result<Self> {
        self.get(key)
            .ok_or_else(|| self.fault(format!("`{key}` is missing. Add it here")))
    }

    pub(crate) fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).as_ref().map(read).transpose()
    }

    /// Refuses a table that has both keys.
    pub(crate) fn not_both(&self, first: &str, second: &str) -> Result {
        match self.get(first).and(self.get(second)) {
            Some(node) => Err(node.fault(format!("`{first}` is set too. Keep one of the two"))),
            None => Ok(()),
        }
    }

    pub(crate) fn is_table(&self) -> bool {
        matches!(self.entry.item, Item::Table(_))
    }

    pub(crate) fn is_list(&self) -> bool {
        matches!(self.entry.item, Item::List(_))
    }

    /// A string as it is written.
    pub(crate) fn written(&self) -> Result<&'f str> {
        match &self.entry.item {
            Item::Text(text) => Ok(text),
            _ => Err(self.fault("this must be a string: put it in quotes")),
        }
    }

    /// A string, with `${NAME}` read from the environment.
    pub(crate) fn text(&self) -> Result<String> {
        self.file
            .variables
            .expand(self.written()?)
            .map_err(|(words, fault)| self.fault_at(&words, fault))
    }

    /// A string that goes into the store's indexes.
    pub(crate) fn name(&self) -> Result<String> {
        let name = self.text()?;
        self.check_name(&name).map(|()| name)
    }

    pub(crate) fn check_name(&self, name: &str) -> Result {
        if name.is_empty() || name.len() > 200 || name.contains(char::is_control) {
            return Err(self.fault("a name has 1 to 200 bytes and no control characters"));
        }
        Ok(())
    }

    pub(crate) fn names(&self) -> Result<Vec<String>> {
        self.items()?.iter().map(Self::name).collect()
    }

    /// The value that goes with this word.
    pub(crate) fn one_of<T: Clone>(&self, options: &[(&str, T)]) -> Result<T> {
        let word = self.text()?;
        let found = options
            .iter()
            .find(|(name, _)| *name == word)
            .map(|(_, value)| value.clone());
        let names: Vec<&str> = options.iter().map(|(name, _)| *name).collect();
        let written = self.written()?;
        found.ok_or_else(|| {
            self.fault(format!(
                "there is no `{written}`. {}",
                choices(&word, &names)
            ))
        })
    }

    pub(crate) fn path(&self) -> Result<PathBuf> {
        Ok(self.file.folder.join(self.text()?))
    }

    /// A number or a boolean may be a string too, so that it can come from a variable.
    fn scalar(&self) -> Result<Value> {
        match &self.entry.item {
            Item::Plain(value) => Ok(value.clone()),
            Item::Text(_) => Ok(serde_json::from_str(&self.text()?).unwrap_or_default()),
            _ => Ok(Value::Null),
        }
    }

    pub(crate) fn flag(&self) -> Result<bool> {
        self.scalar()?
            .as_bool()
            .ok_or_else(|| self.fault("this must be true or false"))
    }

    /// A whole number above 0.
    pub(crate) fn count<T: TryFrom<u64>>(&self) -> Result<T> {
        let count = self.scalar()?.as_u64().filter(|count| *count > 0);
        let count = count.ok_or_else(|| self.fault("this must be a whole number above 0"))?;
        T::try_from(count).map_err(|_| self.fault("this number is too large"))
    }

    pub(crate) fn duration(&self) -> Result<Duration> {
        self.written().map_err(|_| self.fault(NO_DURATION))?;
        duration(&self.text()?).map_err(|fault| self.fault(fault))
    }

    /// The value as JSON, with `${NAME}` read from the environment.
    pub(crate) fn json(&self) -> Result<Value> {
        match &self.entry.item {
            Item::Text(_) => self.text().map(Value::from),
            Item::Plain(value) => Ok(value.clone()),
            Item::List(_) => self.items()?.iter().map(Self::json).collect(),
            Item::Table(_) => self
                .fields()?
                .iter()
                .map(|(key, node)| Ok((*key, node.json()?)))
                .collect(),
        }
    }
}

/// Reads a time such as `20s`.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let span: jiff::Span = text.trim().parse().map_err(|_| NO_DURATION)?;
    let signed = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
    let signed = signed.map_err(|_| NO_DURATION)?;
    match Duration::try_from(signed) {
        Ok(duration) if duration.as_millis() > 0 => Ok(duration.min(MAX_DURATION)),
        _ => Err(NO_DURATION),
    }
}

/// The fix for a word that is not among those known.
pub(crate) fn choices(word: &str, known: &[impl AsRef<str>]) -> String {
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    let distance =
        |name: &str| strsim::damerau_levenshtein(&word.to_lowercase(), &name.to_lowercase());
    match known.iter().min_by_key(|name| distance(name)) {
        None => "None is declared here".to_owned(),
        Some(near) if distance(near) <= near.len().div_ceil(4) => format!("Did you mean `{near}`?"),
        Some(_) => format!("Use one of: {}", known.join(", ")),
    }
}
