//! A follow-up is on the card, never holds up the reply, and follows each time that its effect is done.

use onceward::action::{Actions, Submission};
use onceward::model::Message;
use onceward::testing::{FakeBank, ScriptedModel};
use onceward::trace::{EffectState, ModelOutput};
use onceward::{
    Approval, Attempt, Catalog, EffectError, ReactAgent, Recovery, State, Store, Thread, tool,
};
use serde_json::json;

use super::{Agency, Mood, booking, effect};
use crate::actions::{answer, submit};
use crate::desk::{Pay, order};

#[tool(effect, key = "receipt-{order}")]
async fn receipt(
    #[bind] mails: &FakeBank,
    attempt: &Attempt,
    order: String,
) -> Result<String, EffectError> {
    mails.pay(attempt, 1).await.map(|_| order)
}

async fn chat(mood: Mood) -> (Thread, ScriptedModel) {
    let agency = Agency::with(&[("mail", mood)]);
    let model = ScriptedModel::new([
        ModelOutput::call("card", json!({"trip": "rome"})),
        ModelOutput::text("It is paid."),
    ]);
    let agent = ReactAgent::new(model.clone())
        .tool(agency.tool("card"))
        .follow_up("card", agency.tool("mail"), booking);
    let catalog = Catalog::new(Store::memory()).agent("shop", agent);
    (catalog.start("shop", "Pay").await.unwrap(), model)
}

#[tokio::test]
async fn one_in_doubt_does_not_keep_the_customer_waiting() {
    let (thread, _) = chat(Mood::Silent).await;
    assert_eq!(thread.state(), State::Finished);
    assert_eq!(thread.text(), Some("It is paid."));
    assert_eq!(thread.effects()[1].state(), EffectState::InDoubt);
    assert!(thread.wake_at().is_some(), "its recovery goes on");
}

#[tokio::test]
async fn the_model_is_told_of_one_that_failed() {
    let (_, model) = chat(Mood::Refuses).await;
    let request = model.requests().pop().unwrap();
    let Some(Message::Note(note)) = request.messages.last() else {
        panic!("{:?}", request.messages);
    };
    assert!(note.contains("`mail` was not done"), "{note}");
}

#[tokio::test]
async fn it_is_on_the_card_and_runs_anew_after_a_release_unless_its_own_key_forbids_that() {
    let (agency, bank) = (Agency::default(), FakeBank::new());
    let mails = FakeBank::new();
    let refund = Pay::new(&bank, Recovery::ask).tool();
    let mail = receipt.bind(mails.clone());
    let actions = Actions::new()
        .tool(refund.approval(Approval::by("finance")))
        .follow_up("refund", mail, |_| Ok(json!({"order": "1043"})))
        .follow_up("refund", agency.tool("mail"), |_| Ok(json!({})));
    let catalog = Catalog::new(Store::memory()).actions(actions).unwrap();
    for (round, scope) in [(1, "a"), (2, "b")] {
        let submission = Submission::new("refund", order("1043", 500));
        let mut action = submit(&catalog, submission.scope(scope)).await;
        assert_eq!(
            action.requests()[0].value["then"],
            json!(["receipt", "mail"])
        );
        answer(&mut action, json!({"approved": true})).await;
        assert_eq!((mails.payments().len(), agency.done().len()), (1, round));
        let done = effect(&action, "refund").id();
        let mut thread = action.thread().clone();
        thread.release(done, "it bounced").await.unwrap();
    }
}
