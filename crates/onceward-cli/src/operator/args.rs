//! The operator's commands and their flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use jiff::Timestamp;
use onceward::ThreadId;
use onceward::action::ActionId;
use onceward::trace::{EffectId, RequestId};
use serde_json::Value;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Talk to an agent
    Chat(With<Chat>),
    /// List the tools that can be submitted as actions
    Tools(With<Tools>),
    /// Submit one tool call as an action. Exits with 0 if it is done, 8 if it is not over, 9 if it did not happen, 6 if its key was used with other arguments
    Submit(With<Submit>),
    /// List actions, newest first, or show or follow one
    Actions(With<Actions>),
    /// Start anew an action that certainly did not happen
    Retry(With<Retry>),
    /// List threads, newest first
    Threads(With<Threads>),
    /// Show a thread's events
    Trace(With<Trace>),
    /// List the requests that wait for an answer, oldest first, or show one
    Requests(With<Requests>),
    /// Approve a request
    Approve(With<Approve>),
    /// Reject a request
    Reject(With<Reject>),
    /// Answer any request with JSON
    Answer(With<Answer>),
    /// List effects and receipts, newest first, or show one with its attempts
    Effects(With<Effects>),
    /// List the counts of budgets with their use, newest first
    Budgets(With<Budgets>),
    /// List the effects whose result a later report has contradicted
    Alarms(With<Limit>),
    /// Record what the service's books say of an effect
    Report(With<Report>),
    /// Look up, or settle, all the effects of one kind that are in doubt, after a preview
    Settle(With<Settle>),
    /// Free the key of a done effect, such as a refund that bounced
    Release(With<Reasoned>),
    /// Run the undo of a done effect
    Undo(With<Undo>),
    /// Record that an effect's alarms have been dealt with
    Acknowledge(With<Reasoned>),
    /// Retry a failed thread, or recover its effect, now
    Resume(With<Resume>),
    /// Withdraw an action, or end a thread's turn
    Cancel(With<Cancel>),
    /// Erase a thread, or all of a user's. Effects leave receipts
    Delete(With<Delete>),
    /// Stop all sending, until `unhold`
    Hold(With<Nothing>),
    /// Lift a hold
    Unhold(With<Nothing>),
    /// Show the holds, and what needs attention
    Status(With<Nothing>),
    /// Write the audit of approvals and effects
    Export(With<Export>),
    /// Print a shell's completion script
    Completions {
        #[arg(value_enum)]
        shell: clap_complete::Shell,
    },
}

/// A command's own arguments, and those that all have.
#[derive(Args)]
pub(crate) struct With<T: Args> {
    #[command(flatten)]
    pub(super) args: T,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(Args)]
pub(crate) struct Common {
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
    /// Work against this server instead of the config file's store
    #[arg(
        long,
        env = "ONCEWARD_URL",
        hide_env_values = true,
        help_heading = "Server"
    )]
    pub(super) url: Option<String>,
    /// The server's bearer token. Prefer the variable: other users of the machine can read flags
    #[arg(
        long,
        env = "ONCEWARD_TOKEN",
        hide_env_values = true,
        help_heading = "Server"
    )]
    pub(super) token: Option<String>,
    /// The name that is recorded, which also owns what you submit [default: your login name, or else `command-line`]
    #[arg(
        long = "as",
        value_name = "USER",
        conflicts_with = "url",
        help_heading = "Store"
    )]
    pub(super) user: Option<String>,
    /// The tenant [default: that of the id; for hold and unhold the whole store; otherwise `default`]
    #[arg(long, conflicts_with = "url", help_heading = "Store")]
    pub(super) tenant: Option<String>,
}

#[derive(Args)]
pub(crate) struct Nothing {}

#[derive(Args)]
pub(crate) struct Limit {
    /// The most items to list; 0 lists all
    #[arg(long, default_value_t = 100, value_name = "N")]
    pub(super) limit: usize,
}

#[derive(Args)]
pub(crate) struct Wait {
    /// Return once it is recorded, and leave the rest to a worker
    #[arg(long)]
    pub(super) no_wait: bool,
}

#[derive(Args)]
pub(crate) struct Chat {
    /// One message. Without it, each line of standard input is one
    pub(super) message: Option<String>,
    /// The agent [default: the default agent]
    #[arg(long, conflicts_with = "thread")]
    pub(super) agent: Option<String>,
    /// Go on with this thread
    #[arg(long, value_name = "ID")]
    pub(super) thread: Option<ThreadId>,
    /// One of the agent's models
    #[arg(long)]
    pub(super) model: Option<String>,
    /// What becomes of the message if the thread's turn is under way [default: as its agent says]
    #[arg(long, value_parser = ["refuse", "cancel", "queue"], requires = "thread")]
    pub(super) on_busy: Option<String>,
}

#[derive(Args)]
pub(crate) struct Tools {}

#[derive(Args)]
#[group(skip)]
pub(crate) struct Follow {
    /// Wait until the action is over, through approval and recovery
    #[arg(long, short)]
    pub(super) follow: bool,
    /// Follow for at most this long, as in 30s or 2h
    #[arg(long, value_name = "TIME", value_parser = span, requires = "follow")]
    pub(super) timeout: Option<Duration>,
}

#[derive(Args)]
pub(crate) struct Submit {
    /// The tool
    pub(super) tool: String,
    /// Its arguments, such as '{"order_id": "1043"}'
    #[arg(value_name = "JSON", default_value = "{}", value_parser = onceward::json::parse)]
    pub(super) args: Value,
    /// A conversation, ticket or job. Within it, equal calls are one action
    #[arg(long)]
    pub(super) scope: Option<String>,
    /// An object that keys and templates can read
    #[arg(long, value_name = "JSON", value_parser = onceward::json::parse)]
    pub(super) metadata: Option<Value>,
    /// Your words for the approver
    #[arg(long)]
    pub(super) note: Option<String>,
    #[command(flatten)]
    pub(super) follow: Follow,
}

#[derive(Args)]
pub(crate) struct Actions {
    /// Show this one, and exit as `submit` does
    #[arg(required_if_eq("follow", "true"))]
    pub(super) id: Option<ActionId>,
    /// Only those that this user submitted
    #[arg(long, conflicts_with = "id")]
    pub(super) owner: Option<String>,
    #[command(flatten)]
    pub(super) limit: Limit,
    #[command(flatten)]
    pub(super) follow: Follow,
}

#[derive(Args)]
pub(crate) struct Retry {
    /// The action
    pub(super) id: ActionId,
    #[command(flatten)]
    pub(super) follow: Follow,
}

#[derive(Args)]
pub(crate) struct Threads {
    /// Only those in this state
    #[arg(long, value_parser = ["running", "waiting", "sleeping", "failed", "finished", "cancelled"])]
    pub(super) state: Option<String>,
    /// Only this user's
    #[arg(long)]
    pub(super) owner: Option<String>,
    /// Only this agent's
    #[arg(long)]
    pub(super) agent: Option<String>,
    /// Only those with actions that need nobody's answer, and that no service has taken yet
    #[arg(long)]
    pub(super) unsent: bool,
    /// Only the threads below this one
    #[arg(long, value_name = "ID")]
    pub(super) root: Option<ThreadId>,
    /// Only those opened since then: 7d (ago), 2026-03-01 (in UTC) or 2026-03-01T09:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub(super) since: Option<Timestamp>,
    /// Only those opened before then
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub(super) until: Option<Timestamp>,
    #[command(flatten)]
    pub(super) limit: Limit,
}

#[derive(Args)]
pub(crate) struct Trace {
    /// The thread, or one of its requests, effects or actions
    #[arg(value_parser = thread_of)]
    pub(super) id: ThreadId,
    /// Go on printing events until the turn is over
    #[arg(long, short)]
    pub(super) follow: bool,
}

#[derive(Args)]
pub(crate) struct Requests {
    /// Show this one
    pub(super) id: Option<RequestId>,
    /// Only those in this state
    #[arg(long, default_value = "open", value_parser = ["open", "decided", "expired", "closed", "all"])]
    pub(super) state: String,
    /// Only those of this kind
    #[arg(long, value_parser = ["approval", "question", "interrupt", "reconcile"])]
    pub(super) kind: Option<String>,
    #[command(flatten)]
    pub(super) limit: Limit,
}

#[derive(Args)]
pub(crate) struct Approve {
    /// The request
    pub(super) id: RequestId,
    /// Change an editable argument. The value is JSON, or plain text for a string
    #[arg(long, value_name = "NAME=VALUE")]
    pub(super) set: Vec<String>,
    /// A note for the record
    #[arg(long)]
    pub(super) reason: Option<String>,
    #[command(flatten)]
    pub(super) wait: Wait,
}

#[derive(Args)]
pub(crate) struct Reject {
    /// The request
    pub(super) id: RequestId,
    /// Why. The model reads it
    #[arg(long)]
    pub(super) reason: Option<String>,
    #[command(flatten)]
    pub(super) wait: Wait,
}

#[derive(Args)]
pub(crate) struct Answer {
    /// The request
    pub(super) id: RequestId,
    /// The answer, such as '{"outcome": "done"}'
    #[arg(value_name = "JSON", value_parser = onceward::json::parse, allow_negative_numbers = true)]
    pub(super) answer: Value,
    #[command(flatten)]
    pub(super) wait: Wait,
}

#[derive(Args)]
pub(crate) struct Effects {
    /// Show this one
    pub(super) id: Option<EffectId>,
    /// Only those in this state
    #[arg(long, value_parser = ["sending", "pending", "in_doubt", "done", "refused", "failed", "released"])]
    pub(super) state: Option<String>,
    /// Only those of this kind
    #[arg(long)]
    pub(super) kind: Option<String>,
    /// Only those with this business key
    #[arg(long)]
    pub(super) key: Option<String>,
    /// Only those that gave the service this key
    #[arg(long, value_name = "UUID")]
    pub(super) idempotency_key: Option<String>,
    /// Only those with exactly this audit value
    #[arg(long, value_name = "VALUE")]
    pub(super) audit: Option<String>,
    /// Only where that value has this name
    #[arg(long, value_name = "NAME", requires = "audit")]
    pub(super) audit_name: Option<String>,
    /// Only those that the service knows by this name
    #[arg(long, conflicts_with = "audit")]
    pub(super) reference: Option<String>,
    #[command(flatten)]
    pub(super) limit: Limit,
}

#[derive(Args)]
pub(crate) struct Budgets {
    /// Only this budget's
    pub(super) name: Option<String>,
    /// Only those for this value, such as an order's id
    #[arg(long, value_name = "VALUE")]
    pub(super) per: Option<String>,
    /// Those of past periods too
    #[arg(long)]
    pub(super) all: bool,
    #[command(flatten)]
    pub(super) limit: Limit,
}

#[derive(Args)]
pub(crate) struct Report {
    /// The effect
    pub(super) id: EffectId,
    /// What became of it
    #[arg(value_parser = ["done", "failed"])]
    pub(super) outcome: String,
    /// The service's record of it
    #[arg(long, value_name = "JSON", value_parser = onceward::json::parse)]
    pub(super) data: Option<Value>,
    /// The same as plain text, such as why it failed. The model and the thread's owner can read either
    #[arg(long, conflicts_with = "data")]
    pub(super) reason: Option<String>,
    #[command(flatten)]
    pub(super) wait: Wait,
}

#[derive(Args)]
pub(crate) struct Settle {
    /// The effects' kind, as `status` lists it
    pub(super) kind: String,
    /// Ask the service about each now, and let its declared recovery go on
    #[arg(long, conflicts_with = "outcome", required_unless_present = "outcome")]
    pub(super) look_up: bool,
    /// What the service's books say of every one of them. `retry` sends each again
    #[arg(long, value_parser = ["done", "retry", "failed"], requires = "reason")]
    pub(super) outcome: Option<String>,
    /// How you know
    #[arg(long, requires = "outcome")]
    pub(super) reason: Option<String>,
    /// Only those that began at or after this: 2026-03-01 (in UTC) or 2026-03-01T09:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub(super) since: Option<Timestamp>,
    /// Only those that began before this
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub(super) until: Option<Timestamp>,
    /// The code that the preview gave. It holds only for exactly the effects that were shown
    #[arg(long, value_name = "CODE")]
    pub(super) confirm: Option<String>,
}

#[derive(Args)]
pub(crate) struct Reasoned {
    /// The effect
    pub(super) id: EffectId,
    /// What you found or did. Only staff can read it
    #[arg(long)]
    pub(super) reason: String,
}

#[derive(Args)]
pub(crate) struct Undo {
    /// The effect
    pub(super) id: EffectId,
    /// Why it is undone. Only staff can read it
    #[arg(long)]
    pub(super) reason: String,
}

#[derive(Args)]
pub(crate) struct Resume {
    /// The thread
    pub(super) id: ThreadId,
    #[command(flatten)]
    pub(super) wait: Wait,
}

#[derive(Args)]
pub(crate) struct Cancel {
    /// The action or the thread
    #[arg(value_parser = cancellable)]
    pub(super) id: Cancellable,
}

#[derive(Clone, Copy)]
pub(super) enum Cancellable {
    Action(ActionId),
    Thread(ThreadId),
}

#[derive(Args)]
pub(crate) struct Delete {
    /// The thread
    #[arg(required_unless_present = "owner")]
    pub(super) id: Option<ThreadId>,
    /// Erase every thread of this user
    #[arg(long, value_name = "USER", conflicts_with = "id")]
    pub(super) owner: Option<String>,
    /// Do not ask first
    #[arg(long, short)]
    pub(super) yes: bool,
}

#[derive(Args)]
pub(crate) struct Export {
    /// The format
    #[arg(long, value_enum, default_value_t = Format::Jsonl, conflicts_with = "json")]
    pub(super) format: Format,
    /// Export threads with their tokens and cost, in place of requests and effects
    #[arg(long)]
    pub(super) threads: bool,
    /// Only what began at or after this: 7d (ago), 2026-03-01 (in UTC) or 2026-03-01T09:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub(super) since: Option<Timestamp>,
    /// Only what began before this
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub(super) until: Option<Timestamp>,
    /// Write to this file, which appears only when it is whole
    #[arg(long, short, value_name = "FILE")]
    pub(super) output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Format {
    Jsonl,
    Csv,
}

fn thread_of(id: &str) -> Result<ThreadId, onceward::trace::InvalidId> {
    id.parse().or_else(|fault| {
        id.parse::<RequestId>()
            .map(|id| id.thread())
            .map_err(|_| fault)
    })
}

fn cancellable(id: &str) -> Result<Cancellable, onceward::trace::InvalidId> {
    match id.parse() {
        Ok(action) => Ok(Cancellable::Action(action)),
        Err(_) => id.parse().map(Cancellable::Thread),
    }
}

fn span(text: &str) -> Result<Duration, &'static str> {
    let fault = "write a time with its unit, as in 30s, 15m or 2d";
    let span: jiff::Span = text.parse().map_err(|_| fault)?;
    let signed = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
    Duration::try_from(signed.map_err(|_| fault)?).map_err(|_| fault)
}

pub(crate) fn time(text: &str) -> Result<Timestamp, &'static str> {
    if let Ok(ago) = span(text) {
        return Timestamp::now()
            .checked_sub(ago)
            .map_err(|_| "this is too long ago");
    }
    let parsed = text
        .parse()
        .or_else(|_| format!("{text}T00:00:00Z").parse());
    parsed.map_err(
        |_| "write a day as 2026-03-01, a time as 2026-03-01T09:00:00Z, or how long ago as 7d",
    )
}
