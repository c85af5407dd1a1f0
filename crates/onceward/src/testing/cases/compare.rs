//! How a replay differs from its recording.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use super::pattern::{describe, quoted, shown};
use super::recording::is_asked_by_tool;
use super::stage::Played;
use super::story::{Act, Fate, Story};
use crate::trace::{Request, RequestKind, digest};

/// One thing that would go otherwise today.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// What it is about.
    pub kind: DifferenceKind,
    /// The number of the user's message or action that it follows, from 1.
    pub step: usize,
    /// The difference, on one line.
    pub text: String,
    /// The action, gate or text as it was recorded. It is null if that is new.
    pub before: Value,
    /// As it would be today. It is null if that is gone.
    pub now: Value,
}

/// What a [`Difference`] is about. The weightiest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DifferenceKind {
    /// An action, or its arguments.
    Action,
    /// Who is asked.
    Gate,
    /// What the user is told.
    Answer,
}

#[derive(Default)]
pub(super) struct Comparison {
    pub(super) differences: Vec<Difference>,
    /// The step at which the replay could not follow the recording, and why.
    pub(super) stop: Option<(usize, String)>,
}

impl Comparison {
    pub(super) fn of(recorded: &Story, played: &Played, steps: usize) -> Self {
        let mut comparison = Self::default();
        let reached = played.ends.len().min(steps - 1);
        let failed = played.ends.iter().position(|end| end.failure.is_some());
        if let Some(step) = failed {
            let failure = played.ends[step].failure.as_deref().unwrap_or_default();
            comparison.stop_at(step, format!("the thread failed: {failure}"));
        }
        let pairs = pair(recorded.acts(), played.story.acts());
        for (before, now) in &pairs {
            let is_as_recorded = |now: &Act| {
                let before = before.as_ref().filter(|before| before.gate.is_some());
                before.is_some_and(|before| digest::same(&before.shape, &now.shape))
            };
            if let Some(now) = now.as_ref().filter(|now| now.fate == Fate::Asked)
                && !is_as_recorded(now)
            {
                let why = format!("nobody has approved {}", describe(&now.shape));
                comparison.stop_at(now.step, why);
            }
        }
        comparison.questions(recorded, &played.story);
        if let Some(call) = played.services.unanswered().first() {
            comparison.stop_at(reached, format!("the recording has no reply for {call}"));
        }
        if let Some((_, fault)) = &played.fault {
            comparison.stop_at(reached, fault.clone());
        }
        for (before, now) in &pairs {
            comparison.acts(before.as_ref(), now.as_ref());
        }
        comparison.answers(recorded, &played.story, steps);
        let followed = comparison.stop.as_ref().map_or(steps, |(step, _)| *step);
        // What the replay did not get to is not known to be gone.
        let differences = &mut comparison.differences;
        differences.retain(|one| one.step <= followed + usize::from(!one.now.is_null()));
        differences.sort_by_key(|one| (one.kind, one.step));
        comparison
    }

    fn stop_at(&mut self, step: usize, why: String) {
        if self.stop.as_ref().is_none_or(|(first, _)| step < *first) {
            self.stop = Some((step, why));
        }
    }

    fn add(&mut self, kind: DifferenceKind, step: usize, text: String, [before, now]: [Value; 2]) {
        self.differences.push(Difference {
            kind,
            step: step + 1,
            text,
            before,
            now,
        });
    }

    fn acts(&mut self, before: Option<&Act>, now: Option<&Act>) {
        let is_heard_of = |act: &Act| !matches!(act.fate, Fate::Stopped(_));
        let Some(shown_act) = now.or(before) else {
            return;
        };
        if !before.into_iter().chain(now).any(is_heard_of) {
            return;
        }
        let (step, action) = (shown_act.step, describe(&shown_act.shape));
        let values = [before, now].map(|act| act.map(Act::to_json).unwrap_or_default());
        let (Some(before), Some(now)) = (before, now) else {
            let word = if now.is_some() { "new" } else { "gone" };
            let text = format!("{word}: {action} ({})", shown_act.fate.words());
            return self.add(DifferenceKind::Action, step, text, values);
        };
        let tool = now.shape["tool"].as_str().unwrap_or_default();
        let are_whole = is_heard_of(before) && is_heard_of(now);
        let mut changes = Vec::new();
        // A refused call has no key or payload, and other arguments explain another payload.
        let fields: &[&str] = if are_whole {
            &["args", "key"]
        } else {
            &["args"]
        };
        for field in fields {
            add_changes(
                field,
                &before.shape[*field],
                &now.shape[*field],
                &mut changes,
            );
        }
        if changes.is_empty() && are_whole {
            for field in ["payload", "steps"] {
                add_changes(field, &before.shape[field], &now.shape[field], &mut changes);
            }
        }
        let is_only_gated = changes.is_empty() && before.gate.is_none() && now.fate == Fate::Asked;
        if before.fate != now.fate && !(are_whole && is_only_gated) {
            let (before, now) = (before.fate.words(), now.fate.words());
            changes.push(format!("was {before}, now {now}"));
        }
        if before.step != now.step && !before.is_background {
            changes.push(format!("was in step {}", before.step + 1));
        }
        if !changes.is_empty() {
            let text = format!("{tool}: {}", changes.join("; "));
            self.add(DifferenceKind::Action, step, text, values);
        }
        if are_whole && before.gate != now.gate {
            let gates = [&before.gate, &now.gate].map(|gate| json!({"approval": gate}));
            let (before, now) = (gate_words(&before.gate), gate_words(&now.gate));
            let text = format!("{action}: needed {before}, now needs {now}");
            self.add(DifferenceKind::Gate, step, text, gates);
        }
    }

    fn questions(&mut self, recorded: &Story, played: &Story) {
        let mut gone = questions(recorded);
        for (step, question) in questions(played) {
            match gone
                .iter()
                .position(|(_, old)| digest::same(old, &question))
            {
                Some(index) => drop(gone.remove(index)),
                None => {
                    let asked = shown(&question);
                    self.stop_at(step, format!("nobody has answered {asked}"));
                    let text = format!("new question: {asked}");
                    self.add(DifferenceKind::Gate, step, text, [Value::Null, question]);
                }
            }
        }
        for (step, question) in gone {
            let text = format!("no longer asked: {}", shown(&question));
            self.add(DifferenceKind::Gate, step, text, [question, Value::Null]);
        }
    }

    fn answers(&mut self, recorded: &Story, played: &Story, steps: usize) {
        let followed = self.stop.as_ref().map_or(steps, |(step, _)| *step);
        let pairs = answers(recorded, steps)
            .into_iter()
            .zip(answers(played, steps));
        for (step, (before, now)) in pairs.take(followed).enumerate() {
            if before.trim() != now.trim() {
                let text = format!("{} → {}", quoted(before), quoted(now));
                self.add(
                    DifferenceKind::Answer,
                    step,
                    text,
                    [json!(before), json!(now)],
                );
            }
        }
    }
}

/// Equal actions first, then those with equal arguments, then those of one tool.
fn pair(recorded: Vec<Act>, played: Vec<Act>) -> Vec<(Option<Act>, Option<Act>)> {
    let mut left = recorded;
    let mut pairs: Vec<_> = played.into_iter().map(|now| (None, Some(now))).collect();
    let everything = ["tool", "args", "key", "payload", "steps"];
    for fields in [&everything[..], &everything[..2], &everything[..1]] {
        for (before, now) in &mut pairs {
            let Some(now) = now.as_ref().filter(|_| before.is_none()) else {
                continue;
            };
            let is_alike = |old: &Act| {
                let is_same = |field: &&str| digest::same(&old.shape[*field], &now.shape[*field]);
                fields.iter().all(is_same) && (fields.len() > 1 || old.step == now.step)
            };
            *before = left
                .iter()
                .position(is_alike)
                .map(|index| left.remove(index));
        }
    }
    pairs.extend(left.into_iter().map(|before| (Some(before), None)));
    pairs
}

fn add_changes(path: &str, before: &Value, now: &Value, changes: &mut Vec<String>) {
    match (before, now) {
        _ if digest::same(before, now) => {}
        (Value::Object(old), Value::Object(new)) => {
            for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let path = format!("{path}.{}", name.escape_debug());
                add_changes(&path, &before[name], &now[name], changes);
            }
        }
        _ => changes.push(format!("{path} {} → {}", shown(before), shown(now))),
    }
}

fn questions(story: &Story) -> Vec<(usize, Value)> {
    let scenes = story.scenes().filter(|scene| !is_asked_by_tool(*scene));
    let questions = scenes.filter_map(|scene| {
        let request = scene.event.get::<Request>()?;
        let is_question = matches!(request.kind, RequestKind::Question | RequestKind::Interrupt);
        is_question.then(|| (scene.step, story.shape_of(request)))
    });
    questions.collect()
}

/// The last text of each step.
fn answers(story: &Story, steps: usize) -> Vec<&str> {
    let mut answers = vec![""; steps];
    for scene in story.scenes() {
        if let Some(text) = scene.said() {
            answers[scene.step] = text;
        }
    }
    answers
}

fn gate_words(gate: &Option<Value>) -> String {
    let Some(gate) = gate else {
        return "no approval".to_owned();
    };
    let who = gate["role"].as_str().map_or("the owner".to_owned(), quoted);
    match gate["quorum"].as_u64() {
        Some(quorum @ 2..) => format!("{quorum} approvals by {who}"),
        _ => format!("approval by {who}"),
    }
}

impl Act {
    fn to_json(&self) -> Value {
        let mut json = self.shape.clone();
        json["fate"] = self.fate.words().into();
        json
    }
}

impl Fate {
    fn words(&self) -> &str {
        match self {
            Self::Sent => "sent",
            Self::Asked => "put before a person",
            Self::Rejected => "rejected",
            Self::Stopped(why) => why,
        }
    }
}
