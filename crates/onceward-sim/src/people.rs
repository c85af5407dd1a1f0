//! Users, approvers and operators.

use std::sync::Arc;

use onceward::testing::internals::Recorded;
use onceward::trace::{RequestKind, RequestRecord, ThreadId};
use onceward::{Error, OnBusy, Thread, Update};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::agents::REACT;
use crate::deed::{self, Deed, is_unsure, user};
use crate::fault::Fault;
use crate::history::Given;
use crate::world::World;
use crate::{bank, check, fleet, team, trip};

/// An order's number, and a mark that no other input has.
pub fn input(world: &World) -> String {
    format!(
        "{} #{}",
        world.dice.between(1, world.plan.orders),
        world.serial()
    )
}

/// Starts a thread. With an idempotency key the client tries until it has a reply.
pub async fn start(world: Arc<World>) {
    let (dice, text) = (&world.dice, input(&world));
    let agent = match world.plan.team {
        Some(_) => dice.of([team::TRIAGE, team::TRIAGE, team::BILLING, team::SURVEY]),
        None => dice
            .pick(&world.plan.services)
            .filter(|_| dice.one_in(2))
            .map_or(REACT, |service| service.name),
    };
    let owner = user(
        dice.of(["owner-1", "owner-2"]),
        dice.pick(&world.plan.tenants).unwrap_or_default(),
    );
    let has_key = dice.one_in(2);
    while !world.is_violated() {
        let (member, catalog) = fleet::any(&world);
        let catalog = if has_key {
            catalog.idempotent(&text)
        } else {
            catalog
        }
        .by(owner.clone());
        let told = member.process.run(catalog.start(agent, &text)).await;
        match &told {
            Some(Ok(thread)) => {
                let checked = check::acknowledged(&world, thread, owner.id(), None);
                return checked.unwrap_or_else(|fault| world.violate(fault));
            }
            _ if is_unsure(&told) && has_key => sleep(dice.ms(1, 2000)).await,
            Some(Err(error)) if !is_unsure(&told) && !matches!(error, Error::UnknownThread) => {
                return world.violate(format_args!("a good input was refused: {error}"));
            }
            _ => return,
        }
    }
}

pub async fn send(world: Arc<World>, thread: Recorded) {
    let (cancel, queue) = (Some(OnBusy::Cancel), Some(OnBusy::Queue));
    let mut text = input(&world);
    let on_busy = match world.plan.team {
        Some(_) => world.dice.of([None, None, queue, queue, cancel]),
        None => world.dice.of([cancel, None, None]),
    };
    if on_busy == cancel {
        text += team::STOP;
    }
    let deed = Deed::Send { text, on_busy };
    for _ in 0..3 {
        let told = deed::act(&world, thread.id(), &thread.opened().owner, deed.clone()).await;
        if !is_unsure(&told) && !world.dice.one_in(4) {
            return;
        }
    }
}

/// Follows a thread for a while, as a browser does.
pub async fn listen(world: Arc<World>, id: ThreadId) {
    let (member, catalog) = fleet::any(&world);
    let follow = async {
        let thread: Thread = catalog.thread(id).await.ok()?;
        let (mut updates, mut next) = (thread.updates(0), 0);
        while let Ok(update) = updates.next().await {
            if let Update::Event(event) = update {
                check::streamed(&world, &thread, next, &event)
                    .unwrap_or_else(|fault| world.violate(fault));
                next += 1;
            }
        }
        Some(())
    };
    let _ = timeout(world.dice.ms(100, 5000), member.process.run(follow)).await;
}

/// Sets a hold, waits, and lifts it.
pub async fn hold(world: Arc<World>) {
    if std::mem::replace(&mut world.history.lock().is_holding, true) {
        return;
    }
    let tenant = world
        .dice
        .pick(&world.plan.tenants)
        .filter(|_| world.dice.one_in(2));
    let operator = || {
        let (member, catalog) = fleet::any(&world);
        (
            member.process,
            tenant.map_or(catalog.clone(), |tenant| {
                catalog.by(user("operator-1", tenant))
            }),
        )
    };
    let (process, catalog) = operator();
    if let Some(Ok(())) = process.run(catalog.hold()).await {
        world.tell(|| format!("a hold on {tenant:?} is in force"));
        world.history.lock().hold = Some(tenant);
        sleep(world.dice.ms(1, 20_000)).await;
        world.history.lock().hold = None;
    }
    while !world.is_violated() {
        let (process, catalog) = operator();
        if let Some(Ok(())) = process.run(catalog.unhold()).await {
            break;
        }
    }
    world.tell(|| "the hold is lifted".to_owned());
    world.history.lock().is_holding = false;
}

/// One or more people answer a request, each in a call of their own.
pub fn answer(world: &Arc<World>, thread: &Recorded, request: &RequestRecord) {
    let (dice, owner) = (&world.dice, &thread.opened().owner);
    let people = if world.strikes(Fault::RacingAnswers) {
        dice.between(2, 3)
    } else {
        1
    };
    // A child's request can be answered on its root too.
    let parent = thread.opened().parent.as_ref();
    let on = parent
        .filter(|_| dice.one_in(2))
        .map_or(thread.id(), |parent| parent.root);
    for _ in 0..people {
        let may_answer = !world.strikes(Fault::Intruder);
        let by = match (&request.role, may_answer) {
            (Some(role), true) => format!("{role}-{}", dice.between(1, 3)),
            (Some(_), false) => dice.of([owner, "sales-1"]).to_owned(),
            (None, true) => owner.clone(),
            (None, false) => "finance-1".to_owned(),
        };
        let Some(value) = decide(world, request) else {
            return;
        };
        for _ in 0..if world.strikes(Fault::RepeatedAnswer) {
            2
        } else {
            1
        } {
            let given = Given {
                request: request.id(),
                user: by.clone(),
                may_answer,
                shown: request.value.clone(),
                value: value.clone(),
                was_refused: false,
            };
            world.errand(give(world.clone(), given, on));
        }
    }
}

async fn give(world: Arc<World>, given: Given, on: ThreadId) {
    let (request, by) = (given.request, given.user.clone());
    let deed = if given.value.is_null() {
        Deed::Dismiss(request)
    } else {
        Deed::Answer(request, given.value.clone())
    };
    let place = {
        let answers = &mut world.history.lock().answers;
        answers.push(given);
        answers.len() - 1
    };
    if let Some(Err(Error::Answer(_))) = deed::act(&world, on, &by, deed).await {
        world.count("request: an answer was refused");
        world.history.lock().answers[place].was_refused = true;
    }
}

/// Null dismisses the request, and `None` leaves it for later.
fn decide(world: &World, request: &RequestRecord) -> Option<Value> {
    let (dice, reason) = (&world.dice, format!("#{}", world.serial()));
    Some(match request.kind {
        RequestKind::Reconcile if world.plan.trips.is_some() => trip::verdict(world, request)?,
        RequestKind::Reconcile if world.strikes(Fault::RashOperator) => {
            json!({"outcome": dice.of(["done", "retry", "failed"]), "reason": reason})
        }
        RequestKind::Reconcile => {
            match bank::verdict(world, request.value["idempotency_key"].as_str()?)? {
                Some(receipt) => json!({"outcome": "done", "data": receipt, "reason": reason}),
                None => json!({"outcome": dice.of(["retry", "failed"]), "reason": reason}),
            }
        }
        _ if dice.one_in(20) => Value::Null,
        RequestKind::Approval if dice.one_in(5) => {
            json!({"approved": true, "args": {"amount_cents": dice.of([50, 100, 200, 300, 400])}, "reason": reason})
        }
        RequestKind::Approval => json!({"approved": !dice.one_in(8), "reason": reason}),
        _ => json!(!dice.one_in(6)),
    })
}
