//! A request's body: JSON, a form, a multipart form, XML or plain text.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::tree::{self, Format, Lists, ReadTemplate, Tree};
use crate::Result;
use crate::config::source::Node;
use crate::config::template::{self, Piece, Resolve, Template, Values};

/// The kinds of body, and then their one option.
pub(super) const KEYS: [&str; 6] = ["json", "form", "multipart", "xml", "text", "form_lists"];

pub(super) enum Content {
    Json(Tree),
    Form(Tree, Lists),
    Multipart(Tree),
    Xml(Template),
    Text(Template),
}

/// A rendered body, with its variables unresolved. Traces hold it. At most one of its kinds is set.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredContent {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    json: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    form: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    form_lists: Option<Lists>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    multipart: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    xml: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    text: Option<String>,
}

impl Content {
    pub(super) fn read(request: &Node<'_>, template: ReadTemplate<'_>) -> Result<Option<Self>> {
        let spellings = [("indexed", Lists::Indexed), ("repeated", Lists::Repeated)];
        let lists = request.optional("form_lists", |node| node.one_of(&spellings))?;
        if lists.is_some() && request.get("form").is_none() {
            return Err(request.required("form_lists")?.fault("this needs a `form`"));
        }
        let kinds = KEYS.into_iter().filter(|key| *key != "form_lists");
        let mut given = kinds.filter_map(|key| Some((key, request.get(key)?)));
        let Some((kind, node)) = given.next() else {
            return Ok(None);
        };
        if let Some((second, _)) = given.next() {
            request.not_both(kind, second)?;
        }
        let table = || node.fields().and_then(|_| Tree::read(&node, template));
        Ok(Some(match kind {
            "json" => Self::Json(Tree::read(&node, template)?),
            "form" => Self::Form(table()?, lists.unwrap_or(Lists::Indexed)),
            "multipart" => Self::Multipart(table()?),
            "xml" => Self::Xml(template(&node)?),
            _ => Self::Text(template(&node)?),
        }))
    }

    pub(super) fn reads(&self, root: &str) -> bool {
        match self {
            Self::Json(tree) | Self::Form(tree, _) | Self::Multipart(tree) => tree.reads(root),
            Self::Xml(text) | Self::Text(text) => text.reads(root),
        }
    }

    pub(super) fn render(&self, values: &Values) -> Result<StoredContent, String> {
        let mut stored = StoredContent::default();
        match self {
            Self::Json(tree) => stored.json = tree.render(values, Format::Json)?,
            Self::Form(tree, lists) => {
                stored.form = tree.render(values, Format::Text)?;
                stored.form_lists = Some(*lists).filter(|lists| *lists != Lists::Indexed);
            }
            Self::Multipart(tree) => stored.multipart = tree.render(values, Format::Text)?,
            Self::Text(text) => stored.text = Some(template::store(&text.pieces(values)?)),
            Self::Xml(text) => {
                let mut pieces = text.pieces(values)?;
                for piece in &mut pieces {
                    if let Piece::Data(data) = piece {
                        *data = escape_xml(data)?;
                    }
                }
                stored.xml = Some(template::store(&pieces));
            }
        }
        Ok(stored)
    }
}

impl StoredContent {
    /// Its content type and its text, if there is a body.
    pub(super) fn encode(&self, variable: Resolve<'_>) -> Result<Option<(String, String)>, String> {
        let pairs = |table, lists| tree::pairs(&tree::resolve(table, variable)?, lists);
        let (content_type, body) = if let Some(json) = &self.json {
            (
                "application/json",
                tree::resolve(json, variable)?.to_string(),
            )
        } else if let Some(form) = &self.form {
            let pairs = pairs(form, self.form_lists.unwrap_or(Lists::Indexed))?;
            (
                "application/x-www-form-urlencoded",
                tree::url_encoded(&pairs),
            )
        } else if let Some(parts) = &self.multipart {
            return Ok(Some(multipart(&pairs(parts, Lists::Repeated)?)));
        } else if let Some(xml) = &self.xml {
            let escaped = |name: &str| escape_xml(&variable(name)?);
            (
                "application/xml; charset=utf-8",
                template::resolve(xml, &escaped)?,
            )
        } else if let Some(text) = &self.text {
            (
                "text/plain; charset=utf-8",
                template::resolve(text, variable)?,
            )
        } else {
            return Ok(None);
        };
        Ok(Some((content_type.to_owned(), body)))
    }
}

fn escape_xml(text: &str) -> Result<String, String> {
    let mut escaped = String::new();
    for next in text.chars() {
        match next {
            '<' | '>' | '&' | '"' | '\'' | '\t' | '\n' | '\r' => {
                escaped += &format!("&#{};", u32::from(next));
            }
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => {
                return Err("a value has a control character, which XML cannot hold".to_owned());
            }
            _ => escaped.push(next),
        }
    }
    Ok(escaped)
}

/// The boundary is a hash of the parts. So no part can hold it, and every attempt sends the same bytes.
fn multipart(parts: &[(String, String)]) -> (String, String) {
    let hash = digest(&SHA256, tree::url_encoded(parts).as_bytes());
    let boundary = BASE64_URL_SAFE_NO_PAD.encode(hash);
    let mut body = String::new();
    for (name, value) in parts {
        let name = name.replace('\\', "%5C").replace('"', "%22");
        let name = name.replace('\r', "%0D").replace('\n', "%0A");
        body += &format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"\r\n");
        body += &format!("\r\n{value}\r\n");
    }
    body += &format!("--{boundary}--\r\n");
    (format!("multipart/form-data; boundary={boundary}"), body)
}
