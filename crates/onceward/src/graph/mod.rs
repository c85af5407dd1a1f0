//! Graphs: the nodes of a turn and the ways between them.

mod outline;
mod outputs;
mod parallel;
mod steps;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

pub use outline::{Edge, NodeKind, NodeOutline, Outline};
pub use outputs::Outputs;
pub(crate) use outputs::check_storable;
pub use parallel::ParallelStep;
pub use steps::{EffectStep, ModelStep, RequestStep, SleepStep, Step, ToolStep};
pub(crate) use steps::{FromTrace, Kind, Plain};

use crate::budget::Budget;
use crate::request::{Question, check_name};
use crate::tool::{Job, Peer, Tool};
use crate::trace::{EffectIntent, Event, Fold, Route, Trace};

/// The node at which an action makes its call. Traces store this name.
pub(crate) const ACTION_NODE: &str = "call";

type Router = dyn Fn(&Trace) -> Route + Send + Sync;

/// The steps of a turn. A node with no edge or router ends the turn. Cloning is cheap.
///
/// A graph is an [`Agent`](crate::Agent) by itself, one that takes text.
///
/// ```
/// use onceward::{Context, Graph, RequestStep};
///
/// let graph = Graph::starting_at("ask")
///     .node("ask", RequestStep::approval::<bool>())
///     .node("yes", async |_: Context| Ok("Approved."))
///     .node("no", async |_: Context| Ok("Declined."))
///     .route("ask", |trace| if trace.answer("ask") == Some(true) { "yes" } else { "no" });
/// assert!(graph.check().is_ok());
/// ```
#[derive(Clone)]
pub struct Graph(Arc<Parts>);

#[derive(Clone)]
struct Parts {
    entry: Arc<str>,
    nodes: Vec<(Arc<str>, Kind)>,
    exits: Vec<(Arc<str>, Exit)>,
    max_steps: u32,
    max_turn_tokens: u64,
    /// Runs its background effects, where they have follow-ups.
    background: Option<Graph>,
    checked: OnceLock<Result<(), GraphError>>,
}

#[derive(Clone)]
enum Exit {
    Edge(Arc<str>),
    /// With the nodes that it may choose, if they were declared.
    Router(Arc<Router>, Option<Vec<Arc<str>>>),
}

/// A graph cannot run. The message names the fix.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct GraphError(String);

impl GraphError {
    /// For an agent that finds a fault in its own settings while it builds its graph.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl Graph {
    /// An empty graph whose turns start at this node.
    pub fn starting_at(entry: &str) -> Self {
        let (nodes, exits, checked) = (Vec::new(), Vec::new(), OnceLock::new());
        Self(Arc::new(Parts {
            entry: entry.into(),
            nodes,
            exits,
            max_steps: 100,
            max_turn_tokens: u64::MAX,
            background: None,
            checked,
        }))
    }

    /// Adds a node. Its step is a built-in one, or an async function from a [`Context`](crate::Context) to
    /// `Result<impl Into<Outputs>, StepError>`. Such a plain step may run again after a failure.
    #[must_use]
    pub fn node(self, name: &str, step: impl Into<Step>) -> Self {
        self.change(|parts| parts.nodes.push((name.into(), step.into().0)))
    }

    /// After `from`, always go to `to`.
    #[must_use]
    pub fn edge(self, from: &str, to: &str) -> Self {
        self.change(|parts| parts.exits.push((from.into(), Exit::Edge(to.into()))))
    }

    /// After `from`, go where the router says: to a node's name, or to the end with `None`.
    #[must_use]
    pub fn route<R: Into<Route>>(
        self,
        from: &str,
        router: impl Fn(&Trace) -> R + Send + Sync + 'static,
    ) -> Self {
        self.change(|parts| {
            parts.exits.push((
                from.into(),
                Exit::Router(Arc::new(move |trace| router(trace).into()), None),
            ))
        })
    }

    /// As [`route`](Self::route), with the nodes that the router may choose. They are checked and drawn.
    #[must_use]
    pub fn branch<'a, R: Into<Route>>(
        self,
        from: &str,
        targets: impl IntoIterator<Item = &'a str>,
        router: impl Fn(&Trace) -> R + Send + Sync + 'static,
    ) -> Self {
        let exit = Exit::Router(
            Arc::new(move |trace| router(trace).into()),
            Some(targets.into_iter().map(Into::into).collect()),
        );
        self.change(|parts| parts.exits.push((from.into(), exit)))
    }

    /// The most steps in a turn, after which it fails. The default is 100.
    #[must_use]
    pub fn max_steps(self, steps: u32) -> Self {
        self.change(|parts| parts.max_steps = steps)
    }

    /// Once a turn's model calls have used this many tokens, the next one fails instead.
    #[must_use]
    pub fn max_turn_tokens(self, tokens: u64) -> Self {
        self.change(|parts| parts.max_turn_tokens = tokens)
    }

    fn change(mut self, change: impl FnOnce(&mut Parts)) -> Self {
        let parts = Arc::make_mut(&mut self.0);
        parts.checked = OnceLock::new();
        change(parts);
        self
    }

    /// Checks names, edges, tools, gates, budgets and recoveries. A turn does this before it records anything.
    pub fn check(&self) -> Result<(), GraphError> {
        self.0
            .checked
            .get_or_init(|| self.find_fault().map_err(GraphError))
            .clone()
    }

    fn check_binding(&self, kind: &Kind) -> Result<(), String> {
        let Kind::Effect(job) = kind else {
            return Ok(());
        };
        match &job.approved_at {
            Some(_) if job.approval.is_some() => {
                Err("it has both `approval` and `approved_at`: keep one".to_owned())
            }
            Some(node) if self.question_at(node).is_none() => Err(format!(
                "`approved_at` names `{node}`, which is no node with a RequestStep"
            )),
            _ => Ok(()),
        }
    }

    pub(crate) fn question_at(&self, node: &str) -> Option<&Question> {
        match self.get(node)? {
            Kind::Request(step) => Some(&step.question),
            _ => None,
        }
    }

    fn find_fault(&self) -> Result<(), String> {
        let mut names = BTreeSet::new();
        for (name, kind) in &self.0.nodes {
            check_name("a node's name", name)?;
            kind.check()
                .and_then(|()| self.check_binding(kind))
                .map_err(|fault| format!("node `{name}`: {fault}"))?;
            if !names.insert(name) {
                return Err(format!("two nodes are named `{name}`: rename one"));
            }
        }
        Budget::check_namesakes(self.budgets())?;
        let exits = self
            .0
            .exits
            .iter()
            .flat_map(|(from, exit)| exit.targets().unwrap_or_default().iter().chain([from]));
        if let Some(name) = exits
            .chain([&self.0.entry])
            .find(|name| !names.contains(name))
        {
            return Err(format!(
                "the graph names `{name}`, which is no node: add it with `.node(\"{name}\", …)`"
            ));
        }
        let mut left = BTreeSet::new();
        if let Some((from, _)) = self.0.exits.iter().find(|(from, _)| !left.insert(from)) {
            return Err(format!("node `{from}` has two ways out: use one router"));
        }
        self.unreachable().map_or(Ok(()), |name| {
            Err(format!(
                "nothing leads to node `{name}`: add an edge, or remove it"
            ))
        })
    }

    /// `None` too if a router with undeclared targets can be reached.
    fn unreachable(&self) -> Option<&Arc<str>> {
        let (mut reached, mut todo) = (BTreeSet::new(), vec![&self.0.entry]);
        while let Some(name) = todo.pop() {
            if let Some(exit) = self.exit(name).filter(|_| !reached.contains(name)) {
                todo.extend(exit.targets()?);
            }
            reached.insert(name);
        }
        self.0
            .nodes
            .iter()
            .map(|(name, _)| name)
            .find(|name| !reached.contains(name))
    }

    fn exit(&self, node: &str) -> Option<&Exit> {
        self.0
            .exits
            .iter()
            .find(|(from, _)| **from == *node)
            .map(|(_, exit)| exit)
    }

    pub(crate) fn entry(&self) -> &Arc<str> {
        &self.0.entry
    }

    pub(crate) fn get(&self, node: &str) -> Option<&Kind> {
        self.0
            .nodes
            .iter()
            .find(|(name, _)| **name == *node)
            .map(|(_, kind)| kind)
    }

    /// A tool of any node.
    pub(crate) fn tool(&self, name: &str) -> Option<&Tool> {
        self.0.nodes.iter().find_map(|(_, kind)| kind.tool(name))
    }

    /// The job of the effect or the subcall that begins with this event. The error says what is missing.
    pub(crate) fn job_of(&self, fold: &Fold, first: &Event) -> Result<&Job, String> {
        let name = first.origin().unwrap_or_default();
        if let Some(subcall) = fold.subcall_at(first.site()) {
            let parent = fold.effect(subcall.opening().effect);
            let parent = parent.ok_or("the effect of a subcall is not in the trace")?;
            let parent = self.job_of(fold, parent.first())?;
            let mut tools = parent.steps.iter().map(|step| &step.tool);
            let tool = tools.find(|tool| tool.spec.name == name);
            let tool = tool.or(parent.undo.as_ref().map(|undo| &undo.tool));
            let tool = tool.filter(|tool| tool.spec.name == name);
            let missing = || format!("this deploy has no step or undo `{name}` there");
            return tool.map(|tool| &tool.job).ok_or_else(missing);
        }
        let intent = first.get::<EffectIntent>();
        match (self.get(name), intent.and_then(|it| it.tool.as_deref())) {
            (Some(Kind::Effect(job)), None) => Ok(job),
            (Some(kind), Some(tool)) => {
                let job = kind.tool(tool).map(|tool| &tool.job);
                let effect = job.filter(|job| job.effect().is_some());
                effect.ok_or_else(|| format!("this deploy has no effect tool `{tool}`"))
            }
            _ => Err(format!(
                "this deploy has no node `{name}` for an open effect"
            )),
        }
    }

    /// The budgets of every effect, node or tool.
    pub(crate) fn budgets(&self) -> Vec<&Budget> {
        let mut budgets = Vec::new();
        for (_, kind) in &self.0.nodes {
            budgets.extend(kind.budgets());
            budgets.extend(kind.all_tools().into_iter().flat_map(Tool::budgets));
        }
        budgets
    }

    fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.0.nodes.iter().flat_map(|(_, kind)| kind.tools())
    }

    pub(crate) fn peers(&self) -> impl Iterator<Item = &Peer> {
        self.tools().filter_map(|tool| tool.job.peer.as_deref())
    }

    pub(crate) fn with_background(self, graph: Self) -> Self {
        self.change(|parts| parts.background = Some(graph))
    }

    /// The graph of the actions that its background effects run as.
    pub(crate) fn background(&self) -> Option<Self> {
        let mut names = BTreeSet::new();
        let in_background = self
            .tools()
            .filter(|tool| tool.is_background() && names.insert(&tool.spec.name));
        let tools: Vec<_> = in_background.cloned().collect();
        let plain =
            || Self::starting_at(ACTION_NODE).node(ACTION_NODE, ToolStep::new(tools.clone()));
        (!tools.is_empty()).then(|| self.0.background.clone().unwrap_or_else(plain))
    }

    pub(crate) fn limits(&self) -> (u32, u64) {
        (self.0.max_steps, self.0.max_turn_tokens)
    }

    /// The error is a node that the router chose and may not.
    pub(crate) fn route_from(&self, node: &str, trace: &Trace) -> Result<Route, Arc<str>> {
        match self.exit(node) {
            None => Ok(Route::End),
            Some(Exit::Edge(to)) => Ok(Route::To(to.clone())),
            Some(Exit::Router(router, targets)) => match router(trace) {
                Route::To(to)
                    if self.get(&to).is_none()
                        || targets.as_ref().is_some_and(|all| !all.contains(&to)) =>
                {
                    Err(to)
                }
                route => Ok(route),
            },
        }
    }
}

impl Exit {
    fn targets(&self) -> Option<&[Arc<str>]> {
        match self {
            Self::Edge(to) => Some(std::slice::from_ref(to)),
            Self::Router(_, targets) => targets.as_deref(),
        }
    }
}
