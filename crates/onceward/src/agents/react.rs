//! The agent that calls a model and its tools in a loop.

use std::fmt;
use std::marker::PhantomData;
use std::sync::OnceLock;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::follow_up::FollowUp;
use super::graph::Settings;
use super::output::Output;
use crate::graph::GraphError;
use crate::json::Schema;
use crate::model::{Summarizer, UserMessage};
use crate::{Agent, Context, Done, Graph, Model, OnBusy, StepError, Tool, Turn};

/// An agent that asks a model, runs the tools that it calls, and asks again, until the model answers
/// without a call. `I` is the type of its input.
///
/// ```
/// use onceward::testing::ScriptedModel;
/// use onceward::trace::ModelOutput;
/// use onceward::{Catalog, ReactAgent};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), onceward::Error> {
/// let agent = ReactAgent::new(ScriptedModel::new([ModelOutput::text("Hello.")])).system("Be brief.");
/// let thread = Catalog::open("memory:").await?.agent("greeter", agent).start("greeter", "Hi").await?;
/// assert_eq!(thread.text(), Some("Hello."));
/// # Ok(()) }
/// ```
///
/// Its nodes are `model` and `tools`, and as its settings need them `facts`, `summarize`, `check_output`,
/// `follow_up`, `follow_up_tools` and `hand_off`. Traces store these names, so they never change.
pub struct ReactAgent<I = UserMessage> {
    settings: Settings,
    /// One checked graph for each model.
    graphs: OnceLock<Result<Vec<Graph>, GraphError>>,
    input: PhantomData<fn(I)>,
}

impl ReactAgent {
    /// An agent with this default model, no system prompt and no tools.
    pub fn new(model: impl Into<Model>) -> Self {
        Self::of(Settings::new(model.into()))
    }
}

impl<I> ReactAgent<I> {
    fn of(settings: Settings) -> Self {
        Self {
            settings,
            graphs: OnceLock::new(),
            input: PhantomData,
        }
    }

    fn change(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        Self::of(self.settings)
    }

    /// Sets the system prompt.
    #[must_use]
    pub fn system(self, system: impl Into<String>) -> Self {
        self.change(|settings| settings.system = Some(system.into()))
    }

    /// Takes the system prompt, and any template for inputs, from a prompt file. `variables` gives each
    /// turn's values, as a struct or a map. It runs again whenever the thread wakes.
    #[cfg(feature = "prompts")]
    #[must_use]
    pub fn prompt<V: Serialize>(
        self,
        prompt: crate::prompt::Prompt,
        variables: impl Fn(&Turn) -> Result<V, StepError> + Send + Sync + 'static,
    ) -> Self {
        self.change(|settings| {
            settings.prompt = Some(std::sync::Arc::new(move |messages, turn, facts| {
                let (model, variables) = (turn.model()?, variables(turn)?);
                let prompted = match facts {
                    None => messages.prompt(&prompt, model, variables),
                    Some(facts) => {
                        let mut all = serde_json::to_value(variables)?;
                        let mut fields =
                            all.as_object_mut().map(std::mem::take).unwrap_or_default();
                        fields.insert("facts".to_owned(), facts);
                        messages.prompt(&prompt, model, fields)
                    }
                };
                prompted.map_err(StepError::permanent)
            }));
        })
    }

    /// Offers a tool to the model.
    #[must_use]
    pub fn tool(self, tool: impl Into<Tool>) -> Self {
        self.change(|settings| settings.tools.push(tool.into()))
    }

    /// Lets the model hand the conversation to the catalog's agent of this name, with the tool
    /// `transfer_to_NAME`. That agent goes on with the turn and gets the later ones, and reads the whole history.
    #[must_use]
    pub fn handoff(self, agent: &str, description: &str) -> Self {
        self.change(|settings| {
            settings
                .handoffs
                .push((agent.to_owned(), description.to_owned()))
        })
    }

    /// Once a turn has passed between agents this often, this agent must answer itself. The default is 5.
    #[must_use]
    pub fn max_handoffs(self, handoffs: u32) -> Self {
        self.change(|settings| settings.max_handoffs = handoffs)
    }

    /// What becomes of a message that comes while a turn is under way, unless its caller says.
    #[must_use]
    pub fn on_busy(self, on_busy: OnBusy) -> Self {
        self.change(|settings| settings.on_busy = on_busy)
    }

    /// Fetches facts when a turn opens, such as what a memory service knows of the user, and records them.
    /// A prompt file reads them as the variable `facts`. With none, they follow the system prompt as JSON.
    #[must_use]
    pub fn facts<T, F>(self, fetch: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        T: Serialize,
        F: Future<Output = Result<T, StepError>> + Send + 'static,
    {
        self.change(|settings| {
            settings.facts = Some(std::sync::Arc::new(move |cx| {
                let fetching = fetch(cx);
                Box::pin(async move { Ok(serde_json::to_value(fetching.await?)?) })
            }));
        })
    }

    /// Adds a model that a turn may [choose](crate::TurnOptions::model) by its name.
    #[must_use]
    pub fn model(self, model: impl Into<Model>) -> Self {
        self.change(|settings| settings.models.push(model.into()))
    }

    /// Runs the effect `tool` each time that the effect tool named `after` is done, before the model is
    /// asked again. `args` makes its arguments. The model sees neither the tool nor its result, but is
    /// told if it was not done. `after` may name another follow-up.
    ///
    /// If its first attempt does not settle it, the turn goes on and its recovery runs beside that. The turn
    /// waits only for a follow-up that has follow-ups of its own.
    ///
    /// A crash in between loses nothing. "Already done" starts no follow-up, since that belongs to the
    /// call that did the effect. A cancel stops the follow-ups that have not been sent.
    #[must_use]
    pub fn follow_up<A: Serialize>(
        self,
        after: &str,
        tool: impl Into<Tool>,
        args: impl Fn(&Done<'_>) -> Result<A, StepError> + Send + Sync + 'static,
    ) -> Self {
        self.change(|settings| {
            settings
                .follow_ups
                .push(FollowUp::new(after, tool.into(), args))
        })
    }

    /// Takes a `T` as its input. The model reads it as JSON, or as a prompt file's `input` says.
    pub fn input<T: DeserializeOwned + JsonSchema>(self) -> ReactAgent<T> {
        ReactAgent::of(self.settings)
    }

    /// Takes a `T` as its input, and says how the model reads it.
    pub fn render_input<T, M>(
        mut self,
        render: impl Fn(T) -> M + Send + Sync + 'static,
    ) -> ReactAgent<T>
    where
        T: DeserializeOwned + JsonSchema,
        M: Into<UserMessage>,
    {
        self.settings.messages = self.settings.messages.render_input(render);
        self.input()
    }

    /// The final reply must be a `T` in JSON, which [`Thread::output`](crate::Thread::output) then gives.
    #[must_use]
    pub fn output<T: DeserializeOwned + JsonSchema>(self) -> Self {
        self.change(|settings| settings.output = Some(Output::of::<T>()))
    }

    /// As [`output`](Self::output), for a schema that is known only at run time.
    #[must_use]
    pub fn output_schema(self, schema: Schema) -> Self {
        self.output_checked(schema, |_| Ok(()))
    }

    /// As [`output_schema`](Self::output_schema), with a further check of a reply that fits. The model
    /// reads its error, and is asked again.
    #[must_use]
    #[doc(hidden)]
    pub fn output_checked(
        self,
        schema: Schema,
        check: impl Fn(&Value) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.change(|settings| settings.output = Some(Ok(Output::new(schema, check))))
    }

    /// How often the model is asked again after a reply that does not fit the output's schema. The default
    /// is 2. Then the thread fails, and each `resume` asks once more.
    #[must_use]
    pub fn output_retries(self, retries: u32) -> Self {
        self.change(|settings| settings.output_retries = retries)
    }

    /// The most steps in a turn, after which it fails. The default is 100. Each node that runs is a step,
    /// so a reply and its calls are two.
    #[must_use]
    pub fn max_steps(self, steps: u32) -> Self {
        self.change(|settings| settings.max_steps = Some(steps))
    }

    /// Once a turn's model calls have used this many tokens, the next one fails instead.
    #[must_use]
    pub fn max_turn_tokens(self, tokens: u64) -> Self {
        self.change(|settings| settings.max_turn_tokens = tokens)
    }

    /// Limits each reply.
    #[must_use]
    pub fn max_output_tokens(mut self, tokens: u32) -> Self {
        self.settings.messages = self.settings.messages.max_output_tokens(tokens);
        Self::of(self.settings)
    }

    /// Leaves out the oldest messages past about this many tokens. See
    /// [`Messages::max_history_tokens`](crate::Messages::max_history_tokens).
    #[must_use]
    pub fn max_history_tokens(mut self, tokens: u64) -> Self {
        self.settings.messages = self.settings.messages.max_history_tokens(tokens);
        Self::of(self.settings)
    }

    /// The most calls that run at once. The default is 8.
    #[must_use]
    pub fn concurrency(self, calls: usize) -> Self {
        self.change(|settings| settings.concurrency = Some(calls))
    }

    /// Before each model call, records a summary if the history has passed the summarizer's threshold.
    #[must_use]
    pub fn summarize(self, summarizer: Summarizer) -> Self {
        self.change(|settings| settings.summarizer = Some(summarizer))
    }

    /// Finds the faults for which [`Catalog::agent`](crate::Catalog::agent) would panic.
    pub fn check(&self) -> Result<(), GraphError> {
        self.graphs().map(drop)
    }

    /// Its graph, checked: with the default model, and without a prompt file's texts.
    pub fn graph(&self) -> Result<Graph, GraphError> {
        self.graphs().map(|graphs| graphs[0].clone())
    }

    fn graphs(&self) -> Result<&[Graph], GraphError> {
        self.graphs
            .get_or_init(|| self.settings.graphs().map_err(GraphError::new))
            .as_deref()
            .map_err(Clone::clone)
    }
}

impl<I: DeserializeOwned + JsonSchema + 'static> Agent for ReactAgent<I> {
    type Input = I;

    fn build(&self, turn: &Turn, _: I) -> Result<Graph, StepError> {
        let graphs = self.graphs().map_err(StepError::permanent)?;
        let model = turn.model()?;
        let ready = self
            .settings
            .models
            .iter()
            .position(|known| known.name() == model.name());
        let messages = match (&self.settings.prompt, ready) {
            (None, Some(index)) => return Ok(graphs[index].clone()),
            // An agent that wraps this one may list other models.
            (None, None) => self.settings.messages(),
            (Some(prompt), _) => self.settings.prompted(prompt, turn)?,
        };
        Ok(self.settings.graph(model, messages))
    }

    fn models(&self) -> &[Model] {
        &self.settings.models
    }

    fn on_busy(&self) -> OnBusy {
        self.settings.on_busy
    }

    /// # Panics
    /// If [`check`](ReactAgent::check) fails.
    fn sample(&self) -> Option<Graph> {
        Some(
            self.graph()
                .unwrap_or_else(|fault| panic!("ReactAgent: {fault}")),
        )
    }
}

impl<I> Clone for ReactAgent<I> {
    fn clone(&self) -> Self {
        Self {
            graphs: self.graphs.clone(),
            ..Self::of(self.settings.clone())
        }
    }
}

impl<I> fmt::Debug for ReactAgent<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { models, tools, .. } = &self.settings;
        f.debug_struct("ReactAgent")
            .field("models", models)
            .field("tools", tools)
            .finish_non_exhaustive()
    }
}
