//! Agents that run elsewhere, and submit, repeat, propose, cancel and retry actions.

use std::sync::Arc;

use onceward::action::{Action, ActionId, Submission};
use onceward::{Catalog, Error, User};
use serde_json::json;
use tokio::time::sleep;

use crate::deed::{is_unsure, user};
use crate::fault::Fault;
use crate::world::World;
use crate::{check, fleet};

/// What a caller wants done. There are few of these, so that callers meet each other's actions.
#[derive(Clone, Debug)]
pub struct Wish {
    owner: User,
    /// The tool's place in the catalog, since a deploy may rename it.
    tool: usize,
    order: u64,
    amount_cents: u64,
    scope: Option<&'static str>,
}

/// An action that its caller knows of.
#[derive(Clone)]
pub struct Known {
    id: ActionId,
    wish: Wish,
}

#[derive(Clone, Copy, Debug)]
enum Call {
    Submit,
    Propose,
    Cancel(ActionId),
    Retry(ActionId),
    Wait(ActionId),
}

pub fn submit_new(world: &Arc<World>) {
    let dice = &world.dice;
    let tenant = dice.pick(&world.plan.tenants).unwrap_or_default();
    // The first tool is the repeatable one.
    let effect = dice.between(1, world.plan.services.len() as u64);
    let wish = Wish {
        owner: user(dice.of(["owner-1", "owner-1", "owner-2"]), tenant),
        tool: if dice.one_in(8) { 0 } else { effect as usize },
        order: dice.between(1, world.plan.orders),
        amount_cents: dice.of([100, 100, 100, 200, 300, 400]),
        scope: dice.of([None, None, Some("ticket-1"), Some("ticket-2")]),
    };
    if world.strikes(Fault::Proposal) {
        world.errand(call(world.clone(), wish.clone(), Call::Propose));
        if dice.one_in(3) {
            return;
        }
    }
    world.errand(call(world.clone(), wish.clone(), Call::Submit));
    while world.strikes(Fault::RacingSubmissions) {
        world.errand(call(world.clone(), wish.clone(), Call::Submit));
    }
}

/// A caller comes back to an action, whatever state it is in.
pub fn come_back(world: &Arc<World>) {
    let known = world.dice.pick(&world.history.lock().actions);
    let Some(Known { id, wish }) = known else {
        return;
    };
    let errand = |what| world.errand(call(world.clone(), wish.clone(), what));
    if world.strikes(Fault::RepeatedSubmission) {
        errand(Call::Submit);
    }
    if world.strikes(Fault::CancelAction) {
        errand(Call::Cancel(id));
    }
    if world.strikes(Fault::RetryAction) {
        errand(Call::Retry(id));
    }
    if world.dice.one_in(10) {
        errand(Call::Wait(id));
    }
}

/// A caller that gets no reply sends the same again, a few times.
async fn call(world: Arc<World>, wish: Wish, what: Call) {
    for _ in 0..4 {
        let (member, catalog) = fleet::any(&world);
        let catalog = catalog.by(wish.owner.clone());
        let carrying_out = carry_out(&world, &catalog, &wish, what);
        let told = member.process.run(carrying_out).await;
        let process = member.number;
        world.tell(|| format!("p{process} was asked to {what:?} {wish:?}, and gave {told:?}"));
        if is_unsure(&told) {
            sleep(world.dice.ms(1, 2000)).await;
            continue;
        }
        match told {
            Some(Ok(Some(action))) => hear(&world, wish, &action),
            Some(Err(Error::CannotRetry(_))) => world.count("action: a retry was refused"),
            // It was erased, or a deploy has renamed its tool.
            Some(Err(Error::UnknownAction | Error::UnknownTool(_))) => {}
            Some(Err(error)) => world.violate(format_args!("{what:?} was refused: {error}")),
            Some(Ok(None)) | None => world.count("action: a proposal opened no card"),
        }
        return;
    }
}

fn hear(world: &World, wish: Wish, action: &Action) {
    if let Err(fault) = check::action_told(world, action) {
        world.violate(fault);
    }
    if action.is_repeat() {
        world.count("action: a submission was a repeat");
    }
    let id = action.id();
    let known = &mut world.history.lock().actions;
    if known.iter().all(|other| other.id != id) {
        known.push(Known { id, wish });
    }
}

async fn carry_out(
    world: &World,
    catalog: &Catalog,
    wish: &Wish,
    what: Call,
) -> Result<Option<Action>, Error> {
    let id = match what {
        Call::Submit => {
            return catalog
                .submit(submission(world, catalog, wish))
                .await
                .map(Some);
        }
        Call::Propose => return catalog.propose(submission(world, catalog, wish)).await,
        Call::Cancel(id) | Call::Retry(id) | Call::Wait(id) => id,
    };
    let mut action = catalog.action(id).await?;
    // The handle grows stale.
    sleep(world.dice.ms(0, world.dice.of([0, 5, 1000]))).await;
    match what {
        Call::Cancel(_) => action.cancel().await?,
        Call::Retry(_) => action.retry().await?,
        _ => action.wait(world.dice.ms(100, 20_000)).await?,
    };
    Ok(Some(action))
}

fn submission(world: &World, catalog: &Catalog, wish: &Wish) -> Submission {
    let tool = catalog.tools().nth(wish.tool);
    let name = &tool.expect("every deploy has every tool").spec().name;
    let mut args = json!({"order": wish.order, "amount_cents": wish.amount_cents});
    if world.strikes(Fault::WholeFloat) {
        args["order"] = json!(wish.order as f64);
    }
    let submission = Submission::new(name, args);
    match wish.scope {
        Some(scope) => submission.scope(scope),
        None => submission,
    }
}
