//! Where an API is, and how a request signs in to it.

use serde_json::Value;

use super::document::Document;
use super::operation::Operation;
use super::schema::items;
use super::write::{inline, key, literal, one_line, quoted};
use crate::config::template::url;
use crate::{Error, Result};

/// No host has this name, so nothing is sent until it is replaced.
const NOWHERE: &str = "https://replace-me.invalid";

pub(super) struct Service<'d> {
    document: &'d Document,
    /// What its variables start with.
    prefix: String,
    base_url: String,
    /// The command line gave the URL, so the operations' own servers do not count.
    is_chosen: bool,
}

/// What a request needs to sign in.
#[derive(Default)]
pub(super) struct SignIn {
    /// For its `request` table.
    pub(super) lines: Vec<String>,
    /// The headers and query fields that those set, in lower case.
    pub(super) fields: Vec<String>,
    /// A table that several tools may share.
    pub(super) shared: Option<String>,
}

impl<'d> Service<'d> {
    pub(super) fn new(
        document: &'d Document,
        prefix: Option<&str>,
        base_url: Option<&str>,
    ) -> Result<Self> {
        let title = document.root["info"]["title"].as_str().unwrap_or_default();
        let first_word = title.split(|c: char| !c.is_ascii_alphanumeric()).next();
        let first_word =
            first_word.filter(|word| word.starts_with(|c: char| c.is_ascii_alphabetic()));
        if let Some(url) = base_url {
            url::parse(url).map_err(|fault| Error::usage(format!("--base-url: {fault}")))?;
        }
        let of_first_path = || {
            let mut paths = document.root["paths"].as_object()?.values();
            paths.find_map(server_of)
        };
        let described = server_of(&document.root).or_else(of_first_path);
        let base = base_url.map(plain_url).or(described).unwrap_or_default();
        Ok(Self {
            document,
            prefix: variable_name(prefix.or(first_word).unwrap_or("API")),
            base_url: absolute(&base, NOWHERE),
            is_chosen: base_url.is_some(),
        })
    }

    pub(super) fn heading(&self) -> String {
        let title = self.document.root["info"]["title"]
            .as_str()
            .unwrap_or("an API");
        let mut heading = format!(
            "# Tools for {}, written by `onceward import openapi`.\n\
             # A description does not say what a service does with a repeated request, so no recovery is declared.\n",
            one_line(title, 80)
        );
        if self.base_url.starts_with(NOWHERE) {
            heading += &format!(
                "# QUESTION: Where is it? The description names no host. Set {}_URL.\n",
                self.prefix
            );
        }
        heading
    }

    /// The start of a `url`, and any question about it.
    pub(super) fn base_of(&self, operation: &Operation<'_>) -> (String, Option<String>) {
        let own = server_of(operation.own).or_else(|| server_of(operation.item));
        match own.map(|url| absolute(&url, &self.base_url)) {
            Some(url) if url != self.base_url && !self.is_chosen => {
                (literal(&url), Some(self.is_elsewhere()))
            }
            _ => (format!("${{{}_URL:-{}}}", self.prefix, self.base_url), None),
        }
    }

    fn is_elsewhere(&self) -> String {
        let prefix = &self.prefix;
        format!("# QUESTION: Is this the right server? {prefix}_URL does not move it to a sandbox.")
    }

    /// By the first of the operation's ways that a config file can express.
    pub(super) fn sign_in(&self, operation: &Operation<'_>) -> SignIn {
        let ways = operation
            .own
            .get("security")
            .unwrap_or(&self.document.root["security"]);
        let ways = items(ways).filter_map(Value::as_object);
        for way in ways.filter(|way| !way.is_empty()) {
            let mut sign_in = SignIn::default();
            if way
                .keys()
                .all(|name| self.add_scheme(name, &mut sign_in).is_some())
            {
                return sign_in;
            }
        }
        SignIn {
            lines: vec!["# QUESTION: Does it need credentials? Add them, as in headers.Authorization = \"Bearer ${TOKEN}\".".to_owned()],
            ..SignIn::default()
        }
    }

    fn add_scheme(&self, name: &str, sign_in: &mut SignIn) -> Option<()> {
        let scheme = &self.document.root["components"]["securitySchemes"][name];
        let scheme = self.document.resolve(scheme).ok()?;
        let prefix = &self.prefix;
        let flow = &scheme["flows"]["clientCredentials"];
        let http_scheme = scheme["scheme"].as_str().unwrap_or_default().to_lowercase();
        let line = match (scheme["type"].as_str()?, http_scheme.as_str()) {
            ("http", "basic") => format!(
                r#"basic_auth = {{ user = "${{{prefix}_USERNAME}}", password = "${{{prefix}_PASSWORD}}" }}"#
            ),
            ("oauth2", _) if flow["tokenUrl"].is_string() => {
                let client = variable_name(&format!("{prefix} {name}")).to_lowercase();
                sign_in.shared = Some(self.oauth_table(&client, flow));
                format!("oauth = {}", quoted(&client))
            }
            ("http", "bearer") | ("oauth2" | "openIdConnect", _) => {
                format!(r#"headers.Authorization = "Bearer ${{{prefix}_TOKEN}}""#)
            }
            ("apiKey", _) => {
                let field = scheme["name"].as_str()?;
                let table = match scheme["in"].as_str()? {
                    "header" => "headers",
                    "query" => "query",
                    _ => return None,
                };
                sign_in.fields.push(field.to_lowercase());
                let variable = variable_name(&format!("{prefix} {name}"));
                let variable = variable.trim_end_matches("_KEY");
                format!(r#"{table}.{} = "${{{variable}_KEY}}""#, key(field))
            }
            _ => return None,
        };
        sign_in.lines.push(line);
        Some(())
    }

    fn oauth_table(&self, client: &str, flow: &Value) -> String {
        let prefix = &self.prefix;
        let written = plain_url(flow["tokenUrl"].as_str().unwrap_or_default());
        let token_url = absolute(&written, &self.base_url);
        let (token_url, question) = match token_url.strip_prefix(&self.base_url) {
            Some(path) if path.starts_with('/') => (
                format!("${{{prefix}_URL:-{}}}{path}", self.base_url),
                String::new(),
            ),
            _ => (token_url, self.is_elsewhere() + "\n"),
        };
        let scopes = flow["scopes"]
            .as_object()
            .into_iter()
            .flat_map(|scopes| scopes.keys());
        let scopes: Value = scopes.map(String::as_str).collect();
        format!(
            "\n[oauth.{client}]\n{question}token_url = {}\nclient_id = \"${{{prefix}_CLIENT_ID}}\"\n\
             client_secret = \"${{{prefix}_CLIENT_SECRET}}\"\n\
             # QUESTION: Which scopes does it need?\n# scopes = {}\n",
            quoted(&token_url),
            one_line(&inline(&scopes), 1000),
        )
    }
}

/// The first server of a document, a path or an operation, with its variables at their defaults.
fn server_of(holder: &Value) -> Option<String> {
    let server = &holder["servers"][0];
    let mut url = server["url"].as_str()?.to_owned();
    for (name, variable) in server["variables"].as_object().into_iter().flatten() {
        let default = &variable["default"];
        let default = default
            .as_str()
            .map_or_else(|| default.to_string(), str::to_owned);
        if url.len() < 2000 {
            url = url.replace(&format!("{{{name}}}"), &format!("{default:.200}"));
        }
    }
    Some(plain_url(&url))
}

/// With no slash at its end, and no brace that could start a template or a variable.
fn plain_url(url: &str) -> String {
    let url = url.trim().trim_end_matches('/');
    url.replace('{', "%7B").replace('}', "%7D")
}

/// `url` if it is whole, and otherwise read from `base`.
fn absolute(url: &str, base: &str) -> String {
    let joined = url::parse(base).ok().and_then(|base| base.join(url).ok());
    let joined = joined.filter(|url| url.scheme().starts_with("http"));
    joined.map_or_else(|| base.to_owned(), |url| plain_url(url.as_str()))
}

fn variable_name(text: &str) -> String {
    let name = text.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("{:.60}", name.to_uppercase())
}
