//! `threads`, `requests`, `effects` and `alarms`.

use serde_json::Value;

use super::args::{Effects, Limit, Requests, Threads};
use super::client::{Client, Pages};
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
    let filters = [
        ("state", args.state.as_deref()),
        ("owner", args.owner.as_deref()),
        ("agent", args.agent.as_deref()),
    ];
    list(
        session,
        "such threads",
        session.client.pages("/threads", &filters),
        &args.limit,
        |threads| {
            let row = |it: &Value| {
                vec![
                    plain(&it["id"]),
                    state_of(&it["state"]),
                    relative(&it["updated_at"]),
                    plain(&it["agent"]),
                    plain(&it["owner"]),
                ]
            };
            table(
                &["THREAD", "STATE", "UPDATED", "AGENT", "OWNER"],
                threads.iter().map(row).collect(),
            )
        },
    )
    .await
}

pub(super) async fn requests(session: &Session, args: Requests) -> Flow {
    if let Some(id) = args.id {
        return session.show(
            &session.client.get(&format!("/requests/{id}")).await?,
            |request| {
                show::request(request)?;
                if request["state"] == "open" {
                    note(format!("\n{}", show::how_to_answer(request)));
                }
                Ok(())
            },
        );
    }
    let state = Some(args.state.as_str()).filter(|state| *state != "all");
    let pages = session.client.pages(
        "/requests",
        &[("state", state), ("kind", args.kind.as_deref())],
    );
    // No table: whoever approves must see the whole action.
    list(
        session,
        &joined(
            [state.unwrap_or_default().to_owned(), "requests".to_owned()],
            " ",
        ),
        pages,
        &args.limit,
        |all| {
            all.iter()
                .try_for_each(|request| show::request(request).and_then(|()| say("")))
        },
    )
    .await
}

pub(super) async fn effects(session: &Session, args: Effects) -> Flow {
    if let Some(id) = args.id {
        return session.show(
            &session.client.get(&format!("/effects/{id}")).await?,
            show::effect,
        );
    }
    let filters = [
        ("state", args.state.as_deref()),
        ("key", args.key.as_deref()),
        ("idempotency_key", args.idempotency_key.as_deref()),
    ];
    list(
        session,
        "such effects",
        session.client.pages("/effects", &filters),
        &args.limit,
        effect_table,
    )
    .await
}

pub(super) async fn alarms(session: &Session, limit: Limit) -> Flow {
    list(
        session,
        "alarms",
        session.client.pages("/alarms", &[]),
        &limit,
        effect_table,
    )
    .await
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
