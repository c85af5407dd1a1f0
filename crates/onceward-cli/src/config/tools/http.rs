//! An HTTP request of the config file: from templates to the stored request, and from that to the wire.

use std::time::{Duration, SystemTime};

use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Request, Response};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::client::{LazyClient, Purpose, causes};
use super::reply::{Body, MAX_BODY_BYTES, NoReply, Reply};
use super::signs;
use super::tree::{self, Format, Lists, ReadTemplate, Tree};
use super::wire::Fence;
use crate::Result;
use crate::config::source::Node;
use crate::config::template::{self, Resolve, Template, Values, url};

const METHODS: [&str; 6] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"];
const MAX_HEADER_BYTES: usize = 8 << 10;

pub(super) struct HttpCall {
    method: String,
    url: Template,
    query: Option<Tree>,
    headers: Option<Tree>,
    json: Option<Tree>,
    form: Option<Tree>,
    pub(super) origin: String,
    purpose: Purpose,
    client: LazyClient,
}

/// A rendered request, with its variables unresolved. Traces hold it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Stored {
    method: String,
    url: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    query: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    headers: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    json: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    form: Option<Value>,
}

impl HttpCall {
    pub(super) fn read(
        node: &Node<'_>,
        template: ReadTemplate<'_>,
        purpose: Purpose,
        timeout: Duration,
    ) -> Result<Self> {
        node.with_keys(&["method", "url", "query", "headers", "json", "form"])?
            .not_both("json", "form")?;
        let method = node.required("method")?;
        let name = method.text()?.to_uppercase();
        if !METHODS.contains(&name.as_str()) {
            return Err(method.fault(format!("this must be one of: {}", METHODS.join(", "))));
        }
        let url_node = node.required("url")?;
        let url = template(&url_node)?;
        let base = base_url(&url_node, &url)?;
        node.optional("headers", check_headers)?;
        let tree = |key| node.optional(key, |node| Tree::read(node, template));
        for key in ["query", "form"] {
            node.optional(key, Node::fields)?;
        }
        Ok(Self {
            method: name,
            url,
            query: tree("query")?,
            headers: tree("headers")?,
            json: tree("json")?,
            form: tree("form")?,
            origin: url::origin(&base),
            purpose,
            client: LazyClient::new(base, purpose, timeout),
        })
    }

    pub(super) fn reads(&self, root: &str) -> bool {
        let trees = [&self.query, &self.headers, &self.json, &self.form];
        self.url.reads(root) || trees.into_iter().flatten().any(|tree| tree.reads(root))
    }

    pub(super) fn render(&self, values: &Values, variable: Resolve<'_>) -> Result<Stored, String> {
        let render = |tree: &Option<Tree>, format| {
            tree.as_ref()
                .map_or(Ok(None), |tree| tree.render(values, format))
        };
        let stored = Stored {
            method: self.method.clone(),
            url: url::store(&self.url.pieces(values)?, variable)?,
            query: render(&self.query, Format::Text)?,
            headers: render(&self.headers, Format::Text)?,
            json: render(&self.json, Format::Json)?,
            form: render(&self.form, Format::Text)?,
        };
        // What cannot be sent is refused before anyone is asked to approve it.
        self.request(&stored, variable).map(|_| stored)
    }

    fn request(&self, stored: &Stored, variable: Resolve<'_>) -> Result<Request, String> {
        let pairs = |table: &Option<Value>, lists| match table {
            Some(table) => tree::pairs(&tree::resolve(table, variable)?, lists),
            None => Ok(Vec::new()),
        };
        let mut url = url::resolve(&stored.url, variable)?;
        if url::origin(&url) != self.origin {
            return Err(
                "the request would go to another host than the config file names".to_owned(),
            );
        }
        set_query(&mut url, &pairs(&stored.query, Lists::Repeated)?);
        let method =
            Method::from_bytes(stored.method.as_bytes()).map_err(|error| error.to_string())?;
        let has_body = [Method::POST, Method::PUT, Method::PATCH].contains(&method);
        let mut request = Request::new(method, url);
        *request.headers_mut() = header_map(&pairs(&stored.headers, Lists::Repeated)?)?;
        let (content_type, body) = match (&stored.json, &stored.form) {
            (Some(json), _) => (
                "application/json",
                tree::resolve(json, variable)?.to_string(),
            ),
            (None, Some(_)) => (
                "application/x-www-form-urlencoded",
                tree::url_encoded(&pairs(&stored.form, Lists::Indexed)?),
            ),
            (None, None) => {
                // Some servers answer 411 to a POST that does not state its length.
                request
                    .headers_mut()
                    .extend(has_body.then_some((header::CONTENT_LENGTH, 0.into())));
                return Ok(request);
            }
        };
        request
            .headers_mut()
            .entry(header::CONTENT_TYPE)
            .or_insert(HeaderValue::from_static(content_type));
        *request.body_mut() = Some(body.into());
        Ok(request)
    }

    /// Sends it once.
    pub(super) async fn send(
        &self,
        stored: &Stored,
        variable: Resolve<'_>,
        deadline: Instant,
    ) -> Result<Reply, NoReply> {
        let request = self.request(stored, variable).map_err(NoReply::NeverLeft)?;
        // The body is given up on early, so that a status that arrived still counts.
        let body_deadline = deadline - (deadline - Instant::now()) / 10;
        let fence = Fence::until(deadline);
        let mut response = match self.purpose {
            Purpose::Effect => {
                let wire = self.client.wire().map_err(NoReply::NeverLeft)?;
                wire.send(request, fence.socket()).await?
            }
            Purpose::Read => {
                let client = self.client.get().map_err(NoReply::NeverLeft)?;
                let sent = client.execute(request).await;
                sent.map_err(|error| NoReply::Broke(causes(&error.without_url())))?
            }
        };
        let body = read_body(&mut response, body_deadline).await;
        let headers = response.headers();
        let wait = headers.get(header::RETRY_AFTER);
        let mut links = headers.get_all(header::LINK).iter();
        Ok(Reply {
            status: response.status().as_u16(),
            body,
            retry_after: wait.and_then(|value| retry_after(value.to_str().ok()?)),
            links_on: links.any(|line| signs::links_on(&String::from_utf8_lossy(line.as_bytes()))),
        })
    }
}

impl Stored {
    pub(super) fn query_mut(&mut self) -> &mut Value {
        self.query.get_or_insert_default()
    }
}

/// The URL's start, which must name the whole host before any tag.
fn base_url(node: &Node<'_>, template: &Template) -> Result<reqwest::Url> {
    let (start, has_tags) = template.start();
    let variable = |reference: &str| node.file.variables.kept(reference);
    let text = template::resolve(start, &variable).map_err(|fault| node.fault(fault))?;
    let ends_host = text
        .split_once("://")
        .is_some_and(|(_, rest)| rest.contains('/'));
    if has_tags && !ends_host {
        return Err(node.fault(
            "a value cannot choose the host. Start with the host and a slash, as in \
             https://shop.example/{{ args.id }}",
        ));
    }
    url::resolve(start, &variable).map_err(|fault| node.fault(fault))
}

pub(super) fn check_headers(node: &Node<'_>) -> Result {
    for (name, value) in node.fields()? {
        let name =
            HeaderName::try_from(name).map_err(|_| value.fault("this is not a header's name"))?;
        if [
            header::HOST,
            header::CONTENT_LENGTH,
            header::TRANSFER_ENCODING,
        ]
        .contains(&name)
        {
            return Err(value.fault("the HTTP client sets this header. Remove it"));
        }
        if value.is_table() {
            return Err(value.fault("a header is a string. Put a name with a dot in quotes"));
        }
    }
    Ok(())
}

pub(super) fn header_map(pairs: &[(String, String)]) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let fault = || {
            format!("the header {name:.60?} can hold neither a control character nor over 8 KiB")
        };
        let fits = value.len() <= MAX_HEADER_BYTES && !value.contains(char::is_control);
        let mut value = HeaderValue::from_bytes(value.as_bytes())
            .ok()
            .filter(|_| fits)
            .ok_or_else(fault)?;
        value.set_sensitive(true);
        headers.append(
            HeaderName::try_from(name).map_err(|_| "a header cannot be a table")?,
            value,
        );
    }
    Ok(headers)
}

/// These pairs replace those of the same names in the URL.
fn set_query(url: &mut reqwest::Url, pairs: &[(String, String)]) {
    if pairs.is_empty() {
        return;
    }
    let is_replaced = |pair: &str| {
        let name = percent_encoding::percent_decode_str(pair.split('=').next().unwrap_or_default());
        pairs
            .iter()
            .any(|(other, _)| name.clone().eq(other.bytes()))
    };
    let added = tree::url_encoded(pairs);
    let kept = url
        .query()
        .unwrap_or_default()
        .split('&')
        .filter(|pair| !pair.is_empty() && !is_replaced(pair));
    let query = kept.chain([added.as_str()]).collect::<Vec<_>>().join("&");
    url.set_query(Some(&query));
}

async fn read_body(response: &mut Response, deadline: Instant) -> Body {
    let mut bytes = Vec::new();
    loop {
        let Ok(chunk) = timeout_at(deadline, response.chunk()).await else {
            return Body::unreadable("it did not arrive in time", &bytes);
        };
        match chunk {
            Ok(Some(chunk)) if bytes.len() + chunk.len() <= MAX_BODY_BYTES => bytes.extend(chunk),
            Ok(Some(_)) => return Body::too_big(&bytes),
            Ok(None) => break,
            Err(_) => return Body::unreadable("the connection broke before its end", &bytes),
        }
    }
    match String::from_utf8(bytes) {
        Ok(text) => Body::of_text(text),
        Err(error) => Body::unreadable("it is not UTF-8", error.as_bytes()),
    }
}

pub(super) fn retry_after(header: &str) -> Option<Duration> {
    let date = || {
        httpdate::parse_http_date(header)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    header
        .trim()
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .or_else(date)
}
