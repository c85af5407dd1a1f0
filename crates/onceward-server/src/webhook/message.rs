//! What a webhook is told.

use onceward::store::NoticeKind;
use onceward::trace::{Body, BudgetUse, Charge, Event, ModelOutput, Request, RequestId};
use onceward::{Notice, Thread};
use schemars::JsonSchema;
use serde::Serialize;

use crate::service::View;
use crate::wire::{self, Time};

/// Something that happened. Its request, effect, action or budget is shown as it stands when the message is sent.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Notice")]
pub(crate) struct Message {
    #[serde(skip)]
    pub(super) id: String,
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["request_opened", "effect_in_doubt", "effect_settled", "alarm", "turn_finished", "action_over", "budget_nearly_spent", "budget_spent", "budget_refused"]))]
    kind: &'static str,
    timestamp: Time,
    data: Data,
}

#[derive(Serialize, JsonSchema)]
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
        let request = event
            .get::<Request>()
            .and_then(|request| thread.request(RequestId::new(thread.id(), request.tag)));
        let effect = thread
            .effects()
            .into_iter()
            .find(|effect| effect.events().any(|own| own.seq == event.seq));
        let action = thread.action_of_turn(event.turn);
        let action = action.as_ref();
        // The time tells the event from that of a deleted thread which had the same name.
        let mut identity = format!(
            "{} {} {} {}",
            thread.id(),
            event.seq,
            event.time,
            notice.kind()
        );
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
            agent: opened.agent.clone(),
            thread_id: thread.id().to_string(),
            seq: event.seq,
            request: request.map(|request| wire::Request::new(&request, thread, &view)),
            effect: effect.map(|effect| wire::EffectDetail::new(&effect, thread, &view)),
            action: action.map(|action| wire::Action::new(action, &view, server_url.as_deref())),
            scope: action.and_then(|action| action.scope().map(str::to_owned)),
            budgets: budgets.into_iter().map(Into::into).collect(),
            answer: last_text(thread, event).filter(|_| notice.kind() == NoticeKind::TurnFinished),
            server_url,
        };
        let id = format!("msg_{}", super::short_hash(&identity));
        Some(Self {
            id,
            kind: notice.kind().as_str(),
            timestamp: Time(time),
            data,
        })
    }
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
    let of_turn = thread.trace().iter().filter(|event| event.turn == end.turn);
    let output = of_turn
        .filter_map(Event::get::<ModelOutput>)
        .rfind(|output| !output.hidden && !output.text.is_empty());
    output.map(|output| output.text.clone())
}
