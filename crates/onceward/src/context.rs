//! What a plain step, a repeatable tool and an `intend` are given.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::oneshot;

use crate::json;
use crate::request::{Edits, Question, overlay};
use crate::stand_in::GivenFact;
use crate::step_error::{StepError, clip};
use crate::trace::{About, RequestRecord, Trace, digest};
use crate::turn::Turn;

/// The view that a plain step, a repeatable tool or an `intend` has of its thread. Cloning is cheap.
///
/// ```
/// use onceward::{Context, StepError};
///
/// async fn greet(cx: Context) -> Result<String, StepError> {
///     Ok(format!("Hello, {}. This is turn {}.", cx.turn().owner(), cx.trace().turn()))
/// }
/// ```
#[derive(Clone)]
pub struct Context(Arc<Inner>);

struct Inner {
    given: Given,
    next_interrupt: AtomicU32,
    interrupt: Mutex<Option<oneshot::Sender<Interrupt>>>,
}

pub(crate) type Progress = dyn Fn(String) + Send + Sync;

/// What the runner hands over.
#[derive(Clone)]
pub(crate) struct Given {
    pub(crate) turn: Arc<Turn>,
    pub(crate) trace: Trace,
    /// The call's arguments, without edits.
    pub(crate) args: Value,
    pub(crate) edits: Edits,
    /// The earlier requests of this step or call, oldest first.
    pub(crate) requests: Vec<RequestRecord>,
    pub(crate) progress: Option<Arc<Progress>>,
}

/// A question that has no answer yet.
pub(crate) struct Interrupt {
    pub(crate) index: u32,
    pub(crate) question: Question,
    pub(crate) expects: Value,
}

/// Why work ended without its result.
pub(crate) enum Stop {
    Error(StepError),
    Interrupt(Box<Interrupt>),
}

impl Given {
    /// Runs an author's code until it returns or asks a new question.
    pub(crate) async fn run<T, F>(self, code: impl FnOnce(Context) -> F) -> Result<T, Stop>
    where
        F: Future<Output = Result<T, StepError>>,
    {
        let (sender, asked) = oneshot::channel();
        tokio::select! {
            biased;
            result = code(Context::new(self, Some(sender))) => result.map_err(Stop::Error),
            Ok(interrupt) = asked => Err(Stop::Interrupt(Box::new(interrupt))),
        }
    }
}

impl Context {
    fn new(given: Given, interrupt: Option<oneshot::Sender<Interrupt>>) -> Self {
        Self(Arc::new(Inner {
            given,
            next_interrupt: AtomicU32::new(0),
            interrupt: Mutex::new(interrupt),
        }))
    }

    /// A context with an empty trace, for a test that calls a tool directly. Its `interrupt` fails.
    pub fn for_test() -> Self {
        let (turn, trace) = (Arc::new(Turn::for_test()), Trace::default());
        Self::new(
            Given {
                turn,
                trace,
                args: Value::Null,
                edits: Edits::new(),
                requests: Vec::new(),
                progress: None,
            },
            None,
        )
    }

    /// The turn: its owner, tenant, resources and model.
    pub fn turn(&self) -> &Turn {
        &self.0.given.turn
    }

    /// The trace as it was when this work began.
    pub fn trace(&self) -> &Trace {
        &self.0.given.trace
    }

    /// The tool call's arguments, with any approver's edits. They have passed the tool's schema.
    pub fn args<T: DeserializeOwned>(&self) -> Result<T, StepError> {
        read_args(overlay(&self.0.given.args, &self.0.given.edits))
    }

    /// Applies any approver's edits to these arguments. The `intend` of an effect node with editable
    /// arguments calls this before it checks them and makes its key.
    pub fn edited<T: Serialize + DeserializeOwned>(&self, args: T) -> Result<T, StepError> {
        read_args(overlay(&serde_json::to_value(args)?, &self.0.given.edits))
    }

    /// Fetches something that an `intend` needs to know. In a test case or a replay `fetch` is never
    /// polled, and the fact of this name answers. `reads` names the call's arguments that it depends on.
    ///
    /// A replay finds it if the intent keeps it under that name: `.facts(json!({"order": order}))`.
    pub async fn fact<T: DeserializeOwned>(
        &self,
        name: &str,
        reads: &[&str],
        fetch: impl Future<Output = Result<T, StepError>>,
    ) -> Result<T, StepError> {
        let args = overlay(&self.0.given.args, &self.0.given.edits);
        let is_alike = |other: &Value| {
            let is_same = |name: &&str| digest::same(&args[*name], &other[*name]);
            reads.iter().all(is_same)
        };
        let Some(given) = self.given_fact(name, &args, &is_alike) else {
            return fetch.await;
        };
        let (GivenFact::Reply(value) | GivenFact::Kept(value)) = given?;
        serde_json::from_value(value).map_err(|error| {
            StepError::permanent(format!("the fact `{name}` has another shape: {error}"))
        })
    }

    /// In a test case or a replay, the fact for these arguments, or for others that are alike. Outside the
    /// compatibility promise.
    #[doc(hidden)]
    pub fn given_fact(
        &self,
        name: &str,
        args: &Value,
        is_alike: &dyn Fn(&Value) -> bool,
    ) -> Option<Result<GivenFact, StepError>> {
        let seat = self.turn().seat.as_ref()?;
        Some(seat.stand_ins.fact(seat, name, args, is_alike))
    }

    /// Tells listeners how the work is going. It is not recorded.
    pub fn progress(&self, message: impl std::fmt::Display) {
        self.0
            .given
            .progress
            .iter()
            .for_each(|send| send(clip(&message)));
    }

    /// Asks a person, and stops here: the thread waits and holds nothing.
    ///
    /// After the answer the code runs again from the top, and this call returns the answer, or `None`
    /// if the request expired or was dismissed. So all that comes before it must be safe to repeat. If
    /// the question's value or audience differs on that run, the person is asked again.
    pub async fn interrupt<T: DeserializeOwned + JsonSchema>(
        &self,
        question: Question,
    ) -> Result<Option<T>, StepError> {
        let index = self.0.next_interrupt.fetch_add(1, Ordering::Relaxed);
        let value = question.value.as_ref().map_err(StepError::permanent)?;
        let earlier = self
            .0
            .given
            .requests
            .iter()
            .rfind(|request| request.about == About::Interrupt(index));
        let holds = |request: &&RequestRecord| {
            digest::same(&request.value, value)
                && request.role == question.role
                && request.quorum >= question.quorum
        };
        if let Some(request) = earlier.filter(holds) {
            let answer = request
                .decision()
                .filter(|vote| !vote.dismissed)
                .map(|vote| T::deserialize(vote.value));
            // An answer that the type no longer reads is as void as one to another value.
            if let Ok(answer) = answer.transpose() {
                return Ok(answer);
            }
        }
        let expects = question
            .expects
            .as_ref()
            .map_or_else(json::schema_value::<T>, |schema| schema.as_value().clone());
        let sender = self.0.interrupt.lock().take();
        match sender {
            Some(sender) => drop(sender.send(Interrupt {
                index,
                question,
                expects,
            })),
            None if self.trace().is_empty() => {
                return Err(StepError::permanent(
                    "`interrupt` needs a thread to wait in",
                ));
            }
            None => {}
        }
        // The runner drops this future, so no caller can swallow the pause.
        std::future::pending().await
    }
}

fn read_args<T: DeserializeOwned>(args: Value) -> Result<T, StepError> {
    serde_json::from_value(args)
        .map_err(|error| StepError::refuse(format!("the arguments are not valid: {error}")))
}
