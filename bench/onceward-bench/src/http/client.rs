//! A JSON client for one port on loopback. It is light, since it shares the server's cores.

use std::sync::Arc;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::http::request;
use hyper::{Method, Request, Response};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

use crate::Result;

#[derive(Clone)]
pub(super) struct Client {
    pool: legacy::Client<HttpConnector, Full<Bytes>>,
    port: u16,
    authorization: Option<Arc<str>>,
}

impl Client {
    /// It never sends a request twice.
    pub(super) fn new(port: u16) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let pool = legacy::Client::builder(TokioExecutor::new())
            .retry_canceled_requests(false)
            .build(connector);
        Self {
            pool,
            port,
            authorization: None,
        }
    }

    pub(super) fn bearing(&self, token: &str) -> Self {
        Self {
            authorization: Some(format!("Bearer {token}").into()),
            ..self.clone()
        }
    }

    /// A reply whose body is yet to be read, whatever its status.
    pub(super) async fn get(&self, path: &str, accept: &str) -> Result<Response<Incoming>> {
        let request = self.request(Method::GET, path).header("accept", accept);
        Ok(self.pool.request(request.body(Full::default())?).await?)
    }

    fn request(&self, method: Method, path: &str) -> request::Builder {
        let request = Request::builder()
            .method(method)
            .uri(format!("http://127.0.0.1:{}{path}", self.port));
        match &self.authorization {
            Some(authorization) => request.header("authorization", &**authorization),
            None => request,
        }
    }

    /// An empty reply is `null`.
    pub(super) async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        let request = self
            .request(Method::POST, path)
            .header("content-type", "application/json");
        let response = self
            .pool
            .request(request.body(body.to_string().into())?)
            .await?;
        let (status, body) = (response.status(), response.collect().await?.to_bytes());
        if !status.is_success() {
            return Err(format!("{path}: {status}: {}", String::from_utf8_lossy(&body)).into());
        }
        Ok(if body.is_empty() {
            Value::Null
        } else {
            serde_json::from_slice(&body)?
        })
    }
}
