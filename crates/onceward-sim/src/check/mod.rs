//! The checkers. Each gives the first violation that it finds, in words.

/// Returns a violation unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}

mod actions;
mod approvals;
mod books;
mod budgets;
mod looks;
mod teams;
mod told;
mod traces;
mod trips;

pub use actions::{Try, action_told};
pub use told::{acknowledged, streamed};

use crate::world::World;

type Checked = Result<(), String>;

pub async fn all(world: &World) -> Checked {
    let threads = world.database.threads();
    if let Some(plan) = world.plan.trips {
        return trips::all(world, plan, &threads).await;
    }
    books::nothing_twice(world)?;
    books::an_action_has_one_key(world)?;
    approvals::everything_approved(world, &threads)?;
    approvals::rejections_stick(world, &threads)?;
    approvals::none_is_too_old(world, &threads)?;
    budgets::no_limit_is_passed(world, &threads)?;
    budgets::counts_are_exact(world, &threads).await?;
    looks::earlier_payments_are_seen(world)?;
    looks::earlier_claims_are_looked_for(world, &threads)?;
    actions::equal_submissions_are_one_action(world, &threads)?;
    actions::not_done_is_true(world)?;
    for thread in &threads {
        actions::tries_are_allowed(world, thread)?;
        looks::write_offs_are_checked(world, thread)?;
        books::results_agree(world, thread, &threads)?;
        approvals::answers_are_genuine(world, thread)?;
        traces::well_formed(thread)?;
    }
    traces::inputs_once(&threads)?;
    if world.plan.team.is_some() {
        teams::all(world, &threads).await?;
    }
    actions::all_end_and_are_told(world, &threads).await?;
    told::notices(world, &threads).await
}
