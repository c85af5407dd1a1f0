//! A JSON client for one port on loopback. It is light, since it shares the server's cores.

use std::sync::Arc;

use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::body::Bytes;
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

    /// An empty reply is `null`.
    pub(super) async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        let mut request = Request::post(format!("http://127.0.0.1:{}{path}", self.port))
            .header("content-type", "application/json");
        if let Some(authorization) = &self.authorization {
            request = request.header("authorization", &**authorization);
        }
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
