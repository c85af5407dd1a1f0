//! A `ReactAgent` from its Python settings.

use std::sync::Arc;

use onceward::model::Summarizer;
use onceward::{Agent, ReactAgent};
use pyo3::prelude::{Bound, FromPyObject, Py, PyModule, PyModuleMethods, PyResult, pyfunction};
use pyo3::wrap_pyfunction;
use serde_json::Value;

use super::agent::{PyAgent, on_busy_named};
use super::model::PyModel;
use super::prompt::PyPrompt;
use crate::callback::Callback;
use crate::context::{PyContext, PyTurn};
use crate::error;
use crate::json::Json;
use crate::tool::{FollowUp, PyTool};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    model: Py<PyModel>,
    other_models: Vec<Py<PyModel>>,
    system: Option<String>,
    prompt: Option<Py<PyPrompt>>,
    /// Gives a turn's values for the prompt file.
    variables: Option<Callback>,
    tools: Vec<Py<PyTool>>,
    follow_ups: Vec<FollowUp>,
    /// Its schema, and a function that gives a reply's fault if it has one.
    output: Option<(Json, Callback)>,
    output_retries: u32,
    max_steps: u32,
    max_turn_tokens: Option<u64>,
    max_output_tokens: Option<u32>,
    max_history_tokens: Option<u64>,
    concurrency: usize,
    summarizer: Option<SummarizerSettings>,
    /// Each agent with what it is for.
    handoffs: Vec<(String, String)>,
    max_handoffs: u32,
    on_busy: String,
    facts: Option<Callback>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct SummarizerSettings {
    model: Py<PyModel>,
    threshold_tokens: u64,
    keep_tokens: Option<u64>,
    instructions: Option<String>,
}

impl SummarizerSettings {
    fn build(self) -> Summarizer {
        let mut summarizer = Summarizer::new(self.model.get().0.clone(), self.threshold_tokens);
        if let Some(tokens) = self.keep_tokens {
            summarizer = summarizer.keep_tokens(tokens);
        }
        if let Some(instructions) = self.instructions {
            summarizer = summarizer.instructions(instructions);
        }
        summarizer
    }
}

impl Settings {
    fn build(self) -> PyResult<ReactAgent<Value>> {
        let mut agent = ReactAgent::new(self.model.get().0.clone())
            .input::<Value>()
            .output_retries(self.output_retries)
            .max_steps(self.max_steps)
            .max_turn_tokens(self.max_turn_tokens.unwrap_or(u64::MAX))
            .max_handoffs(self.max_handoffs)
            .on_busy(on_busy_named(&self.on_busy)?)
            .concurrency(self.concurrency);
        for (name, description) in &self.handoffs {
            agent = agent.handoff(name, description);
        }
        if let Some(fetch) = self.facts {
            agent = agent.facts(move |cx| {
                let fetch = fetch.clone();
                async move {
                    let Json(facts) = PyContext::run(&fetch, cx).await?;
                    Ok(facts)
                }
            });
        }
        for model in self.other_models {
            agent = agent.model(model.get().0.clone());
        }
        for tool in self.tools {
            agent = agent.tool(tool.get().0.clone());
        }
        for follow_up in self.follow_ups {
            let after = follow_up.after.clone();
            let tool = follow_up.tool.clone();
            agent = agent.follow_up(&after, tool, move |done| follow_up.args(done));
        }
        if let Some(system) = self.system {
            agent = agent.system(system);
        }
        if let Some(prompt) = self.prompt {
            let variables = self.variables;
            agent = agent.prompt(prompt.get().0.clone(), move |turn| match &variables {
                Some(variables) => {
                    let Json(values) = variables.call_blocking((PyTurn(turn.clone()),))?;
                    Ok(values)
                }
                None => Ok(Value::Null),
            });
        }
        if let Some((output, check)) = self.output {
            agent = agent.output_checked(output.into_schema()?, move |reply| {
                match check.call_blocking((Json(reply.clone()),)) {
                    Ok(None) => Ok(()),
                    Ok(Some(fault)) => Err(fault),
                    Err(raised) => Err(raised.to_string()),
                }
            });
        }
        if let Some(tokens) = self.max_output_tokens {
            agent = agent.max_output_tokens(tokens);
        }
        if let Some(tokens) = self.max_history_tokens {
            agent = agent.max_history_tokens(tokens);
        }
        if let Some(summarizer) = self.summarizer {
            agent = agent.summarize(summarizer.build());
        }
        Ok(agent)
    }
}

#[pyfunction]
fn react_agent(settings: Settings) -> PyResult<PyAgent> {
    let agent = settings.build()?;
    let sample = agent.graph().map_err(error::misuse)?;
    Ok(PyAgent {
        models: agent.models().to_vec(),
        sample: Some(sample),
        on_busy: Agent::on_busy(&agent),
        build: Arc::new(move |turn, input| agent.build(turn, input)),
    })
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(react_agent, module)?)
}
