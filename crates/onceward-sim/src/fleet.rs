//! The processes, and what goes wrong between them and the database.

use std::sync::Arc;
use std::time::Duration;

use onceward::testing::internals::{Call, Fate, Faults, Mishap, Process, Recorded};
use onceward::{Catalog, Run};
use tokio::time::sleep;

use crate::fault::Fault;
use crate::plan::Deploy;
use crate::world::World;
use crate::{agents, history, team};

/// A seed that makes more calls than this is going round in circles.
const MAX_CALLS: u64 = 500_000;

#[derive(Default)]
pub struct Fleet {
    /// Every process so far, dead ones included.
    pub members: Vec<Member>,
    /// What new processes run.
    pub deploy: Deploy,
    outage_end: Duration,
    clock_ahead: Duration,
    calls: u64,
}

#[derive(Clone)]
pub struct Member {
    pub number: usize,
    pub process: Process,
    pub deploy: Deploy,
    is_leaving: bool,
}

impl Fleet {
    fn serving(&self) -> Vec<Member> {
        self.members
            .iter()
            .filter(|member| !member.process.is_dead() && !member.is_leaving)
            .cloned()
            .collect()
    }
}

/// Starts processes in place of those that are gone.
pub fn refill(world: &Arc<World>) {
    let mut fleet = world.fleet.lock();
    for _ in fleet.serving().len()..world.plan.processes {
        let (number, deploy, dice) = (fleet.members.len(), fleet.deploy, &world.dice);
        world.tell(|| format!("p{number} starts with {deploy:?}"));
        let link = Arc::new(Link {
            world: world.clone(),
            number,
        });
        let process = Process::start(
            &agents::catalog(world, number, deploy),
            &world.database,
            dice.any(),
            link,
        );
        let mut worker = process
            .catalog()
            .worker()
            .poll(dice.ms(200, 2000))
            .concurrency(dice.of([2, 64, 64]));
        if let Some(age) = world.plan.retention {
            worker = worker.retention(age);
        }
        fleet.members.push(Member {
            number,
            process: process.clone(),
            deploy,
            is_leaving: false,
        });
        tokio::spawn(async move { process.run(worker.run()).await });
    }
}

/// A process as a load balancer would pick it, with a catalog in any way of running.
pub fn any(world: &Arc<World>) -> (Member, Catalog) {
    loop {
        let serving = world.fleet.lock().serving();
        match world.dice.pick(&serving) {
            Some(member) => {
                let run = world
                    .dice
                    .of([Run::Wait, Run::Wait, Run::Background, Run::Queue]);
                return (member.clone(), member.process.catalog().running(run));
            }
            None => refill(world),
        }
    }
}

pub fn kill(world: &World, number: usize) {
    world.tell(|| format!("p{number} is killed"));
    world.fleet.lock().members[number].process.kill();
}

pub fn freeze(world: &Arc<World>, number: usize) {
    let time = freezing_time(world, number);
    world.fleet.lock().members[number].process.freeze(time);
}

fn freezing_time(world: &Arc<World>, number: usize) -> Duration {
    let time = world.dice.ms(1, world.dice.of([3000, 15_000, 40_000]));
    world.tell(|| format!("p{number} freezes for {time:?}"));
    world.errand(sleep(time));
    time
}

/// Shuts down some processes, or all, that run other code than this.
pub fn roll_out(world: &Arc<World>, deploy: Deploy, to_all: bool) {
    let mut fleet = world.fleet.lock();
    fleet.deploy = deploy;
    for member in &mut fleet.members {
        if member.deploy != deploy && !member.is_leaving && (to_all || world.dice.one_in(2)) {
            member.is_leaving = true;
            let (number, process) = (member.number, member.process.clone());
            world.tell(|| format!("p{number} shuts down"));
            world.errand(async move {
                process.run(process.catalog().shutdown()).await;
                process.kill();
            });
        }
    }
    drop(fleet);
    refill(world);
}

pub fn outage(world: &Arc<World>) {
    let time = world.dice.ms(100, 15_000);
    world.fleet.lock().outage_end = world.now() + time;
    world.errand(sleep(time));
}

pub fn step_clock(world: &World) {
    let ahead = world
        .dice
        .of([Duration::ZERO, world.dice.up_to(world.plan.skew)]);
    let before = std::mem::replace(&mut world.fleet.lock().clock_ahead, ahead);
    world
        .database
        .step_clock(ahead.as_millis() as i64 - before.as_millis() as i64);
    world.tell(|| format!("the database's clock is {ahead:?} ahead"));
}

struct Link {
    world: Arc<World>,
    number: usize,
}

impl Link {
    fn mishap(&self, call: Call) -> Option<Mishap> {
        let world = &self.world;
        // Polls are many, and the moments around an intent are few.
        let chances = match call {
            Call::Append {
                has_intent: true, ..
            } => 400,
            Call::Append { .. } | Call::Write => 1000,
            Call::Lease | Call::Read => 4000,
        };
        let (strikes, is_append) = (
            |fault| world.strikes_at(fault, chances),
            matches!(call, Call::Append { .. }),
        );
        Some(if is_append && strikes(Fault::KillAtCommit) {
            world.dice.of([Mishap::KillBefore, Mishap::KillAfter])
        } else if world.strikes_at(
            Fault::FreezeAtCall,
            if is_append { chances } else { 20_000 },
        ) {
            Mishap::Freeze(freezing_time(world, self.number))
        } else if strikes(Fault::CallFails) {
            Mishap::Fail
        } else if strikes(Fault::ReplyLost) {
            Mishap::LoseReply
        } else if (is_append || call == Call::Lease) && strikes(Fault::Straggler) {
            let time = world.dice.ms(1, world.dice.of([30, 5000]));
            world.errand(sleep(time));
            Mishap::Straggle(time)
        } else {
            return None;
        })
    }
}

impl Faults for Link {
    fn fate(&self, call: Call) -> Fate {
        let (world, mut fleet) = (&self.world, self.world.fleet.lock());
        fleet.calls += 1;
        if fleet.calls > MAX_CALLS {
            world.violate("the runtime calls the database without end");
        }
        let is_out = world.now() < fleet.outage_end;
        drop(fleet);
        let mishap = match (world.is_violated(), is_out) {
            (true, _) => {
                return Fate {
                    mishap: Some(Mishap::KillBefore),
                    ..Fate::default()
                };
            }
            (false, true) => Some(Mishap::Fail),
            (false, false) => self.mishap(call),
        };
        if let Some(mishap) = mishap.filter(|_| !is_out) {
            world.tell(|| format!("p{} {call:?}: {mishap:?}", self.number));
        }
        let most = if world.strikes_at(Fault::SlowCall, 2000) {
            3000
        } else {
            world.dice.of([0, 0, 4])
        };
        Fate {
            there: world.dice.ms(0, most),
            back: world.dice.ms(0, most),
            mishap,
        }
    }

    fn committed(&self, thread: &Recorded, seq: u64) {
        history::committed(&self.world, self.number, thread, seq);
        team::disturb_start(&self.world, thread, seq);
    }

    fn breach(&self, what: String) {
        self.world.violate(what);
    }
}
