//! A store with what format 2 added: actions, budgets, rejections, sequences, news and several agents.

use std::collections::BTreeSet;

use onceward::action::{Action, ActionState, Actions, Submission};
use onceward::model::Message;
use onceward::store::{BudgetQuery, EffectQuery, MAX_PAGE, NoticeKind, ThreadQuery};
use onceward::testing::internals::stored_json;
use onceward::testing::{FakeBank, Fault, ScriptedModel};
use onceward::trace::{EffectState, ModelOutput, Withdrawn};
use onceward::*;
use serde_json::{Value, json};

use super::reading::{EVENTS_OF_FORMAT_2, names};
use crate::desk::{Order, Pay, amounts, decide, order};
use crate::processes::database::Database;
use crate::processes::{until, until_thread};

/// Calls the tool that the user names, with these arguments. It answers anything else with "Noted.".
fn model(tool: &'static str, args: Value) -> ScriptedModel {
    ScriptedModel::from_fn(move |request| match request.messages.last() {
        Some(Message::User(_)) if request.last_user_text() == tool => {
            ModelOutput::call(tool, args.clone())
        }
        _ => ModelOutput::text("Noted."),
    })
}

fn effect(name: &str, pay: Pay) -> Tool {
    Tool::effect(name, "", json::Schema::of::<Order>().unwrap(), pay)
}

/// Its second step is always refused.
fn trip(bank: &FakeBank) -> Tool {
    let keyless = Pay {
        key: |intent, _| intent,
        ..Pay::new(bank, Recovery::ask)
    };
    let sold_out = Pay {
        perform: |_| Some(Err(EffectError::refused("sold out"))),
        ..keyless.clone()
    };
    let cancel = effect("cancel_flight", keyless.clone());
    let flight = effect("flight", keyless).undo(cancel, |_| Ok(order("cancel", 1)));
    let steps = Sequence::new("trip", "", json::Schema::of::<Order>().unwrap());
    steps.step(flight).step(effect("hotel", sold_out)).into()
}

async fn catalog(url: &str, bank: &FakeBank) -> Catalog {
    let refund = Pay::new(bank, Recovery::ask)
        .tool()
        .approval(Approval::by("finance"))
        .budget(Budget::new("total", 10_000).amount("args.cents"))
        .audit("order", "args.order");
    let actions = Actions::new().tool(refund.clone()).tool(trip(bank));
    let desk = ReactAgent::new(model("clerk", json!({"input": "refund"})))
        .tool(Tool::agent("clerk", ""))
        .on_busy(OnBusy::Queue);
    let clerk = ReactAgent::new(model("refund", order("child", 30))).tool(refund.clone());
    let chat = ReactAgent::new(model("refund", order("background", 40))).tool(refund.background());
    let triage = ReactAgent::new(model("transfer_to_chat", json!({}))).handoff("chat", "");
    let kinds = names::<NoticeKind>();
    let catalog = Catalog::open(url).await.unwrap();
    let catalog = catalog
        .subscriber("all", kinds.iter().map(|kind| kind.parse().unwrap()))
        .agent("desk", desk)
        .agent("clerk", clerk)
        .agent("chat", chat)
        .agent("triage", triage);
    catalog
        .actions(actions)
        .unwrap()
        .by(User::new("customer-1"))
}

async fn refund(catalog: &Catalog, name: &str, cents: u64) -> Action {
    let submission = Submission::new("refund", order(name, cents));
    catalog.submit(submission).await.unwrap()
}

async fn answer(action: &Action, approved: bool) -> Thread {
    let mut thread = action.thread().clone();
    let answer = json!({"approved": approved});
    decide(&mut thread, answer).await.unwrap();
    thread
}

async fn all_threads(catalog: &Catalog) -> Vec<Thread> {
    let rows = catalog.threads(ThreadQuery::new().limit(MAX_PAGE)).await;
    let mut threads = Vec::new();
    for row in rows.unwrap().items {
        let root = catalog.thread(row.id).await.unwrap();
        for child in root.children() {
            threads.push(catalog.thread(child.id).await.unwrap());
        }
        threads.push(root);
    }
    threads.sort_by_key(Thread::id);
    threads.dedup_by_key(|thread| thread.id());
    threads
}

pub(super) async fn write(url: &str) {
    let bank = FakeBank::new();
    let catalog = catalog(url, &bank).await;
    let worker = tokio::spawn(catalog.worker().run());

    let paid = answer(&refund(&catalog, "paid", 8_500).await, true).await;
    let memo = catalog.set_memo(paid.id(), "card", Some("posted".to_owned()));
    memo.await.unwrap();
    refund(&catalog, "over the limit", 2_000).await;
    refund(&catalog, "waiting", 20).await;

    let mut withdrawn = refund(&catalog, "rejected", 11).await.thread().clone();
    answer(&refund(&catalog, "rejected", 12).await, false).await;
    let is_withdrawn = |it: &Thread| it.trace().by_type::<Withdrawn>().next().is_some();
    until_thread(&mut withdrawn, is_withdrawn).await;
    withdrawn.cancel().await.unwrap();

    bank.fail_next(Fault::LoseReply);
    let mut lost = answer(&refund(&catalog, "lost", 100).await, true).await;
    let news = News::failed("it bounced").reference("re_1");
    lost.hear(lost.effects()[0].id(), news).await.unwrap();

    let trip = Submission::new("trip", order("trip", 70));
    catalog.submit(trip).await.unwrap();

    let mut desk = catalog.start("desk", "clerk").await.unwrap();
    until_thread(&mut desk, |desk| !desk.requests().is_empty()).await;
    desk.send("Queued.").await.unwrap();
    let mut chat = catalog.start("triage", "transfer_to_chat").await.unwrap();
    chat.send("refund").await.unwrap();
    until("the background action waits", async || {
        let action = catalog.thread(chat.children()[0].id).await;
        action.is_ok_and(|action| action.state() == State::Waiting)
    })
    .await;
    catalog.shutdown().await;
    worker.abort();
}

pub(super) async fn read_and_finish(database: &Database) {
    let bank = FakeBank::new();
    let catalog = catalog(&database.url(), &bank).await;
    let mut threads = all_threads(&catalog).await;
    check_events(database, &threads);

    let counts = catalog.budgets(BudgetQuery::new()).await.unwrap().items;
    assert_eq!((counts.len(), counts[0].used), (1, 8_600));
    let query = EffectQuery::new().audit("paid");
    let receipts = catalog.effects(query).await.unwrap().items;
    assert_eq!(receipts[0].state, EffectState::Done);
    let memos = catalog.memos(receipts[0].id.thread()).await.unwrap();
    assert_eq!(memos, [("card".to_owned(), "posted".to_owned())]);

    tokio::spawn(catalog.worker().run());
    for thread in &mut threads {
        thread.refresh().await.unwrap();
        if thread.parent().is_none_or(|parent| parent.background)
            && thread.state() == State::Waiting
        {
            decide(thread, json!({"approved": true})).await.unwrap();
        }
    }
    for thread in &mut threads {
        let is_over = |it: &Thread| it.state().is_over() && it.queue().next().is_none();
        until_thread(thread, is_over).await;
    }
    let repeat = refund(&catalog, "paid", 8_500).await;
    assert_ne!(repeat.state(), ActionState::Waiting);
    let again = refund(&catalog, "rejected", 13).await;
    assert!(again.requests()[0].rejection.is_some());

    let mut paid = amounts(&bank);
    paid.sort_unstable();
    assert_eq!(paid, [20, 30, 40]);
    catalog.shutdown().await;
}

fn check_events(database: &Database, threads: &[Thread]) {
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    let events = threads.iter().flat_map(|thread| thread.trace().iter());
    let read: Vec<_> = events.map(|event| json(&stored_json(event))).collect();
    let stored = database.sql("SELECT body FROM events ORDER BY thread, seq");
    assert_eq!(read, Vec::from_iter(stored.iter().map(|text| json(text))));

    let fields = read.iter().filter_map(|event| event["body"].as_object());
    let found: BTreeSet<_> = fields.flat_map(|event| event.keys().cloned()).collect();
    for kind in EVENTS_OF_FORMAT_2 {
        assert!(found.contains(kind), "no {kind} among {found:?}");
    }
}
