//! Settling many effects in doubt at once, as after an outage. The caller names each one, from a list that
//! they have seen, so nothing that came up since is touched.

use futures_util::{StreamExt, stream};
use onceward::trace::{EffectId, RequestId, RequestKind};
use serde_json::Value;

use super::{Caller, Result, forbidden};
use crate::problem::{Code, Problem};

pub(crate) const MAX_AT_ONCE: usize = 500;
const WRITES_AT_ONCE: usize = 16;

impl Caller {
    /// Gives each of these `reconcile` requests the same answer. It returns what came of each, in order.
    pub(crate) async fn answer_all(
        &self,
        ids: &[RequestId],
        answer: Value,
    ) -> Result<Vec<Result<()>>> {
        self.each(ids, |id| self.settle(id, answer.clone())).await
    }

    /// Looks each of these effects up now, and lets its recovery go on.
    pub(crate) async fn look_up_all(&self, ids: &[EffectId]) -> Result<Vec<Result<()>>> {
        self.each(ids, |id| self.look_up(id)).await
    }

    async fn settle(&self, id: RequestId, answer: Value) -> Result<()> {
        let (request, _) = self.request(id).await?;
        if request.kind != RequestKind::Reconcile {
            return Err(forbidden(
                "only requests about effects in doubt can be answered together",
            ));
        }
        self.answer(id, answer).await.map(drop)
    }

    async fn look_up(&self, id: EffectId) -> Result<()> {
        let (effect, _) = self.effect(id).await?;
        if effect.state().is_open() {
            self.resume(id.thread()).await?;
        }
        Ok(())
    }

    async fn each<Id: Copy, F>(&self, ids: &[Id], act: impl Fn(Id) -> F) -> Result<Vec<Result<()>>>
    where
        F: Future<Output = Result<()>>,
    {
        self.as_operator("effects in doubt")?;
        if ids.len() > MAX_AT_ONCE {
            let detail = format!("name at most {MAX_AT_ONCE} at once");
            return Err(Problem::new(Code::InvalidBody, detail));
        }
        let acts: Vec<_> = ids.iter().map(|id| act(*id)).collect();
        Ok(stream::iter(acts).buffered(WRITES_AT_ONCE).collect().await)
    }
}
