//! Sockets that cannot outlive an attempt.
//!
//! Dropping a request's future is not enough. The HTTP library writes from tasks of its own, and the
//! kernel goes on sending a closed socket's buffer for minutes. So each write checks the deadline, and
//! the socket is reset, which discards its buffer. The kernel resets it too if this process is killed.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use hyper_util::client::legacy::connect::{Connected, Connection};
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;

/// Held for as long as the attempt lasts. Dropping it closes the attempt's socket at once.
pub(crate) struct Fence(Socket);

/// The attempt's one connection, as the HTTP library sees it.
#[derive(Clone)]
pub(crate) struct Socket {
    deadline: Instant,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    stream: Option<TcpStream>,
    is_over: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Fence {
    pub(crate) fn until(deadline: Instant) -> Self {
        Self(Socket {
            deadline,
            state: Arc::default(),
        })
    }

    pub(crate) fn socket(&self) -> &Socket {
        &self.0
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.is_over = true;
        state.stream = None;
        // So that the library's tasks see the end, and finish.
        let wakers = [state.reader.take(), state.writer.take()];
        for waker in wakers.into_iter().flatten() {
            waker.wake();
        }
    }
}

fn over() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "the attempt is over")
}

impl Socket {
    pub(super) fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    pub(super) fn attach(&self, stream: TcpStream) -> io::Result<()> {
        let options = SockRef::from(&stream);
        options.set_linger(Some(Duration::ZERO))?;
        // If this process is frozen, the kernel gives up on unsent bytes by itself. Zero would mean never.
        #[cfg(target_os = "linux")]
        options.set_tcp_user_timeout(Some(self.time_left().max(Duration::from_millis(1))))?;
        let mut state = self.state.lock();
        if state.is_over {
            return Err(over());
        }
        state.stream = Some(stream);
        Ok(())
    }

    /// For a request that the service has answered, since servers log a reset as an error.
    pub(super) fn close_politely(&self) {
        if let Some(stream) = &self.state.lock().stream {
            let _ = SockRef::from(stream).set_linger(None);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut state = self.state.lock();
        state.reader = Some(cx.waker().clone());
        match &mut state.stream {
            Some(stream) => Pin::new(stream).poll_read(cx, buffer),
            None => Poll::Ready(Err(over())),
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.state.lock();
        state.writer = Some(cx.waker().clone());
        match &mut state.stream {
            Some(stream) if Instant::now() < self.deadline => {
                Pin::new(stream).poll_write(cx, bytes)
            }
            _ => Poll::Ready(Err(over())),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// The [`Fence`] closes the socket.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
