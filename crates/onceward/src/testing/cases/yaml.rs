//! YAML as a tree in which every value knows its line.

use std::fmt;
use std::time::Duration;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

const NO_BREAK_SPACE: &str = "this line has a no-break space: type a plain one";

/// A case file cannot be read. It displays as `FILE:LINE: what is wrong`.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct CaseError(pub(super) String);

/// A line, and what is wrong there.
pub(super) struct Fault(pub(super) usize, pub(super) String);

pub(super) type Read<T> = Result<T, Fault>;

pub(super) struct Node {
    pub(super) line: usize,
    item: Item,
}

enum Item {
    Plain(Value),
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

/// The file's documents that are not empty.
pub(super) fn parse(text: &str) -> Read<Vec<Node>> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
    };
    let lines: Vec<&str> = text.lines().collect();
    let parsed = serde_saphyr::from_multiple_with_options::<Node>(text, options);
    let mut documents = parsed.map_err(|error| {
        let line = error.location().map_or(1, |place| place.line() as usize);
        // The parser notices a no-break space after a colon only on a later line.
        let earlier = lines
            .iter()
            .take(line)
            .position(|written| written.contains(":\u{a0}"));
        let line = earlier.map_or(line, |index| index + 1);
        let written = lines.get(line.saturating_sub(1)).unwrap_or(&"");
        let message = if written.contains('\u{a0}') {
            NO_BREAK_SPACE.to_owned()
        } else if written.starts_with("```") {
            "remove the Markdown fence".to_owned()
        } else if written.matches(": ").count() > 1 && !written.contains('{') {
            let error = error.without_snippet();
            format!("{error}; put a text that has a colon in quotes")
        } else {
            error.without_snippet().to_string()
        };
        Fault(line.max(1), message)
    })?;
    documents.retain(|document| !document.is_null());
    for document in &documents {
        document.check_typing(&lines)?;
    }
    Ok(documents)
}

impl Node {
    pub(super) fn fault(&self, message: impl fmt::Display) -> Fault {
        Fault(self.line, message.to_string())
    }

    /// Finds what is valid YAML, and is almost never what its author meant.
    fn check_typing(&self, lines: &[&str]) -> Read<()> {
        let written = lines.get(self.line.saturating_sub(1)).unwrap_or(&"");
        match &self.item {
            Item::Plain(Value::String(text)) => {
                let cut = written.split_once(&format!("{text} #"));
                let word = cut.and_then(|(_, rest)| rest.split(' ').next());
                let is_cut = word.is_some_and(|word| word.contains(char::is_numeric));
                let is_quoted = written.contains(&format!("\"{text}\""));
                if is_cut && !is_quoted && !text.is_empty() {
                    return Err(self.fault("` #` starts a comment: put this text in quotes"));
                }
                let is_curly = text.starts_with(['“', '‘']) && text.ends_with(['”', '’']);
                if is_curly && !is_quoted && written.contains(text) {
                    return Err(self.fault("these quotes are curly: type straight ones"));
                }
                Ok(())
            }
            Item::Plain(_) => Ok(()),
            Item::List(items) => items.iter().try_for_each(|item| item.check_typing(lines)),
            Item::Table(fields) => fields.iter().try_for_each(|(key, node)| {
                let written = lines.get(node.line.saturating_sub(1)).unwrap_or(&"");
                let is_quoted = written.contains(&format!("\"{key}\"")) || !written.contains(key);
                if key.contains('\u{a0}') && !is_quoted {
                    return Err(node.fault(NO_BREAK_SPACE));
                }
                if node.is_null() && key.contains(':') && !is_quoted {
                    return Err(node.fault("put a space after the colon"));
                }
                if key.starts_with(['“', '‘']) && !is_quoted {
                    return Err(node.fault("these quotes are curly: type straight ones"));
                }
                node.check_typing(lines)
            }),
        }
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self.item, Item::Plain(Value::Null))
    }

    pub(super) fn is_table(&self) -> bool {
        matches!(self.item, Item::Table(_))
    }

    pub(super) fn fields(&self) -> Read<&[(String, Self)]> {
        match &self.item {
            Item::Table(fields) => Ok(fields),
            _ => Err(self.fault("this must have keys, each written as `key: value`")),
        }
    }

    /// Refuses any key but these.
    pub(super) fn with_keys(&self, known: &[&str]) -> Read<&Self> {
        let fields = self.fields()?;
        match fields.iter().find(|(key, _)| !known.contains(&&**key)) {
            Some((key, node)) => Err(node.fault(format!(
                "there is no key {key:.60?} here. Use one of: {}",
                known.join(", ")
            ))),
            None => Ok(self),
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        let fields = self.fields().ok()?;
        let found = fields.iter().find(|(name, _)| name == key);
        found.map(|(_, node)| node)
    }

    pub(super) fn required(&self, key: &str) -> Read<&Self> {
        let missing = || self.fault(format!("`{key}` is missing"));
        self.get(key).ok_or_else(missing)
    }

    pub(super) fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Self) -> Read<T>,
    ) -> Read<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// The one of these keys that it has, if any.
    pub(super) fn one_of<'k>(&self, keys: &[&'k str]) -> Read<Option<(&'k str, &Self)>> {
        let mut found = keys.iter().filter_map(|key| Some((*key, self.get(key)?)));
        match (found.next(), found.next()) {
            (Some((first, _)), Some((second, node))) => {
                Err(node.fault(format!("`{first}` and `{second}` exclude each other")))
            }
            (first, _) => Ok(first),
        }
    }

    /// A list's items. Anything else counts as a list of one.
    pub(super) fn each<T>(&self, read: impl FnMut(&Self) -> Read<T>) -> Read<Vec<T>> {
        match &self.item {
            Item::List(items) => items.iter().map(read).collect(),
            Item::Plain(Value::Null) => Err(self.fault("this is empty. For none, write []")),
            _ => [self].into_iter().map(read).collect(),
        }
    }

    pub(super) fn each_of<T>(&self, key: &str, read: impl FnMut(&Self) -> Read<T>) -> Read<Vec<T>> {
        self.get(key).map_or(Ok(Vec::new()), |node| node.each(read))
    }

    pub(super) fn text(&self) -> Read<String> {
        match &self.item {
            Item::Plain(Value::String(text)) => Ok(text.clone()),
            Item::Plain(Value::Number(number)) if !number.is_f64() => Ok(number.to_string()),
            Item::Plain(Value::Null) => Err(self.fault("this is empty")),
            _ => Err(self.fault("this must be text: put it in quotes")),
        }
    }

    pub(super) fn flag(&self) -> Read<bool> {
        match &self.item {
            Item::Plain(Value::Bool(flag)) => Ok(*flag),
            _ => Err(self.fault("this must be true or false")),
        }
    }

    pub(super) fn duration(&self) -> Read<Duration> {
        let read = || {
            let span: jiff::Span = self.text().ok()?.parse().ok()?;
            let signed = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
            Duration::try_from(signed.ok()?).ok()
        };
        read().ok_or_else(|| self.fault("this must be a time with its unit, such as 90s or 2d"))
    }

    pub(super) fn json(&self) -> Value {
        match &self.item {
            Item::Plain(value) => value.clone(),
            Item::List(items) => items.iter().map(Self::json).collect(),
            Item::Table(fields) => fields
                .iter()
                .map(|(key, node)| (key.clone(), node.json()))
                .collect(),
        }
    }

    pub(super) fn object(&self) -> Read<Value> {
        self.fields().map(|_| self.json())
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Item>::deserialize(deserializer)?;
        Ok(Self {
            line: spanned.referenced.line() as usize,
            item: spanned.value,
        })
    }
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Items)
    }
}

struct Items;

macro_rules! plain {
    ($($visit:ident: $type:ty,)*) => {
        $(fn $visit<E>(self, value: $type) -> Result<Item, E> {
            Ok(Item::Plain(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for Items {
    type Value = Item;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    plain! {
        visit_bool: bool,
        visit_i64: i64,
        visit_u64: u64,
        visit_f64: f64,
        visit_str: &str,
    }

    fn visit_unit<E>(self) -> Result<Item, E> {
        Ok(Item::Plain(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Item, E> {
        Ok(Item::Plain(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Item, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(item);
        }
        Ok(Item::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Item, A::Error> {
        let mut fields = Vec::new();
        while let Some((key, mut node)) = table.next_entry::<Spanned<String>, Node>()? {
            // A reader looks for a list or a table where its key is, and an empty value has no other place.
            if node.is_null() || !matches!(node.item, Item::Plain(_)) {
                node.line = key.referenced.line() as usize;
            }
            fields.push((key.value, node));
        }
        Ok(Item::Table(fields))
    }
}
