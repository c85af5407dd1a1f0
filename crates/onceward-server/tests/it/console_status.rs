//! Every page and the API say the same, true thing of an action.

use std::sync::atomic::Ordering;

use onceward::testing::Fault;
use serde_json::{Value, json};

use crate::harness::{FINANCE, Harness, OPERATOR, OWNER, REPORTER, eventually, id};
use crate::pages::{assert_says, part, words};
use crate::shop::Shop;

fn card(thread: &Value) -> &Value {
    &thread["requests"][0]
}

async fn approve(server: &Harness, thread: &Value) -> Value {
    let yes = json!({"approved": true});
    server.answer(FINANCE, card(thread), yes).await.expect(200)
}

/// The tone of the line above the next request, once it says this.
async fn receipt_tone(server: &Harness, thread: &Value, wanted: &str) -> String {
    let path = format!("/?answered={}", id(card(thread)));
    let html = server.page_saying(FINANCE, &path, wanted).await;
    let line = html
        .split("<p ")
        .find(|tag| tag.contains(r#"id="receipt""#));
    part(line.unwrap(), r#"class="notice "#, "\"").to_owned()
}

/// A charge whose reply was lost, once an operator is asked about it.
async fn in_doubt(server: &Harness, order: &str) -> Value {
    let thread = server.start(&format!("charge {order} 500")).await;
    server.billing.bank.fail_next(Fault::LoseReply);
    approve(server, &thread).await;
    let path = format!("/api/v1/threads/{}", id(&thread));
    server
        .post(OWNER, &format!("{path}/resume"), json!({}))
        .await
        .expect(200);
    eventually(async || {
        let thread = server.get(OPERATOR, &path).await.json;
        (card(&thread)["kind"] == "reconcile").then_some(thread)
    })
    .await
}

#[tokio::test]
async fn the_line_of_an_approval_follows_its_action_in_that_states_colour() {
    let server = Harness::new().await;
    server.post_form(OPERATOR, "/hold", &[("hold", "on")]).await;
    let held = server.start("charge 1 500").await;
    approve(&server, &held).await;
    assert_eq!(receipt_tone(&server, &held, "On hold").await, "warn");
    assert_says(
        &server.page(OPERATOR, "/overview").await,
        "Approved, not sent 1",
    );
    let unsent = server.page(OPERATOR, "/threads?state=unsent").await;
    assert_says(&unsent, "charge 1 500 100 tokens On hold");
    server
        .post_form(OPERATOR, "/hold", &[("hold", "off")])
        .await;
    assert_eq!(
        receipt_tone(&server, &held, "The service did it").await,
        "good"
    );

    for (order, fault, wanted, tone) in [
        (2, Fault::Decline, "Refused", "bad"),
        (3, Fault::LoseReply, "It may have happened", "warn"),
    ] {
        let thread = server.start(&format!("charge {order} 500")).await;
        server.billing.bank.fail_next(fault);
        approve(&server, &thread).await;
        assert_eq!(receipt_tone(&server, &thread, wanted).await, tone);
    }
}

#[tokio::test]
async fn a_paid_refund_that_is_being_looked_up_never_reads_as_failed() {
    let shop = Shop::default();
    let server = shop.serve().await;
    let thread = server.chat("shop", "refund 1042 500").await;
    shop.bank.fail_next(Fault::LoseReply);
    let stopped = approve(&server, &thread).await;
    assert_eq!(shop.bank.payments().len(), 1);
    if stopped["state"] == "failed" {
        assert_eq!(stopped["status"]["label"], "In doubt");
        assert_eq!(stopped["in_doubt"][0]["status"]["over"], false);
    }
    let own = format!("/threads/{}", id(&thread));
    let chat = format!("/playground/{}", id(&thread));
    for (path, start) in [("/threads", "<table"), (&own, "<main"), (&chat, "<main")] {
        let text = words(part(&server.page(OWNER, path).await, start, "</main>"));
        assert!(text.contains("refund 1042 500"), "{text}");
        assert!(
            !text.to_lowercase().contains("failed") && !text.contains("Stopped"),
            "{text}"
        );
    }
    server.post_form(OWNER, &format!("{own}/resume"), &[]).await;
    let found = "A look-up found that the service did it.";
    server.page_saying(OWNER, &own, found).await;
    let request = format!("/api/v1/requests/{}", id(card(&thread)));
    assert_eq!(
        server.get(OWNER, &request).await.json["status"],
        json!({"label": "Done", "text": found, "tone": "good", "over": true})
    );
}

#[tokio::test]
async fn an_edit_that_fails_the_facts_comes_back_and_leaves_the_request_open() {
    let shop = Shop::default();
    let server = shop.serve().await;
    let thread = server.chat("shop", "refund 1042 2500").await;
    let request = format!("/requests/{}", id(card(&thread)));
    let form = part(
        &server.page(FINANCE, &request).await,
        r#"value="edit""#,
        "</form>",
    )
    .to_owned();
    let field = part(part(&form, "<input", ">"), r#"name=""#, "\"");
    let answer = format!("{request}/answer");

    for (typed, reason) in [
        ("10000", "more than the order's total"),
        ("4500", "the budget `order`"),
    ] {
        let fields = [("decision", "edit"), (field, typed)];
        let refused = server.post_form(FINANCE, &answer, &fields).await;
        assert_eq!(refused.status, 422);
        assert_says(&refused.text, reason);
        assert!(refused.text.contains(&format!(r#"value="{typed}""#)));
    }
    assert_eq!(
        server.get(FINANCE, &format!("/api/v1{request}")).await.json["state"],
        "open"
    );

    server
        .post_form(FINANCE, &answer, &[("decision", "edit"), (field, "1000")])
        .await;
    server
        .page_saying(FINANCE, &request, "The service did it")
        .await;
    assert_eq!(shop.bank.payments()[0].amount_cents, 1000);
}

#[tokio::test]
async fn an_expiry_reads_as_expired() {
    let server = Harness::new().await;
    let thread = server.start("charge brief 500").await;
    let path = format!("/threads/{}", id(&thread));
    let page = server
        .page_saying(OPERATOR, &path, "Expired, not sent")
        .await;
    assert_says(&page, "Expired Nobody decided in time");
    assert!(!words(&page).contains("person's decision"));
}

#[tokio::test]
async fn a_follow_up_and_a_taken_key_are_named_and_linked() {
    let server = Shop::default().serve().await;
    let first = server.chat("shop", "refund 1042 500").await;
    approve(&server, &first).await;
    let chat = server
        .page(OWNER, &format!("/playground/{}", id(&first)))
        .await;
    assert_says(&chat, "Send mail order-1042 (a follow-up of refund) Done");
    assert_says(
        &server.page(OPERATOR, "/effects").await,
        "Send mail A follow-up of refund",
    );

    for (cents, wanted) in [(500, "Already done"), (600, "Conflict")] {
        let again = server.chat("shop", &format!("refund 1042 {cents}")).await;
        let page = server
            .page(OPERATOR, &format!("/threads/{}", id(&again)))
            .await;
        assert_says(
            &page,
            &format!("Refund {wanted} An earlier action with its key"),
        );
        assert!(page.contains(r#"href="/effects?q=order-1042""#));
    }
}

#[tokio::test]
async fn a_thread_that_sleeps_on_a_key_says_so_and_links_its_holder_for_staff() {
    let server = Harness::new().await;
    let first = in_doubt(&server, "7").await;
    let chat = server
        .page(OWNER, &format!("/playground/{}", id(&first)))
        .await;
    assert_says(&chat, "Charge card charge-7 Needs a decision");
    assert_says(&chat, "a request about it stays open");

    let second = server.start("charge 7 500").await;
    let path = format!("/threads/{}", id(&second));
    let holder = format!("/effects/{}", id(&first["in_doubt"][0]));
    let page = server
        .page_saying(OPERATOR, &path, "Waiting for its key Another action")
        .await;
    assert!(page.contains(&holder));
    assert!(!server.page(OWNER, &path).await.contains(&holder));
}

#[tokio::test]
async fn an_alarm_comes_first_has_a_badge_and_links_the_second_payment() {
    let server = Harness::new().await;
    in_doubt(&server, "other").await;
    let written_off = in_doubt(&server, "8").await;
    let late = id(&written_off["in_doubt"][0]);
    eventually(async || {
        let reply = server
            .answer(OPERATOR, card(&written_off), json!({"outcome": "failed"}))
            .await;
        (reply.status == 200).then_some(())
    })
    .await;
    approve(&server, &server.start("charge 8 500").await).await;
    let second = server.effect_with_key("charge_card", "charge-8").await;
    let report = format!("/api/v1/effects/{late}/report");
    server
        .post(REPORTER, &report, json!({"outcome": "done"}))
        .await
        .expect(200);

    let page = server.page(OPERATOR, "/doubt").await;
    assert_says(&page, "In doubt ! 1 with an alarm 1");
    assert_says(&page, "1 alarm, 1 in doubt");
    assert_says(part(&page, r#"id="queued-"#, "</li>"), "charge-8 Alarm");
    assert_says(&page, "it may have happened twice");
    assert!(second != late && part(&page, r#"id="same-key""#, "</section>").contains(&second));
}

#[tokio::test]
async fn many_in_doubt_keep_their_label_and_only_those_of_the_preview_are_settled() {
    let server = Harness::new().await;
    for order in 0..103 {
        in_doubt(&server, &order.to_string()).await;
    }
    let list = server.page(OPERATOR, "/doubt").await;
    let queue = part(&list, r#"aria-label="Queue""#, "</nav>");
    assert_eq!(queue.matches("Needs a decision").count(), 103);
    let overview = server.page(OPERATOR, "/overview").await;
    assert_says(&overview, "In doubt 103");
    assert_says(&overview, "Charge card 103");

    let path = "/doubt/all?kind=charge_card";
    assert_eq!(server.get(FINANCE, path).await.status, 404);
    let preview = server.page(OPERATOR, path).await;
    let named = |prefix: &str| -> Vec<_> {
        let names = preview.split(r#"name=""#).map(|rest| part(rest, "", "\""));
        names
            .filter(|name| name.starts_with(prefix))
            .map(|name| (name, "on"))
            .collect()
    };
    let newcomer = in_doubt(&server, "newcomer").await;

    let looked_up = server
        .post_form(OPERATOR, "/doubt/look-up", &named("effect-"))
        .await;
    assert_says(&looked_up.text, "103 of 103 effects");
    let mut fields = named("request-");
    fields.push(("decision", "done"));
    assert_eq!(
        server
            .post_form(FINANCE, "/doubt/settle", &fields)
            .await
            .status,
        404
    );
    let settled = server.post_form(OPERATOR, "/doubt/settle", &fields).await;
    assert_says(
        &settled.text,
        "Your decision is recorded for 103 of 103 effects",
    );

    let left = server
        .get(OPERATOR, "/api/v1/effects?state=in_doubt")
        .await
        .expect(200);
    assert_eq!(left["items"].as_array().unwrap().len(), 1);
    assert_eq!(left["items"][0]["thread_id"], newcomer["id"]);
    assert_eq!(server.billing.bank.requests(), 104);
}

#[tokio::test]
async fn a_card_has_its_arguments_its_true_expiry_and_what_has_changed() {
    let shop = Shop::default();
    let server = shop.serve().await;
    let thread = server.chat("shop", "refund 1042 2500").await;
    let inbox = server.page(FINANCE, "/").await;
    assert_says(
        part(&inbox, r#"id="queued-"#, "</li>"),
        "Approve refund? Amount 25.00, Order ID 1042",
    );
    assert_says(&inbox, "Expires in 3 days");

    shop.fee.store(150, Ordering::SeqCst);
    let again = approve(&server, &thread).await;
    assert_eq!(receipt_tone(&server, &thread, "Asked anew").await, "warn");
    let page = server
        .page(FINANCE, &format!("/requests/{}", id(card(&again))))
        .await;
    assert_says(&page, "What is sent › Fee cents: was 0.00, is now 1.50");

    approve(&server, &again).await;
    let effect = server.effect_with_key("refund", "order-1042").await;
    let page = server.page(OPERATOR, &format!("/effects/{effect}")).await;
    assert!(part(&page, "Approved by", "<a ").contains("<time"));
}

#[tokio::test]
async fn a_receipt_says_whether_it_keeps_its_key() {
    let server = Harness::new().await;
    for (order, wanted) in [(1, "keeps its key taken"), (2, "does not keep its key")] {
        let thread = server.start(&format!("charge {order} 500")).await;
        if order == 2 {
            server.billing.bank.fail_next(Fault::Decline);
        }
        approve(&server, &thread).await;
        let key = format!("charge-{order}");
        let effect = server.effect_with_key("charge_card", &key).await;
        server
            .catalog
            .delete(id(&thread).parse().unwrap())
            .await
            .unwrap();
        assert_says(
            &server.page(OPERATOR, &format!("/effects/{effect}")).await,
            wanted,
        );
        assert!(
            server
                .page(OPERATOR, &format!("/effects?q={key}"))
                .await
                .contains(&effect)
        );
    }
}

#[tokio::test]
async fn a_sub_agents_doubt_is_its_conversations_status() {
    let shop = Shop::default();
    let server = shop.serve().await;
    let root = server.chat("front", "below refund 1042 500").await;
    shop.bank.fail_next(Fault::LoseRequest);
    approve(&server, &root).await;
    server
        .page_saying(OWNER, "/threads", "below refund 1042 500 In doubt")
        .await;
    let chat = server
        .page(OWNER, &format!("/playground/{}", id(&root)))
        .await;
    assert_says(&chat, "Refund order-1042");
    assert_says(&chat, "It may have happened");
}
