//! What happened in a play, or in a stored thread and those below it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::pattern::{describe, quoted, shown};
use crate::submission::is_action_thread;
use crate::tool;
use crate::trace::{
    Action, Body, Event, Fold, ModelOutput, Outcome, Request, RequestKind, ThreadId, ToolOutput,
    Usage,
};

/// Stands for a thread's id, which differs from play to play.
pub(super) const THREAD: &str = "THREAD";

pub(super) struct Story {
    threads: Vec<Arc<Fold>>,
    /// Each event's step, thread and `seq`, in order.
    order: Vec<(usize, usize, u64)>,
}

#[derive(Clone, Copy)]
pub(super) struct Scene<'a> {
    pub(super) step: usize,
    pub(super) fold: &'a Fold,
    pub(super) event: &'a Event,
}

/// An action, as far as it got.
pub(super) struct Act {
    pub(super) step: usize,
    /// The conversation went on beside it, so its step is only an estimate.
    pub(super) is_background: bool,
    /// Its tool, key, arguments, payload and steps.
    pub(super) shape: Value,
    pub(super) fate: Fate,
    /// The role and the quorum of its gate.
    pub(super) gate: Option<Value>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Fate {
    Sent,
    Asked,
    Rejected,
    /// With the reason why neither a service nor a person heard of it.
    Stopped(String),
}

impl Story {
    pub(super) fn new(
        threads: Vec<Arc<Fold>>,
        mut step_of: impl FnMut(&Fold, &Event) -> usize,
    ) -> Self {
        let mut order = Vec::new();
        for (index, fold) in threads.iter().enumerate() {
            let events = fold.trace.iter();
            order.extend(events.map(|event| (step_of(fold, event), index, event.seq)));
        }
        order.sort_unstable();
        Self { threads, order }
    }

    pub(super) fn scenes(&self) -> impl Iterator<Item = Scene<'_>> {
        self.order.iter().map(|&(step, thread, seq)| {
            let fold = &*self.threads[thread];
            let event = fold.trace.at(seq);
            Scene { step, fold, event }
        })
    }

    pub(super) fn usage(&self) -> BTreeMap<String, Usage> {
        let mut usage = BTreeMap::<String, Usage>::new();
        for root in self.threads.iter().filter(|fold| fold.parent().is_none()) {
            for (model, tokens) in root.usage.iter() {
                *usage.entry(model.clone()).or_default() += *tokens;
            }
        }
        usage
    }

    /// Oldest first.
    pub(super) fn acts(&self) -> Vec<Act> {
        let mut acts: Vec<Act> = Vec::new();
        let mut by_site = BTreeMap::new();
        for scene in self.scenes() {
            let Some((shape, fate)) = self.news_of_act(scene) else {
                continue;
            };
            let site = (scene.fold.thread, scene.event.site());
            let index = *by_site.entry(site).or_insert_with(|| {
                let args = scene.call_args().cloned();
                acts.push(Act {
                    step: scene.step,
                    is_background: scene.fold.parent().is_some_and(|parent| parent.background),
                    shape: json!({"tool": scene.tool(), "args": args}),
                    fate: fate.clone(),
                    gate: None,
                });
                acts.len() - 1
            });
            let act = &mut acts[index];
            if let Some(shape) = shape {
                act.shape = shape;
            }
            if let Some(Request { role, quorum, .. }) = scene.event.get() {
                act.gate = Some(json!({"role": role, "quorum": quorum}));
            }
            act.fate = fate;
        }
        acts
    }

    fn news_of_act(&self, scene: Scene<'_>) -> Option<(Option<Value>, Fate)> {
        let shape = |action| Some(shape_of_action(&self.threads, scene.tool(), action));
        match &scene.event.body {
            Body::Request(request) if request.kind == RequestKind::Approval => {
                Some((Some(self.shape_of(request)), Fate::Asked))
            }
            Body::EffectIntent(intent) => Some((shape(&intent.action), Fate::Sent)),
            Body::EffectResult(result) if result.effect.is_none() => {
                let fate = match (result.outcome, &result.reason) {
                    (Outcome::Rejected, _) => Fate::Rejected,
                    (outcome, Some(why)) => Fate::Stopped(format!("{outcome}: {}", quoted(why))),
                    (outcome, None) => Fate::Stopped(outcome.as_str().replace('_', " ")),
                };
                Some((result.action.as_ref().and_then(shape), fate))
            }
            _ => None,
        }
    }

    pub(super) fn shape_of(&self, request: &Request) -> Value {
        shape_of_request(&self.threads, request)
    }

    /// One line for each event that a reader needs to follow the play.
    pub(super) fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for scene in self.scenes() {
            let agent = scene.agent();
            match &scene.event.body {
                Body::Input(input) if input.request.is_some() => {
                    lines.push(format!("a person answers {}", shown(&input.value)));
                }
                Body::Input(input) => lines.push(format!("{agent} gets {}", shown(&input.value))),
                Body::ModelOutput(output) if !output.hidden => {
                    if !output.text.is_empty() {
                        lines.push(format!("{agent} says {}", quoted(&output.text)));
                    }
                    for call in scene.calls() {
                        lines.push(format!("{agent} calls {}", describe(&call)));
                    }
                }
                Body::ToolOutput(output) => {
                    let result = match &output.error {
                        Some(error) => format!("fails with {}", quoted(error)),
                        None if output.text.is_empty() => format!("gives {}", shown(&output.data)),
                        None => format!("gives {}", quoted(&output.text)),
                    };
                    lines.push(format!("{} {result}", scene.tool().escape_debug()));
                }
                Body::Request(_) => {
                    let asked = scene.asked().map(|asked| describe(&asked));
                    lines.extend(asked.map(|asked| format!("a person is asked about {asked}")));
                }
                Body::EffectIntent(intent) => {
                    let args = shown(&intent.action.args);
                    lines.push(format!("{} {args} is sent", scene.tool()));
                }
                Body::Failure(failure) => {
                    lines.push(format!("{agent} fails with {}", quoted(&failure.message)));
                }
                _ => {}
            }
        }
        lines
    }
}

impl<'a> Scene<'a> {
    pub(super) fn agent(self) -> &'a str {
        self.fold.agent_at(self.event.turn, self.event.step)
    }

    /// The name of its tool, or else of its node.
    pub(super) fn tool(self) -> &'a str {
        let call = self.event.call.and_then(|id| self.fold.trace.call(id));
        let origin = self.event.origin().unwrap_or_default();
        call.map_or(origin, |call| &call.tool)
    }

    pub(super) fn call_args(self) -> Option<&'a Value> {
        Some(&self.fold.trace.call(self.event.call?)?.args)
    }

    /// Why a model's call was turned away unrun, as for an unknown tool or arguments that miss its schema.
    pub(super) fn fault_of_call(self) -> Option<&'a str> {
        let error = self.event.get::<ToolOutput>()?.error.as_deref()?;
        error.starts_with(tool::NOT_RUN).then_some(error)
    }

    /// What the user reads.
    pub(super) fn said(self) -> Option<&'a str> {
        let output = self.event.get::<ModelOutput>()?;
        let is_shown = self.fold.parent().is_none() && !output.hidden && !output.text.is_empty();
        is_shown.then_some(&output.text)
    }

    /// The calls of a model.
    pub(super) fn calls(self) -> Vec<Value> {
        let output = self.event.get::<ModelOutput>();
        let output = output.filter(|output| !output.hidden && !is_action_thread(self.fold));
        let calls = output.into_iter().flat_map(|output| &output.calls);
        let calls = calls.map(|call| json!({"tool": call.tool, "args": call.args}));
        calls.collect()
    }

    /// A request, as patterns see it. An operator's question about an effect in doubt is none.
    pub(super) fn asked(self) -> Option<Value> {
        let request = self.event.get::<Request>()?;
        let (args, key) = match request.kind {
            RequestKind::Reconcile => return None,
            RequestKind::Approval => (&request.value["args"], &request.value["key"]),
            _ => (&request.value, &Value::Null),
        };
        Some(json!({
            "tool": self.tool(),
            "args": args,
            "key": key,
            "role": request.role,
            "quorum": request.quorum,
            "message": request.message,
        }))
    }
}

/// All that an answer to this request is about, in a form that is equal from play to play.
pub(super) fn shape_of_request(threads: &[Arc<Fold>], request: &Request) -> Value {
    if request.kind != RequestKind::Approval {
        let question = json!({"message": request.message, "value": request.value});
        return without_ids(threads, &question);
    }
    let card = &request.value;
    let steps = card["steps"].as_array().into_iter().flatten();
    let steps = steps.map(|step| step_shape(&step["tool"], &step["args"], &step["payload"]));
    let fields = [&card["tool"], &card["key"], &card["args"], &card["payload"]];
    shape(threads, fields, steps.collect())
}

fn shape_of_action(threads: &[Arc<Fold>], tool: &str, action: &Action) -> Value {
    let steps = action
        .steps
        .iter()
        .map(|step| step_shape(&json!(step.tool), &step.action.args, &step.action.payload));
    let (tool, key) = (json!(tool), json!(action.key));
    let fields = [&tool, &key, &action.args, &action.payload];
    shape(threads, fields, steps.collect())
}

fn step_shape(tool: &Value, args: &Value, payload: &Value) -> Value {
    json!({"tool": tool, "args": args, "payload": payload})
}

fn shape(
    threads: &[Arc<Fold>],
    [tool, key, args, payload]: [&Value; 4],
    steps: Vec<Value>,
) -> Value {
    // A default key is made of a thread's id and the arguments, so it says nothing more.
    let key = Some(key).filter(|key| without_ids(threads, key) == **key);
    let shape = json!({"tool": tool, "key": key, "args": args, "payload": payload, "steps": steps});
    without_ids(threads, &shape)
}

fn without_ids(threads: &[Arc<Fold>], value: &Value) -> Value {
    let mut text = value.to_string();
    for fold in threads {
        let id: ThreadId = fold.thread;
        let with_nonce = format!("{id}/{:x}", fold.opened().nonce);
        text = text.replace(&with_nonce, THREAD);
        text = text.replace(&id.to_string(), THREAD);
    }
    serde_json::from_str(&text).unwrap_or_else(|_| value.clone())
}
