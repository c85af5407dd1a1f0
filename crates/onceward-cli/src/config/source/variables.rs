//! `${NAME}`: the environment's values, and keeping them out of what is stored or logged.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;
use serde_json::Value;

use super::Node;
use super::pieces::{self, Piece};
use super::settings::{is_setting, names_a_secret};

type Read = dyn Fn(&str) -> Option<String> + Send + Sync;

/// A shorter value is hidden only if its name says that it is a secret: `eur` is in too many replies.
const MIN_SECRET_BYTES: usize = 8;
const MIN_NAMED_SECRET_BYTES: usize = 3;
/// A reply to a request with the token before the newest may still be on its way.
const TOKENS_KEPT: usize = 2;

/// A variable holds a credential if a word of its name ends with one of these.
const CREDENTIAL_WORDS: [&str; 4] = ["KEY", "TOKEN", "SECRET", "PASSWORD"];

pub(crate) struct Variables {
    read: Box<Read>,
    /// The values that templates need, by what stands between the braces.
    kept: RwLock<BTreeMap<String, String>>,
    /// Each spelling of a secret with its stand-in, longest first.
    hidden: RwLock<Vec<(String, String)>>,
    /// The newest access tokens that are hidden, by the name of their source.
    tokens: RwLock<BTreeMap<String, Vec<String>>>,
    /// The names that `[variables]` calls plain.
    plain: RwLock<BTreeSet<String>>,
    /// The credentials that were made up, by name. `None` unless that is allowed.
    made_up: RwLock<Option<BTreeSet<String>>>,
    is_sealed: AtomicBool,
}

/// The words of the file that are at fault, and the message.
pub(crate) type Fault = (String, String);

impl Variables {
    pub(crate) fn new(read: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        Self {
            read: Box::new(read),
            kept: RwLock::default(),
            hidden: RwLock::default(),
            tokens: RwLock::default(),
            plain: RwLock::default(),
            made_up: RwLock::default(),
            is_sealed: AtomicBool::new(false),
        }
    }

    pub(crate) fn from_environment() -> Self {
        Self::new(|name| std::env::var(name).ok())
    }

    /// From now on a credential that is not set is made up. Only for a check that sends nothing.
    pub(crate) fn allow_made_up(&self) {
        self.made_up.write().get_or_insert_default();
    }

    /// From now on no request of this file leaves the process.
    pub(crate) fn seal(&self) {
        self.is_sealed.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.is_sealed.load(Ordering::SeqCst)
    }

    /// A value in place of this credential, if that is [allowed](Self::allow_made_up).
    pub(crate) fn make_up(&self, name: &str) -> Option<String> {
        self.made_up.write().as_mut()?.insert(name.to_owned());
        // Long, different for each name, and in the one form that a webhook's secret can have.
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        Some(format!("whsec_{:048x}", hasher.finish()))
    }

    pub(crate) fn made_up(&self) -> Vec<String> {
        self.made_up.read().iter().flatten().cloned().collect()
    }

    /// `reference` is `NAME` or `NAME:-default`.
    fn value(&self, reference: &str) -> Result<String, Fault> {
        let (name, default) = split(reference);
        let fault = |message: String| (format!("${{{name}"), message);
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if name.is_empty() || !is_name {
            let fix = "Write ${NAME} or ${NAME:-default}, or $${ for the characters ${";
            return Err(fault(format!("this is not a variable's name. {fix}")));
        }
        // A value that was read from a file often ends with its line.
        let value = (self.read)(name).map(|value| value.trim_end_matches(['\r', '\n']).to_owned());
        match (value, default) {
            (Some(value), _) if !value.is_empty() => Ok(value),
            (_, Some(default)) => Ok(default.to_owned()),
            (_, None)
                if is_credential(name)
                    && let Some(value) = self.make_up(name) =>
            {
                Ok(value)
            }
            (value, None) => Err(fault(format!(
                "the environment variable {name} is {}. Set it, or give a default: ${{{name}:-default}}",
                if value.is_some() { "empty" } else { "not set" }
            ))),
        }
    }

    pub(crate) fn expand(&self, text: &str) -> Result<String, Fault> {
        let piece = |piece| match piece {
            Piece::Variable(reference) => self.value(&reference),
            Piece::Text(text) | Piece::Data(text) => Ok(text),
        };
        pieces(text)?.into_iter().map(piece).collect()
    }

    /// Reads a text's variables now, for a template that is rendered later.
    pub(crate) fn keep(&self, text: &str) -> Result<(), Fault> {
        for piece in pieces(text)? {
            let Piece::Variable(reference) = piece else {
                continue;
            };
            if reference == pieces::KEY {
                return Err((reference, "write {{ idempotency_key }}".to_owned()));
            }
            let value = self.value(&reference)?;
            self.kept.write().insert(reference, value);
        }
        Ok(())
    }

    /// Reads `[variables]`, which overrules the guess at what is secret.
    pub(crate) fn declare(&self, root: &Node<'_>) -> crate::Result {
        let Some(table) = root.get("variables") else {
            return Ok(());
        };
        table.with_keys(&["plain", "secret"])?;
        let name_of = |item: &Node<'_>| {
            let name = item.written()?;
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(item.fault("write a variable's name alone, such as SHOP_REGION"));
            }
            Ok(name.to_owned())
        };
        for item in table.items_of("plain")? {
            self.plain.write().insert(name_of(&item)?);
        }
        for item in table.items_of("secret")? {
            let name = name_of(&item)?;
            if self.plain.read().contains(&name) {
                return Err(item.fault(format!("{name} is in `plain` too. Keep one of the two")));
            }
            if let Ok(value) = self.value(&name) {
                self.hide_value(&name, &value);
            }
        }
        Ok(())
    }

    /// From now on, [redacts](Self::redact) the values of this text's variables, but for plain settings.
    /// `field` is the header or the field that the text is sent in.
    pub(crate) fn hide_secrets(&self, text: &str, field: &str) {
        for piece in pieces(text).unwrap_or_default() {
            let Piece::Variable(reference) = piece else {
                continue;
            };
            let (name, default) = split(&reference);
            let Ok(value) = self.value(&reference) else {
                continue;
            };
            let is_plain = self.plain.read().contains(name) || is_setting(name, &value, field);
            if is_plain || default == Some(&value) {
                continue;
            }
            let shortest = if names_a_secret(name) {
                MIN_NAMED_SECRET_BYTES
            } else {
                MIN_SECRET_BYTES
            };
            self.add_hidden(name, spellings(&value, shortest));
        }
    }

    /// From now on, redacts a value that is known to be secret.
    pub(crate) fn hide_value(&self, name: &str, value: &str) {
        self.add_hidden(name, spellings(value, MIN_NAMED_SECRET_BYTES));
    }

    /// As [`hide_value`](Self::hide_value), for a token that takes the place of earlier ones.
    pub(crate) fn hide_token(&self, name: &str, token: &str) {
        let mut all = self.tokens.write();
        let tokens = all.entry(name.to_owned()).or_default();
        if tokens.iter().any(|known| known == token) {
            return;
        }
        tokens.push(token.to_owned());
        if tokens.len() > TOKENS_KEPT {
            let expired: Vec<String> = spellings(&tokens.remove(0), 0).collect();
            let mut hidden = self.hidden.write();
            hidden.retain(|(secret, _)| !expired.contains(secret));
        }
        self.hide_value(name, token);
    }

    fn add_hidden(&self, name: &str, spellings: impl Iterator<Item = String>) {
        let mut hidden = self.hidden.write();
        hidden.extend(spellings.map(|text| (text, format!("[redacted {name}]"))));
        hidden.sort_by(|a, b| b.0.len().cmp(&a.0.len()).then_with(|| a.0.cmp(&b.0)));
        hidden.dedup_by(|a, b| a.0 == b.0);
    }

    /// The value of a variable that was [kept](Self::keep).
    pub(crate) fn kept(&self, reference: &str) -> Result<String, String> {
        let missing =
            || format!("the request needs ${{{reference}}}, which the config file no longer reads");
        self.kept.read().get(reference).cloned().ok_or_else(missing)
    }

    pub(crate) fn redact(&self, text: &str) -> String {
        self.hidden
            .read()
            .iter()
            .fold(text.to_owned(), |text, (secret, stand_in)| {
                if text.contains(secret) {
                    text.replace(secret, stand_in)
                } else {
                    text
                }
            })
    }

    pub(crate) fn redact_json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.redact(text).into(),
            Value::Array(items) => items.iter().map(|item| self.redact_json(item)).collect(),
            Value::Object(fields) => fields
                .iter()
                .map(|(key, field)| (self.redact(key), self.redact_json(field)))
                .collect(),
            Value::Number(number) => {
                let (digits, hidden) = (number.to_string(), self.hidden.read());
                let secret = hidden.iter().find(|(secret, _)| *secret == digits);
                secret.map_or_else(|| value.clone(), |(_, stand_in)| stand_in.as_str().into())
            }
            _ => value.clone(),
        }
    }
}

fn is_credential(name: &str) -> bool {
    let name = name.to_uppercase();
    let names_one = |word: &str| CREDENTIAL_WORDS.iter().any(|end| word.ends_with(end));
    let is_login = name.ends_with("_CLIENT_ID") || name.ends_with("_USERNAME");
    is_login || (!name.ends_with("URL") && name.split('_').any(names_one))
}

fn pieces(text: &str) -> Result<Vec<Piece>, Fault> {
    pieces::parse(text).map_err(|fault| ("${".to_owned(), fault))
}

fn split(reference: &str) -> (&str, Option<&str>) {
    reference
        .split_once(":-")
        .map_or((reference, None), |(name, default)| (name, Some(default)))
}

/// The ways in which a service may echo the value, or its secret part.
fn spellings(value: &str, shortest: usize) -> impl Iterator<Item = String> + use<> {
    let parts = match reqwest::Url::parse(value)
        .ok()
        .filter(|url| url.scheme().starts_with("http"))
    {
        // A service's address is no secret, and is in its links. A webhook's path is one.
        Some(url) => {
            let segments = url
                .path()
                .split('/')
                .filter(|segment| segment.len() >= 2 * MIN_SECRET_BYTES);
            let query = url.query_pairs().map(|(_, value)| value.into_owned());
            segments
                .chain(url.password())
                .map(str::to_owned)
                .chain(query)
                .collect()
        }
        None => {
            let credential = ["Bearer ", "Basic ", "Token "]
                .iter()
                .find_map(|word| value.strip_prefix(word));
            vec![credential.unwrap_or(value).to_owned()]
        }
    };
    parts
        .into_iter()
        .filter(move |part| part.len() >= shortest)
        .flat_map(|part| {
            let (encoded, quoted) = (
                pieces::encode(&part),
                Value::from(part.as_str()).to_string(),
            );
            let escaped = quoted[1..quoted.len() - 1].to_owned();
            [
                encoded.replace("%20", "+"),
                encoded.replace("%2F", "/"),
                encoded,
                escaped.replace('/', "\\/"),
                escaped,
                part,
            ]
        })
}
