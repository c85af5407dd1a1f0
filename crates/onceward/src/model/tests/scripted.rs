use super::*;
use crate::testing::ScriptedModel;

async fn ask(model: &Model, story: &Story) -> Result<ModelOutput, ModelError> {
    model.generate(&story.request(), &Deltas::default()).await
}

fn failing(error: ModelError) -> Model {
    Model::new(
        "first",
        ScriptedModel::try_from_fn(move |_| Err(error.clone())),
    )
}

#[tokio::test]
async fn a_script_follows_the_history_and_gives_each_error_once() {
    let replies = [
        Ok(ModelOutput::text("one")),
        Err(ModelError::transient("500")),
        Ok(ModelOutput::text("two")),
    ];
    let script = ScriptedModel::with_errors(replies);
    let (model, mut story) = (Model::from(script.clone()), Story::new("hi"));
    let first = ask(&model, &story).await.unwrap();
    assert_eq!(ask(&model, &story).await.unwrap(), first);
    story.output(first);
    assert_eq!(ask(&model, &story).await.unwrap_err().to_string(), "500");
    let second = ask(&model, &story).await.unwrap();
    assert_eq!(second.text, "two");
    story.output(second);
    assert_eq!(
        ask(&model, &story).await.unwrap_err().to_string(),
        "the script has 2 replies, and reply 3 is due"
    );
    assert_eq!(
        (script.calls(), script.requests()[4].messages.len()),
        (5, 3)
    );
}

#[tokio::test]
async fn a_fallback_answers_only_after_a_transient_error() {
    let second = Model::new("second", ScriptedModel::new([ModelOutput::text("here")]));
    let story = Story::new("hi");
    let model = failing(ModelError::transient("down")).fallback(second.clone());
    assert_eq!(
        (
            model.name(),
            ask(&model, &story).await.unwrap().model.as_deref()
        ),
        ("first", Some("second"))
    );
    let refused = failing(ModelError::permanent("blocked")).fallback(second);
    assert_eq!(
        ask(&refused, &story).await.unwrap_err().to_string(),
        "blocked"
    );
    let both =
        failing(ModelError::transient("down")).fallback(failing(ModelError::permanent("no key")));
    let error = ask(&both, &story).await.unwrap_err();
    assert_eq!(
        (&*error.to_string(), error.is_transient()),
        ("down; and its fallback: no key", true)
    );
}

#[tokio::test]
async fn no_call_of_a_cut_off_reply_can_run_whoever_provides_it() {
    let model = ScriptedModel::new([ModelOutput {
        cut_off: true,
        ..ModelOutput::call("pay", json!({}))
    }])
    .into();
    assert!(
        ask(&model, &Story::new("hi")).await.unwrap().calls[0]
            .problem
            .is_some()
    );
}
