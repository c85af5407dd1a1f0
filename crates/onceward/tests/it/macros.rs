//! What `#[tool]` generates, run through a catalog.

use std::sync::Arc;
use std::time::Duration;

use onceward::model::ToolSpec;
use onceward::testing::{FakeBank, Fault, Payment, ScriptedModel};
use onceward::trace::{EffectIntent, EffectResult, KnownBy, ModelOutput, ToolOutput};
use onceward::{
    Approval, Attempt, Catalog, Context, EffectError, Found, Intent, Outcome, ReactAgent, Run,
    State, StepError, Thread, Tool, tool,
};
use serde_json::{Value, json};

/// A catalog whose agent makes these calls in one reply.
async fn calling(tool: impl Into<Tool>, calls: &[Value]) -> Catalog {
    let tool = tool.into();
    let reply = calls.iter().fold(ModelOutput::default(), |reply, args| {
        reply.and_call(&tool.spec().name, args.clone())
    });
    let model = ScriptedModel::new([reply, ModelOutput::text("Over.")]);
    Catalog::open("memory:")
        .await
        .unwrap()
        .agent("agent", ReactAgent::new(model).tool(tool))
}

async fn run(tool: impl Into<Tool>, args: Value) -> Thread {
    calling(tool, &[args])
        .await
        .start("agent", "Go")
        .await
        .unwrap()
}

async fn output(tool: impl Into<Tool>, args: Value) -> ToolOutput {
    run(tool, args)
        .await
        .trace()
        .latest::<ToolOutput>()
        .unwrap()
        .clone()
}

fn first_intent(thread: &Thread) -> &EffectIntent {
    thread.trace().by_type().next().unwrap()
}

/// Search the catalogue.
///
/// Give words, not a sentence.
#[tool(repeatable, name = "search-catalogue")]
async fn search(
    #[bind] shop: &str,
    /// What to look for.
    #[schemars(length(min = 2))]
    words: &str,
    cx: &Context,
    #[bind] limit: u32,
    #[serde(default, rename = "pageNumber")] page: u32,
    r#type: Option<String>,
) -> String {
    format!(
        "{shop} {words} {} {limit} {page} {type:?}",
        cx.turn().owner()
    )
}

#[test]
fn the_spec_comes_from_the_signature_and_is_compiled_once() {
    let spec: Arc<ToolSpec> = search.into();
    assert_eq!(spec.name, "search-catalogue");
    assert_eq!(
        spec.description,
        "Search the catalogue.\n\nGive words, not a sentence."
    );
    let schema = spec.parameters.as_value();
    let mut names: Vec<_> = schema["properties"].as_object().unwrap().keys().collect();
    names.sort();
    assert_eq!(names, ["pageNumber", "type", "words"]);
    assert_eq!(
        schema["properties"]["words"],
        json!({"type": "string", "minLength": 2, "description": "What to look for."})
    );
    assert_eq!(schema["required"], json!(["words"]));
    assert!(std::ptr::eq(
        schema,
        search.bind("shop", 1).spec().parameters.as_value()
    ));
}

#[tokio::test]
async fn each_parameter_gets_its_value_in_a_run_and_in_a_direct_call() {
    let output = output(
        search.bind("shop", 5),
        json!({"words": "red hat", "pageNumber": 2, "type": "new"}),
    )
    .await;
    assert_eq!(output.text, r#"shop red hat local 5 2 Some("new")"#);
    assert_eq!(
        search::call("shop", "cap", &Context::for_test(), 1, 0, None).await,
        "shop cap local 1 0 None"
    );
}

#[tokio::test]
async fn bad_and_unknown_arguments_go_back_to_the_model() {
    for (args, fault) in [
        (json!({"words": "x"}), "/words"),
        (json!({"words": "hat", "limit": 99}), "limit"),
    ] {
        let error = output(search.bind("shop", 5), args).await.error.unwrap();
        assert!(
            error.contains("did not run") && error.contains(fault),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_repeatable_tool_returns_text_data_an_error_or_nothing() {
    type Answer = Result<Vec<u8>, String>;

    #[tool(repeatable)]
    async fn aliased(fail: bool) -> Answer {
        if fail {
            Err("no stock".to_owned())
        } else {
            Ok(vec![1])
        }
    }

    #[tool(repeatable)]
    async fn both() -> Result<ToolOutput, StepError> {
        Ok(ToolOutput::text("Noted.").with_data(7))
    }

    #[tool(repeatable)]
    async fn nothing() {}

    assert_eq!(
        output(aliased, json!({"fail": false})).await.data,
        json!([1])
    );
    assert_eq!(
        output(aliased, json!({"fail": true})).await.error.unwrap(),
        "no stock"
    );
    let noted = output(both, json!({})).await;
    assert_eq!((noted.text.as_str(), noted.data), ("Noted.", json!(7)));
    assert_eq!(output(nothing, json!({})).await.error, None);
    assert_eq!(
        run(nothing.approval(Approval::by_owner()), json!({}))
            .await
            .state(),
        State::Waiting
    );
}

#[tokio::test]
async fn a_dependency_can_be_a_trait_object() {
    #[tool(repeatable)]
    async fn show(#[bind] value: &(dyn std::fmt::Display + Send + Sync)) -> String {
        value.to_string()
    }

    let value: Arc<dyn std::fmt::Display + Send + Sync> = Arc::new(42);
    assert_eq!(output(show.bind(value), json!({})).await.text, "42");
}

#[test]
#[should_panic(expected = "tool `broken`: mend the `#[schemars]` attributes")]
fn a_bad_pattern_is_found_at_start_up() {
    #[tool(repeatable)]
    async fn broken(#[schemars(regex(pattern = "("))] text: String) -> String {
        text
    }

    drop(Tool::from(broken));
}

#[tool(
    effect,
    key = "{{pay}}-{order}-{part}",
    kind = "payment",
    timeout = "5s",
    resend_within = "1h30m"
)]
async fn pay(
    #[bind] bank: &FakeBank,
    attempt: &Attempt,
    order: &str,
    part: u8,
) -> Result<Payment, EffectError> {
    bank.pay(attempt, order.len() as u64 + u64::from(part))
        .await
}

#[tokio::test]
async fn an_effect_records_what_it_declares() {
    let bank = FakeBank::new();
    let thread = run(pay.bind(bank.clone()), json!({"order": "A{1}", "part": 2})).await;
    let EffectIntent {
        action,
        timeout_ms,
        recovery,
        ..
    } = first_intent(&thread);
    assert_eq!(
        (action.kind.as_str(), action.key.as_str()),
        ("payment", "{pay}-A{1}-2")
    );
    assert_eq!(
        (*timeout_ms, recovery.resend_within_ms, recovery.look_up),
        (5000, Some(5_400_000), false)
    );
    assert_eq!(bank.payments()[0].amount_cents, 6);
}

#[tokio::test]
async fn equal_calls_are_one_action_unless_per_call() {
    #[tool(effect)]
    async fn once(#[bind] bank: &FakeBank, attempt: &Attempt) -> Result<Payment, EffectError> {
        bank.pay(attempt, 1).await
    }

    #[tool(effect, per_call)]
    async fn each(#[bind] bank: FakeBank, attempt: &Attempt) -> Result<Payment, EffectError> {
        bank.pay(attempt, 1).await
    }

    let (first, second) = (FakeBank::new(), FakeBank::new());
    for tool in [once.bind(first.clone()), each.bind(second.clone())] {
        calling(tool, &[json!({}), json!({})])
            .await
            .start("agent", "Go")
            .await
            .unwrap();
    }
    assert_eq!((first.payments().len(), second.payments().len()), (1, 2));
}

#[tokio::test]
async fn any_plain_error_of_an_effect_is_unknown() {
    #[tool(effect)]
    async fn mail() -> std::io::Result<()> {
        Err(std::io::Error::other("the pipe broke"))
    }

    let mut thread = run(mail, json!({})).await;
    assert_eq!(thread.resume().await.unwrap(), State::Waiting);
    assert!(thread.effects()[0].doubt_deadline().is_some());
}

async fn find(bank: &FakeBank, attempt: &Attempt) -> Result<Option<Payment>, StepError> {
    Ok(bank.find(attempt))
}

#[tokio::test]
async fn a_look_up_settles_a_lost_reply() {
    #[tool(effect, look_up = find, settle = "2m")]
    async fn refund(#[bind] bank: &FakeBank, attempt: &Attempt) -> Result<Payment, EffectError> {
        bank.pay(attempt, 1).await
    }

    let bank = FakeBank::new();
    bank.fail_next(Fault::LoseReply);
    let mut thread = run(refund.bind(bank.clone()), json!({})).await;
    assert_eq!(thread.resume().await.unwrap(), State::Finished);
    assert_eq!(first_intent(&thread).recovery.settle_ms, Some(120_000));
    assert_eq!(
        (
            thread.trace().effect("tools").unwrap().known_by,
            bank.requests()
        ),
        (KnownBy::LookUp, 1)
    );
}

#[tokio::test]
async fn look_up_first_sends_nothing_that_the_service_has() {
    async fn found(_: &Attempt) -> Result<Found<u8>, std::io::Error> {
        Ok(Found::Done(7))
    }

    #[tool(effect, look_up = found, look_up_first)]
    async fn order() -> Result<u8, EffectError> {
        Ok(1)
    }

    assert_eq!(output(order, json!({})).await.data, json!(7));
}

async fn price(
    _: &FakeBank,
    cx: &Context,
    order: &str,
) -> Result<Intent<(u64, String)>, StepError> {
    if order != "1043" {
        return Err(StepError::refuse("there is no such order"));
    }
    Ok(Intent::new((5900, cx.turn().owner().to_owned())).facts(json!({"items": 2})))
}

#[tool(effect, intend = price, key = "{customer}-{order}")]
async fn charge(
    #[bind] bank: &FakeBank,
    attempt: &Attempt,
    #[serde(rename = "orderId")] order: &str,
    #[from_intend] cents: u64,
    #[from_intend] customer: String,
) -> Result<String, EffectError> {
    bank.pay(attempt, cents)
        .await
        .map(|_| format!("{customer} paid for {order}"))
}

#[tokio::test]
async fn intend_gives_what_the_model_may_not() {
    let bank = FakeBank::new();
    let tool = charge.bind(bank.clone());
    assert!(
        output(tool.clone(), json!({"orderId": "1043", "cents": 1}))
            .await
            .error
            .unwrap()
            .contains("cents")
    );
    assert!(
        output(tool.clone(), json!({"orderId": "9"}))
            .await
            .error
            .unwrap()
            .contains("no such order")
    );
    assert_eq!(bank.requests(), 0);

    let thread = run(tool, json!({"orderId": "1043"})).await;
    let EffectResult {
        action: Some(action),
        outcome: Outcome::Done,
        data,
        ..
    } = thread.trace().effect("tools").unwrap()
    else {
        panic!("{}", thread.trace());
    };
    assert_eq!(
        action.args,
        json!({"orderId": "1043", "cents": 5900, "customer": "local"})
    );
    assert_eq!(
        (action.key.as_str(), &action.facts),
        ("local-1043", &json!({"items": 2}))
    );
    assert_eq!(
        (data, bank.payments()[0].amount_cents),
        (&json!("local paid for 1043"), 5900)
    );
}

#[tokio::test]
async fn intend_can_make_the_key_and_sees_an_approvers_edit() {
    async fn keyed(_: &Context, to: String) -> Result<Intent<()>, StepError> {
        Ok(Intent::new(()).key(to.to_lowercase()))
    }

    #[tool(effect, intend = keyed)]
    async fn welcome(to: String) -> Result<String, EffectError> {
        Ok(to)
    }

    let mut thread = run(
        welcome.approval(Approval::by_owner().editable(["to"])),
        json!({"to": "User-1"}),
    )
    .await;
    thread
        .answer(
            thread.requests()[0].id(),
            json!({"approved": true, "args": {"to": "User-2"}}),
        )
        .await
        .unwrap();
    let action = &first_intent(&thread).action;
    assert_eq!(
        (action.key.as_str(), &action.args),
        ("user-2", &json!({"to": "User-2"}))
    );
}

#[tokio::test(start_paused = true)]
async fn abandon_does_not_wait_for_the_attempt() {
    #[tool(effect, on_cancel = "abandon", timeout = "1h")]
    async fn slow(#[bind] bank: &FakeBank, attempt: &Attempt) -> Result<Payment, EffectError> {
        bank.pay(attempt, 1).await
    }

    let bank = FakeBank::new();
    bank.fail_next(Fault::Hang);
    let catalog = calling(slow.bind(bank.clone()), &[json!({})]).await;
    let mut thread = catalog
        .running(Run::Background)
        .start("agent", "Go")
        .await
        .unwrap();
    while bank.requests() == 0 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    thread.cancel().await.unwrap();
    tokio::time::sleep(Duration::from_secs(60)).await;
    thread.refresh().await.unwrap();
    assert!(
        thread.effects()[0].attempts()[0].end.is_some(),
        "{}",
        thread.trace()
    );
}
