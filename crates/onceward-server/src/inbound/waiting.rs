//! A message whose reference no effect has yet. It waits as a thread, so that no restart loses it.

use std::time::Duration;

use onceward::{Agent, Catalog, Context, Error, Graph, Run, SleepStep, StepError, Trace, Turn};

use super::message::{Fate, Heard};

// Threads store these names and this text.
const AGENT: &str = "onceward.inbound";
const DELIVER: &str = "deliver";
const PAUSE: &str = "pause";
const WAITS: &str = "No effect has this message's reference yet.";

const LONGEST_PAUSE: Duration = Duration::from_hours(1);
/// They take over three days.
const MAX_PAUSES: u32 = 85;

struct Waiting(Catalog);

/// Only the worker and the route get this catalog, so no caller can start the agent.
pub(crate) fn with_agent(catalog: &Catalog) -> Catalog {
    catalog.clone().agent(AGENT, Waiting(catalog.clone()))
}

pub(super) async fn keep(catalog: &Catalog, heard: &Heard) -> Result<(), Error> {
    let sender = with_agent(catalog).by(heard.sender());
    let thread = sender.running(Run::Background).start(AGENT, heard).await;
    thread.map(drop)
}

impl Agent for Waiting {
    type Input = Heard;

    fn build(&self, _: &Turn, heard: Heard) -> Result<Graph, StepError> {
        let catalog = self.0.clone();
        let deliver = move |cx| deliver(catalog.clone(), heard.clone(), cx);
        let pause = |trace: &Trace| {
            let doubled = Duration::from_millis(250) * 2u32.saturating_pow(tries(trace));
            doubled.min(LONGEST_PAUSE)
        };
        Ok(Graph::starting_at(DELIVER)
            .node(DELIVER, deliver)
            .route(DELIVER, |trace: &Trace| {
                (trace.text() == Some(WAITS)).then_some(PAUSE)
            })
            .node(PAUSE, SleepStep::computed(pause))
            .edge(PAUSE, DELIVER)
            .max_steps(2 * MAX_PAUSES + 2))
    }
}

fn tries(trace: &Trace) -> u32 {
    let outputs = trace.by_type::<onceward::trace::ModelOutput>();
    outputs.count().try_into().unwrap_or(u32::MAX)
}

async fn deliver(catalog: Catalog, heard: Heard, cx: Context) -> Result<&'static str, StepError> {
    let came_at = cx.trace().get(0).map(|opened| opened.time);
    Ok(match heard.deliver(&catalog, came_at).await? {
        Fate::Waiting if tries(cx.trace()) < MAX_PAUSES => WAITS,
        Fate::Waiting | Fate::Unknown => "No effect has this message's reference.",
        Fate::Recorded => "The message was recorded with its effect.",
        Fate::Erased => "The thread of this message's effect was deleted.",
        Fate::Ambiguous => {
            let fault = "several effects have this message's reference";
            return Err(StepError::permanent(fault));
        }
    })
}
