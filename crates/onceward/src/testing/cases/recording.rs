//! A stored thread as a case: its inputs, and what its tools, facts and people replied.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::case::{
    ANY_FACT, Answer, Call, Case, Decision, Earlier, Gives, Opening, Reply, ScriptLine, Source,
    Step, When,
};
use super::pattern::Pattern;
use super::story::{Scene, Story};
use crate::runtime::{Catalog, Error};
use crate::store::Store;
use crate::submission::{Submitted, is_action_thread};
use crate::trace::{
    Action, Body, EffectIntent, EffectResult, EffectState, Event, Fold, Input, ModelOutput,
    Outcome, Request, RequestKind, RequestState, SleepReason, ThreadId, ToolOutput,
};

/// The node at which a `ReactAgent` fetches its facts.
const FACTS_NODE: &str = "facts";
/// A handoff's tool runs as it always does.
const HANDOFF_PREFIX: &str = "transfer_to_";

pub(super) struct Recording {
    pub(super) case: Case,
    pub(super) story: Story,
    pub(super) root: Arc<Fold>,
}

impl Recording {
    /// It only reads.
    pub(super) async fn read(store: &Store, id: ThreadId) -> Result<Self, Error> {
        // A catalog of its own takes its cache with it, so that a long replay keeps nothing.
        let reader = Catalog::new(store.clone());
        let root = Arc::new(reader.thread(id).await?.fold().clone());
        if root.parent().is_some() {
            return Err(Error::ChildThread(root.root()));
        }
        let mut threads = vec![root.clone()];
        let mut next = 0;
        while let Some(parent) = threads.get(next).cloned() {
            for child in parent.children() {
                let id = child.start().thread;
                match reader.thread(id).await {
                    _ if threads.iter().any(|known| known.thread == id) => {}
                    Ok(child) => threads.push(Arc::new(child.fold().clone())),
                    // It has not been started yet.
                    Err(Error::UnknownThread) => {}
                    Err(error) => return Err(error),
                }
            }
            next += 1;
        }
        Ok(Self::of(root, threads))
    }

    fn of(root: Arc<Fold>, threads: Vec<Arc<Fold>>) -> Self {
        let openings = root.trace.iter().filter(|event| opens_step(&root, event));
        let openings: Vec<&Event> = openings.collect();
        let mut first_steps = BTreeMap::new();
        let step_of = |fold: &Fold, event: &Event| {
            let begun = match fold.parent() {
                None => openings.partition_point(|opening| opening.seq <= event.seq),
                // The conversation goes on meanwhile, so only the time tells.
                Some(parent) if parent.background => {
                    openings.partition_point(|opening| opening.time < event.time)
                }
                Some(_) => 0,
            };
            let first = first_steps.get(&fold.thread).copied().unwrap_or_default();
            let step = begun.saturating_sub(1).max(first);
            if let Body::Child(child) = &event.body {
                first_steps.entry(child.thread).or_insert(step);
            }
            step
        };
        let story = Story::new(threads, step_of);

        let opened = root.opened();
        let began = openings.first().map(|opening| opening.time);
        let mut case = Case {
            name: format!("thread {}", root.thread),
            agent: (!is_action_thread(&root)).then(|| opened.agent.clone()),
            owner: opened.owner.clone(),
            tenant: opened.tenant.clone(),
            metadata: object(&opened.metadata),
            recorded_at: Some(began.unwrap_or_default()),
            ..Case::default()
        };
        let mut last = began.unwrap_or_default();
        for opening in &openings {
            let mut step = opening_step(&root, opening);
            step.after = opening.time.since(last);
            last = opening.time;
            case.steps.push(step);
        }
        for scene in story.scenes().filter(|_| !openings.is_empty()) {
            add(&mut case, &story, scene);
        }
        Self { case, story, root }
    }
}

fn object(fields: &Map<String, Value>) -> Option<Value> {
    (!fields.is_empty()).then(|| fields.clone().into())
}

fn opens_step(root: &Fold, event: &Event) -> bool {
    let Some(input) = event.get::<Input>() else {
        return false;
    };
    // A proposal that opened no card has done nothing.
    let has_card = || {
        let later = root.trace.since(event.seq);
        let mut of_turn = later.take_while(|later| later.turn <= event.turn);
        of_turn.any(|later| later.get::<Request>().is_some())
    };
    let is_proposal = is_action_thread(root) && input.value["proposed"] == true;
    input.request.is_none() && input.background.is_none() && (!is_proposal || has_card())
}

fn opening_step(root: &Fold, event: &Event) -> Step {
    let input = event.get::<Input>().cloned().unwrap_or_default();
    let opening = match Submitted::read(&input.value).filter(|_| is_action_thread(root)) {
        Some(submitted) => Opening::Action(Call {
            metadata: object(&submitted.metadata),
            retry: submitted.retry_of.is_some(),
            tool: submitted.tool,
            args: submitted.args,
            scope: submitted.scope,
        }),
        None => Opening::User(input.value),
    };
    Step {
        opening: Some(opening),
        chosen_model: input.model,
        ..Step::default()
    }
}

fn add(case: &mut Case, story: &Story, scene: Scene<'_>) {
    let step = &mut case.steps[scene.step];
    match &scene.event.body {
        Body::ModelOutput(output) if output.model.is_some() => {
            step.script.push(script_line(scene, output));
        }
        Body::ToolOutput(output) => step.replies.extend(tool_reply(scene, output)),
        Body::Request(request) => {
            if request.kind == RequestKind::Approval {
                add_card(step, scene, &request.value);
            }
            step.people.extend(closing(story, scene, request));
            case.recorded_requests.push(story.shape_of(request));
        }
        Body::Input(input) if input.decides => step.people.extend(answer(story, scene, input)),
        Body::EffectIntent(intent) if intent.attempt == 1 => {
            add_action(step, scene, &intent.action);
            step.replies.extend(effect_reply(scene, intent));
        }
        Body::EffectResult(result) if result.effect.is_none() => {
            add_unsent(step, scene, result);
            case.earlier.extend(earlier(story, result));
        }
        Body::Cancelled(_) if scene.fold.parent().is_none() => step.cancel = true,
        _ => {}
    }
}

fn script_line(scene: Scene<'_>, output: &ModelOutput) -> ScriptLine {
    // Children of one agent may run side by side, and differ only in what they were asked.
    let input = scene.fold.trace.by_type::<Input>().next();
    let input = input.filter(|_| scene.fold.parent().is_some());
    let is_shared = scene.fold.parent().is_some() || scene.fold.has_handed_over();
    let has_children = !scene.fold.children().is_empty();
    let later = scene.fold.trace.since(scene.event.seq + 1);
    let mut results = later.take_while(|event| event.get::<ModelOutput>().is_none());
    ScriptLine {
        line: 0,
        is_invalid: results.any(|event| Scene { event, ..scene }.fault_of_call().is_some()),
        agent: (is_shared || has_children).then(|| scene.agent().to_owned()),
        when: input.and_then(|input| input.value.as_str().map(str::to_owned)),
        output: output.clone(),
    }
}

fn reply(source: Source, name: &str, args: Option<&Value>, gives: Gives) -> Reply {
    Reply {
        line: 0,
        source,
        name: name.to_owned(),
        tool: None,
        when: args.cloned().map_or(When::Always, When::Exactly),
        gives,
    }
}

/// Whether a repeatable tool's own code ran at this event's call.
pub(super) fn is_of_repeatable(scene: Scene<'_>) -> bool {
    let Some(id) = scene.event.call else {
        return false;
    };
    let trace = &scene.fold.trace;
    let mut of_call = trace.since(id.seq()).filter(|event| event.call == Some(id));
    let end = of_call.find(|event| match &event.body {
        Body::Sleep(sleep) => matches!(sleep.reason, SleepReason::Sibling(_)),
        Body::EffectIntent(_) | Body::EffectResult(_) | Body::Child(_) => true,
        Body::ToolOutput(_) => true,
        _ => false,
    });
    let is_sound = trace.call(id).is_some_and(|call| call.problem.is_none());
    is_sound && end.is_some_and(|event| event.get::<ToolOutput>().is_some())
}

fn tool_reply(scene: Scene<'_>, output: &ToolOutput) -> Option<Reply> {
    if scene.event.call.is_none() && scene.event.origin() == Some(FACTS_NODE) {
        let gives = Gives::Returns(output.data.clone());
        return Some(reply(Source::AgentFacts, scene.agent(), None, gives));
    }
    if !is_of_repeatable(scene) || scene.tool().starts_with(HANDOFF_PREFIX) {
        return None;
    }
    let gives = match (&output.error, output.text.as_str(), &output.data) {
        (Some(error), ..) => Gives::Error(error.clone()),
        (None, "", data) if output.sources.is_empty() && !data.is_string() => {
            Gives::Returns(data.clone())
        }
        (None, text, Value::Null) if output.sources.is_empty() => Gives::Returns(text.into()),
        _ => Gives::Output(ToolOutput {
            tool: String::new(),
            ..output.clone()
        }),
    };
    Some(reply(Source::Tool, scene.tool(), scene.call_args(), gives))
}

/// The outcome that it has by now, however that became known.
fn effect_reply(scene: Scene<'_>, intent: &EffectIntent) -> Option<Reply> {
    let effect = scene.fold.effect(intent.effect)?;
    let gives = match effect.state() {
        _ if effect.is_sequence() => return None,
        EffectState::Done | EffectState::Released => Gives::Returns(effect.data().clone()),
        EffectState::Refused | EffectState::Failed => {
            let reason = effect.result().and_then(|result| result.reason.clone());
            Gives::Refused(reason.unwrap_or_else(|| "it was not done".to_owned()))
        }
        _ => Gives::Pending,
    };
    let args = Some(&intent.action.args);
    Some(reply(Source::Tool, scene.tool(), args, gives))
}

fn add_card(step: &mut Step, scene: Scene<'_>, card: &Value) {
    add_own_facts(step, scene, &card["args"], &card["facts"]);
    for one in card["steps"].as_array().into_iter().flatten() {
        let tool = one["tool"].as_str().unwrap_or_default();
        add_facts(step, tool, &one["args"], &one["facts"]);
    }
}

fn add_action(step: &mut Step, scene: Scene<'_>, action: &Action) {
    add_own_facts(step, scene, &action.args, &action.facts);
    for one in &action.steps {
        add_facts(step, &one.tool, &one.action.args, &one.action.facts);
    }
}

/// An author's `intend` may have made other arguments of the call's.
fn add_own_facts(step: &mut Step, scene: Scene<'_>, args: &Value, facts: &Value) {
    add_facts(step, scene.tool(), args, facts);
    let call = scene.event.call.and_then(|id| scene.fold.trace.call(id));
    if let Some(call) = call.filter(|call| call.follows.is_none()) {
        add_facts(step, scene.tool(), &call.args, facts);
    }
}

fn add_facts(step: &mut Step, tool: &str, args: &Value, facts: &Value) {
    for (name, value) in facts.as_object().into_iter().flatten() {
        // These are the results of other effects, which are kept beside the facts.
        if name == "result" || name == "results" {
            continue;
        }
        let mut fact = reply(Source::Fact, name, Some(args), Gives::Kept(value.clone()));
        fact.tool = Some(tool.to_owned());
        if !step.replies.contains(&fact) {
            step.replies.push(fact);
        }
    }
}

fn add_unsent(step: &mut Step, scene: Scene<'_>, result: &EffectResult) {
    if let Some(action) = &result.action {
        add_action(step, scene, action);
    } else if result.outcome == Outcome::Refused
        && let Some(args) = scene.call_args()
    {
        // Nothing is stored of the facts of a call that was refused, so the refusal stands for them.
        let reason = result.reason.clone().unwrap_or_default();
        let mut refusal = reply(Source::Fact, ANY_FACT, None, Gives::Refused(reason));
        refusal.when = When::Including(args.clone());
        refusal.tool = Some(scene.tool().to_owned());
        step.replies.push(refusal);
    }
}

/// A key that some other thread had taken. One that this thread took is taken in the replay too.
fn earlier(story: &Story, result: &EffectResult) -> Option<Earlier> {
    let action = result.action.as_ref()?;
    let is_done = result.outcome == Outcome::AlreadyDone;
    let is_taken = is_done || result.outcome == Outcome::Conflict;
    let mut intents = story
        .scenes()
        .filter_map(|scene| scene.event.get::<EffectIntent>());
    let is_own = intents.any(|own| own.action.kind == action.kind && own.action.key == action.key);
    (is_taken && !is_own).then(|| Earlier {
        kind: action.kind.clone(),
        key: action.key.clone(),
        args: is_done.then(|| action.args.clone()),
        returns: result.data.clone(),
    })
}

fn answer(story: &Story, scene: Scene<'_>, input: &Input) -> Option<Answer> {
    let request = scene.fold.request(input.request?)?;
    let value = &input.value;
    let decision = match request.kind {
        _ if input.dismissed => Decision::Dismiss,
        RequestKind::Approval if value["approved"] == true => {
            Decision::Approve(value.get("args").cloned())
        }
        RequestKind::Approval => Decision::Reject(value["reason"].as_str().map(str::to_owned)),
        _ => Decision::Value(value.clone()),
    };
    let asking = Scene {
        event: request.event(),
        ..scene
    };
    answer_to(story, asking, decision)
}

/// For a request that was closed with no answer, since it expired or another for its key was rejected.
fn closing(story: &Story, scene: Scene<'_>, request: &Request) -> Option<Answer> {
    let is_withdrawn = || {
        let later = scene.fold.trace.since(scene.event.seq);
        let mut bodies = later.map(|event| &event.body);
        bodies.any(|body| matches!(body, Body::Withdrawn(gone) if gone.request == request.tag))
    };
    let decision = match scene.fold.request(request.tag)?.state() {
        RequestState::Expired => Decision::Expire,
        RequestState::Closed if is_withdrawn() => Decision::Reject(None),
        _ => return None,
    };
    answer_to(story, scene, decision)
}

fn answer_to(story: &Story, asking: Scene<'_>, decision: Decision) -> Option<Answer> {
    let request = asking.event.get::<Request>()?;
    let asked = asking.asked().filter(|_| !is_asked_by_tool(asking))?;
    let mut fields = Map::from_iter([("tool".to_owned(), json!(asking.tool()))]);
    if !asked["args"].is_null() {
        fields.insert("args".to_owned(), asked["args"].clone());
    }
    Some(Answer {
        line: 0,
        request: Pattern { line: 0, fields },
        covers: Some(story.shape_of(request)),
        decision,
        is_optional: false,
    })
}

/// A repeatable tool's own question is not asked again, since the tool does not run.
pub(super) fn is_asked_by_tool(scene: Scene<'_>) -> bool {
    let request = scene.event.get::<Request>();
    request.is_some_and(|request| request.kind == RequestKind::Interrupt) && is_of_repeatable(scene)
}
