//! Spans follow the OpenTelemetry conventions for generative AI, and carry no content.

use std::cell::RefCell;
use std::fmt::{Debug, Write};

use onceward::Recovery;
use onceward::testing::FakeBank;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber};

use crate::desk::*;

thread_local!(static SEEN: RefCell<Option<String>> = const { RefCell::new(None) });

/// Writes down the fields of spans, on the thread that asks for them.
struct Fields;

fn note(field: &Field, value: &dyn Debug) {
    SEEN.with_borrow_mut(|seen| {
        seen.iter_mut()
            .for_each(|seen| writeln!(seen, "{field}={value:?}").unwrap())
    });
}

impl Subscriber for Fields {
    fn register_callsite(&self, _: &Metadata<'_>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        SEEN.try_with(|seen| seen.borrow().is_some())
            .unwrap_or(false)
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        span.record(&mut note);
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, values: &Record<'_>) {
        values.record(&mut note);
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn event(&self, _: &Event<'_>) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

#[tokio::test]
async fn a_turn_a_model_call_and_an_effect_each_have_a_span_with_no_content() {
    tracing::subscriber::set_global_default(Fields).unwrap();
    SEEN.set(Some(String::new()));
    let script = model(&[&[("refund", order("private-order", 900))]]);
    start(
        &catalog(tool_loop(
            &script,
            [Pay::new(&FakeBank::new(), Recovery::ask).tool()],
        )),
        "private words",
    )
    .await;
    let seen = SEEN.take().unwrap();
    for name in [
        "otel.name=invoke_agent desk",
        "gen_ai.operation.name=\"chat\"",
        "otel.name=execute_tool refund",
    ] {
        assert!(seen.contains(name), "{name} is not in {seen}");
    }
    assert!(!seen.contains("private"), "{seen}");
}
