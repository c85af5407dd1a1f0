//! One seed: a storm of faults, then calm, then the checks.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use onceward::testing::internals::Recorded;
use onceward::trace::{EffectState, RequestState, State};
use tokio::time::sleep;

use crate::deed::{Deed, order};
use crate::fault::Fault;
use crate::plan::Deploy;
use crate::world::{Report, World};
use crate::{callers, check, fleet, people, team, trip};

/// How long threads may take to end once the faults have stopped. It is well short of the hour after
/// which an idle runner looks again, so a lost wake-up shows.
const PATIENCE: Duration = Duration::from_mins(30);
/// How long a process needs, with no fault left, to record what it has seen.
const GRACE: Duration = Duration::from_secs(8);

pub fn run(seed: u64, tells_story: bool) -> Report {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build();
    let world = runtime
        .expect("a runtime with no I/O can be built")
        .block_on(async {
            let world = World::new(seed, tells_story);
            world.tell(|| format!("{:?}", world.plan));
            storm(&world).await;
            calm(&world).await;
            if !world.is_violated() {
                check::all(&world)
                    .await
                    .unwrap_or_else(|fault| world.violate(fault));
            }
            world
        });
    // The processes' agents hold the world.
    world.fleet.lock().members.clear();
    std::mem::take(&mut world.report.lock())
}

fn living(world: &World) -> Vec<Recorded> {
    world
        .database
        .threads()
        .into_iter()
        .filter(|thread| !thread.is_erased)
        .collect()
}

async fn storm(world: &Arc<World>) {
    let (dice, mut started) = (&world.dice, 0);
    let mut submitted = 0;
    while world.now() < world.plan.storm && !world.is_violated() {
        fleet::refill(world);
        while started < world.plan.threads && (started == 0 || dice.one_in(4)) {
            started += 1;
            world.errand(people::start(world.clone()));
        }
        if submitted < world.plan.actions && dice.one_in(3) {
            submitted += 1;
            match world.plan.trips {
                Some(_) => world.errand(trip::book(world.clone())),
                None => callers::submit_new(world),
            }
        }
        // Some ticks are close together, so that they meet each other's work half done.
        sleep(dice.ms(0, dice.of([20, 1000, 3000]))).await;
        disturb_machines(world);
        callers::come_back(world);
        let threads = living(world);
        dice.pick(&threads)
            .iter()
            .for_each(|thread| disturb_thread(world, thread));
        answer_requests(world, &threads, 3);
    }
}

fn disturb_machines(world: &Arc<World>) {
    if world.strikes(Fault::Kill) {
        fleet::kill(world, fleet::any(world).0.number);
    }
    if world.strikes(Fault::Freeze) {
        fleet::freeze(world, fleet::any(world).0.number);
    }
    if world.strikes(Fault::Deploy) {
        fleet::roll_out(world, Deploy::draw(&world.dice), world.dice.one_in(2));
    }
    if !world.plan.skew.is_zero() && world.strikes(Fault::ClockStep) {
        fleet::step_clock(world);
    }
    if world.strikes(Fault::Outage) {
        fleet::outage(world);
    }
    if world.strikes(Fault::Hold) {
        world.errand(people::hold(world.clone()));
    }
    if world.plan.budget.is_some() && world.strikes(Fault::LimitChange) {
        world.is_limit_lowered.fetch_not(Relaxed);
    }
    if world.strikes(Fault::PriceChange) {
        world.prices.lock().insert(
            world.dice.between(1, world.plan.orders),
            world.dice.of([100, 200, 300]),
        );
    }
}

fn disturb_thread(world: &Arc<World>, thread: &Recorded) {
    let owner = &thread.opened().owner;
    if world.strikes(Fault::Cancel) {
        order(world, thread, owner, Deed::Cancel);
    }
    if world.strikes(Fault::Resume) {
        order(world, thread, "operator-1", Deed::Resume);
    }
    if world.plan.trips.is_some() {
        return trip::undo_something(world, thread);
    }
    if world.plan.team.is_some() {
        team::disturb(world, thread);
    } else if world.strikes(Fault::Erase) {
        order(world, thread, owner, Deed::Erase);
    }
    if world.strikes(Fault::NewTurn) {
        world.errand(people::send(world.clone(), thread.clone()));
    }
    if let Some(effect) = world.dice.pick(&thread.effects())
        && effect.state() == EffectState::Done
        && world.strikes(Fault::Release)
    {
        order(world, thread, "operator-1", Deed::Release(effect.id()));
    }
    if let Some(request) = world.dice.pick(&thread.requests().collect::<Vec<_>>())
        && request.state() != RequestState::Open
        && world.strikes(Fault::StaleAnswer)
    {
        people::answer(world, thread, &request);
    }
    if world.dice.one_in(40) {
        world.errand(people::listen(world.clone(), thread.id()));
    }
}

fn answer_requests(world: &Arc<World>, threads: &[Recorded], one_in: u64) {
    let all = world.database.threads();
    for thread in threads {
        if world.plan.trips.is_some() && world.dice.one_in(one_in) {
            trip::acknowledge_alarms(world, thread);
        }
        let open = thread
            .requests()
            .filter(|request| request.state() == RequestState::Open)
            .filter(|request| team::is_shown(&all, thread, request));
        open.filter(|_| world.dice.one_in(one_in))
            .for_each(|request| people::answer(world, thread, &request));
    }
}

/// People do only what they are asked to: answer requests, and resume what has failed for good.
async fn calm(world: &Arc<World>) {
    world.calm();
    let (began, mut busy_at) = (world.now(), world.now());
    let has_two_accounts = world
        .fleet
        .lock()
        .members
        .iter()
        .any(|member| member.deploy.other_account);
    let has_two_names = world
        .fleet
        .lock()
        .members
        .iter()
        .any(|member| member.deploy.is_renamed);
    while world.now() < busy_at + GRACE && !world.is_violated() {
        // Deploys bring back, in turn, whatever a parked thread may need.
        let round = (world.now() - began).as_secs() / 90;
        let (is_renamed, other_account) = (
            has_two_names && round % 2 == 1,
            has_two_accounts && round / 2 % 2 == 1,
        );
        fleet::roll_out(
            world,
            Deploy {
                is_renamed,
                other_account,
                ..Deploy::default()
            },
            true,
        );
        sleep(world.dice.ms(1000, 4000)).await;
        let mut threads = living(world);
        threads.retain(|thread| !thread.is_over());
        if world.has_errands() || !threads.is_empty() {
            busy_at = world.now();
        }
        answer_requests(world, &threads, 1);
        for thread in threads
            .iter()
            .filter(|thread| thread.state() == State::Failed && !thread.wakes())
        {
            order(world, thread, "operator-1", Deed::Resume);
        }
        if world.now() > began + PATIENCE {
            world.violate(match threads.first() {
                Some(thread) => format!("t{} is stuck, as {}", thread.number, thread.state()),
                None => "a call never returned".to_owned(),
            });
        }
    }
}
