//! The accept loop. It is our own because `axum::serve` waits for ever on a client that sends no headers
//! or reads no reply.

use std::net::IpAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::app::Drain;

/// It also ends idle connections, so it is longer than the minute for which load balancers keep them.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
const LAST_REPLIES_TIMEOUT: Duration = Duration::from_secs(5);

/// The address that a call came from. Behind a proxy it is the proxy's.
#[derive(Clone, Copy)]
pub(crate) struct Peer(pub(crate) IpAddr);

/// Accepts until `work` ends, so that a load balancer can read `/ready` during the drain.
pub(crate) async fn serve<T>(
    mut listener: TcpListener,
    router: Router,
    work: impl Future<Output = T>,
) -> T {
    let mut work = pin!(work);
    let mut connections = JoinSet::new();
    let closing = Drain::default();
    let result = loop {
        tokio::select! {
            result = &mut work => break result,
            (stream, peer) = Listener::accept(&mut listener) => {
                connections.spawn(connection(stream, Peer(peer.ip()), router.clone(), closing.clone()));
            }
            Some(_) = connections.join_next() => {}
        }
    };
    drop(listener);
    closing.begin();
    let all_closed = async { while connections.join_next().await.is_some() {} };
    let _ = tokio::time::timeout(LAST_REPLIES_TIMEOUT, all_closed).await;
    result
}

async fn connection(stream: TcpStream, peer: Peer, router: Router, closing: Drain) {
    let _ = stream.set_nodelay(true);
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT);
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(peer);
        router.call(request)
    });
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        () = closing.begun() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
