//! Before a key is used again: a look for the payments of its earlier claims.
//!
//! Those claims were recorded as not done. But a person may have been wrong, and so may the reading of a reply.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::Runner;
use super::leased::Flow;
use crate::effect::report::{Evidence, Source};
use crate::effect::{Attempt, Observation};
use crate::runtime::engine::{Access, Engine};
use crate::runtime::error::Error;
use crate::runtime::input::{self, Command};
use crate::runtime::journal::Journal;
use crate::runtime::options::Run;
use crate::store::EffectRow;
use crate::trace::{EffectIntent, EffectRecord, EffectState};

/// Older claims were looked for by those after them.
const MAX_CLAIMS: usize = 5;

pub(super) struct EarlierClaim {
    engine: Engine,
    row: EffectRow,
    /// `None` if its thread is erased or damaged.
    record: Option<EffectRecord>,
}

impl Runner<'_> {
    /// The claims that this intent must look for, newest first.
    pub(super) async fn earlier_claims(
        &mut self,
        intent: &EffectIntent,
    ) -> Flow<Vec<EarlierClaim>> {
        let rows = self.thread.claims(&intent.action).await?;
        let mut earlier = Vec::new();
        // One claim stands for its idempotency key, but not one that went to another target.
        let mut generations = BTreeSet::new();
        for row in to_look_for(rows) {
            if generations.len() == MAX_CLAIMS {
                break;
            }
            if generations.contains(&row.generation) {
                continue;
            }
            let thread = self.thread.read_other(row.id.thread).await?;
            let record = thread.and_then(|thread| thread.fold.effect(row.id.tag));
            let went_elsewhere =
                |record: &EffectRecord| record.intent().action.target != intent.action.target;
            if !record.as_ref().is_some_and(went_elsewhere) {
                generations.insert(row.generation);
                earlier.push(EarlierClaim {
                    engine: self.engine.clone(),
                    row,
                    record,
                });
            }
        }
        Ok(earlier)
    }
}

/// The claims that were not done, since an operator last released the key.
fn to_look_for(rows: Vec<EffectRow>) -> Vec<EffectRow> {
    let newest_first = rows.into_iter().rev();
    let since_release = newest_first.take_while(|row| row.state != EffectState::Released);
    let not_done =
        since_release.filter(|row| matches!(row.state, EffectState::Refused | EffectState::Failed));
    not_done.collect()
}

impl EarlierClaim {
    pub(super) fn idempotency_key(&self) -> Uuid {
        self.row.idempotency_key
    }

    pub(super) fn has_thread(&self) -> bool {
        self.record.is_some()
    }

    /// What its look-up is given.
    pub(super) fn attempt(&self, current: &Attempt) -> Attempt {
        match &self.record {
            Some(record) => current.as_latest_of(record),
            None => current.with_idempotency_key(self.row.idempotency_key.to_string()),
        }
    }

    /// Whether its payment can only be recorded as that of the current attempt, and is the same action.
    pub(super) fn passes_to(&self, current: &Attempt) -> bool {
        self.record.is_none() && self.row.args_hash == current.action().args_hash()
    }

    /// Records on its own thread that it was done. That raises an alarm, and takes the key back.
    pub(super) async fn report_done(&self, seen: Observation) -> Result<(), Error> {
        let access = Access::new(self.engine.clone(), Run::Queue);
        let mut journal = Journal::read(access.process(), self.row.id.thread).await?;
        let evidence = Evidence {
            effect: self.row.id.tag,
            source: Source::LookUp,
            seen,
        };
        input::write(&access, &mut journal, &Command::Late(evidence)).await?;
        Ok(())
    }
}
