//! Counters in Redis. A fault costs one short wait, and then Redis is left alone for a while.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::SetupError;

const PATIENCE: Duration = Duration::from_secs(1);
const REST: Duration = Duration::from_secs(5);

/// The life is set once, so that a count left by a dead node runs out however busy its user is.
const ADD: &str = "
    local total = redis.call('INCRBY', KEYS[1], ARGV[1])
    if total <= 0 then redis.call('DEL', KEYS[1]) return 0 end
    if redis.call('TTL', KEYS[1]) < 0 then redis.call('EXPIRE', KEYS[1], ARGV[2]) end
    return total";

pub(super) struct Redis {
    client: redis::Client,
    link: Mutex<Link>,
}

enum Link {
    Up(MultiplexedConnection),
    DownUntil(Instant),
}

impl Redis {
    pub(super) fn new(url: &str) -> Result<Self, SetupError> {
        let client = redis::Client::open(url).map_err(|_| {
            SetupError("the Redis URL must look like redis://host:6379 or rediss://…".to_owned())
        })?;
        Ok(Self {
            client,
            link: Mutex::new(Link::DownUntil(Instant::now())),
        })
    }

    pub(super) async fn add(&self, key: &str, amount: i64, life: Duration) -> Option<u64> {
        let mut connection = self.connection().await?;
        let mut command = redis::cmd("EVAL");
        command
            .arg(ADD)
            .arg(1)
            .arg(format!("onceward:{key}"))
            .arg(amount)
            .arg(life.as_secs());
        let total = briefly(command.query_async(&mut connection)).await;
        if total.is_none() {
            *self.link.lock().await = Link::DownUntil(Instant::now() + REST);
        }
        total
    }

    async fn connection(&self) -> Option<MultiplexedConnection> {
        let mut link = self.link.lock().await;
        if matches!(*link, Link::DownUntil(time) if time <= Instant::now()) {
            let connected = briefly(self.client.get_multiplexed_async_connection()).await;
            *link = connected.map_or_else(|| Link::DownUntil(Instant::now() + REST), Link::Up);
        }
        match &*link {
            Link::Up(connection) => Some(connection.clone()),
            Link::DownUntil(_) => None,
        }
    }
}

async fn briefly<T>(call: impl Future<Output = redis::RedisResult<T>>) -> Option<T> {
    let error = match timeout(PATIENCE, call).await {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it gave no reply in time".to_owned(),
    };
    tracing::warn!(
        error,
        "Redis cannot be reached; this node counts limits for itself"
    );
    None
}
