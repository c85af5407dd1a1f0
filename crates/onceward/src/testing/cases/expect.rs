//! A play against what its case expects.

use std::ops::Range;

use serde_json::Value;

use super::case::{Case, Check, Deed, Expect};
use super::pattern::{Pattern, assign, describe, has_words, quoted, shown};
use super::stage::Played;
use crate::stand_in::StandIns;

/// A line of the case, and what is wrong. The text may have further lines.
pub(super) type Finding = (usize, String);

pub(super) fn findings(case: &Case, played: &Played) -> Vec<Finding> {
    let mut findings = Vec::from_iter(played.fault.clone());
    let reached = played.ends.len().min(case.steps.len() - 1);
    for call in played.services.unanswered() {
        let hint = if call.starts_with("the model") {
            ". Add one under `model`, or run the real model with `repeat`"
        } else {
            ""
        };
        let text = format!("the case has no reply for {call}{hint}");
        findings.push((case.steps[reached].line, text));
    }
    for (index, (step, end)) in case.steps.iter().zip(&played.ends).enumerate() {
        let is_last = index + 1 == case.steps.len();
        let names_state = step.expect.names_state() || is_last && case.expect.names_state();
        if let Some(failure) = end.failure.as_ref().filter(|_| !names_state) {
            findings.push((step.line, format!("the thread failed: {failure}")));
        }
        findings.extend(step.expect.findings(played, index..index + 1));
        for (place, answer) in step.people.iter().enumerate() {
            if !answer.is_optional && !played.answered.contains_key(&(index, place)) {
                let text = "nobody was asked for this answer";
                findings.push((answer.line, text.to_owned()));
            }
        }
        for (place, line) in step.script.iter().enumerate() {
            if played.services.is_scripted() && !played.services.has_used_line(index, place) {
                let text = "the model was never asked for this reply";
                findings.push((line.line, text.to_owned()));
                break;
            }
        }
    }
    if played.ends.len() == case.steps.len() {
        findings.extend(case.expect.findings(played, 0..case.steps.len()));
    }
    findings.sort_by_key(|(line, _)| *line);
    findings
}

impl Expect {
    fn names_state(&self) -> bool {
        let mut checks = self.checks.iter();
        checks.any(|(_, check)| matches!(check, Check::State(_)))
    }

    fn findings(&self, played: &Played, steps: Range<usize>) -> Vec<Finding> {
        let found = |(line, check): &(usize, Check)| Some((*line, fault(check, played, &steps)?));
        self.checks.iter().filter_map(found).collect()
    }
}

fn fault(check: &Check, played: &Played, steps: &Range<usize>) -> Option<String> {
    let end = &played.ends[steps.end - 1];
    match check {
        Check::Exactly(deed, wanted) => {
            difference(*deed, wanted, &deeds(*deed, played, steps), true)
        }
        Check::AtLeast(deed, wanted) => {
            difference(*deed, wanted, &deeds(*deed, played, steps), false)
        }
        Check::NoneOf(deed, banned) => {
            let mut found = deeds(*deed, played, steps);
            found.retain(|one| banned.iter().any(|pattern| pattern.matches(one)));
            let lines = found.iter().map(|one| format!("\n+ {}", describe(one)));
            let lines: String = lines.collect();
            (!found.is_empty()).then(|| format!("this must not be {}:{lines}", deed.word()))
        }
        Check::Said(wanted) => {
            let said = said(played, steps);
            let lacking = wanted.iter().find(|words| !has_words(&said, words))?;
            let (lacking, said) = (quoted(lacking), quoted(&said));
            Some(format!("this was not said:\n- {lacking}\n+ {said}"))
        }
        Check::NotSaid(banned) => {
            let said = said(played, steps);
            let words = banned.iter().find(|words| has_words(&said, words))?;
            let (words, said) = (quoted(words), quoted(&said));
            Some(format!("{words} must not be said:\n+ {said}"))
        }
        Check::State(state) => {
            (end.state != *state).then(|| format!("the state is {}, not {state}", end.state))
        }
        Check::Agent(agent) => {
            (end.agent != *agent).then(|| format!("the agent is {:?}, not {agent:?}", end.agent))
        }
    }
}

pub(super) fn deeds(deed: Deed, played: &Played, steps: &Range<usize>) -> Vec<Value> {
    let scenes = played.story.scenes();
    let scenes = scenes.filter(|scene| steps.contains(&scene.step));
    match deed {
        Deed::Asked => scenes.filter_map(|scene| scene.asked()).collect(),
        Deed::Called => scenes.flat_map(|scene| scene.calls()).collect(),
        Deed::Sent => {
            let mut sent = played.services.sent();
            sent.retain(|(step, _)| steps.contains(step));
            sent.into_iter().map(|(_, action)| action).collect()
        }
    }
}

fn said(played: &Played, steps: &Range<usize>) -> String {
    let scenes = played.story.scenes();
    let scenes = scenes.filter(|scene| steps.contains(&scene.step));
    let mut texts: Vec<&str> = scenes.filter_map(|scene| scene.said()).collect();
    let ends = &played.ends[steps.clone()];
    texts.extend(ends.iter().filter_map(|end| end.text.as_deref()));
    texts.join("\n")
}

/// Lines with `-` were expected and did not happen. Those with `+` happened instead.
fn difference(deed: Deed, wanted: &[Pattern], found: &[Value], is_all: bool) -> Option<String> {
    let owners = assign(wanted, found);
    let is_missing = |index: &usize| !owners.contains(&Some(*index));
    let missing: Vec<_> = (0..wanted.len()).filter(is_missing).collect();
    if missing.is_empty() && (!is_all || wanted.len() == found.len()) {
        return None;
    }
    let mut text = format!("what was {} differs:", deed.word());
    for index in &missing {
        text += &format!("\n- {}", wanted[*index]);
    }
    for (one, owner) in found.iter().zip(&owners) {
        let mark = if owner.is_some() { ' ' } else { '+' };
        text += &format!("\n{mark} {}", describe(one));
        let mut missing = missing.iter().map(|index| &wanted[*index]);
        let nearest = missing.find(|pattern| pattern.tool() == one["tool"].as_str());
        if let Some(pattern) = nearest.filter(|_| owner.is_none()) {
            for miss in pattern.misses(one) {
                text += &format!("\n    {miss}");
            }
        }
    }
    if found.is_empty() {
        text += &format!("\n+ nothing was {}", deed.word());
    }
    Some(text)
}

/// What a crash has changed in the calls that the services got.
pub(super) fn harm(case: &Case, clean: &Played, crashed: &Played) -> Option<Finding> {
    let calls = |played: &Played| {
        let sent = played.services.sent().into_iter();
        let call = |(_, one): (usize, Value)| format!("{} {}", one["tool"], shown(&one["args"]));
        let mut calls: Vec<String> = sent.map(call).collect();
        calls.sort();
        calls
    };
    let (before, now) = (calls(clean), calls(crashed));
    // Arguments with a time or a random id in them differ in each play, so only the number can tell.
    if before.len() == now.len() {
        return None;
    }
    let text = format!(
        "the services got {} calls, and {} without a crash:{}",
        now.len(),
        before.len(),
        String::from_iter(now.iter().map(|call| format!("\n+ {call}")))
    );
    Some((case.line, text))
}
