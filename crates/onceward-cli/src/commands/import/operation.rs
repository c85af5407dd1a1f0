//! The operations of a description, each with the name of its tool.

use std::collections::BTreeSet;

use serde_json::Value;

use super::document::Document;
use super::write::{one_line, unique};

pub(super) const METHODS: [&str; 6] = ["get", "head", "post", "put", "patch", "delete"];
/// The MCP server has tools of these names.
const RESERVED: [&str; 2] = ["get_action", "retry_action"];

pub(super) struct Operation<'d> {
    pub(super) name: String,
    /// In capitals.
    pub(super) method: String,
    pub(super) path: &'d str,
    /// What the path's operations share.
    pub(super) item: &'d Value,
    pub(super) own: &'d Value,
}

impl<'d> Operation<'d> {
    pub(super) fn all(document: &'d Document) -> Vec<Self> {
        let mut taken = BTreeSet::from(RESERVED.map(str::to_owned));
        let mut all = Vec::new();
        for (path, item) in document.root["paths"].as_object().into_iter().flatten() {
            let item = match document.resolve(item) {
                Ok(item) => item,
                Err(why) => {
                    eprintln!(
                        "warning: {}",
                        one_line(&format!("{path} is left out: {why}"), 600)
                    );
                    continue;
                }
            };
            for method in METHODS
                .into_iter()
                .filter(|method| item[method].is_object())
            {
                let own = &item[method];
                let id = own["operationId"].as_str().map(snake_case);
                let name = id.filter(|name| !name.is_empty());
                let name = name.unwrap_or_else(|| snake_case(&format!("{method} {path}")));
                all.push(Self {
                    name: unique(&name, &mut taken),
                    method: method.to_uppercase(),
                    path,
                    item,
                    own,
                });
            }
        }
        all
    }

    pub(super) fn id(&self) -> Option<&'d str> {
        self.own["operationId"].as_str()
    }

    /// Such as `POST /refunds`.
    pub(super) fn route(&self) -> String {
        format!("{} {}", self.method, self.path)
    }

    pub(super) fn is_called(&self, name: &str) -> bool {
        self.id() == Some(name) || self.name == name || self.route().eq_ignore_ascii_case(name)
    }

    pub(super) fn is_read(&self) -> bool {
        matches!(self.method.as_str(), "GET" | "HEAD")
    }

    pub(super) fn tags(&self) -> Vec<&'d str> {
        let tags = self.own["tags"].as_array().into_iter().flatten();
        tags.filter_map(Value::as_str).collect()
    }

    /// Its name, route and tags, with tabs between them.
    pub(super) fn listing(&self) -> String {
        let columns = [self.name.clone(), self.route(), self.tags().join(", ")];
        columns.map(|column| one_line(&column, 300)).join("\t")
    }
}

/// `CreateIPAddress` and `repos/create-fork` become `create_ip_address` and `repos_create_fork`.
fn snake_case(text: &str) -> String {
    let letters: Vec<char> = text.chars().collect();
    let mut spaced = String::new();
    for (index, letter) in letters.iter().enumerate() {
        let follows_lower = index > 0 && !letters[index - 1].is_ascii_uppercase();
        let precedes_lower = letters.get(index + 1).is_some_and(char::is_ascii_lowercase);
        if letter.is_ascii_uppercase() && (follows_lower || precedes_lower) {
            spaced.push(' ');
        }
        spaced.push(letter.to_ascii_lowercase());
    }
    let words = spaced.split(|c: char| !c.is_ascii_alphanumeric());
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    words.join("_")
}
