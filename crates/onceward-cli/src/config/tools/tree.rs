//! A table of templates, such as a request's `json`, and the stored value that it gives.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Result;
use crate::config::source::Node;
use crate::config::template::{self, Piece, Resolve, Template, Values};

const NULL_FOR_DEFAULT: &str =
    "the argument is null, which could mean its default or no value. Give it a value";

pub(super) type ReadTemplate<'a> = &'a dyn Fn(&Node<'_>) -> Result<Template>;

pub(super) enum Tree {
    Text(Template),
    Plain(Value),
    List(Vec<Tree>),
    Table(Vec<(String, Tree)>),
}

/// Whether a format can hold null.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Json,
    Text,
}

impl Tree {
    pub(super) fn read(node: &Node<'_>, template: ReadTemplate<'_>) -> Result<Self> {
        let field = |(name, node): (&str, Node<'_>)| {
            if name.contains("{{") || name.contains("${") {
                return Err(node.fault("a field's name cannot be a template. Only its value can"));
            }
            Ok((name.to_owned(), Self::read(&node, template)?))
        };
        Ok(if node.is_table() {
            Self::Table(
                node.fields()?
                    .into_iter()
                    .map(field)
                    .collect::<Result<_>>()?,
            )
        } else if node.is_list() {
            Self::List(
                node.items()?
                    .iter()
                    .map(|item| Self::read(item, template))
                    .collect::<Result<_>>()?,
            )
        } else if node.written().is_ok() {
            Self::Text(template(node)?)
        } else {
            Self::Plain(node.json()?)
        })
    }

    /// Each string of the value is in its stored form. A field that is just an optional argument is left
    /// out when the call has none. Any other missing value is an error: a refund with no amount is whole.
    pub(super) fn render(&self, values: &Values, format: Format) -> Result<Option<Value>, String> {
        Ok(Some(match self {
            Self::Plain(value) => value.clone(),
            Self::Text(text) if text.is_whole() => match text.value(values) {
                Err(_) if text.is_argument() || text.opts_out(values) => return Ok(None),
                // Some models write null for "the default", and leaving it out may mean "everything".
                Ok(Value::Null) if text.has_default() && format == Format::Text => {
                    return Err(text.fault(NULL_FOR_DEFAULT));
                }
                Ok(Value::Null) if text.is_argument() && format == Format::Text => return Ok(None),
                value => map_strings(&value?, &|data| {
                    Ok(template::store(&[Piece::Data(data.to_owned())]))
                })?,
            },
            Self::Text(text) => template::store(&text.pieces(values)?).into(),
            Self::List(items) => items
                .iter()
                .filter_map(|item| item.render(values, format).transpose())
                .collect::<Result<_, _>>()?,
            Self::Table(fields) => {
                let field = |(name, tree): &(String, Self)| {
                    Some(
                        tree.render(values, format)
                            .transpose()?
                            .map(|value| (name.clone(), value)),
                    )
                };
                fields.iter().filter_map(field).collect::<Result<_, _>>()?
            }
        }))
    }

    pub(super) fn reads(&self, root: &str) -> bool {
        match self {
            Self::Text(text) => text.reads(root),
            Self::Plain(_) => false,
            Self::List(items) => items.iter().any(|item| item.reads(root)),
            Self::Table(fields) => fields.iter().any(|(_, tree)| tree.reads(root)),
        }
    }
}

/// The value that a stored one stands for.
pub(super) fn resolve(stored: &Value, variable: Resolve<'_>) -> Result<Value, String> {
    map_strings(stored, &|text| template::resolve(text, variable))
}

pub(super) fn map_strings(value: &Value, change: Resolve<'_>) -> Result<Value, String> {
    match value {
        Value::String(text) => change(text).map(Value::from),
        Value::Array(items) => items.iter().map(|item| map_strings(item, change)).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| Ok((name.clone(), map_strings(field, change)?)))
            .collect(),
        _ => Ok(value.clone()),
    }
}

/// How a list is spelled among pairs.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Lists {
    /// `name[0]=a&name[1]=b`, unless the name ends in `[]`.
    Indexed,
    /// `name=a&name=b`
    Repeated,
}

/// The pairs of a form, a query or headers. A nested table becomes `metadata[key]`.
pub(super) fn pairs(table: &Value, lists: Lists) -> Result<Vec<(String, String)>, String> {
    let mut pairs = Vec::new();
    for (name, value) in table
        .as_object()
        .ok_or("a form or a query must be a table")?
    {
        flatten(name.clone(), value, lists, &mut pairs)?;
    }
    Ok(pairs)
}

fn flatten(
    name: String,
    value: &Value,
    lists: Lists,
    pairs: &mut Vec<(String, String)>,
) -> Result<(), String> {
    match value {
        Value::Null => {
            return Err(format!(
                "the field {name:.60?} is null, which only JSON can hold"
            ));
        }
        Value::String(text) => pairs.push((name, text.clone())),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                let is_indexed = matches!(lists, Lists::Indexed) && !name.ends_with("[]");
                flatten(
                    if is_indexed {
                        format!("{name}[{index}]")
                    } else {
                        name.clone()
                    },
                    item,
                    lists,
                    pairs,
                )?;
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                if key.is_empty() || key.contains(['[', ']']) {
                    return Err(
                        "a nested field's name cannot be empty or hold a bracket".to_owned()
                    );
                }
                flatten(format!("{name}[{key}]"), field, lists, pairs)?;
            }
        }
        plain => pairs.push((name, plain.to_string())),
    }
    Ok(())
}

pub(super) fn url_encoded(pairs: &[(String, String)]) -> String {
    let pair = |(name, value): &(String, String)| {
        format!("{}={}", template::encode(name), template::encode(value))
    };
    pairs.iter().map(pair).collect::<Vec<_>>().join("&")
}
