//! The checkers. Each gives the first violation that it finds, in words.

/// Returns a violation unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}

mod approvals;
mod books;
mod looks;
mod told;
mod traces;

pub use told::{acknowledged, streamed};

use crate::world::World;

type Checked = Result<(), String>;

pub async fn all(world: &World) -> Checked {
    let threads = world.database.threads();
    books::nothing_twice(world)?;
    approvals::everything_approved(world, &threads)?;
    looks::earlier_payments_are_seen(world)?;
    for thread in &threads {
        looks::write_offs_are_checked(world, thread)?;
        books::results_agree(world, thread, &threads)?;
        approvals::answers_are_genuine(world, thread)?;
        traces::well_formed(thread)?;
    }
    traces::inputs_once(&threads)?;
    told::notices(world, &threads).await
}
