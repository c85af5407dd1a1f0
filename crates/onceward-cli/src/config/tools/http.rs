//! An HTTP request of the config file: from templates to the stored request, and from that to the wire.

use std::time::Duration;

use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Request};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use super::client::{LazyClient, Purpose, causes};
use super::content::{self, Content, StoredContent};
use super::credentials::{self, Credentials, OAuthClients};
use super::reply::{NoReply, Reply};
use super::response;
use super::tree::{self, Format, Lists, ReadTemplate, Tree};
use super::wire::Fence;
use crate::Result;
use crate::config::source::Node;
use crate::config::template::{self, Piece, Resolve, Template, Values, url};

const METHODS: [&str; 6] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"];
const MAX_HEADER_BYTES: usize = 8 << 10;

pub(super) struct HttpCall {
    method: String,
    url: Template,
    query: Option<Tree>,
    headers: Option<Tree>,
    content: Option<Content>,
    credentials: Credentials,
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
    #[serde(flatten)]
    content: StoredContent,
}

impl HttpCall {
    pub(super) fn read(
        node: &Node<'_>,
        template: ReadTemplate<'_>,
        purpose: Purpose,
        timeout: Duration,
        oauth: &OAuthClients,
    ) -> Result<Self> {
        let own_keys = ["method", "url", "query", "headers"];
        node.with_keys(&[&own_keys[..], &content::KEYS, &credentials::KEYS].concat())?;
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
        node.optional("query", Node::fields)?;
        Ok(Self {
            method: name,
            url,
            query: tree("query")?,
            headers: tree("headers")?,
            content: Content::read(node, template)?,
            credentials: Credentials::read(node, oauth)?,
            origin: url::origin(&base),
            purpose,
            client: LazyClient::new(base, purpose, timeout),
        })
    }

    pub(super) fn reads(&self, root: &str) -> bool {
        let mut trees = self.query.iter().chain(&self.headers);
        self.url.reads(root)
            || trees.any(|tree| tree.reads(root))
            || self.content.iter().any(|content| content.reads(root))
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
            content: match &self.content {
                Some(content) => content.render(values)?,
                None => StoredContent::default(),
            },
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
        let headers = request.headers_mut();
        // Without it, a server may choose any compression.
        headers
            .entry(header::ACCEPT_ENCODING)
            .or_insert(HeaderValue::from_static("identity"));
        let Some((content_type, body)) = stored.content.encode(variable)? else {
            // Some servers answer 411 to a POST that does not state its length.
            headers.extend(has_body.then_some((header::CONTENT_LENGTH, 0.into())));
            return Ok(request);
        };
        let content_type = HeaderValue::try_from(content_type).map_err(|error| causes(&error))?;
        headers.entry(header::CONTENT_TYPE).or_insert(content_type);
        *request.body_mut() = Some(body.into());
        Ok(request)
    }

    /// Sends an effect's request once. Any other goes again if its access token has lapsed.
    pub(super) async fn send(
        &self,
        stored: &Stored,
        variable: Resolve<'_>,
        deadline: Instant,
    ) -> Result<Reply, NoReply> {
        let reply = self.send_once(stored, variable, deadline).await?;
        if reply.status == 401 && self.purpose == Purpose::Read && self.credentials.can_renew() {
            return self.send_once(stored, variable, deadline).await;
        }
        Ok(reply)
    }

    async fn send_once(
        &self,
        stored: &Stored,
        variable: Resolve<'_>,
        deadline: Instant,
    ) -> Result<Reply, NoReply> {
        let mut request = self.request(stored, variable).map_err(NoReply::NeverLeft)?;
        let authorization = self.credentials.header(deadline).await;
        let authorization = authorization.map_err(NoReply::NeverLeft)?;
        if let Some(value) = &authorization {
            let headers = request.headers_mut();
            headers.insert(header::AUTHORIZATION, value.clone());
        }
        // The body is given up on early, so that a status that arrived still counts.
        let body_deadline = deadline - (deadline - Instant::now()) / 10;
        let fence = Fence::until(deadline);
        let response = match self.purpose {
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
        if response.status() == 401 {
            self.credentials.was_refused(authorization.as_ref());
        }
        Ok(response::read(response, body_deadline).await)
    }

    /// The same request at the URL that a reply to it gave, which may be relative.
    pub(super) fn follow(
        &self,
        stored: &Stored,
        link: &str,
        variable: Resolve<'_>,
    ) -> Result<Stored, String> {
        let current = self.request(stored, variable)?;
        let next = current.url().join(link);
        let mut next =
            next.map_err(|error| format!("the next page's URL is not valid: {error}"))?;
        next.set_fragment(None);
        // The request's credentials would go with it.
        if url::origin(&next) != self.origin {
            return Err("the next page is on another host than the config file names".to_owned());
        }
        Ok(Stored {
            url: template::store(&[Piece::Data(next.into())]),
            query: None,
            ..stored.clone()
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
