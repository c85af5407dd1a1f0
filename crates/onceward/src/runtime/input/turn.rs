//! A caller's input: it opens a turn, or waits in the thread's queue.

use serde_json::Value;

use super::checked::Checked;
use crate::runtime::deploy::Deploy;
use crate::runtime::error::Error;
use crate::runtime::journal::Journal;
use crate::runtime::options::{OnBusy, TurnOptions};
use crate::submission::is_action_thread;
use crate::trace::{Body, Event, Input, Phase, Queued};

const MAX_QUEUED: usize = 100;
/// Of memory. Every process that runs a thread holds all of it.
const MAX_THREAD_BYTES: u64 = 240 << 20;

pub(super) async fn open(
    deploy: &Deploy,
    journal: &Journal,
    value: &Value,
    options: &TurnOptions,
) -> Result<Checked, Error> {
    let fold = &journal.fold;
    if is_action_thread(fold) {
        let fault = "an action's thread takes no input: submit an action, or retry one";
        return Err(Error::invalid(fault.to_owned()));
    }
    if let Some(parent) = fold.parent() {
        return Err(Error::ChildThread(parent.root));
    }
    if journal.stored.bytes > MAX_THREAD_BYTES {
        let fault = format!(
            "this thread holds over {} MiB: start a new one",
            MAX_THREAD_BYTES >> 20
        );
        return Err(Error::invalid(fault));
    }
    let agent = deploy.agent(fold.agent())?;
    agent.info.input.check(value).map_err(Error::InvalidInput)?;

    let is_busy = fold.phase == Phase::Open || !fold.queue.is_empty();
    let on_busy = options.on_busy.unwrap_or(agent.info.on_busy);
    let (mut checked, must_wait) = match on_busy {
        OnBusy::Refuse if is_busy => return Err(Error::Busy),
        // It may say "stop", so it goes before what is queued.
        OnBusy::Cancel => (Checked::cancelling(fold), false),
        _ => (Checked::default(), is_busy),
    };
    if must_wait && fold.queue.len() >= MAX_QUEUED {
        return Err(Error::QueueFull);
    }
    agent.model(options.model.as_deref())?;
    let input = Input {
        value: value.clone(),
        model: options.model.clone(),
        max_steps: options.max_steps,
        max_output_tokens: options.max_output_tokens,
        ..Input::default()
    };
    // A queued input is planned too, so that a bad one is refused now.
    let plan = deploy.plan_next(fold, &input, journal.now()).await?;
    let turn = fold.trace.turn();
    if must_wait {
        checked
            .events
            .push(Event::new(turn, Body::Queued(Queued { input })));
    } else {
        checked.plan = Some(plan);
        checked
            .events
            .push(Event::new(turn + 1, Body::Input(input)));
    }
    Ok(checked)
}
