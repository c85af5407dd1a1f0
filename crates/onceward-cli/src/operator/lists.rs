//! `threads`, `requests`, `effects`, `alarms` and `budgets`.

use serde_json::Value;

use super::args::{Budgets, Effects, Limit, Requests, Threads};
use super::client::{Client, Pages, encode};
use super::screen::{Flow, note, progress, say, table};
use super::session::Session;
use super::show::{self, items, joined, state_of};
use super::text::{plain, relative};

async fn list(
    session: &Session,
    what: &str,
    pages: Pages<'_>,
    limit: &Limit,
    for_person: fn(&[Value]) -> Flow,
) -> Flow {
    let spinner = progress("Reading");
    let (found, has_more) = pages.take(limit.limit).await?;
    drop(spinner);
    session.show(&found.into(), |found| {
        match (items(found), &session.client) {
            ([], Client::Store { user, .. }) => {
                note(format!("No {what} in the tenant {:?}.", user.tenant()))
            }
            ([], _) => note(format!("No {what}.")),
            (found, _) => for_person(found)?,
        }
        Ok(())
    })?;
    if has_more {
        note(format!(
            "These are the first {}; --limit 0 lists all.",
            limit.limit
        ));
    }
    Ok(())
}

pub(super) async fn threads(session: &Session, args: Threads) -> Flow {
    let root = args.root.map(|root| root.to_string());
    let [since, until] = [args.since, args.until].map(|time| time.map(|time| time.to_string()));
    let filters = [
        ("state", args.state.as_deref()),
        ("owner", args.owner.as_deref()),
        ("agent", args.agent.as_deref()),
        ("unsent", args.unsent.then_some("true")),
        ("root_id", root.as_deref()),
        ("since", since.as_deref()),
        ("until", until.as_deref()),
    ];
    let pages = session.client.pages("/threads", &filters);
    list(session, "such threads", pages, &args.limit, thread_table).await
}

fn thread_table(threads: &[Value]) -> Flow {
    let row = |thread: &Value| {
        vec![
            plain(&thread["id"]),
            show::thread_state(thread),
            relative(&thread["updated_at"]),
            plain(&thread["agent"]),
            plain(&thread["owner"]),
        ]
    };
    let header = ["THREAD", "STATE", "UPDATED", "AGENT", "OWNER"];
    table(&header, threads.iter().map(row).collect())
}

/// It is false for a caller who may not list effects.
async fn is_key_done(session: &Session, request: &Value) -> bool {
    if request["kind"] != "approval" || request["state"] != "open" {
        return false;
    }
    let value = &request["value"];
    let (Some(kind), Some(key)) = (value["kind"].as_str(), value["key"].as_str()) else {
        return false;
    };
    let (kind, key) = (encode(kind), encode(key));
    let path = format!("/effects?kind={kind}&key={key}&state=done&limit=1");
    let page = session.client.get(&path).await;
    page.is_ok_and(|page| !show::items(&page["items"]).is_empty())
}

pub(super) async fn requests(session: &Session, args: Requests) -> Flow {
    if let Some(id) = args.id {
        let request = session.client.get(&format!("/requests/{id}")).await?;
        session.show(&request, show::request_with_hint)?;
        if is_key_done(session, &request).await {
            note(
                "\nAnother action with this key is done already. If you approve this one, it is sent \
                 only if that action is undone or released, or if an edit changes the key.",
            );
        }
        return Ok(());
    }
    let state = Some(args.state.as_str()).filter(|state| *state != "all");
    let filters = [("state", state), ("kind", args.kind.as_deref())];
    let pages = session.client.pages("/requests", &filters);
    let what = match state {
        Some(state) => format!("{state} requests"),
        None => "requests".to_owned(),
    };
    list(session, &what, pages, &args.limit, whole_requests).await
}

/// No table: whoever approves must see the whole action.
fn whole_requests(requests: &[Value]) -> Flow {
    for request in requests {
        show::request(request)?;
        say("")?;
    }
    Ok(())
}

pub(super) async fn effects(session: &Session, args: Effects) -> Flow {
    if let Some(id) = args.id {
        let effect = session.client.get(&format!("/effects/{id}")).await?;
        return session.show(&effect, show::effect);
    }
    let filters = [
        ("state", args.state.as_deref()),
        ("kind", args.kind.as_deref()),
        ("key", args.key.as_deref()),
        ("idempotency_key", args.idempotency_key.as_deref()),
        ("audit", args.audit.as_deref()),
        ("audit_name", args.audit_name.as_deref()),
        ("reference", args.reference.as_deref()),
    ];
    let pages = session.client.pages("/effects", &filters);
    list(session, "such effects", pages, &args.limit, effect_table).await
}

pub(super) async fn alarms(session: &Session, limit: Limit) -> Flow {
    let pages = session.client.pages("/alarms", &[]);
    list(session, "alarms", pages, &limit, effect_table).await
}

fn effect_table(effects: &[Value]) -> Flow {
    let row = |it: &Value| {
        let alarm = if it["alarm"] == true {
            state_of(&"alarm".into())
        } else {
            String::new()
        };
        let key = if it["key"].is_null() {
            "(receipt)".to_owned()
        } else {
            plain(&it["key"])
        };
        vec![
            plain(&it["id"]),
            joined([state_of(&it["state"]), alarm], ","),
            relative(&it["created_at"]),
            plain(&it["kind"]),
            key,
        ]
    };
    table(
        &["EFFECT", "STATE", "SENT", "KIND", "KEY"],
        effects.iter().map(row).collect(),
    )
}

pub(super) async fn budgets(session: &Session, args: Budgets) -> Flow {
    let filters = [
        ("name", args.name.as_deref()),
        ("per", args.per.as_deref()),
        ("current", (!args.all).then_some("true")),
    ];
    let pages = session.client.pages("/budgets", &filters);
    list(session, "such counts", pages, &args.limit, budget_table).await
}

fn budget_table(counts: &[Value]) -> Flow {
    let row = |count: &Value| {
        vec![
            plain(&count["name"]),
            plain(&count["used"]),
            plain(&count["limit"]),
            state_of(&count["level"]),
            plain(&count["period_end"]),
            plain(&count["per"]),
        ]
    };
    let header = ["BUDGET", "USED", "LIMIT", "LEVEL", "UNTIL", "FOR"];
    table(&header, counts.iter().map(row).collect())
}
