//! A flight, a hotel and a charge under one approval. The first hotel is full, so the flight is cancelled.
//!
//! `cargo run -p onceward --example trip`

use onceward::action::{Actions, Submission};
use onceward::json::Schema;
use onceward::{
    Approval, Attempt, Budget, Catalog, Context, EffectError, Intent, Sequence, Tool, User, tool,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Trip {
    trip: String,
    flight: String,
    hotel: String,
    cents: u64,
}

/// Book a seat.
#[tool(effect)]
async fn book_flight(attempt: &Attempt, flight: String) -> Result<Value, EffectError> {
    let booking = format!("B-{:.4}", attempt.idempotency_key());
    println!("  airline: booked {flight} as {booking}");
    Ok(json!({"id": booking}))
}

/// Give a seat back.
#[tool(effect)]
async fn cancel_flight(booking: String) -> Result<(), EffectError> {
    println!("  airline: cancelled {booking}");
    Ok(())
}

/// Book a room.
#[tool(effect)]
async fn book_hotel(hotel: String) -> Result<Value, EffectError> {
    if hotel == "Grand" {
        return Err(EffectError::refused("the Grand is full"));
    }
    println!("  hotel: booked a room at the {hotel}");
    Ok(json!({"id": "R-1"}))
}

/// Give a room back.
#[tool(effect)]
async fn cancel_hotel(booking: String) -> Result<(), EffectError> {
    println!("  hotel: cancelled {booking}");
    Ok(())
}

/// Charge the customer's card.
#[tool(effect)]
async fn charge_card(cents: u64, booking: String) -> Result<(), EffectError> {
    println!("  bank: charged {cents} cents for {booking}");
    Ok(())
}

fn book_trip(parameters: Schema) -> Tool {
    let flight = Tool::from(book_flight).undo(cancel_flight, |done| {
        Ok(json!({"booking": done.data["id"]}))
    });
    let hotel =
        Tool::from(book_hotel).undo(cancel_hotel, |done| Ok(json!({"booking": done.data["id"]})));
    let sequence = Sequence::new("book_trip", "Book and pay for a trip.", parameters)
        .intend(async |cx: Context| {
            let trip: Trip = cx.args()?;
            let key = format!("trip-{}", trip.trip);
            Ok(Intent::new(trip).key(key))
        })
        .step(flight)
        .step(hotel)
        .step_with(charge_card, [("booking", "results.book_flight.id")]);
    Tool::from(sequence)
        .approval(Approval::by("travel"))
        .budget(Budget::new("travel", 100_000).amount("args.cents"))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let actions = Actions::new().tool(book_trip(Schema::of::<Trip>()?));
    let catalog = Catalog::open("memory:").await?.actions(actions)?;
    let approver = User::new("travel-1").role("travel");

    // The budget has room for one trip, so the second needs what the first gave back.
    for (scope, hotel) in [
        ("first", "Grand"),
        ("second", "Station"),
        ("third", "Station"),
    ] {
        println!("The {scope} try, at the {hotel}");
        let args = json!({"trip": "T-7", "flight": "AZ 611", "hotel": hotel, "cents": 84_000});
        let submission = Submission::new("book_trip", args).scope(scope);
        let mut action = catalog.submit(submission).await?;
        if let Some(card) = action.requests().pop() {
            for step in card.value["steps"].as_array().into_iter().flatten() {
                println!("  approving {} {}", step["tool"], step["args"]);
            }
            let mut thread = action.thread().clone();
            let yes = json!({"approved": true});
            thread.answer_as(&approver, card.id(), yes).await?;
            action.refresh().await?;
        }
        println!("  {}: {}\n", action.state(), action.text());
    }
    Ok(())
}
