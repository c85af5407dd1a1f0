//! The stand-ins of one play. They answer from its case, and do no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::case::{ANY_FACT, Case, Gives, Reply, Source, When};
use super::pattern::{describe, has_words, includes, shown};
use crate::model::{ModelError, ModelRequest};
use crate::stand_in::{Generated, GivenFact, Seat, Served, StandIns};
use crate::step_error::StepError;
use crate::trace::{Action, EffectResult, KnownBy, Outcome, Site, ThreadId, ToolOutput, digest};

const NO_REPLY: &str = "there is no reply for this in the case or the recording";

/// They outlive a crash, as services do.
pub(super) struct Services {
    case: Arc<Case>,
    is_scripted: bool,
    books: Mutex<Books>,
}

/// A list of replies or script lines, and a place in it. The case's own replies are list 0.
type Place = (usize, usize);

#[derive(Default)]
struct Books {
    step: usize,
    /// Work that is done again after a crash gets the same reply.
    lines: BTreeMap<(ThreadId, Site), Place>,
    outputs: BTreeMap<(ThreadId, Site), ToolOutput>,
    used_replies: BTreeSet<Place>,
    served: BTreeMap<String, Served>,
    sent: Vec<(usize, Value)>,
    unanswered: Vec<String>,
}

impl Services {
    pub(super) fn new(case: Arc<Case>, is_scripted: bool) -> Arc<Self> {
        Arc::new(Self {
            case,
            is_scripted,
            books: Mutex::default(),
        })
    }

    pub(super) fn begin_step(&self, step: usize) {
        self.books.lock().step = step;
    }

    /// Each action that reached a service, with its step.
    pub(super) fn sent(&self) -> Vec<(usize, Value)> {
        self.books.lock().sent.clone()
    }

    /// The calls that the case has no reply for.
    pub(super) fn unanswered(&self) -> Vec<String> {
        self.books.lock().unanswered.clone()
    }

    pub(super) fn has_used_line(&self, step: usize, index: usize) -> bool {
        let books = self.books.lock();
        books.lines.values().any(|place| *place == (step, index))
    }

    /// The step's replies come first, then those of earlier steps, then the case's. A model may look
    /// something up sooner than it did, so a recording also offers what it read in later steps.
    fn replies(&self, step: usize, source: Source) -> impl Iterator<Item = (Place, &Reply)> {
        let last = if self.case.is_recording() {
            self.case.steps.len()
        } else {
            0
        };
        let lists = (0..=step + 1).rev().chain(step + 2..=last);
        let all = lists.flat_map(move |list| {
            let replies = match list.checked_sub(1) {
                Some(step) => &self.case.steps[step].replies,
                None => &self.case.replies,
            };
            let numbered = replies.iter().enumerate();
            numbered.map(move |(index, reply)| ((list, index), reply))
        });
        all.filter(move |(_, reply)| reply.source == source)
    }

    /// Replies of one list for the same calls are used in order, and the last one goes on answering.
    fn next_reply(
        &self,
        books: &mut Books,
        source: Source,
        name: &str,
        args: &[&Value],
    ) -> Option<&Gives> {
        let named = self.replies(books.step, source);
        let mut fitting = named.filter(|(_, reply)| {
            reply.name == name && args.iter().any(|args| reply.when.fits(args))
        });
        let (mut place, mut reply) = fitting.next()?;
        for (next_place, next) in fitting {
            let is_sequel = next_place.0 == place.0 && next.when == reply.when;
            if is_sequel && books.used_replies.contains(&place) {
                (place, reply) = (next_place, next);
            }
        }
        books.used_replies.insert(place);
        Some(&reply.gives)
    }
}

impl Books {
    fn lack(&mut self, what: String) {
        if !self.unanswered.contains(&what) {
            self.unanswered.push(what);
        }
    }
}

impl When {
    fn fits(&self, args: &Value) -> bool {
        match self {
            Self::Always => true,
            Self::Including(some) => includes(args, some),
            Self::Exactly(all) => digest::same(args, all),
        }
    }
}

impl StandIns for Services {
    fn is_scripted(&self) -> bool {
        self.is_scripted
    }

    fn model(&self, seat: &Seat, site: Site, request: &ModelRequest) -> Option<Generated> {
        let mut books = self.books.lock();
        // What a model made of a missing reply would cost tokens, and prove nothing.
        if !books.unanswered.is_empty() {
            return Some(Err(ModelError::permanent(NO_REPLY)));
        }
        if !self.is_scripted {
            return None;
        }
        let step = books.step;
        let script = &self.case.steps[step].script;
        let is_due = |index: &usize| {
            let line = &script[*index];
            let is_heard = |words: &String| has_words(request.last_user_text(), words);
            line.agent.as_ref().is_none_or(|agent| *agent == seat.agent)
                && line.when.as_ref().is_none_or(is_heard)
                && !books.lines.values().any(|used| *used == (step, *index))
        };
        let given = books.lines.get(&(seat.thread, site)).copied();
        let next = || Some((step, (0..script.len()).find(is_due)?));
        let Some((step, index)) = given.or_else(next) else {
            // A turn may be cancelled while its model is still at work.
            if !self.case.steps[step].cancel {
                books.lack(format!("the model of the agent {:?}", seat.agent));
            }
            return Some(Err(ModelError::permanent(NO_REPLY)));
        };
        books.lines.insert((seat.thread, site), (step, index));
        let mut output = self.case.steps[step].script[index].output.clone();
        output.model.get_or_insert_with(|| "scripted".to_owned());
        Some(Ok(output))
    }

    fn call(&self, seat: &Seat, site: Site, written: &Value, args: &Value) -> ToolOutput {
        let mut books = self.books.lock();
        if let Some(output) = books.outputs.get(&(seat.thread, site)) {
            return output.clone();
        }
        let output = match self.next_reply(&mut books, Source::Tool, &seat.tool, &[args, written]) {
            Some(Gives::Returns(Value::String(text))) => ToolOutput::text(text),
            Some(Gives::Returns(data)) => ToolOutput::data(data),
            Some(Gives::Output(output)) => output.clone(),
            Some(Gives::Error(message) | Gives::Refused(message)) => ToolOutput::error(message),
            Some(Gives::Kept(_) | Gives::Pending) | None => {
                let call = describe(&json!({"tool": seat.tool, "args": args}));
                books.lack(format!("the tool {call}"));
                ToolOutput::error(NO_REPLY)
            }
        };
        books.outputs.insert((seat.thread, site), output.clone());
        output
    }

    fn send(&self, seat: &Seat, action: &Action, key: &str, knows_keys: bool) -> Served {
        let mut books = self.books.lock();
        if let Some(served) = books.served.get(key).filter(|_| knows_keys) {
            return served.clone();
        }
        let served = match self.next_reply(&mut books, Source::Tool, &seat.tool, &[&action.args]) {
            Some(Gives::Returns(data)) => Served::Done(data.clone()),
            Some(Gives::Output(output)) => Served::Done(output.data.clone()),
            Some(Gives::Error(reason) | Gives::Refused(reason)) => Served::Refused(reason.clone()),
            Some(Gives::Pending) => Served::Pending,
            Some(Gives::Kept(_)) | None => {
                let call = describe(&json!({"tool": seat.tool, "args": action.args}));
                books.lack(format!("the effect {call}"));
                // Any outcome would set off follow-ups or undos.
                Served::Pending
            }
        };
        let sent = json!({
            "tool": seat.tool,
            "args": action.args,
            "key": action.key,
            "payload": action.payload,
        });
        let step = books.step;
        books.sent.push((step, sent));
        books.served.insert(key.to_owned(), served.clone());
        served
    }

    fn look_up(&self, key: &str) -> Option<Served> {
        self.books.lock().served.get(key).cloned()
    }

    fn fact(
        &self,
        seat: &Seat,
        name: &str,
        args: &Value,
        is_alike: &dyn Fn(&Value) -> bool,
    ) -> Result<GivenFact, StepError> {
        let step = self.books.lock().step;
        let of_tool = || {
            let replies = self.replies(step, Source::Fact).map(|(_, reply)| reply);
            replies.filter(|reply| reply.tool.as_ref().is_none_or(|tool| *tool == seat.tool))
        };
        let is_for_these = |reply: &&Reply| {
            (reply.name == name || reply.name == ANY_FACT) && reply.when.fits(args)
        };
        let is_for_alike = |reply: &&Reply| match (&reply.when, &reply.gives) {
            (When::Exactly(other), Gives::Kept(_)) => reply.name == name && is_alike(other),
            _ => false,
        };
        let reply = of_tool().find(is_for_these);
        let reply = reply.or_else(|| of_tool().find(is_for_alike));
        match reply.map(|reply| &reply.gives) {
            Some(Gives::Returns(body)) => Ok(GivenFact::Reply(body.clone())),
            Some(Gives::Kept(value)) => Ok(GivenFact::Kept(value.clone())),
            Some(Gives::Refused(reason)) => Err(StepError::refuse(reason)),
            Some(Gives::Error(message)) => Err(message.as_str().into()),
            Some(Gives::Output(_) | Gives::Pending) | None => {
                let what = format!("the fact {name:?} of {} {}", seat.tool, shown(args));
                self.books.lock().lack(what);
                Err(StepError::permanent(NO_REPLY))
            }
        }
    }

    fn agent_facts(&self, seat: &Seat) -> Result<Value, StepError> {
        let mut books = self.books.lock();
        match self.next_reply(&mut books, Source::AgentFacts, &seat.agent, &[&Value::Null]) {
            Some(Gives::Returns(facts)) => Ok(facts.clone()),
            Some(Gives::Error(message)) => Err(message.as_str().into()),
            _ => {
                books.lack(format!("the facts of the agent {:?}", seat.agent));
                Err(StepError::permanent(NO_REPLY))
            }
        }
    }

    fn done_before(&self, action: &Action) -> Option<EffectResult> {
        let all = self.case.earlier.iter();
        let mut of_key = all.filter(|one| one.kind == action.kind && one.key == action.key);
        of_key.clone().next()?;
        let is_same = |args: &Value| includes(&action.args, args) && includes(args, &action.args);
        let same = of_key.find(|one| one.args.as_ref().is_some_and(is_same));
        let outcome = same.map_or(Outcome::Conflict, |_| Outcome::AlreadyDone);
        Some(EffectResult {
            action: Some(action.clone()),
            data: same.map(|one| one.returns.clone()).unwrap_or_default(),
            ..EffectResult::new(outcome, KnownBy::Runtime)
        })
    }
}
