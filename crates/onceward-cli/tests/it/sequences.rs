//! Sequences and undos in the config file, by the manual's trip.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;
use crate::manual::blocks;

/// The hotel `full` refuses.
async fn shop(tables: &str) -> (Project, Mock) {
    let reply = |seen: &Seen| {
        if seen.body.contains("full") {
            return Answer::json(422, json!({"error": "no rooms"}));
        }
        Answer::json(200, json!({"id": format!("b{}", seen.repeats)}))
    };
    let (project, services) = with_bank(tables, reply).await;
    (project.variable("TRAVEL_URL", &services.url), services)
}

fn trip() -> String {
    blocks("how-to/sequences.md", "toml").concat()
}

fn sent(services: &Mock) -> Vec<String> {
    let line = |seen: Seen| format!("{} {}", seen.method, seen.target);
    services.seen("").into_iter().map(line).collect()
}

async fn submit(served: &Served, hotel: &str) -> Value {
    let args = json!({"trip": "7", "flight": "AZ 611", "hotel": hotel, "cents": 84_000});
    let body = json!({"tool": "book_trip", "args": args});
    served
        .call(OWNER, Method::POST, "/actions?wait=60s", Some(body))
        .await
}

async fn approve(served: &Served, action: &Value) -> Value {
    served.approve(FINANCE_1, action).await;
    let path = format!("/actions/{}?wait=60s", action["id"].as_str().unwrap());
    served.call(OWNER, Method::GET, &path, None).await
}

async fn next_card(served: &Served) -> Value {
    let first_open = async || {
        let open = served.call(FINANCE_1, Method::GET, "/requests?state=open", None);
        open.await["items"].get(0).cloned()
    };
    eventually("another card", first_open).await
}

fn states(action: &Value) -> Vec<&str> {
    let steps = action["steps"].as_array().unwrap().iter();
    steps.map(|step| step["state"].as_str().unwrap()).collect()
}

async fn page(served: &Served, user: &str, path: String) -> String {
    let request = client().get(format!("{}{path}", served.url));
    let reply = request.bearer_auth(token(user)).send().await.unwrap();
    reply.error_for_status().unwrap().text().await.unwrap()
}

#[tokio::test]
async fn a_refused_hotel_cancels_the_flight_and_the_trip_can_be_booked_again() {
    let (project, services) = shop(&trip()).await;
    let served = project.serve().await;
    let asked = submit(&served, "full").await;
    assert_eq!(
        asked["requests"][0]["value"]["steps"][0],
        json!({"tool": "book_flight"})
    );
    let id = asked["requests"][0]["id"].as_str().unwrap();
    let in_console = page(&served, FINANCE_1, format!("/requests/{id}")).await;
    let in_terminal = project.run(&["requests", id]).await.stdout;
    for card in [in_console, in_terminal] {
        for part in ["/hotels", "cancel_flight", "results.book_flight.id"] {
            assert!(card.contains(part), "{part}: {card}");
        }
    }

    let refused = approve(&served, &asked).await;
    assert_eq!(states(&refused), ["undone", "not_done", "not_started"]);
    assert_eq!(
        sent(&services),
        ["POST /flights", "POST /hotels", "DELETE /flights/b0"]
    );
    let thread = format!("/threads/{}", refused["thread_id"].as_str().unwrap());
    let shown = page(&served, OPERATOR, thread).await;
    assert!(shown.contains("Undone") && shown.contains("Not started"));

    let booked = approve(&served, &submit(&served, "open").await).await;
    assert_eq!(states(&booked), ["done"; 3]);
    let charge = services.seen("POST /charges").pop().unwrap().json();
    assert_eq!(charge, json!({"cents": 84_000, "memo": "Flight b1"}));

    let [_, hotel, card] =
        [0, 1, 2].map(|step| booked["steps"][step]["effect_id"].as_str().unwrap());
    let form = page(&served, OPERATOR, format!("/effects/{hotel}")).await;
    assert!(form.contains("Undo it"));
    let other = Mock::start(|_| Answer::json(200, json!({}))).await;
    let elsewhere = project
        .variable("USER", OPERATOR)
        .variable("TRAVEL_URL", &other.url);
    let ran = elsewhere.run(&["undo", hotel, "--reason", "moved"]).await;
    assert!(ran.stderr.contains("another service"), "{ran:?}");
    assert!(sent(&other).is_empty());

    let project = elsewhere.variable("TRAVEL_URL", &services.url);
    for _ in 0..2 {
        let ran = project.run(&["undo", hotel, "--reason", "moved"]).await;
        assert_eq!(ran.code, 0, "{ran:?}");
    }
    assert_eq!(services.seen("DELETE /hotels/b1").len(), 1);
    let ran = project.run(&["undo", card, "--reason", "moved"]).await;
    assert!(
        ran.code != 0 && ran.stderr.contains("it has no undo"),
        "{ran:?}"
    );
}

#[tokio::test]
async fn a_process_that_names_another_service_undoes_nothing() {
    let gated = "[tools.book_hotel]\napproval = { role = 'operator' }\n";
    let (project, services) = shop(&trip().replace("[tools.book_hotel]\n", gated)).await;
    let other = Mock::start(|_| Answer::json(200, json!({}))).await;
    let served = project.serve().await;
    let asked = submit(&served, "open").await;
    served.approve(FINANCE_1, &asked).await;
    let path = format!("/actions/{}", asked["id"].as_str().unwrap());
    let at_the_hotel = async || {
        let action = served.call(OPERATOR, Method::GET, &path, None).await;
        (states(&action).get(1) == Some(&"waiting")).then_some(action)
    };
    let action = eventually("the hotel's card", at_the_hotel).await;
    let status = action["status"]["text"].as_str().unwrap();
    assert!(status.contains("Earlier steps may be done"), "{status}");
    served.kill().await;

    let elsewhere = project.variable("TRAVEL_URL", &other.url);
    let request = action["requests"][0]["id"].as_str().unwrap();
    let ran = elsewhere.run(&["reject", request, "--as", OPERATOR]).await;
    assert_eq!(ran.code, 0, "{ran:?}");
    assert_eq!(sent(&services), ["POST /flights"]);

    let project = elsewhere.variable("TRAVEL_URL", &services.url);
    let served = project.serve().await;
    let over = format!("{path}?wait=60s");
    let rejected = served.call(OWNER, Method::GET, &over, None).await;
    assert_eq!(states(&rejected), ["left", "not_done", "not_started"]);
    let flight = rejected["steps"][0]["effect_id"].as_str().unwrap();
    assert!(project.run(&["alarms"]).await.stdout.contains(flight));
    let shown = project.run(&["effects", flight]).await.stdout;
    assert!(shown.contains("another service"), "{shown}");

    let undo = ["undo", flight, "--reason", "left", "--as", OPERATOR];
    assert_eq!(project.run(&undo).await.code, 0);
    assert_eq!(sent(&services), ["POST /flights", "DELETE /flights/b0"]);
    assert!(sent(&other).is_empty());
}

#[tokio::test]
async fn a_request_that_a_deploy_changes_asks_anew() {
    let (project, services) = shop(&trip()).await;
    let served = project.serve().await;
    let asked = submit(&served, "open").await;
    served.kill().await;
    project.configure(&trip().replace("Flight {{", "Gift {{"));
    let served = project.serve().await;
    served.approve(FINANCE_1, &asked).await;
    let card = next_card(&served).await;
    assert!(card["value"]["steps"][2].to_string().contains("Gift"));
    assert!(sent(&services).is_empty());
}

#[tokio::test]
async fn a_bad_definition_stops_start_up_with_its_line_and_its_fix() {
    let steps = r#"["book_flight", "book_hotel", "charge_card"]"#;
    for (old, new, fix) in [
        (steps, r#"["book_flite"]"#, "Did you mean `book_flight`?"),
        (
            steps,
            r#"["charge_card", "book_flight", "book_hotel"]"#,
            "too early",
        ),
        (steps, r#"["book_flight", "book_trip"]"#, "must have kind"),
        (
            steps,
            r#"["book_flight", "book_hotel", "book_hotel", "charge_card"]"#,
            "twice",
        ),
        (
            r#"undo = "cancel_hotel""#,
            r#"undo = "book_flight""#,
            "nothing undoes an undo",
        ),
        (
            "results.book_flight",
            "results.book_plane",
            "no step before this one",
        ),
    ] {
        assert!(trip().contains(old), "{old}");
        let (project, _services) = shop(&trip().replace(old, new)).await;
        let ran = project.run(&["check", "--offline"]).await;
        assert_eq!(ran.code, 2, "{ran:?}");
        assert!(
            ran.stderr.contains("onceward.toml:") && ran.stderr.contains(fix),
            "{ran:?}"
        );
    }
}

#[tokio::test]
async fn a_fact_that_a_step_adds_to_a_result_is_shown_and_covered() {
    let fee = |seen: &Seen| Answer::json(200, json!({"cents": 100 + seen.repeats.min(1)}));
    let fees = Mock::start(fee).await;
    let url = &fees.url;
    let tables = trip().replace(
        "{{ args.cents }}",
        "{{ facts.fee.cents + results.book_flight.price }}",
    ) + &format!(
        "[tools.charge_card.facts.fee]\nrequest = {{ method = 'GET', url = '{url}/fee' }}"
    );
    let (project, services) = shop(&tables).await;
    let served = project.serve().await;
    served
        .approve(FINANCE_1, &submit(&served, "open").await)
        .await;
    let card = next_card(&served).await["value"]["steps"][2].to_string();
    assert!(card.contains("where facts.fee.cents is 101"), "{card}");
    assert!(sent(&services).is_empty());
}

#[tokio::test]
async fn a_follow_up_runs_anew_for_an_effect_that_was_released() {
    let mail =
        "[tools.mail]\nkind = 'effect'\nrequest = { method = 'POST', url = '${BANK_URL}/mail' }";
    let tables = blocks("how-to/news.md", "toml").concat();
    let (tables, _inbound) = tables.split_once("[inbound").unwrap();
    let (project, services) = shop(&format!("{tables}then = ['mail']\n{mail}")).await;
    let served = project.serve().await;
    for (mails, scope) in [(1, "a"), (2, "b")] {
        let body = json!({"tool": "pay_out", "args": {"invoice": "7", "cents": 5}, "scope": scope});
        served
            .call(OWNER, Method::POST, "/actions", Some(body))
            .await;
        let is_sent = async || (services.seen("POST /mail").len() == mails).then_some(());
        eventually("the mail", is_sent).await;
        let found = served
            .call(OPERATOR, Method::GET, "/effects?key=payout-7", None)
            .await;
        let path = format!(
            "/effects/{}/release",
            found["items"][0]["id"].as_str().unwrap()
        );
        served
            .call(
                OPERATOR,
                Method::POST,
                &path,
                Some(json!({"reason": "bounced"})),
            )
            .await;
    }
}
