use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tracing::Span;

use super::{EFFECT, Scene, refund};
use crate::context::Context;
use crate::effect::{Attempt, Effect, EffectError, Found, LookUp, Recovery};
use crate::graph::{EffectStep, Graph, RequestStep, SleepStep, ToolStep};
use crate::json::Schema;
use crate::request::Approval;
use crate::runtime::deploy::Plan;
use crate::runtime::process::Tokio;
use crate::runtime::runner::next::{Next, Plans, View};
use crate::runtime::runner::schedule::Schedule;
use crate::runtime::runner::work::{Done, Task, Works};
use crate::step_error::StepError;
use crate::tool::Tool;
use crate::trace::{
    Action, AttemptEnd, AttemptNote, Body, Cancelled, EffectResult, Failure, FailureKind, KnownBy,
    Outcome, Route, Timestamp,
};
use crate::turn::Turn;

struct Pay;

impl Effect for Pay {
    type Args = Value;
    type Output = ();

    async fn perform(&self, _: Value, _: &Attempt) -> Result<(), EffectError> {
        unreachable!("a decision runs nothing")
    }

    fn recovery(&self) -> Recovery<Self> {
        Recovery::look_up()
    }
}

impl LookUp for Pay {
    async fn look_up(&self, _: Value, _: &Attempt) -> Result<Found<()>, StepError> {
        unreachable!("a decision runs nothing")
    }
}

fn plans() -> Plans {
    let needs_cents = Schema::new(json!({"type": "object", "required": ["cents"]})).unwrap();
    let tool = Tool::effect("pay", "Pays.", needs_cents, Pay);
    let graph = Graph::starting_at("plain")
        .node("plain", async |_: Context| Ok("Hello."))
        .node("ask", RequestStep::approval::<bool>())
        .node("nap", SleepStep::new(Duration::from_secs(1)))
        .node("pay", EffectStep::new(Pay))
        .node("tools", ToolStep::new([tool]).concurrency(1))
        .max_steps(3);
    let turn = Arc::new(Turn::for_test());
    let agent = "desk".to_owned();
    Plans(vec![Plan { turn, agent, graph }])
}

/// A scene with all else that the decision reads.
struct Case {
    scene: Scene,
    plans: Plans,
    schedule: Schedule,
    works: Works,
    now_ms: i64,
}

impl From<Scene> for Case {
    fn from(scene: Scene) -> Self {
        Self {
            scene,
            plans: plans(),
            schedule: Schedule::default(),
            works: Works::default(),
            now_ms: 0,
        }
    }
}

impl Case {
    fn of(scene: Scene, change: impl FnOnce(&mut Self)) -> Self {
        let mut case = Self::from(scene);
        change(&mut case);
        case
    }

    fn start_work(&mut self) {
        let task = Task::new(Span::none(), async { Done::Step(Ok(Vec::new())) });
        self.works
            .start(&Tokio::new(), &self.scene.place, task, None);
    }

    fn view(&self) -> View<'_> {
        View {
            fold: &self.scene.fold,
            plans: &self.plans,
            schedule: &self.schedule,
            works: &self.works,
            now: Timestamp::from_unix_ms(self.now_ms),
        }
    }

    fn next(&self) -> String {
        let Some((_, next)) = self.view().next() else {
            return "nothing".to_owned();
        };
        let name = match &next {
            Next::Park(reason) | Next::StopAtLimit(reason) => reason,
            Next::EndCall(output) => output.error.as_deref().unwrap_or("end call"),
            Next::Expire(_) => "expire",
            Next::FinishTurn => "finish",
            Next::MakePlan => "plan",
            Next::Snooze => "snooze",
            Next::Leave => "leave",
            Next::RunStep(..) => "run step",
            Next::CallModel(_) => "call model",
            Next::Ask(_) => "ask",
            Next::Sleep(_) => "sleep",
            Next::StartJob(..) => "start job",
            Next::Branch(_) => "branch",
            Next::StartChildren(_) => "start children",
            Next::StartBackground(_) => "start background",
            Next::Deliver => "deliver",
            Next::OpenQueued => "open queued",
            Next::Advance(_) => "advance",
            Next::Record(_) => "record",
            Next::Wait(_) => "wait",
            Next::WriteOff(_) => "write off",
            Next::LookUp(_) => "look up",
            Next::Recover(_) => "recover",
        };
        name.to_owned()
    }
}

fn check(table: Vec<(Case, &str)>) {
    for (row, (case, expected)) in table.iter().enumerate() {
        let next = case.next();
        assert!(
            next.contains(expected),
            "row {row}: `{next}` is not `{expected}`"
        );
    }
}

fn failure(kind: FailureKind) -> Body {
    Body::Failure(Failure {
        message: String::new(),
        kind,
        retry_in_ms: Some(1000),
    })
}

fn attempt_ended(end: AttemptEnd) -> Body {
    failure(FailureKind::Attempt(AttemptNote {
        effect: EFFECT,
        attempt: 1,
        end,
        caution: None,
    }))
}

#[test]
fn a_step_runs_as_its_kind_says() {
    let go_to = |step, node| {
        Case::of(Scene::at("plain"), |case| {
            case.scene.fold.move_to(step, node)
        })
    };
    let refused = Body::EffectResult(EffectResult::new(Outcome::Refused, KnownBy::Runtime));
    check(vec![
        (
            Case::of(Scene::at("plain"), |case| case.plans.0.clear()),
            "plan",
        ),
        (go_to(0, None), "run step"),
        (Scene::at("ask").into(), "ask"),
        (Scene::at("nap").into(), "sleep"),
        (Scene::at("pay").into(), "start job"),
        (Scene::at("pay").with(refused).into(), "leave"),
        (Scene::at("tools").into(), "leave"),
        (Scene::at("gone").into(), "this deploy has no node `gone`"),
        (
            go_to(3, Some(Route::To("plain".into()))),
            "its limit of 3 steps",
        ),
        (go_to(3, Some(Route::End)), "finish"),
        (Case::of(Scene::at("plain"), Case::start_work), "nothing"),
        (
            Scene::at("plain")
                .with(Body::Cancelled(Cancelled {}))
                .into(),
            "nothing",
        ),
    ]);
}

#[test]
fn a_failure_waits_for_its_time_or_for_one_resume() {
    let failed = |change: fn(&mut Case)| {
        Case::of(Scene::at("plain").with(failure(FailureKind::Node)), change)
    };
    let resumed_already = |case: &mut Case| {
        case.schedule.resume();
        case.schedule.touch(case.scene.place.site);
    };
    let snoozed = |case: &mut Case| {
        case.now_ms = 1000;
        case.schedule
            .snooze(case.scene.place.site, Timestamp::from_unix_ms(3000));
    };
    check(vec![
        (failed(|case| case.now_ms = 999), "nothing"),
        (failed(|case| case.now_ms = 1000), "run step"),
        (failed(|case| case.schedule.resume()), "run step"),
        (failed(resumed_already), "nothing"),
        (failed(snoozed), "nothing"),
    ]);
    assert_eq!(
        failed(snoozed).view().time_to_wake(),
        Some(Duration::from_secs(2))
    );
}

#[test]
fn only_an_answer_or_the_expiry_ends_a_request() {
    let gate = Approval::by("finance").expires(Duration::from_secs(1));
    let asked = || Scene::at("pay").asked(&gate, &refund(500));
    check(vec![
        (Case::of(asked(), |case| case.schedule.resume()), "nothing"),
        (Case::of(asked(), |case| case.now_ms = 1000), "expire"),
        (
            asked().answered(json!({"approved": true})).into(),
            "start job",
        ),
    ]);
}

#[test]
fn an_open_effect_is_recovered_and_never_started_again() {
    let sent = || Scene::at("pay").sent(&refund(500));
    let ended =
        |end, now_ms| Case::of(sent().with(attempt_ended(end)), |case| case.now_ms = now_ms);
    let elsewhere = Action {
        target: Some("other bank".to_owned()),
        ..refund(500)
    };
    check(vec![
        (Case::of(sent(), Case::start_work), "nothing"),
        (sent().into(), "look up"),
        (sent().with(Body::Cancelled(Cancelled {})).into(), "look up"),
        (ended(AttemptEnd::Unknown, 999), "nothing"),
        (ended(AttemptEnd::Unknown, 1000), "look up"),
        (ended(AttemptEnd::NotTaken, 1000), "recover"),
        (Scene::at("pay").sent(&elsewhere).into(), "recover"),
        (
            Scene::at("plain").sent(&refund(500)).into(),
            "no node `plain` for an open effect",
        ),
    ]);
}

#[test]
fn calls_start_in_order_and_up_to_the_limit() {
    let good = ("pay", json!({"cents": 500}));
    let two = || Scene::calling(&[good.clone(), good.clone()]);
    check(vec![
        (two().into(), "start job"),
        (Case::of(two(), Case::start_work), "nothing"),
        (
            Scene::calling(&[("pay", json!({}))]).into(),
            "its arguments are not valid",
        ),
        (
            Scene::calling(&[("gone", json!({}))]).into(),
            "this deploy has no tool `gone`",
        ),
    ]);
    let first_waits = Case::from(two().asked(&Approval::by("finance"), &refund(500)));
    let (place, _) = first_waits.view().next().unwrap();
    assert_eq!(place.site.call.unwrap().index(), 1);
}
