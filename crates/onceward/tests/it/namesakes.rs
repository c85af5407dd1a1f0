//! One person under two ids has one vote, and none on their own thread.

use onceward::testing::FakeBank;
use onceward::{AnswerError, Approval, Catalog, Recovery, User};
use serde_json::json;

use crate::desk::{Pay, amounts, catalog, model, order, refusal, staff, start, tool_loop};

fn desk(bank: &FakeBank) -> Catalog {
    let tool = Pay::new(bank, Recovery::ask)
        .tool()
        .approval(Approval::by("finance").quorum(2));
    catalog(tool_loop(
        &model(&[&[("refund", order("P-1", 900))]]),
        [tool],
    ))
}

/// Two users who are one person: the alias is on either of them, or on both.
fn pairs() -> [(User, User); 3] {
    [
        (staff("api-1").alias("web-1"), staff("web-1")),
        (staff("api-1"), staff("web-1").alias("api-1")),
        (
            staff("api-1").alias("staff-1"),
            staff("web-1").alias("staff-1"),
        ),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_namesakes_vote_is_refused_even_through_a_handle_that_has_not_seen_the_first() {
    let yes = json!({"approved": true});
    for (first, second) in pairs() {
        let bank = FakeBank::new();
        let catalog = desk(&bank);
        let mut thread = start(&catalog, "refund").await;
        let mut stale = catalog.thread(thread.id()).await.unwrap();
        let request = thread.requests()[0].id();

        thread.answer_as(&first, request, &yes).await.unwrap();
        assert_eq!(
            refusal(stale.answer_as(&second, request, &yes).await),
            AnswerError::AlreadyVoted
        );
        assert!(amounts(&bank).is_empty());

        thread
            .answer_as(&staff("web-2").alias("staff-2"), request, &yes)
            .await
            .unwrap();
        assert_eq!(amounts(&bank), [900]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_owners_namesake_cannot_approve() {
    for (owner, namesake) in pairs() {
        let mut thread = start(&desk(&FakeBank::new()).by(owner), "refund").await;
        let request = thread.requests()[0].id();
        let answered = thread
            .answer_as(&namesake, request, json!({"approved": true}))
            .await;
        assert!(matches!(refusal(answered), AnswerError::Forbidden(_)));
    }
}
