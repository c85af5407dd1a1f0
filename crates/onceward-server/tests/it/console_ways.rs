//! Finding things in the console, and a way on from every page.

use onceward::{Store, User};
use serde_json::{Value, json};

use crate::billing::Billing;
use crate::harness::{FINANCE, Harness, NOBODY, OPERATOR, OTHER, OWNER, Reply, id};
use crate::pages::{assert_says, part, words};
use crate::shop::Shop;

fn location(reply: &Reply) -> &str {
    reply.headers["location"].to_str().unwrap()
}

/// `name=value` of the cookie that a reply sets.
fn cookie(reply: &Reply, name: &str) -> String {
    let lines = reply.headers.get_all("set-cookie").iter();
    let mut pairs = lines.map(|line| part(line.to_str().unwrap(), "", ";"));
    pairs
        .find(|pair| pair.starts_with(name))
        .unwrap()
        .to_owned()
}

async fn first_row(server: &Harness, user: &str, path: &str) -> String {
    let html = server.page(user, path).await;
    let mark = if path.starts_with("/?") {
        "queued-"
    } else {
        "row-"
    };
    part(&html, &format!(r#"id="{mark}"#), "</a>").to_owned()
}

#[tokio::test]
async fn every_page_finds_an_old_action_by_its_order_key_thread_or_owner() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/store.db", folder.path().display());
    let sqlite = onceward::Catalog::open(&url).await.unwrap().store().clone();
    for store in [Store::memory(), sqlite] {
        let billing = Billing::new();
        let server = Harness::serve(billing.catalog(store), billing, |server| server).await;
        let finance = User::new(FINANCE).role("finance");
        let start = async |owner: &str, order: &str, is_paid: bool| {
            let catalog = server.catalog.by(User::new(owner));
            let mut thread = catalog
                .start("billing", format!("charge {order} 500"))
                .await
                .unwrap();
            if is_paid {
                let request = thread.requests()[0].id();
                thread
                    .answer_as(&finance, request, json!({"approved": true}))
                    .await
                    .unwrap();
            }
            thread.id().to_string()
        };
        // Threads and effects are read from the newest, and requests from the oldest.
        let paid = start(OTHER, "2005", true).await;
        start(OWNER, "12005", true).await;
        for order in 0..205 {
            start(OWNER, &format!("a{order}"), true).await;
            start(OWNER, &format!("b{order}"), false).await;
        }
        let waiting = start(OTHER, "3005", false).await;

        for query in ["2005", "order+2005", "charge-2005", &paid] {
            for list in ["/effects", "/threads"] {
                let row = first_row(&server, OPERATOR, &format!("{list}?q={query}")).await;
                assert!(row.starts_with(&paid), "{list} {query}: {row}");
            }
        }
        let row = first_row(&server, OPERATOR, &format!("/effects?q={OTHER}")).await;
        assert!(row.starts_with(&paid), "{row}");
        for query in ["3005", "order+3005", "charge-3005", &waiting, OTHER] {
            let row = first_row(&server, FINANCE, &format!("/?q={query}")).await;
            assert!(row.starts_with(&waiting), "{query}: {row}");
        }
        for list in ["/effects?", "/threads?", "/?state=decided&"] {
            let page = server
                .page(OPERATOR, &format!("{list}q={}", &paid[..8]))
                .await;
            assert_says(&page, "Clear the filters");
        }
        for query in [&waiting, OTHER, "charge-3005"] {
            assert!(
                !server
                    .page(OWNER, &format!("/?q={query}"))
                    .await
                    .contains(&format!("{waiting}."))
            );
        }
    }
}

#[tokio::test]
async fn the_inbox_goes_on_past_its_first_page_and_past_a_deleted_thread() {
    let server = Harness::new().await;
    let mut threads = Vec::new();
    for order in 0..52 {
        let thread = server.start(&format!("charge {order} 50000")).await;
        let request = &thread["requests"][0];
        if order < 50 {
            server
                .answer(FINANCE, request, json!({"approved": true}))
                .await
                .expect(200);
        }
        threads.push(thread);
    }
    let request = |thread: &Value| id(&thread["requests"][0]).to_owned();
    let (voted, first, second) = (
        request(&threads[0]),
        request(&threads[50]),
        request(&threads[51]),
    );
    assert!(
        server
            .page(FINANCE, "/")
            .await
            .contains(&format!("decide-{first}"))
    );
    let next = server.get(FINANCE, &format!("/?past={voted}")).await;
    assert_eq!(location(&next), format!("/requests/{first}"));

    server
        .catalog
        .delete(id(&threads[50]).parse().unwrap())
        .await
        .unwrap();
    let page = server.page(FINANCE, &format!("/?pin={first}")).await;
    assert_says(&page, "This request is not there");
    assert!(page.contains("data-live") && !page.contains(r#"value="approve""#));
    let next = server.get(FINANCE, &format!("/?past={first}")).await;
    assert_eq!(location(&next), format!("/requests/{second}"));
}

#[tokio::test]
async fn an_answer_after_the_sign_in_has_ended_comes_back_with_its_text() {
    let server = Harness::new().await;
    let thread = server.start("charge 1043 500").await;
    let request = format!("/requests/{}", id(&thread["requests"][0]));
    let send = async |method: &str, path: &str, cookies: &[&str], body: String| {
        let request = server.request(NOBODY, method, path);
        Reply::of(request.header("cookie", cookies.join("; ")).body(body)).await
    };
    let door = server.get(NOBODY, "/sign-in").await;
    let form = cookie(&door, "onceward-form");
    let csrf = part(&door.text, r#"name="csrf" value=""#, "\"");

    let body = "csrf=old&decision=reject&reason=Not+our+%3Corder%3E".to_owned();
    let lost = send("POST", &format!("{request}/answer"), &[&form], body).await;
    let unsent = cookie(&lost, "onceward-unsent");
    let door = send("GET", location(&lost), &[&form, &unsent], String::new()).await;
    assert_says(&door.text, "Not recorded. Your sign-in had ended.");

    let sign_in = format!("csrf={csrf}&token={FINANCE}");
    let entered = send("POST", location(&lost), &[&form, &unsent], sign_in.clone()).await;
    assert_eq!(location(&entered), request);
    let session = cookie(&entered, "onceward-session");
    let page = send("GET", &request, &[&form, &unsent, &session], String::new()).await;
    assert_says(&page.text, "Not recorded.");
    assert!(page.text.contains(r#"value="Not our &lt;order&gt;""#));
    assert_eq!(cookie(&page, "onceward-unsent"), "onceward-unsent=");
    assert_eq!(
        server.get(FINANCE, &format!("/api/v1{request}")).await.json["state"],
        "open"
    );

    // A second tab's form is from before that sign-in.
    let second_tab = send(
        "POST",
        "/sign-in?next=/threads",
        &[&form, &session],
        sign_in,
    )
    .await;
    assert_eq!(location(&second_tab), "/threads");
}

#[tokio::test]
async fn an_error_leads_back_to_its_page() {
    let server = Harness::new().await;
    let thread = server.start("charge 1043 500").await;
    let card = &thread["requests"][0];
    let request = format!("/requests/{}", id(card));
    let opened = server
        .get(FINANCE, &format!("{request}/answer?decision=approve"))
        .await;
    assert_eq!(opened.status, 405);
    assert!(
        opened.text.contains(&format!(r#"href="{request}""#)),
        "{}",
        opened.text
    );

    server
        .answer(FINANCE, card, json!({"approved": true}))
        .await
        .expect(200);
    let effect = format!(
        "/effects/{}",
        server.effect_with_key("charge_card", "charge-1043").await
    );
    let refused = server
        .post_form(OPERATOR, &format!("{effect}/release"), &[("reason", " ")])
        .await;
    assert_says(&refused.text, "Give a reason");
    assert!(refused.text.contains(&format!(r#"href="{effect}""#)));
}

#[tokio::test]
async fn a_chat_form_that_is_sent_twice_opens_one_turn() {
    let server = Harness::new().await;
    let page = server.page(OWNER, "/playground").await;
    assert!(page.contains(r#"name="form_id""#));
    let fields = |id| [("message", "mail"), ("form_id", id)];
    let first = server.post_form(OWNER, "/playground", &fields("1")).await;
    let again = server.post_form(OWNER, "/playground", &fields("1")).await;
    let chat = location(&first);
    assert_eq!(location(&again), chat);
    for _ in 0..2 {
        server.post_form(OWNER, chat, &fields("2")).await;
    }
    let path = chat.replace("/playground", "/api/v1/threads");
    let thread = server
        .get(OWNER, &format!("{path}?wait=60s"))
        .await
        .expect(200);
    let events = server
        .get(OWNER, &format!("{path}/events"))
        .await
        .expect(200);
    let inputs = events["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|event| event["type"] == "input");
    assert_eq!((&thread["state"], inputs.count()), (&"finished".into(), 2));
}

#[tokio::test]
async fn the_chat_keeps_its_model_and_notes_a_cut_or_empty_reply() {
    let server = Shop::default().serve().await;
    let fields = [("message", "long"), ("model", "large")];
    let started = server
        .post_form(OWNER, "/playground?agent=shop", &fields)
        .await;
    let chat = location(&started);
    let page = server
        .page_saying(OWNER, chat, "The reply was cut off")
        .await;
    assert!(page.contains(r#"<option value="large" selected>"#));
    server.post_form(OWNER, chat, &[("message", "mute")]).await;
    server
        .page_saying(OWNER, chat, "The agent's reply was empty")
        .await;
}

#[tokio::test]
async fn a_childs_request_is_answered_from_the_chat_while_messages_queue() {
    let shop = Shop::default();
    let server = shop.serve().await;
    let root = server.chat("front", "below refund 1042 500").await;
    let (request, child) = (id(&root["requests"][0]), id(&root["children"][0]));
    let (page, chat) = (
        format!("/threads/{}", id(&root)),
        format!("/playground/{}", id(&root)),
    );

    let list = server.page(OPERATOR, "/threads").await;
    assert!(list.contains(id(&root)) && !list.contains(child));
    assert_eq!(
        server
            .post_form(OWNER, &chat, &[("message", "over")])
            .await
            .status,
        303
    );
    assert_says(
        &server.page(OWNER, &chat).await,
        "Queued until this turn is over over",
    );

    let card = server.page(FINANCE, &format!("/requests/{request}")).await;
    assert_says(&card, "What customer-1 wrote below refund 1042 500");
    assert_says(&card, "What the calling agent asked of it refund 1042 500");
    let html = server.page(FINANCE, &page).await;
    assert_says(&html, "Asked by the sub-agent shop");
    assert_says(
        part(&html, r#"id="tree""#, "</section>"),
        "shop Waiting for approval",
    );
    let action = format!("/requests/{request}/answer?back=%2Fthreads%2F{}", id(&root));
    assert!(html.contains(&action));
    let answered = server
        .post_form(FINANCE, &action, &[("decision", "approve")])
        .await;
    assert_eq!(location(&answered), page);

    let html = server.page_saying(OWNER, &page, "closer Goodbye.").await;
    assert_eq!(shop.bank.payments().len(), 1);
    for wanted in [
        "front The tool said",
        "Sub-agent: shop Finished Refund order-1042 Done",
        "The sub-agent shop asked finance",
        "customer-1 queued a message",
        "Handed over to the agent closer",
    ] {
        assert_says(&html, wanted);
    }
    assert_says(&server.page(OWNER, &chat).await, "Chat with closer");
}

#[tokio::test]
async fn a_background_action_shows_its_card_and_its_outcome_is_not_the_users_word() {
    let server = Shop::default().serve().await;
    let root = server.chat("shop", "later 1042 500").await;
    let chat = format!("/playground/{}", id(&root));
    let page = server
        .page_saying(
            OWNER,
            &chat,
            "In the background: Later Waiting for approval",
        )
        .await;
    assert_says(&page, "A background action: the chat goes on meanwhile.");

    let inbox = server.get(FINANCE, "/api/v1/requests").await.expect(200);
    server
        .answer(FINANCE, &inbox["items"][0], json!({"approved": true}))
        .await
        .expect(200);
    let page = server
        .page_saying(OWNER, &chat, "Onceward told the agent about Later : Done")
        .await;
    assert_eq!(words(&page).matches("The user:").count(), 1);
}
