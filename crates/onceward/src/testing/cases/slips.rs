//! Slips in a case that would make it pass for ever, such as a misspelt name under `not_sent`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::case::{Case, Check, Deed, Source};
use super::expect::{Finding, deeds};
use super::pattern::Pattern;
use super::stage::Played;
use crate::runtime::Catalog;
use crate::stand_in::StandIns;
use crate::submission::AGENT;
use crate::tool::Tool;

/// The names that a catalog knows.
#[derive(Default)]
pub(super) struct Names {
    tools: BTreeSet<String>,
    /// The effects and nodes among those.
    senders: BTreeSet<String>,
    /// Each tool with each of its parameters.
    parameters: BTreeSet<(String, String)>,
}

impl Names {
    /// `None` if an agent's tools are known only once it has a turn.
    pub(super) fn of(catalog: &Catalog) -> Option<Self> {
        let mut names = Self::default();
        for agent in catalog.all_agents() {
            if agent.graph.is_none() && agent.name == AGENT {
                continue;
            }
            for node in &agent.graph.as_ref()?.nodes {
                names.add_sender(&node.name);
                node.tools.iter().for_each(|tool| names.add(tool));
            }
        }
        Some(names)
    }

    fn add_sender(&mut self, name: &str) {
        self.tools.insert(name.to_owned());
        self.senders.insert(name.to_owned());
    }

    fn add(&mut self, tool: &Tool) {
        let name = &tool.spec.name;
        self.tools.insert(name.clone());
        if tool.recovery().is_some() && !tool.job.is_sequence {
            self.add_sender(name);
        }
        let properties = tool.spec.parameters.as_value()["properties"].as_object();
        for parameter in properties.into_iter().flat_map(|all| all.keys()) {
            self.parameters.insert((name.clone(), parameter.clone()));
        }
        for follow_up in tool.job.follow_ups.iter() {
            self.add_sender(follow_up);
        }
        for inner in tool.steps().chain(tool.undone_by()) {
            self.add(inner);
        }
    }

    pub(super) fn wrong_tools(&self, case: &Case) -> Vec<Finding> {
        let named = patterns(case).filter_map(|(deed, _, pattern)| {
            Some((pattern.line, pattern.tool()?, deed == Deed::Sent))
        });
        let replies = case.steps.iter().flat_map(|step| &step.replies);
        let replies = replies.chain(&case.replies);
        let replies = replies.filter(|reply| reply.source == Source::Tool);
        let replied = replies.map(|reply| (reply.line, &*reply.name, false));
        let fault = |(line, name, must_send): (usize, &str, bool)| {
            if !self.tools.contains(name) {
                return Some((line, format!("there is no tool named {name:.100?}")));
            }
            let advice = "Name a sequence's steps, and other tools under `called` or `not_called`";
            (must_send && !self.senders.contains(name))
                .then(|| (line, format!("{name:?} sends nothing itself. {advice}")))
        };
        named.chain(replied).filter_map(fault).collect()
    }

    /// Forbidden arguments that neither the tool's parameters nor its deeds have.
    pub(super) fn wrong_arguments(&self, case: &Case, played: &Played) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (deed, _, pattern) in patterns(case).filter(|(_, is_banned, _)| *is_banned) {
            let args = pattern.fields.get("args").and_then(Value::as_object);
            let Some((tool, args)) = pattern.tool().zip(args) else {
                continue;
            };
            let mut found = deeds(deed, played, &(0..played.ends.len()));
            found.retain(|one| one["tool"] == tool);
            for name in args.keys() {
                let is_lacking = found.iter().all(|one| one["args"].get(name).is_none());
                let is_declared = self.parameters.contains(&(tool.to_owned(), name.clone()));
                if !found.is_empty() && is_lacking && !is_declared {
                    findings.push((
                        pattern.line,
                        format!("{tool:?} has no argument {name:.100?}"),
                    ));
                }
            }
        }
        findings
    }
}

/// Each with its kind of deed, and whether it must not happen.
fn patterns(case: &Case) -> impl Iterator<Item = (Deed, bool, &Pattern)> {
    let expects = case.steps.iter().map(|step| &step.expect);
    let checks = expects
        .chain([&case.expect])
        .flat_map(|expect| &expect.checks);
    let lists = checks.filter_map(|(_, check)| match check {
        Check::Exactly(deed, all) | Check::AtLeast(deed, all) => Some((*deed, false, all)),
        Check::NoneOf(deed, all) => Some((*deed, true, all)),
        _ => None,
    });
    lists.flat_map(|(deed, is_banned, all)| all.iter().map(move |one| (deed, is_banned, one)))
}

/// A scripted call that never ran has tested no fact, key or gate.
pub(super) fn unrun_calls(case: &Case, played: &Played) -> Vec<Finding> {
    let scenes = played.story.scenes();
    let scenes = scenes.filter(|_| played.services.is_scripted());
    let findings = scenes.filter_map(|scene| {
        let fault = scene.fault_of_call()?;
        let script = &case.steps[scene.step].script;
        let lines: Vec<_> = script
            .iter()
            .filter(|line| {
                line.output
                    .calls
                    .iter()
                    .any(|call| call.tool == scene.tool())
            })
            .collect();
        let is_meant = lines.iter().any(|line| line.is_invalid);
        let line = lines.first().filter(|_| !is_meant)?.line;
        Some((
            line,
            format!("{fault:.300?}. If that is meant, add `invalid: true`"),
        ))
    });
    findings.collect()
}
