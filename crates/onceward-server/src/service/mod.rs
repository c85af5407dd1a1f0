//! Everything that a caller can do, with every permission check and limit. The API, the protocols and the
//! console are translations over it.
//!
//! What a caller may not see is 404. What they see but may not do is 403.

mod actions;
mod budgets;
mod bulk;
pub(crate) mod changes;
pub(crate) mod edit;
mod effects;
mod follow;
mod requests;
mod threads;
mod turns;
mod view;

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;
use onceward::{AgentInfo, Catalog, OPERATOR, Run, User};

pub(crate) use actions::Until;
pub(crate) use bulk::MAX_AT_ONCE;
pub(crate) use follow::Follow;
pub(crate) use turns::NewTurn;
pub(crate) use view::View;

use crate::app::App;
use crate::auth::REPORTER;
use crate::limits::{Account, Slot};
use crate::problem::{Code, Problem};

pub(crate) type Result<T> = std::result::Result<T, Problem>;

const MAX_KEY_BYTES: usize = 255;
const LARGE_BODY: u64 = 64 << 10;

/// An authenticated user. As an extractor it reads `Authorization` and `Idempotency-Key`.
///
/// Each write returns once it is durable, and the run goes on behind it: see [`wait`](Self::wait) and
/// [`follow`](Self::follow). Write only through the caller, never through a `Thread` that it hands out.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) app: App,
    pub(crate) user: User,
    catalog: Catalog,
    account: Arc<Account>,
    /// Taken before a large body is read, and kept for the call.
    large_call: Option<Arc<Slot>>,
}

impl FromRequestParts<App> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let mut caller = Self::admit(app, app.auth.identify(parts).await?).await?;
        if has_large_body(parts) {
            caller.large_call = Some(Arc::new(app.meter.large_call(&caller.user).await));
        }
        match parts.headers.get("idempotency-key").map(|key| key.to_str()) {
            None => Ok(caller),
            Some(Ok(key)) if (1..=MAX_KEY_BYTES).contains(&key.len()) => Ok(caller.idempotent(key)),
            Some(_) => {
                let detail =
                    format!("an Idempotency-Key has 1 to {MAX_KEY_BYTES} ASCII characters");
                Err(Problem::new(Code::InvalidParameter, detail))
            }
        }
    }
}

impl Caller {
    /// Counts one call of a user who has proved who they are.
    pub(crate) async fn admit(app: &App, user: User) -> Result<Self> {
        tracing::Span::current()
            .record("user", user.id())
            .record("tenant", user.tenant());
        let calls = app.meter.call(&user).await;
        let limit = app.limits.calls_per_minute;
        if calls.total > u64::from(limit) {
            let detail = format!("you have made more than {limit} calls this minute");
            return Err(Problem::new(Code::RateLimited, detail).retry_after(calls.resets_in));
        }
        let account = app.meter.account(&user);
        account.pay_for_reply();
        Ok(Self {
            account,
            large_call: None,
            app: app.clone(),
            catalog: app.catalog.by(user.clone()).running(Run::Background),
            user,
        })
    }

    /// This caller, for one write that is safe to send again.
    pub(crate) fn idempotent(&self, key: &str) -> Self {
        Self {
            catalog: self.catalog.idempotent(key),
            ..self.clone()
        }
    }

    /// Reads from the store in the user's turn.
    async fn reading<T>(
        &self,
        read: impl Future<Output = std::result::Result<T, onceward::Error>>,
    ) -> Result<T> {
        let _turn = self.app.meter.read(&self.user).await;
        self.account.pace().await;
        Ok(read.await?)
    }

    pub(crate) fn is_operator(&self) -> bool {
        self.user.has_role(OPERATOR)
    }

    /// A token that is given to a service or a scraper must not be able to run agents.
    pub(crate) fn may_use_agents(&self) -> bool {
        let roles = self.user.roles();
        roles.is_empty()
            || roles
                .iter()
                .any(|role| role != REPORTER && role != crate::auth::MONITOR)
    }

    pub(crate) fn agents(&self) -> impl Iterator<Item = &AgentInfo> {
        self.catalog.agents().filter(|_| self.may_use_agents())
    }

    pub(crate) fn agent(&self, name: &str) -> Result<&AgentInfo> {
        self.agents()
            .find(|agent| agent.name == name)
            .ok_or_else(|| Problem::not_found("agent"))
    }

    fn as_operator(&self, what: &str) -> Result<&Catalog> {
        if self.is_operator() {
            Ok(&self.catalog)
        } else {
            Err(Problem::new(
                Code::NotFound,
                format!("only an operator sees {what}"),
            ))
        }
    }
}

fn has_large_body(parts: &Parts) -> bool {
    let length = parts.headers.get(header::CONTENT_LENGTH);
    let length = length.and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    length.is_some_and(|length| length > LARGE_BODY)
}

fn forbidden(detail: &str) -> Problem {
    Problem::new(Code::Forbidden, detail)
}
