//! A model that says what a test tells it to.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::{Deltas, Model, ModelError, ModelRequest, Provider};
use crate::trace::ModelOutput;

const KEPT_REQUESTS: usize = 256;

type Script = dyn Fn(&ModelRequest) -> Result<ModelOutput, ModelError> + Send + Sync;

/// A model with scripted replies. Clones share one record of the requests.
///
/// ```
/// use onceward::model::Model;
/// use onceward::testing::ScriptedModel;
/// use onceward::trace::ModelOutput;
///
/// let script = ScriptedModel::new([
///     ModelOutput::call("lookup_order", serde_json::json!({"order_id": "1043"})),
///     ModelOutput::text("Order 1043 has shipped."),
/// ]);
/// let model: Model = script.clone().into();
/// assert_eq!((model.name(), script.calls()), ("scripted", 0));
/// ```
#[derive(Clone)]
pub struct ScriptedModel {
    script: Arc<Script>,
    seen: Arc<Mutex<(usize, VecDeque<ModelRequest>)>>,
}

impl ScriptedModel {
    /// Gives the reply whose index is the number of assistant messages in the request, those of plain
    /// steps included. So it goes on at the right place after a crash, and serves any number of threads.
    pub fn new(replies: impl IntoIterator<Item = ModelOutput>) -> Self {
        Self::with_errors(replies.into_iter().map(Ok))
    }

    /// Like [`new`](Self::new). An error has no index of its own: it is given once, before the reply
    /// that follows it in the list.
    pub fn with_errors(replies: impl IntoIterator<Item = Result<ModelOutput, ModelError>>) -> Self {
        let (mut outputs, mut errors) = (Vec::new(), Vec::new());
        for reply in replies {
            match reply {
                Ok(output) => outputs.push(output),
                Err(error) => errors.push((outputs.len(), error)),
            }
        }
        let errors = Mutex::new(errors);
        Self::try_from_fn(move |request| {
            let index = request.assistant_messages().count();
            let mut errors = errors.lock();
            if let Some(due) = errors.iter().position(|(before, _)| *before == index) {
                return Err(errors.remove(due).1);
            }
            outputs.get(index).cloned().ok_or_else(|| {
                let replies = outputs.len();
                ModelError::permanent(format!(
                    "the script has {replies} replies, and reply {} is due",
                    index + 1
                ))
            })
        })
    }

    /// Computes each reply from its request.
    pub fn from_fn(reply: impl Fn(&ModelRequest) -> ModelOutput + Send + Sync + 'static) -> Self {
        Self::try_from_fn(move |request| Ok(reply(request)))
    }

    /// Computes each reply, or an error, from its request.
    pub fn try_from_fn(
        reply: impl Fn(&ModelRequest) -> Result<ModelOutput, ModelError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            script: Arc::new(reply),
            seen: Arc::default(),
        }
    }

    /// How often it was called.
    pub fn calls(&self) -> usize {
        self.seen.lock().0
    }

    /// The newest 256 requests, oldest first.
    pub fn requests(&self) -> Vec<ModelRequest> {
        self.seen.lock().1.iter().cloned().collect()
    }

    fn record(&self, request: &ModelRequest) {
        let (calls, requests) = &mut *self.seen.lock();
        *calls += 1;
        if requests.len() == KEPT_REQUESTS {
            requests.pop_front();
        }
        requests.push_back(request.clone());
    }
}

impl Provider for ScriptedModel {
    async fn generate(
        &self,
        request: &ModelRequest,
        deltas: &Deltas,
    ) -> Result<ModelOutput, ModelError> {
        self.record(request);
        let output = (self.script)(request)?;
        output
            .text
            .split_inclusive(' ')
            .for_each(|word| deltas.text(word));
        Ok(output)
    }
}

/// The model is named `scripted`. [`Model::new`] gives it another name.
impl From<ScriptedModel> for Model {
    fn from(script: ScriptedModel) -> Self {
        Self::new("scripted", script)
    }
}

impl fmt::Debug for ScriptedModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScriptedModel")
            .field("calls", &self.calls())
            .finish_non_exhaustive()
    }
}
