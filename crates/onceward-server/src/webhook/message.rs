//! What a webhook is told.

use std::time::SystemTime;

use onceward::store::{Doubts, EffectRow, ErasedThread, NoticeKind};
use onceward::trace::{
    Body, BudgetUse, Charge, EffectId, Event, Failure, ModelOutput, RequestId, Timestamp,
};
use onceward::{Notice, Thread};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::service::View;
use crate::wire::{self, Time};

/// Something that happened. Its request, effect, action or budget is shown as it stands when the message is sent.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Notice")]
pub(crate) struct Message {
    #[serde(skip)]
    pub(super) id: String,
    /// The tenant and the kind of the effect in doubt that it is about.
    #[serde(skip)]
    pub(super) doubted: Option<(String, String)>,
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["request_opened", "effect_in_doubt", "effect_settled", "alarm", "turn_finished", "action_over", "budget_nearly_spent", "budget_spent", "budget_refused", "request_answered", "request_closed", "thread_failed", "outage"]))]
    kind: &'static str,
    timestamp: Time,
    data: Data,
}

/// An `outage` is about no one thread, so its `owner`, `agent` and `thread_id` are empty.
#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "NoticeData")]
struct Data {
    tenant: String,
    owner: String,
    agent: String,
    thread_id: String,
    /// The event. For an effect in doubt or a spent budget it is the first intent, and for an action that is over its input.
    seq: u64,
    request: Option<wire::Request>,
    effect: Option<wire::EffectDetail>,
    /// The action that the event belongs to, if any.
    action: Option<wire::Action>,
    /// That action's scope.
    scope: Option<String>,
    /// In a notice about a budget: each of the effect's budgets, or the one that refused the action.
    budgets: Vec<wire::Budget>,
    /// A finished turn's last text.
    answer: Option<String>,
    /// Why a failed thread failed.
    failure: Option<String>,
    /// An outage's effects.
    outage: Option<wire::Doubts>,
    /// The thread was deleted before this was sent. Nothing of its content is here, and `effect` is a receipt.
    erased: bool,
    /// The server's public URL, if it has one.
    server_url: Option<String>,
}

impl Message {
    /// `None` if the trace lacks the event: the thread was deleted, and another has its name. Also
    /// `None` for an action that was over and is open again, since its next end has a notice too.
    pub(super) fn new(
        notice: &Notice,
        thread: &Thread,
        budgets: Vec<BudgetUse>,
        server_url: Option<String>,
    ) -> Option<Self> {
        let event = thread.trace().get(notice.seq())?;
        let opened = thread.opened();
        let view = View::new(thread, true);
        let tag = match &event.body {
            Body::Request(request) => Some(request.tag),
            Body::Input(input) => input.request,
            _ => None,
        };
        let request = tag.and_then(|tag| thread.request(RequestId::new(thread.id(), tag)));
        let reconciled = request.as_ref().and_then(|request| request.effect());
        let effect = effect_of(thread, event)
            .or(reconciled)
            .and_then(|id| thread.effect(id));
        let is_about_doubt = match notice.kind() {
            NoticeKind::RequestOpened => reconciled.is_some(),
            kind => kind == NoticeKind::EffectInDoubt,
        };
        let doubted = effect.as_ref().filter(|_| is_about_doubt);
        let doubted =
            doubted.map(|effect| (opened.tenant.clone(), effect.intent().action.kind.clone()));
        let action = thread.action_of_turn(event.turn);
        let action = action.as_ref();
        let mut identity = identity(notice, event.time);
        let mut time = event.time;
        if notice.kind() == NoticeKind::ActionOver {
            // Late news can change an outcome, and a receiver must not drop that as a duplicate.
            identity += action.filter(|action| action.is_over())?.state().as_str();
            time = thread
                .trace()
                .iter()
                .rfind(|last| last.turn == event.turn)?
                .time;
        }

        let data = Data {
            tenant: opened.tenant.clone(),
            owner: opened.owner.clone(),
            agent: thread.agent_at(event).to_owned(),
            thread_id: thread.id().to_string(),
            seq: event.seq,
            request: request.map(|request| wire::Request::new(&request, thread, &view)),
            effect: effect.map(|effect| wire::EffectDetail::new(&effect, thread, &view)),
            action: action.map(|action| wire::Action::new(action, &view, server_url.as_deref())),
            scope: action.and_then(|action| action.scope().map(str::to_owned)),
            budgets: budgets.into_iter().map(Into::into).collect(),
            answer: last_text(thread, event).filter(|_| notice.kind() == NoticeKind::TurnFinished),
            failure: event
                .get::<Failure>()
                .map(|failure| failure.message.clone()),
            server_url,
            ..Data::default()
        };
        Some(Self {
            doubted,
            ..Self::of(&identity, notice.kind(), time, data)
        })
    }

    pub(super) fn of_erased(
        notice: &Notice,
        thread: &ErasedThread,
        receipt: Option<EffectRow>,
        server_url: Option<String>,
    ) -> Self {
        let data = Data {
            tenant: thread.tenant.clone(),
            owner: thread.owner.clone(),
            agent: thread.agent.clone(),
            thread_id: notice.thread().to_string(),
            seq: notice.seq(),
            effect: receipt.map(|row| wire::Effect::from(row).into()),
            erased: true,
            server_url,
            ..Data::default()
        };
        Self::of(
            &identity(notice, thread.time),
            notice.kind(),
            thread.time,
            data,
        )
    }

    /// Nodes that tell of one outage in the same hour give it one id.
    pub(super) fn of_outage(doubts: Doubts, server_url: Option<String>) -> Self {
        let hour = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs()
            / 3600;
        let identity =
            json!(["outage", doubts.tenant, doubts.kind, doubts.since, hour]).to_string();
        let since = doubts.since;
        let data = Data {
            tenant: doubts.tenant.clone(),
            outage: Some(doubts.into()),
            server_url,
            ..Data::default()
        };
        Self::of(&identity, NoticeKind::Outage, since, data)
    }

    fn of(identity: &str, kind: NoticeKind, time: Timestamp, data: Data) -> Self {
        Self {
            id: format!("msg_{}", super::short_hash(identity)),
            doubted: None,
            kind: kind.as_str(),
            timestamp: Time(time),
            data,
        }
    }
}

/// The time tells the event from that of a deleted thread which had the same name.
fn identity(notice: &Notice, time: Timestamp) -> String {
    format!(
        "{} {} {time} {}",
        notice.thread(),
        notice.seq(),
        notice.kind()
    )
}

/// A notice from format 1 does not name its effect, so this goes by the event.
fn effect_of(thread: &Thread, event: &Event) -> Option<EffectId> {
    let tag = match &event.body {
        Body::EffectIntent(intent) => intent.effect,
        Body::EffectResult(result) => result.effect?,
        Body::Alarm(alarm) => alarm.effect,
        _ => return None,
    };
    Some(EffectId::new(thread.id(), tag))
}

/// The charges that a notice is about.
pub(super) fn charges_of<'a>(notice: &Notice, thread: &'a Thread) -> &'a [Charge] {
    let body = thread.trace().get(notice.seq()).map(|event| &event.body);
    match (notice.kind(), body) {
        (
            NoticeKind::BudgetNearlySpent | NoticeKind::BudgetSpent,
            Some(Body::EffectIntent(intent)),
        ) => &intent.charges,
        (NoticeKind::BudgetRefused, Some(Body::EffectResult(result))) => result
            .over_budget
            .as_deref()
            .map_or(&[], std::slice::from_ref),
        _ => &[],
    }
}

/// The thread may be in a later turn by now.
fn last_text(thread: &Thread, end: &Event) -> Option<String> {
    let earlier = (0..end.seq).rev().filter_map(|seq| thread.trace().get(seq));
    let opens_turn =
        |event: &Event| matches!(&event.body, Body::Input(input) if input.request.is_none());
    let of_turn = earlier.take_while(|event| !opens_turn(event));
    let output = of_turn
        .filter_map(Event::get::<ModelOutput>)
        .find(|output| !output.hidden && !output.text.is_empty());
    output.map(|output| output.text.clone())
}
