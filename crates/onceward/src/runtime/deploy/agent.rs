//! Agents: what builds a graph for each turn.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::budget::Budget;
use crate::graph::{Graph, Outline};
use crate::json::{Invalid, Schema};
use crate::model::ModelRequest;
use crate::model::{Model, UserMessage};
use crate::runtime::error::Error;
use crate::runtime::options::OnBusy;
use crate::step_error::StepError;
use crate::tool::Peer;
use crate::turn::Turn;

/// Builds a graph for each turn. It is shared by all users and holds no state.
///
/// A [`Graph`] is an agent already. Implement this when the graph depends on the turn.
///
/// ```
/// use onceward::{Agent, Context, Graph, StepError, Turn};
///
/// struct Greeter;
///
/// impl Agent for Greeter {
///     type Input = String;
///
///     fn build(&self, turn: &Turn, greeting: String) -> Result<Graph, StepError> {
///         let text = format!("{greeting}, {}.", turn.owner());
///         Ok(Graph::starting_at("greet").node("greet", move |_: Context| std::future::ready(Ok(text.clone()))))
///     }
/// }
/// ```
pub trait Agent: Send + Sync + 'static {
    /// What opens a turn. An input that does not fit its schema is refused.
    type Input: DeserializeOwned + JsonSchema;

    /// Builds the turn's graph. It runs before anything is recorded, and again from the recorded input
    /// whenever the thread wakes.
    fn build(&self, turn: &Turn, input: Self::Input) -> Result<Graph, StepError>;

    /// The input's schema, where that is known only at run time. By default it is that of
    /// [`Input`](Self::Input).
    fn input_schema(&self) -> Option<Schema> {
        None
    }

    /// The models that an input may choose by name. The first is the default.
    fn models(&self) -> &[Model] {
        &[]
    }

    /// A graph like those that [`build`](Self::build) makes. The catalog checks it at start-up, and
    /// shows it where there is no turn.
    fn sample(&self) -> Option<Graph> {
        None
    }

    /// What becomes of an input that comes while a turn is under way, unless its caller says.
    fn on_busy(&self) -> OnBusy {
        OnBusy::Refuse
    }

    /// Why a type that is known only at run time refuses an input that fits its schema. An agent that calls
    /// this one reads the fault, and no child starts. Outside the compatibility promise.
    #[doc(hidden)]
    fn input_fault(&self, _input: &Value) -> Option<String> {
        None
    }
}

impl Agent for Graph {
    type Input = UserMessage;

    fn build(&self, _: &Turn, _: UserMessage) -> Result<Graph, StepError> {
        Ok(self.clone())
    }

    fn sample(&self) -> Option<Graph> {
        Some(self.clone())
    }
}

/// An agent as its catalog lists it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AgentInfo {
    /// Its name.
    pub name: String,
    /// The schema of its input.
    pub input: Schema,
    /// The names of the models that an input may choose.
    pub models: Vec<String>,
    /// The shape of its sample graph.
    pub graph: Option<Outline>,
    /// What becomes of an input that comes while a turn is under way.
    pub on_busy: OnBusy,
    first_requests: Vec<(Model, ModelRequest)>,
}

impl AgentInfo {
    /// For [`Model::check_with`]: each model that the sample graph may call, with a request that has the
    /// step's tools, output schema and limit.
    #[doc(hidden)]
    pub fn sample_requests(&self) -> impl Iterator<Item = (&Model, &ModelRequest)> {
        self.first_requests
            .iter()
            .map(|(model, request)| (model, request))
    }
}

type Reads = dyn Fn(&Value) -> Result<(), Error> + Send + Sync;
type Build = dyn Fn(&Turn, &Value) -> Result<Graph, Error> + Send + Sync;

/// An agent without its types.
pub(crate) struct Entry {
    pub(crate) info: AgentInfo,
    pub(crate) models: Vec<Model>,
    /// Those of its sample graph.
    pub(super) budgets: Vec<Budget>,
    /// The agents that its sample graph calls or hands over to.
    pub(super) peers: Vec<Peer>,
    pub(crate) background: Option<Graph>,
    /// A type can refuse what its schema allows.
    reads: Box<Reads>,
    pub(crate) build: Box<Build>,
}

impl Entry {
    pub(crate) fn new<A: Agent>(name: &str, agent: A) -> Result<Self, String> {
        let input = agent
            .input_schema()
            .map_or_else(Schema::of::<A::Input>, Ok)
            .map_err(|error| format!("its input's schema is not valid: {error}"))?;
        let sample = agent.sample();
        if let Some(graph) = &sample {
            graph.check().map_err(|error| error.to_string())?;
        }
        let budgets = sample.iter().flat_map(Graph::budgets).cloned().collect();
        let peers = sample.iter().flat_map(Graph::peers).cloned().collect();
        let background = sample.as_ref().and_then(Graph::background);
        let models = agent.models().to_vec();
        let names = models.iter().map(|model| model.name().to_owned()).collect();
        let info = AgentInfo {
            name: name.to_owned(),
            input,
            models: names,
            on_busy: agent.on_busy(),
            first_requests: sample
                .iter()
                .flat_map(|graph| graph.sample_requests(&models))
                .collect(),
            graph: sample.map(|graph| graph.outline()),
        };
        let agent = Arc::new(agent);
        let reader = agent.clone();
        let reads = move |input: &Value| match reader.input_fault(input) {
            Some(fault) => Err(Error::invalid(fault)),
            None => read_input::<A>(input).map(drop),
        };
        let build = move |turn: &Turn, input: &Value| {
            let input = read_input::<A>(input)?;
            let graph = agent
                .build(turn, input)
                .map_err(|error| Error::Build(error.to_string()))?;
            graph
                .check()
                .map_err(|error| Error::Build(error.to_string()))?;
            Ok(graph)
        };
        Ok(Self {
            info,
            models,
            budgets,
            peers,
            background,
            reads: Box::new(reads),
            build: Box::new(build),
        })
    }

    pub(crate) fn check_input(&self, input: &Value) -> Result<(), Error> {
        self.info.input.check(input).map_err(Error::InvalidInput)?;
        (self.reads)(input)
    }

    /// The model that an input chose, or else the default.
    pub(crate) fn model(&self, chosen: Option<&str>) -> Result<Option<&Model>, Error> {
        let Some(name) = chosen else {
            return Ok(self.models.first());
        };
        match self.models.iter().find(|model| model.name() == name) {
            Some(model) => Ok(Some(model)),
            None => Err(Error::UnknownModel(name.to_owned())),
        }
    }
}

fn read_input<A: Agent>(input: &Value) -> Result<A::Input, Error> {
    A::Input::deserialize(input).map_err(|error| Error::InvalidInput(Invalid::new(error)))
}
