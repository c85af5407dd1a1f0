//! Letters between a parent and its children, and the events that each comes to. A repeat comes to none.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::checked::Checked;
use crate::model::UNKNOWN_OUTCOME;
use crate::runtime::error::Error;
use crate::runtime::journal::Journal;
use crate::runtime::process::Process;
use crate::submission::ActionRecord;
use crate::trace::{
    BackgroundOutcome, Body, Cancelled, ChildNews, ChildRecord, ChildRequest, EffectState, Event,
    Failure, FailureKind, Fold, Input, ModelOutput, Phase, Queued, RequestId, State, ToolOutput,
};

/// A child that is called off before it has started is opened as cancelled, so that a late start finds it.
pub(super) fn start(fold: &Fold, input: &Input, is_called_off: bool) -> Checked {
    let mut checked = Checked::default();
    if fold.phase == Phase::Idle {
        checked
            .events
            .push(Event::new(1, Body::Input(input.clone())));
    }
    if is_called_off && matches!(fold.phase, Phase::Idle | Phase::Open) {
        checked
            .events
            .push(Event::new(1, Body::Cancelled(Cancelled {})));
    }
    checked
}

/// Whether a thread above this one is cancelled or erased. Its letter may not have come yet.
pub(super) async fn is_abandoned(process: &Process, fold: &Fold) -> Result<bool, Error> {
    let (mut below, mut parent) = (fold.thread, fold.parent().cloned());
    while let Some(link) = parent.filter(|link| !link.background) {
        let above = match Journal::read(process, link.thread).await {
            Err(Error::UnknownThread) => return Ok(true),
            read => read?,
        };
        if above
            .fold
            .child(below)
            .is_none_or(ChildRecord::is_called_off)
        {
            return Ok(true);
        }
        (below, parent) = (link.thread, above.fold.parent().cloned());
    }
    Ok(false)
}

pub(super) fn hear(fold: &Fold, child: &Fold) -> Checked {
    let is_own = child.parent().map(|parent| parent.nonce) == Some(fold.opened().nonce);
    match fold.child(child.thread).filter(|_| is_own) {
        Some(known) if known.start().background => Checked::of(queue_outcome(fold, known, child)),
        Some(known) => Checked::of(news(known, child)),
        None => Checked::default(),
    }
}

/// What the parent does not know yet of a child that it waits for.
fn news(known: ChildRecord<'_>, child: &Fold) -> Vec<Event> {
    let events = child.trace.len();
    if known.news().is_some_and(|earlier| earlier.events >= events) {
        return Vec::new();
    }
    let at_call = |body| Event {
        origin: known.event().origin.clone(),
        step: known.event().step,
        call: known.event().call,
        ..Event::new(known.event().turn, body)
    };
    let mut open = open_requests(child);
    let was_open: BTreeSet<_> = known.open_requests().iter().copied().collect();
    let is_open: BTreeSet<_> = open.iter().map(ChildRequest::id).collect();
    open.retain(|request| !was_open.contains(&request.id()));
    let news = ChildNews {
        thread: child.thread,
        state: child.state_for_parent(),
        in_doubt: child.has_doubts(),
        closed: was_open
            .difference(&is_open)
            .copied()
            .collect::<Vec<RequestId>>(),
        usage: BTreeMap::clone(&child.usage),
        descendants: child.turn_descendants(),
        events,
    };
    let is_unchanged = match known.news() {
        Some(earlier) => {
            (earlier.state, earlier.in_doubt) == (news.state, news.in_doubt)
                && earlier.usage == news.usage
        }
        None => news.state == State::Running && !news.in_doubt,
    };
    if is_unchanged && open.is_empty() && news.closed.is_empty() {
        return Vec::new();
    }
    let ends = news.state.is_over() && !known.has_ended();
    let mut bodies: Vec<_> = open.into_iter().map(Body::ChildRequest).collect();
    bodies.push(Body::ChildNews(news));
    if ends {
        let mut output = answer_of(child);
        output.tool = known.start().name.clone();
        bodies.push(Body::ToolOutput(output));
    }
    bodies.into_iter().map(at_call).collect()
}

/// The child's own, and those from below it.
fn open_requests(child: &Fold) -> Vec<ChildRequest> {
    let mut requests = Vec::new();
    for request in child.open_requests() {
        let asked = request.event();
        let is_follow_up = asked.call.is_some_and(|call| child.privacy.is_hidden(call));
        requests.push(ChildRequest {
            thread: child.thread,
            agent: child.agent_at(asked.turn, asked.step).to_owned(),
            asked_at: asked.time,
            request: (*request).clone(),
            hidden: is_follow_up || asked.subcall.is_some(),
            via: child.thread,
        });
    }
    for relayed in child
        .open_relayed()
        .into_iter()
        .filter_map(Event::get::<ChildRequest>)
    {
        requests.push(ChildRequest {
            via: child.thread,
            ..relayed.clone()
        });
    }
    requests
}

fn answer_of(child: &Fold) -> ToolOutput {
    if child.phase == Phase::Cancelled {
        return cancelled(child);
    }
    let text = child.trace.text().unwrap_or_default();
    let mut outputs = child.trace.by_type::<ModelOutput>();
    let typed = outputs.rfind(|output| !output.data.is_null());
    let data = typed.map_or_else(|| Value::from(text), |output| output.data.clone());
    match text {
        "" if typed.is_none() => {
            ToolOutput::text("The agent ended and said nothing.").with_data(data)
        }
        text => ToolOutput::text(text).with_data(data),
    }
}

/// A model that read only "cancelled" would do again what the child has done.
fn cancelled(child: &Fold) -> ToolOutput {
    let mut notes = Vec::new();
    for effect in child.effects() {
        let kind = &effect.intent().action.kind;
        match effect.state() {
            EffectState::Done => {
                notes.push(format!("Its action `{kind}` is done: do not repeat it."))
            }
            state if state.is_open() => notes.push(format!("It began `{kind}`. {UNKNOWN_OUTCOME}")),
            _ => {}
        }
    }
    let was_let_go = child.trace.by_type::<Input>().any(|input| input.decides);
    if !child.children().is_empty() || was_let_go && child.effects().is_empty() {
        notes.push(
            "It may have acted before that: do not repeat what it was asked to do.".to_owned(),
        );
    }
    let mut failures = child.trace.by_type::<Failure>();
    let text = match failures.rfind(|failure| failure.kind == FailureKind::Limit) {
        Some(limit) => format!(
            "The agent was stopped before it answered: {}.",
            limit.message
        ),
        None => "The agent was cancelled before it answered.".to_owned(),
    };
    if notes.is_empty() {
        ToolOutput::error(text)
    } else {
        ToolOutput::text(format!("{text} {}", notes.join(" ")))
    }
}

/// Late news can change an outcome, and then the thread is told again.
fn queue_outcome(fold: &Fold, known: ChildRecord<'_>, child: &Fold) -> Option<Event> {
    let action = ActionRecord::latest(child)?;
    let state = action.state();
    let earlier = known.queued_outcome();
    let is_news = match earlier {
        Some(earlier) if earlier.events >= child.trace.len() => false,
        Some(earlier) if earlier.turn == action.last_turn => earlier.state != state.as_str(),
        _ => state.is_over(),
    };
    if !is_news {
        return None;
    }
    let input = Input {
        value: action.status.text().into(),
        background: Some(Box::new(BackgroundOutcome {
            thread: child.thread,
            tool: action.submitted.tool,
            args: action.submitted.args,
            state: state.as_str().to_owned(),
            data: action.status.data,
            turn: action.last_turn,
            events: child.trace.len(),
        })),
        // The turn has the limits and the model of the user's last one.
        model: fold.trace.turn_input()?.model.clone(),
        max_steps: fold.trace.turn_input()?.max_steps,
        max_output_tokens: fold.trace.turn_input()?.max_output_tokens,
        ..Input::default()
    };
    Some(Event::new(
        fold.trace.turn(),
        Body::Queued(Queued { input }),
    ))
}
