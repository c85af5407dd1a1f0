//! The accept loop. It is our own because `axum::serve` waits for ever on a client that sends no headers
//! or reads no reply.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::app::Drain;

/// It also ends idle connections, so it is longer than the minute for which load balancers keep them.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
const LAST_REPLIES_TIMEOUT: Duration = Duration::from_secs(5);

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
            (stream, _) = Listener::accept(&mut listener) => {
                connections.spawn(connection(stream, router.clone(), closing.clone()));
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

async fn connection(stream: TcpStream, router: Router, closing: Drain) {
    let _ = stream.set_nodelay(true);
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT);
    let mut connection =
        pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    tokio::select! {
        _ = &mut connection => return,
        () = closing.begun() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
