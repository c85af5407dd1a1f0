//! What users do to a tree of threads: write while it is busy, cancel it, and erase it.

use std::sync::Arc;

use onceward::Error;
use onceward::testing::internals::Recorded;
use onceward::trace::Child;
use tokio::time::sleep;

use super::root_of;
use crate::deed::{self, Deed, is_unsure, user};
use crate::fault::Fault;
use crate::world::World;
use crate::{fleet, people};

pub fn disturb(world: &Arc<World>, thread: &Recorded) {
    let threads = world.database.threads();
    let root = root_of(&threads, thread);
    if world.strikes(Fault::Messages) {
        for _ in 0..world.dice.between(1, 3) {
            world.errand(people::send(world.clone(), root.clone()));
        }
    }
    if world.strikes(Fault::CancelTree) {
        deed::order(world, root, &root.opened().owner, Deed::Cancel);
    }
    if world.strikes(Fault::EraseTree) {
        world.errand(erase(world.clone(), root.clone()));
    }
}

/// Runs after each commit. An erasure that races a child's start is too rare to leave to the storm's ticks.
pub fn disturb_start(world: &Arc<World>, thread: &Recorded, seq: u64) {
    let mut events = thread.trace().since(seq);
    if events.any(|event| event.get::<Child>().is_some()) && world.strikes(Fault::EraseAtStart) {
        let threads = world.database.threads();
        world.errand(erase(world.clone(), root_of(&threads, thread).clone()));
    }
}

/// The user asks again until the tree is gone, unless it is refused with all of it intact.
async fn erase(world: Arc<World>, root: Recorded) {
    let owner = user(&root.opened().owner, &root.opened().tenant);
    while !world.is_violated() {
        let (member, catalog) = fleet::any(&world);
        let catalog = catalog.by(owner.clone());
        let told = member.process.run(catalog.delete(root.id())).await;
        let (process, number) = (member.number, root.number);
        world.tell(|| format!("p{process} was asked to erase t{number}, and gave {told:?}"));

        let threads = world.database.threads();
        let is_of_tree = |thread: &&Recorded| root_of(&threads, thread).number == number;
        let tree: Vec<_> = threads.iter().filter(is_of_tree).collect();
        match &told {
            Some(Ok(()) | Err(Error::UnknownThread)) => return,
            Some(Err(Error::EffectOpen)) if tree.iter().all(|thread| !thread.is_erased) => return,
            Some(Err(Error::EffectOpen)) => {
                world.count("team: an erasure stopped halfway");
                for thread in tree {
                    crate::trip::acknowledge_alarms(&world, thread);
                }
            }
            Some(Err(error)) if !is_unsure(&told) => {
                return world.violate(format_args!("an erasure was refused: {error}"));
            }
            _ => {}
        }
        sleep(world.dice.ms(1, 3000)).await;
    }
}
