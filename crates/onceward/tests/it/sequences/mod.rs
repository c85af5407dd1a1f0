//! Sequences, undos, follow-ups that go wrong, and news from services.

mod approving;
mod follow_ups;
mod news;
mod undoing;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use onceward::action::{Action, Submission};
use onceward::json::Schema;
use onceward::trace::{EffectRecord, StepState};
use onceward::{
    Attempt, Catalog, Context, Done, Effect, EffectError, Found, Intent, LookUp, Recovery,
    Sequence, StepError, Tool,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::actions::submit;

/// How a service treats requests.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mood {
    Refuses,
    /// It turns the first away, and does the next.
    BusyOnce,
    LosesReply,
    /// The first never arrives.
    DropsOnce,
    /// The first never arrives. It does the next, and neither a reply nor a look-up says so.
    DropsThenSilent,
    /// The first never arrives. It does the next, and replies after a second.
    DropsThenSlow,
    /// The first stays pending, as "first". It does the next, and replies after a second.
    StuckThenSlow,
    PendingThenDone,
    PendingThenRefused,
    /// It answers that it is pending, and no look-up knows more.
    Pending,
    /// It does it, and neither a reply nor a look-up says so.
    Silent,
    /// It does it, and replies after a second.
    Slow,
}

/// Services that have no idempotency keys.
#[derive(Clone, Default)]
struct Agency(Arc<Mutex<Books>>);

#[derive(Default)]
struct Books {
    /// The tool, idempotency key and arguments of each thing that was done.
    done: Vec<(&'static str, String, Value)>,
    moods: BTreeMap<&'static str, Mood>,
}

impl Agency {
    fn with(moods: &[(&'static str, Mood)]) -> Self {
        let agency = Self::default();
        agency.0.lock().moods.extend(moods.iter().copied());
        agency
    }

    fn cheer_up(&self) {
        self.0.lock().moods.clear();
    }

    fn done(&self) -> Vec<&'static str> {
        self.0.lock().done.iter().map(|deal| deal.0).collect()
    }

    fn tool(&self, name: &'static str) -> Tool {
        let service = Service(self.clone(), name);
        Tool::effect(name, "", parameters(), service).reference("result.id")
    }

    fn flight(&self) -> Tool {
        self.tool("flight")
            .undo(self.tool("cancel_flight"), booking)
    }

    fn hotel(&self) -> Tool {
        self.tool("hotel").undo(self.tool("cancel_hotel"), booking)
    }

    fn trip(&self) -> Tool {
        let paths = [("booking", "results.flight.id")];
        let steps = keyed().step(self.flight()).step(self.hotel());
        steps.step_with(self.tool("card"), paths).into()
    }
}

fn parameters() -> Schema {
    let properties = json!({"trip": {"type": "string"}, "booking": {"type": "string"}});
    Schema::new(json!({"type": "object", "properties": properties})).unwrap()
}

fn keyed() -> Sequence {
    Sequence::new("trip", "", parameters()).intend(async |cx: Context| {
        let args: Value = cx.args()?;
        let key = args["trip"].to_string();
        Ok(Intent::new(args).key(key))
    })
}

fn booking(done: &Done<'_>) -> Result<Value, StepError> {
    Ok(json!({"booking": done.data["id"]}))
}

struct Service(Agency, &'static str);

impl Effect for Service {
    type Args = Value;
    type Output = Value;

    async fn intend(&self, cx: &Context) -> Result<Intent<Value>, StepError> {
        cx.args().map(Intent::new)
    }

    async fn perform(&self, args: Value, attempt: &Attempt) -> Result<Value, EffectError> {
        let Self(Agency(books), name) = self;
        let mood = books.lock().moods.get(name).copied();
        let reply = json!({"id": format!("{name}-{}", books.lock().done.len())});
        match mood {
            Some(Mood::Refuses) => return Err(EffectError::refused("sold out")),
            Some(Mood::PendingThenRefused | Mood::Pending) => {
                return Err(EffectError::pending(reply));
            }
            Some(Mood::StuckThenSlow) if attempt.number() == 1 => {
                return Err(EffectError::pending(json!({"id": "first"})));
            }
            Some(Mood::BusyOnce) if attempt.number() == 1 => {
                return Err(EffectError::not_taken("busy"));
            }
            Some(Mood::DropsOnce | Mood::DropsThenSilent | Mood::DropsThenSlow)
                if attempt.number() == 1 =>
            {
                return Err(EffectError::unknown("no reply"));
            }
            _ => {}
        }
        let key = attempt.idempotency_key().to_owned();
        books.lock().done.push((name, key, args));
        if matches!(
            mood,
            Some(Mood::Slow | Mood::DropsThenSlow | Mood::StuckThenSlow)
        ) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        match mood {
            Some(Mood::LosesReply | Mood::Silent | Mood::DropsThenSilent) => {
                Err(EffectError::unknown("no reply"))
            }
            Some(Mood::PendingThenDone) => Err(EffectError::pending(reply)),
            _ => Ok(reply),
        }
    }

    fn recovery(&self) -> Recovery<Self> {
        let Self(Agency(books), name) = self;
        let recovery = Recovery::look_up().settle(Duration::from_secs(1));
        match books.lock().moods.get(name) {
            Some(Mood::StuckThenSlow) => recovery.pending_limit(Duration::from_secs(10)),
            _ => recovery,
        }
    }
}

impl LookUp for Service {
    async fn look_up(&self, _: Value, attempt: &Attempt) -> Result<Found<Value>, StepError> {
        let Self(Agency(books), name) = self;
        let books = books.lock();
        let is_it = |deal: &(_, String, _)| deal.1 == attempt.idempotency_key();
        Ok(
            match (books.moods.get(name), books.done.iter().position(is_it)) {
                (Some(Mood::Silent), _) | (Some(Mood::DropsThenSilent), Some(_)) => {
                    return Err("the service is down".into());
                }
                (_, Some(number)) => Found::Done(json!({"id": format!("{name}-{number}")})),
                (Some(Mood::PendingThenRefused), None) => Found::Refused("sold out".to_owned()),
                (Some(Mood::Pending), None) => Found::Pending,
                (Some(Mood::StuckThenSlow), None) => return Err("the service is down".into()),
                _ => Found::Absent,
            },
        )
    }
}

async fn book(catalog: &Catalog, tool: &str, scope: &str) -> Action {
    let submission = Submission::new(tool, json!({"trip": "rome"})).scope(scope);
    submit(catalog, submission).await
}

fn steps(action: &Action) -> Vec<StepState> {
    action.steps().iter().map(|step| step.state).collect()
}

/// The newest of this kind.
fn effect(action: &Action, kind: &str) -> EffectRecord {
    let mut effects = action.thread().effects().into_iter();
    let found = effects.rfind(|effect| effect.intent().action.kind == kind);
    found.unwrap()
}
