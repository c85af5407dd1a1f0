//! Sends an effect's HTTP request: once, on a connection of its own, and not after its deadline.
//!
//! It uses hyper directly, since reqwest gives no hold on its sockets. There is no pool, retry or redirect.

mod fence;

use std::error::Error;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::http::{self, HeaderValue, Uri, header};
use futures_util::future::BoxFuture;
use hyper::client::conn::{http1, http2};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::{TokioExecutor, TokioIo};
use reqwest::{Body, Request, Response};
use rustls::ClientConfig;
use tower_service::Service;

pub(super) use fence::{Fence, Socket};

use super::client::{CONNECT_TIMEOUT, USER_AGENT, causes, is_local, tls_settings};
use super::reply::NoReply;

const MAX_HEADERS: usize = 1000;

type AnyError = Box<dyn Error + Send + Sync>;

trait Stream: hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin {}

impl<T: hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin> Stream for T {}

/// The way to one service.
pub(super) struct Wire {
    tls: Arc<ClientConfig>,
    proxy: Option<Intercept>,
}

impl Wire {
    pub(super) fn to(url: &reqwest::Url) -> Result<Self, String> {
        let origin = url.origin().ascii_serialization();
        let origin = Uri::try_from(origin).map_err(|error| causes(&error))?;
        let proxy = if is_local(url) {
            None
        } else {
            Matcher::from_system().intercept(&origin)
        };
        let tls = tls_settings(url).map_err(|error| causes(&error))?;
        Ok(Self {
            tls: Arc::new(tls),
            proxy,
        })
    }

    /// The reply's body can be read until the socket's [`Fence`] is dropped.
    pub(super) async fn send(
        &self,
        request: Request,
        socket: &Socket,
    ) -> Result<Response, NoReply> {
        let request = prepare(request).map_err(|error| NoReply::NeverLeft(causes(&*error)))?;
        // Well inside the attempt's time, after which nobody could say that nothing left.
        let patience = CONNECT_TIMEOUT.min(socket.time_left() / 2);
        let stream = tokio::time::timeout(patience, self.connect(request.uri(), socket))
            .await
            .unwrap_or_else(|_| Err("it timed out".into()))
            .map_err(|error| NoReply::NeverLeft(format!("cannot connect: {}", causes(&*error))))?;
        let response = self
            .exchange(stream, request)
            .await
            .map_err(|error| NoReply::Broke(causes(&*error)))?;
        if response.status().is_success() {
            socket.close_politely();
        }
        Ok(response.map(Body::wrap).into())
    }

    /// Nothing of the request is written here.
    async fn connect(&self, uri: &Uri, socket: &Socket) -> Result<Box<dyn Stream>, AnyError> {
        let dial = Dial(socket.clone());
        let Some(proxy) = &self.proxy else {
            let mut direct = HttpsConnector::from((dial, self.tls.clone()));
            return Ok(Box::new(direct.call(uri.clone()).await?));
        };
        let mut proxy_tls = ClientConfig::clone(&self.tls);
        proxy_tls.alpn_protocols.clear();
        let mut to_proxy = HttpsConnector::from((dial, proxy_tls));
        if uri.scheme_str() == Some("http") {
            return Ok(Box::new(to_proxy.call(proxy.uri().clone()).await?));
        }
        let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        let mut through_proxy = HttpsConnector::from((tunnel, self.tls.clone()));
        Ok(Box::new(through_proxy.call(uri.clone()).await?))
    }

    async fn exchange(
        &self,
        stream: Box<dyn Stream>,
        mut request: http::Request<Body>,
    ) -> Result<http::Response<hyper::body::Incoming>, AnyError> {
        if stream.connected().is_negotiated_h2() {
            let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
            tokio::spawn(connection);
            return Ok(sender.send_request(request).await?);
        }
        let uri = request.uri().clone();
        let host = uri.authority().ok_or("the URL has no host")?;
        request
            .headers_mut()
            .insert(header::HOST, host.as_str().try_into()?);
        match &self.proxy {
            // Outside a tunnel, the proxy reads the request and needs the whole URL.
            Some(proxy) if uri.scheme_str() == Some("http") => {
                if let Some(credentials) = proxy.basic_auth() {
                    let name = header::PROXY_AUTHORIZATION;
                    request
                        .headers_mut()
                        .entry(name)
                        .or_insert(credentials.clone());
                }
            }
            _ => {
                let path = uri.path_and_query().ok_or("the URL has no path")?;
                *request.uri_mut() = path.clone().into();
            }
        }
        let (mut sender, connection) = http1::Builder::new()
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .max_headers(MAX_HEADERS)
            .handshake(stream)
            .await?;
        tokio::spawn(connection);
        Ok(sender.send_request(request).await?)
    }
}

/// With the headers that reqwest gives the other requests.
fn prepare(mut request: Request) -> Result<http::Request<Body>, AnyError> {
    // A URL's user and password must not show in `Host`. These fail only for a URL with no host.
    let _ = request.url_mut().set_username("");
    let _ = request.url_mut().set_password(None);
    let mut request = http::Request::try_from(request).map_err(reqwest::Error::without_url)?;
    for (name, value) in [(header::ACCEPT, "*/*"), (header::USER_AGENT, USER_AGENT)] {
        let value = HeaderValue::from_static(value);
        request.headers_mut().entry(name).or_insert(value);
    }
    Ok(request)
}

/// Opens the TCP connection, and puts it behind the fence.
#[derive(Clone)]
struct Dial(Socket);

impl Service<Uri> for Dial {
    type Response = TokioIo<Socket>;
    type Error = AnyError;
    type Future = BoxFuture<'static, Result<Self::Response, AnyError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), AnyError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let socket = self.0.clone();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // It is shared among the host's addresses, so that a dead one does not use it all.
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT.min(socket.time_left() / 2)));
        Box::pin(async move {
            socket.attach(tcp.call(uri).await?.into_inner())?;
            Ok(TokioIo::new(socket))
        })
    }
}
