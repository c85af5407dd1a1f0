//! The MCP methods, for one caller.

use std::time::Duration;

use onceward::action::{Action, ActionState};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelTaskParams, CreateTaskResult, GetTaskParams,
    GetTaskResult, Implementation, ListToolsResult, PaginatedRequestParams, ProtocolVersion,
    ServerCapabilities, ServerConfig, UpdateTaskParams,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::call::{Call, Outcome, action_id};
use super::reply::{self, protocol_error};
use super::tools::{self, BuiltIn};
use super::{elicit, task};
use crate::problem::Problem;
use crate::service::{Caller, Until};

/// How long a call waits for its action to be over.
const WAIT: Duration = Duration::from_secs(3);
/// By then a call is answered even if the store stalls. Some clients give up after 5 seconds.
const REPLY_LIMIT: Duration = Duration::from_secs(4);

type Context = RequestContext<RoleServer>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Channel {
    Http,
    Stdio,
}

#[derive(Clone)]
pub(super) struct Handler {
    pub(super) caller: Caller,
    pub(super) channel: Channel,
    /// The scope of calls that name none.
    pub(super) scope: Option<String>,
    /// The console's address, for a server that has no public URL.
    pub(super) console_url: Option<String>,
}

impl Handler {
    /// Counts a call against the caller's limit. Over HTTP that is done when the token is checked.
    async fn admit(&self) -> Result<Caller, Problem> {
        match self.channel {
            Channel::Http => Ok(self.caller.clone()),
            Channel::Stdio => Caller::admit(&self.caller.app, self.caller.user.clone()).await,
        }
    }

    /// The action as the API shows it, with a whole URL.
    fn show(&self, action: &Action) -> Value {
        let mut shown = json!(self.caller.show_action(action));
        if let Some(console) = &self.console_url
            && url_of(&shown).starts_with('/')
        {
            shown["url"] = format!("{console}{}", url_of(&shown)).into();
        }
        shown
    }

    async fn make_call(
        &self,
        params: CallToolRequestParams,
        context: &Context,
    ) -> Result<Outcome, Problem> {
        let caller = self.admit().await?;
        let call = Call::read(&caller, params, &context.meta, self.scope.as_deref())?;
        // In a task of its own, so that a write is not dropped halfway when the reply is due.
        let made = tokio::spawn(async move { call.make(&caller).await }.in_current_span());
        made.await.map_err(|_| onceward::Error::Stopped)?
    }

    async fn wait(&self, action: Action, began: Instant) -> Action {
        let left = WAIT.saturating_sub(began.elapsed());
        let wait = self
            .caller
            .wait_for_action(action.clone(), Until::Over, left);
        timeout_at(began + REPLY_LIMIT, wait)
            .await
            .unwrap_or(action)
    }

    /// Offers the action's page to a client that can show a link. `Some` is the call's whole reply.
    async fn offer_page(&self, action: &Action, context: &Context) -> Option<CallToolResponse> {
        let elicitation = context.client_capabilities()?.elicitation?;
        let shown = self.show(action);
        let url = url_of(&shown);
        let is_whole_url = !url.starts_with('/');
        if !elicitation.supports_url() || !is_whole_url || action.state() != ActionState::Waiting {
            return None;
        }
        if context.protocol_version()? >= ProtocolVersion::V_2026_07_28 {
            return Some(elicit::as_result(action, url).into());
        }
        // A server that keeps no session cannot take the answer over HTTP.
        if self.channel == Channel::Stdio {
            elicit::send(&context.peer, action, url).await;
        }
        None
    }

    fn result_or_task(&self, action: &Action, context: &Context) -> CallToolResponse {
        let shown = self.show(action);
        let capabilities = context.client_capabilities().unwrap_or_default();
        if capabilities.supports_tasks() && !action.is_over() {
            CreateTaskResult::new(task::working(action, url_of(&shown))).into()
        } else {
            reply::of_action(shown).into()
        }
    }

    async fn action_of_task(&self, task_id: &str) -> Result<Action, Problem> {
        self.admit().await?.action(action_id(task_id)?).await
    }

    async fn cancel(&self, task_id: &str) -> Result<Action, Problem> {
        self.admit().await?.cancel_action(action_id(task_id)?).await
    }
}

fn url_of(shown: &Value) -> &str {
    shown["url"].as_str().unwrap_or_default()
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_tools()
            .enable_tasks()
            .build();
        let get = BuiltIn::Get.name(&self.caller);
        let instructions = format!(
            "A call of these tools may need a person's approval, and an equal call does not repeat \
             it. If a result has `\"over\": false`, the action goes on by itself: tell the user, give \
             them its `url`, and read it later with `{get}`. Never try it another way."
        );
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("onceward", env!("CARGO_PKG_VERSION")))
            .with_instructions(instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list(&self.caller)))
    }

    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let began = Instant::now();
        let made = timeout_at(began + REPLY_LIMIT, self.make_call(params, &context));
        let outcome = match made.await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(problem)) => return Ok(reply::of_problem(problem)?.into()),
            Err(_) => return Ok(reply::unconfirmed().into()),
        };
        let response = match outcome {
            Outcome::Started(action) => {
                let action = self.wait(action, began).await;
                let offer = self.offer_page(&action, &context).await;
                offer.unwrap_or_else(|| self.result_or_task(&action, &context))
            }
            Outcome::Repeated(action) => {
                let action = self.wait(action, began).await;
                self.result_or_task(&action, &context)
            }
            Outcome::Read(action) => {
                let action = self.wait(action, began).await;
                reply::of_action(self.show(&action)).into()
            }
            Outcome::NotRetried(action, reason) => {
                reply::not_retried(self.show(&action), &reason).into()
            }
        };
        Ok(response)
    }

    async fn get_task(
        &self,
        params: GetTaskParams,
        _: Context,
    ) -> Result<GetTaskResult, ErrorData> {
        let action = self.action_of_task(&params.task_id).await;
        let action = action.map_err(protocol_error)?;
        let shown = self.show(&action);
        let url = url_of(&shown).to_owned();
        let task = task::detailed(&action, &url, &reply::of_action(shown));
        Ok(GetTaskResult::new(task))
    }

    /// No task asks for input, and the protocol says to ignore answers that nobody asked for.
    async fn update_task(&self, params: UpdateTaskParams, _: Context) -> Result<(), ErrorData> {
        let action = self.action_of_task(&params.task_id).await;
        action.map(drop).map_err(protocol_error)
    }

    async fn cancel_task(&self, params: CancelTaskParams, _: Context) -> Result<(), ErrorData> {
        let action = self.cancel(&params.task_id).await;
        action.map(drop).map_err(protocol_error)
    }
}
