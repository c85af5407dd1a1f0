//! Paths such as `args.cents`, by which a declaration names a value.

use serde_json::Value;

use crate::json;
use crate::trace::Action;
use crate::turn::Turn;

const MAX_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Path {
    root: Root,
    /// A JSON Pointer from the root.
    pointer: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Root {
    Args,
    Facts,
    Metadata,
    Key,
    Owner,
    Result,
}

impl Path {
    /// Names are joined by dots, and `[0]` is a list's first item.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let fault = || {
            format!(
                "{text:.100?} is not a path. Write one like `args.cents` or `facts.items[0].id`, which \
                 starts with args, facts, metadata, key, owner or result"
            )
        };
        let dotted = text.replace('[', ".").replace(']', "");
        let mut names = dotted.split('.');
        let root = match names.next() {
            _ if text.len() > MAX_BYTES => return Err(fault()),
            Some("args") => Root::Args,
            Some("facts") => Root::Facts,
            Some("metadata") => Root::Metadata,
            Some("result") => Root::Result,
            Some("key") if text == "key" => Root::Key,
            Some("owner") if text == "owner" => Root::Owner,
            _ => return Err(fault()),
        };
        let mut pointer = String::new();
        for name in names {
            let is_plain = |c: char| c.is_alphanumeric() || "_-".contains(c);
            if name.is_empty() || !name.chars().all(is_plain) {
                return Err(fault());
            }
            pointer = format!("{pointer}/{}", json::escape(name));
        }
        Ok(Self { root, pointer })
    }

    /// Its pointer, if it leads into what the service returns.
    pub(crate) fn in_result(&self) -> Option<&str> {
        (self.root == Root::Result).then_some(&self.pointer)
    }

    /// Null if there is no such value.
    pub(crate) fn read(&self, action: &Action, turn: &Turn) -> Value {
        let within = |value: &Value| value.pointer(&self.pointer).cloned().unwrap_or_default();
        match self.root {
            Root::Args => within(&action.args),
            Root::Facts => within(&action.facts),
            Root::Metadata => within(&Value::Object(turn.metadata().clone())),
            Root::Key => action.key.as_str().into(),
            Root::Owner => turn.owner().into(),
            Root::Result => Value::Null,
        }
    }
}
