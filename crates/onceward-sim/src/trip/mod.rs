//! The seeds that book trips: a sequence of a flight, a hotel and a charge, with undos and webhooks.

mod agency;
mod staff;

use std::sync::{Arc, LazyLock};

use onceward::action::{Actions, Submission};
use onceward::json::Schema;
use onceward::{Approval, Budget, Catalog, Context, Done, Intent, Sequence, StepError, Tool};
use serde_json::{Value, json};

use self::agency::Service;
pub use self::agency::{Agency, Deal, Status};
pub use self::staff::{acknowledge_alarms, undo_something, verdict};
use crate::deed::user;
use crate::fleet;
use crate::plan::Trips;
use crate::world::World;

pub const TRIP: &str = "trip";
pub const STEPS: [&str; 3] = ["flight", "hotel", "card"];
const TENANT: &str = "acme";

fn parameters(name: &str) -> Schema {
    let schema = json!({"type": "object", "properties": {name: {"type": "integer"}}});
    Schema::new(schema).expect("it is valid")
}

static OF_ORDER: LazyLock<Schema> = LazyLock::new(|| parameters("order"));
static OF_ROOM: LazyLock<Schema> = LazyLock::new(|| parameters("room"));
static OF_BOOKING: LazyLock<Schema> = LazyLock::new(|| parameters("booking"));

pub fn offer(catalog: Catalog, world: &Arc<World>, process: usize, plan: Trips) -> Catalog {
    let tool = |name, schema: &Schema| {
        let service = Service {
            world: world.clone(),
            process,
            name,
            plan,
        };
        Tool::effect(name, "", schema.clone(), service).reference("result.id")
    };
    let flight = tool("flight", &OF_ORDER).undo(tool("cancel_flight", &OF_BOOKING), booking);
    let mut hotel = tool("hotel", &OF_ROOM);
    if plan.hotel_has_undo {
        hotel = hotel.undo(tool("cancel_hotel", &OF_BOOKING), booking);
    }
    let card = tool("card", &OF_BOOKING);
    let sequence = Sequence::new(TRIP, "", OF_ORDER.clone())
        .intend(async |cx: Context| {
            let args: Value = cx.args()?;
            let key = format!("trip-{}", args["order"]);
            Ok(Intent::new(args).key(key))
        })
        .step(flight)
        .step(hotel)
        .step_with(card, [("booking", "results.flight.id")]);
    let mut trip = Tool::from(sequence).budget(Budget::new(TRIP, plan.limit));
    if plan.has_gate {
        trip = trip.approval(Approval::by("finance"));
    }
    let offered = catalog.actions(Actions::new().tool(trip));
    offered.expect("the sequence is valid")
}

fn booking(done: &Done<'_>) -> Result<Value, StepError> {
    let id = done.data["id"].as_u64();
    let id = id.ok_or_else(|| StepError::permanent("the booking has no id"))?;
    Ok(json!({"booking": id}))
}

/// Each is an action of its own, so that only the trip's key stands in a repeat's way.
pub async fn book(world: Arc<World>) {
    let order = world.dice.between(1, world.plan.orders);
    let scope = format!("#{}", world.serial());
    let submission = Submission::new(TRIP, json!({"order": order})).scope(scope);
    let (member, catalog) = fleet::any(&world);
    let catalog = catalog.by(user("owner-1", TENANT));
    drop(member.process.run(catalog.submit(submission)).await);
}
