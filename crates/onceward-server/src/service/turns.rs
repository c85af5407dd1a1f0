//! Opening turns, within the caller's limits.

use onceward::action::Submission;
use onceward::store::{MAX_PAGE, ThreadQuery};
use onceward::{Error, OnBusy, State, Thread, ThreadId, TurnOptions};
use serde_json::Value;

use super::{Caller, Result, forbidden};
use crate::limits::Limits;
use crate::problem::{Code, Problem};

/// In the order in which a turn usually passes through them, so that one which moves on while they are
/// counted is not missed.
const UNDER_WAY: [State; 4] = [
    State::Running,
    State::Waiting,
    State::Sleeping,
    State::Failed,
];

/// What a caller says about a turn.
#[derive(Clone, Debug, Default)]
pub(crate) struct NewTurn {
    pub(crate) input: Value,
    pub(crate) model: Option<String>,
    /// Names the thread that the turn opens.
    pub(crate) name: Option<String>,
    /// For the thread that the turn opens.
    pub(crate) metadata: Option<Value>,
    /// `None` leaves it to the agent.
    pub(crate) on_busy: Option<OnBusy>,
    /// It can only lower the server's limit.
    pub(crate) max_steps: Option<u32>,
    /// It can only lower the server's limit.
    pub(crate) max_output_tokens: Option<u32>,
}

impl NewTurn {
    fn options(&self, limits: &Limits) -> TurnOptions {
        let lower = |asked: Option<u32>, limit| asked.into_iter().chain(limit).min();
        let mut options = TurnOptions::new();
        if let Some(model) = &self.model {
            options = options.model(model);
        }
        if let Some(name) = &self.name {
            options = options.thread_name(name);
        }
        if let Some(metadata) = &self.metadata {
            options = options.metadata(metadata.clone());
        }
        if let Some(steps) = lower(self.max_steps, limits.steps_per_turn) {
            options = options.max_steps(steps);
        }
        if let Some(tokens) = lower(self.max_output_tokens, limits.max_output_tokens) {
            options = options.max_output_tokens(tokens);
        }
        if let Some(on_busy) = self.on_busy {
            options = options.on_busy(on_busy);
        }
        options
    }
}

/// New work, as the limits see it.
pub(super) enum Start {
    /// With its thread, unless that will get a random id.
    Turn(Option<ThreadId>),
    Action(Submission),
}

impl Caller {
    /// Opens a thread of this agent, or of the default one, with its first turn.
    pub(crate) async fn start(&self, agent: Option<&str>, turn: NewTurn) -> Result<Thread> {
        self.check_may_use_agents()?;
        let Some(agent) = agent
            .or(self.app.default_agent.as_deref())
            .map(str::to_owned)
        else {
            return Err(Problem::new(
                Code::UnknownAgent,
                "name an agent: the server has no default",
            )
            .at("/agent"));
        };
        let named = turn.name.as_deref().map(|name| self.thread_named(name));
        let catalog = self.catalog.clone();
        let options = turn.options(&self.app.limits);
        self.within_limits(Start::Turn(named), async move {
            catalog.start_with(&agent, turn.input, options).await
        })
        .await
    }

    /// Opens the next turn of one of the caller's own threads.
    pub(crate) async fn send(&self, id: ThreadId, turn: NewTurn) -> Result<Thread> {
        let mut thread = match self.cached(id).filter(|thread| self.owns(thread)) {
            Some(cached) => cached,
            None => self.thread(id).await?,
        };
        self.check_may_use_agents()?;
        if !self.owns(&thread) {
            return Err(forbidden("only the thread's owner may send it input"));
        }
        let options = turn.options(&self.app.limits);
        self.within_limits(Start::Turn(Some(id)), async move {
            thread.send_with(turn.input, options).await.map(|_| thread)
        })
        .await
    }

    pub(super) fn check_may_use_agents(&self) -> Result<()> {
        if self.may_use_agents() {
            Ok(())
        } else {
            Err(forbidden(
                "a reporter or a monitor may not run agents or actions",
            ))
        }
    }

    pub(super) async fn within_limits<T: Send + 'static>(
        &self,
        start: Start,
        write: impl Future<Output = std::result::Result<T, Error>> + Send + 'static,
    ) -> Result<T> {
        let thread = match start {
            Start::Turn(thread) => thread,
            Start::Action(_) => None,
        };
        let caller = self.clone();
        let checked = async move |elsewhere| {
            // A repeat starts nothing, and its first try may be what used up the limit.
            if let Err(refusal) = caller.check_limits(thread, elsewhere).await
                && !caller.is_repeat(start).await?
            {
                return Err(refusal);
            }
            Ok(write.await?)
        };
        if self.app.limits.turns_per_user.is_none() {
            return checked(0).await;
        }
        // In a task of its own, so that a client who leaves cannot free its place before the write lands.
        let meter = self.app.meter.clone();
        let user = self.user.clone();
        tokio::spawn(async move { meter.starting(&user, checked).await })
            .await
            .map_err(|_| Error::Stopped)?
    }

    async fn is_repeat(&self, start: Start) -> Result<bool> {
        Ok(match start {
            Start::Turn(thread) => self.catalog.has_used_key(thread).await?,
            Start::Action(submission) => self.catalog.would_repeat(submission).await?,
        })
    }

    async fn check_limits(&self, thread: Option<ThreadId>, starting_elsewhere: u64) -> Result<()> {
        if let Some(limit) = self.app.limits.tokens_per_day {
            let tokens = self.app.meter.tokens_today(&self.user).await;
            if tokens.total >= limit {
                let detail = format!("you have used your {limit} tokens for today");
                return Err(Problem::new(Code::TooManyTokens, detail).retry_after(tokens.resets_in));
            }
        }
        if let Some(limit) = self.app.limits.turns_per_user
            && self.turns_under_way(thread, limit).await? + starting_elsewhere >= u64::from(limit)
        {
            let detail =
                format!("you may have {limit} turns under way: let one finish, or cancel one");
            return Err(Problem::new(Code::TooManyTurns, detail));
        }
        Ok(())
    }

    /// It stops counting past `enough`. A new turn on `except` replaces that thread's last one.
    async fn turns_under_way(&self, except: Option<ThreadId>, enough: u32) -> Result<u64> {
        let mut threads = std::collections::HashSet::new();
        for state in UNDER_WAY {
            let size = enough.saturating_add(1).min(MAX_PAGE);
            let mut query = Some(
                ThreadQuery::new()
                    .owner(self.user.id())
                    .top_level(true)
                    .state(state)
                    .limit(size),
            );
            while let Some(current) = query.take().filter(|_| threads.len() < enough as usize) {
                let page = self.catalog.threads(current.clone()).await?;
                threads.extend(
                    page.items
                        .iter()
                        .map(|row| row.id)
                        .filter(|id| Some(*id) != except),
                );
                query = page.next.map(|cursor| current.after(cursor));
            }
        }
        Ok(threads.len() as u64)
    }
}
