//! The refund desk's graph.

#[path = "../../../examples/refund_desk/agent.rs"]
mod agent;
#[path = "../../../examples/refund_desk/bank.rs"]
mod bank;
#[path = "../../../examples/refund_desk/stand_in.rs"]
mod stand_in;

use onceward::testing::ScriptedModel;
use onceward::trace::{ModelOutput, ToolOutput};
use onceward::{Catalog, Model, State, Thread, User};
use serde_json::json;
use tempfile::TempDir;

use bank::Bank;

pub(super) const TRACE: &str = "0 Opened\n1 Input\n2 ModelOutput intake\n3 ToolOutput propose\n4 Request approve\n\
    5 Input\n6 EffectIntent refund\n7 Failure refund\n8 EffectResult refund\n9 ModelOutput confirm\n10 Finished\n";

struct Desk {
    catalog: Catalog,
    bank: Bank,
    _folder: TempDir,
}

impl Desk {
    async fn with(model: impl Into<Model>) -> Self {
        let folder = TempDir::new().unwrap();
        let bank = Bank {
            books: folder.path().join("books"),
            crash: false,
        };
        let catalog = Catalog::open("memory:").await.unwrap();
        Self {
            catalog: catalog.agent("desk", agent::refund_desk(model.into(), bank.clone())),
            bank,
            _folder: folder,
        }
    }

    async fn offline() -> Self {
        Self::with(Model::new("stand-in", stand_in::StandIn)).await
    }

    /// Runs a complaint to its end, with these answers of the clerk.
    async fn handle(&self, complaint: &str, answers: &[bool]) -> Thread {
        let mut thread = self.catalog.start("desk", complaint).await.unwrap();
        for answer in answers {
            thread
                .answer_as(&clerk(), thread.requests()[0].id(), answer)
                .await
                .unwrap();
            thread.resume().await.unwrap();
        }
        assert_eq!(thread.state(), State::Finished, "{}", thread.trace());
        thread
    }

    fn books(&self) -> Vec<String> {
        let payments = self.bank.payments().unwrap();
        payments
            .iter()
            .map(|receipt| format!("{} {}", receipt.reference, receipt.amount_cents))
            .collect()
    }
}

fn clerk() -> User {
    User::new("clerk-1").role(agent::CLERK)
}

fn proposing(claims: &[(&str, f64)]) -> ModelOutput {
    claims
        .iter()
        .fold(ModelOutput::default(), |reply, (order, amount)| {
            reply.and_call(
                "propose_refund",
                json!({"order": order, "amount": amount, "reason": "late"}),
            )
        })
}

#[tokio::test]
async fn a_lost_reply_is_looked_up_and_paid_once() {
    let desk = Desk::offline().await;
    let mut thread = desk
        .catalog
        .start("desk", "Refund 120 euros for P-2041.")
        .await
        .unwrap();
    let request = thread.requests()[0].id();
    assert!(
        thread.answer(request, true).await.is_err(),
        "the citizen may not approve"
    );
    assert!(thread.answer_as(&clerk(), request, "yes").await.is_err());
    assert_eq!(
        thread.answer_as(&clerk(), request, true).await.unwrap(),
        State::Failed
    );
    assert_eq!(thread.resume().await.unwrap(), State::Finished);
    assert_eq!(thread.trace().to_string(), TRACE);
    assert_eq!(thread.effects()[0].intent().approvers, ["clerk-1"]);
    assert_eq!(
        thread.text(),
        Some("We have refunded 120.00 euros for order P-2041.")
    );
    assert_eq!(desk.books(), ["refund-P-2041 12000"]);
}

#[tokio::test]
async fn the_stand_in_reads_the_complaint() {
    for (complaint, books) in [
        (
            "The pool was closed for 3 weeks. I want €45.50 back (order p-7310).",
            "refund-P-7310 4550",
        ),
        (
            "P-0088: you billed me 19,99 EUR on 2 May.",
            "refund-P-0088 1999",
        ),
        (
            "Give me back the 500 that I paid for P-1000!",
            "refund-P-1000 50000",
        ),
    ] {
        let desk = Desk::offline().await;
        assert_eq!(
            desk.handle(complaint, &[true]).await.trace().to_string(),
            TRACE
        );
        assert_eq!(desk.books(), [books]);
    }
}

#[tokio::test]
async fn a_question_ends_the_turn_and_the_next_one_goes_on() {
    let desk = Desk::offline().await;
    let mut thread = desk.handle("I want my 30 euros back.", &[]).await;
    assert!(thread.text().unwrap().contains("order number"));
    assert_eq!(thread.send("It is P-1234").await.unwrap(), State::Waiting);
    assert_eq!(thread.requests()[0].value["amount_cents"], 3000);
}

#[tokio::test]
async fn a_second_thread_for_the_order_pays_nothing_and_says_so() {
    let desk = Desk::offline().await;
    for (complaint, approved, reply) in [
        ("120 euros for P-2041", false, "was not approved"),
        ("120 euros for P-2041", true, "We have refunded"),
        (
            "Again: 120 euros for P-2041",
            true,
            "nothing was paid this time",
        ),
        (
            "130 euros for P-2041",
            true,
            "already refunded with another amount",
        ),
    ] {
        assert!(
            desk.handle(complaint, &[approved])
                .await
                .text()
                .unwrap()
                .contains(reply),
            "{reply}"
        );
    }
    assert_eq!(desk.books(), ["refund-P-2041 12000"]);
}

#[tokio::test]
async fn each_claim_of_one_reply_gets_its_own_decision() {
    let reply = proposing(&[
        ("P-0001", 1.0),
        ("P-0002", 2.0),
        ("P-0001", 1.0),
        ("P-0003", 0.07),
    ]);
    let desk = Desk::with(ScriptedModel::new([reply])).await;
    desk.handle("Three orders", &[true, false, true]).await;
    assert_eq!(desk.books(), ["refund-P-0001 100", "refund-P-0003 7"]);
}

#[tokio::test]
async fn refused_calls_go_back_to_the_model_and_their_sibling_is_kept() {
    let reply = proposing(&[
        ("2041", 1.0),
        ("P-0001", 0.0),
        ("P-0001", 500.01),
        ("P-0001", 1.005),
        ("P-0002", 2.0),
    ]);
    let desk = Desk::with(ScriptedModel::new([
        reply,
        ModelOutput::text("Only one is valid."),
    ]))
    .await;
    let thread = desk.handle("Five orders", &[true]).await;
    assert_eq!(
        thread
            .trace()
            .by_type::<ToolOutput>()
            .filter(|output| output.error.is_some())
            .count(),
        4
    );
    assert_eq!(desk.books(), ["refund-P-0002 200"]);
}
