//! What an agent's code knows of its turn.

use std::any::{Any, type_name};
use std::fmt;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::model::Model;
use crate::stand_in::Seat;
use crate::step_error::StepError;
use crate::trace::{ThreadId, Timestamp};

/// One turn of one thread: whose it is, its resources and its model.
#[derive(Clone)]
pub struct Turn {
    pub(crate) thread: ThreadId,
    pub(crate) root: ThreadId,
    pub(crate) number: u32,
    pub(crate) started_at: Timestamp,
    /// The turn that default keys name. All tries of an action have its first.
    pub(crate) key_turn: u32,
    pub(crate) metadata: Arc<Map<String, Value>>,
    pub(crate) owner: String,
    pub(crate) tenant: String,
    pub(crate) model: Option<Model>,
    pub(crate) resources: Option<Arc<dyn Any + Send + Sync>>,
    /// Set in a test case or a replay.
    pub(crate) seat: Option<Seat>,
}

impl Turn {
    /// The thread's id.
    pub fn thread_id(&self) -> ThreadId {
        self.thread
    }

    /// The thread at the top of its tree: the conversation, which a sub-agent shares with its parent.
    pub fn root_id(&self) -> ThreadId {
        self.root
    }

    /// When the turn opened.
    pub fn started_at(&self) -> Timestamp {
        self.started_at
    }

    /// The turn's number, from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The thread's owner, whoever approved or resumed it.
    pub fn owner(&self) -> &str {
        &self.owner
    }

    /// The thread's tenant.
    pub fn tenant(&self) -> &str {
        &self.tenant
    }

    /// What the caller attached to the thread or the action. No model can change it.
    pub fn metadata(&self) -> &Map<String, Value> {
        &self.metadata
    }

    /// The model that the input chose, or else the first of [`Agent::models`](crate::Agent::models).
    pub fn model(&self) -> Result<&Model, StepError> {
        self.model.as_ref().ok_or_else(|| {
            StepError::permanent("the agent has no model: list one in `Agent::models`")
        })
    }

    /// What [`Catalog::resources`](crate::Catalog::resources) made for this owner and tenant.
    pub fn resources<R: Any>(&self) -> Result<&R, StepError> {
        self.resources
            .as_deref()
            .and_then(|resources| resources.downcast_ref())
            .ok_or_else(|| {
                StepError::permanent(format!(
                    "the catalog makes no `{}`: give it `Catalog::resources`",
                    type_name::<R>()
                ))
            })
    }

    /// Whether this is a test case or a replay. No tool runs then, but an `intend`, a plain step and the
    /// function that makes resources do.
    pub fn is_trial(&self) -> bool {
        self.seat.is_some()
    }

    /// This turn, with its stand-ins told which tool asks them.
    pub(crate) fn at_tool(self: &Arc<Self>, tool: &str) -> Arc<Self> {
        let mut turn = self.clone();
        if self.is_trial()
            && let Some(seat) = &mut Arc::make_mut(&mut turn).seat
        {
            tool.clone_into(&mut seat.tool);
        }
        turn
    }

    /// The first turn of the user `local`, for tests that call a tool directly.
    pub(crate) fn for_test() -> Self {
        let (owner, tenant) = ("local".to_owned(), "default".to_owned());
        let thread = ThreadId::named(&tenant, &owner, "test");
        Self {
            thread,
            root: thread,
            started_at: Timestamp::default(),
            number: 1,
            key_turn: 1,
            metadata: Arc::default(),
            owner,
            tenant,
            model: None,
            resources: None,
            seat: None,
        }
    }
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Turn")
            .field("thread", &self.thread)
            .field("number", &self.number)
            .finish_non_exhaustive()
    }
}
