//! Writes other than answers, and the hold.

use std::io::IsTerminal;

use axum::http::Method;
use onceward::User;
use serde_json::{Value, json};

use super::actions::{self, NOT_DONE, NOT_OVER, show_and_exit};
use super::args::{Cancel, Cancellable, Delete, Nothing, Reasoned, Report, Resume, Undo, Wait};
use super::client::{Client, THREAD_FAILED, encode};
use super::keyboard::Keyboard;
use super::screen::{Flow, bold, fields, note, progress, say, state};
use super::session::Session;
use super::show::{self, after, items, joined};
use super::text::{self, plain, relative};
use crate::{Error, Result};

/// The thread once it stops running, unless nobody is to wait or this process cannot run it.
pub(super) async fn settled(session: &Session, mut thread: Value, wait: &Wait) -> Result<Value> {
    if session.client.only_queues(&thread) || wait.no_wait {
        if matches!(session.client, Client::Store { .. })
            && !matches!(thread["state"].as_str(), Some("waiting" | "finished"))
        {
            note("It is recorded, and a worker goes on with the thread.");
        }
        return Ok(thread);
    }
    let _spinner = progress("It is recorded, and the thread is running");
    while thread["state"] == "running" {
        let read = session
            .client
            .get(&format!("/threads/{}?wait=20s", plain(&thread["id"])))
            .await;
        match read {
            Ok(later) => thread = later,
            // The write stands, and an error here would say otherwise.
            Err(error) => {
                note(format!(
                    "It is recorded, but the thread cannot be followed: {error}"
                ));
                break;
            }
        }
    }
    Ok(thread)
}

pub(super) fn check_not_failed(thread: &Value) -> Result {
    if thread["state"] != "failed" {
        return Ok(());
    }
    if !items(&thread["in_doubt"]).is_empty() {
        let message = "an action may or may not have happened: do not repeat it, but `onceward resume` the thread";
        return Err(Error::with_code(THREAD_FAILED, message));
    }
    if thread["status"]["tone"] == "warn" {
        return Err(Error::with_code(
            THREAD_FAILED,
            plain(&thread["status"]["text"]),
        ));
    }
    let message = format!("the thread has failed: {}", plain(&thread["failure"]));
    Err(Error::with_code(THREAD_FAILED, message))
}

pub(super) async fn resume(session: &Session, args: Resume) -> Flow {
    let thread = session
        .client
        .post(&format!("/threads/{}/resume", args.id), None)
        .await?;
    let thread = settled(session, thread, &args.wait).await?;
    session.show(&thread, show::thread)?;
    if args.wait.no_wait || session.client.only_queues(&thread) {
        Ok(())
    } else {
        Ok(check_not_failed(&thread)?)
    }
}

pub(super) async fn cancel(session: &Session, args: Cancel) -> Flow {
    let path = match args.id {
        Cancellable::Action(id) => return actions::cancel(session, id).await,
        Cancellable::Thread(id) => format!("/threads/{id}/cancel"),
    };
    let thread = session.client.post(&path, None).await?;
    session.show(&thread, show::thread)
}

pub(super) async fn report(session: &Session, args: Report) -> Flow {
    let body = json!({"outcome": args.outcome, "data": args.data.or(args.reason.map(Value::from))});
    let effect = session
        .client
        .post(&format!("/effects/{}/report", args.id), body)
        .await?;
    // A reporter may not see the thread.
    if let Ok(thread) = session.client.thread(&effect["thread_id"]).await {
        settled(session, thread, &args.wait).await?;
    }
    session.show(&effect, show::effect)
}

pub(super) async fn release(session: &Session, args: Reasoned) -> Flow {
    with_reason(session, "release", args).await
}

pub(super) async fn undo(session: &Session, args: Undo) -> Flow {
    let path = format!("/effects/{}/undo?wait=20s", args.id);
    let body = json!({"reason": args.reason});
    let effect = session.client.post(&path, body).await?;
    let code = if effect["undone"] == true {
        0
    } else if effect["undo_state"].is_null() {
        NOT_DONE
    } else {
        NOT_OVER
    };
    show_and_exit(session, &effect, show::effect, code)
}

pub(super) async fn acknowledge(session: &Session, args: Reasoned) -> Flow {
    with_reason(session, "acknowledge", args).await
}

async fn with_reason(session: &Session, verb: &str, args: Reasoned) -> Flow {
    let path = format!("/effects/{}/{verb}", args.id);
    let body = json!({"reason": args.reason});
    let effect = session.client.post(&path, body).await?;
    session.show(&effect, show::effect)
}

pub(super) async fn delete(session: &Session, args: Delete) -> Flow {
    let owner = args.owner.unwrap_or_default();
    let (path, what) = match args.id {
        Some(id) => (format!("/threads/{id}"), format!("the thread {id}")),
        None => (
            format!("/users/{}", encode(&owner)),
            format!("every thread of {}", text::line(&owner)),
        ),
    };
    if !args.yes {
        if !std::io::stdin().is_terminal() {
            return Err(Error::usage(format!("this erases {what} for good: add --yes")).into());
        }
        let reply = Keyboard::new()
            .ask(&format!("Erase {what} for good? [y/N] "))
            .await?;
        if !matches!(reply.as_deref(), Some("y" | "yes")) {
            return Err(Error::failed("nothing was erased").into());
        }
    }
    let spinner = progress("Erasing");
    session.client.call(Method::DELETE, &path, None).await?;
    drop(spinner);
    session.show(&json!({"deleted": true}), |_| {
        say(format_args!("Erased {what}. Effects have left receipts."))
    })
}

pub(super) async fn hold(session: &Session, _: Nothing) -> Flow {
    match whole_store(session) {
        Some((catalog, user)) => catalog.hold_all(user.id()).await.map_err(Error::from)?,
        None => drop(session.client.call(Method::PUT, "/hold", None).await?),
    }
    session.show(&holds(session).await?, show_holds)?;
    note("An attempt that had begun may still arrive. Approvals and look-ups go on.");
    Ok(())
}

pub(super) async fn unhold(session: &Session, _: Nothing) -> Flow {
    match whole_store(session) {
        Some((catalog, _)) => catalog.unhold().await.map_err(Error::from)?,
        None => drop(session.client.call(Method::DELETE, "/hold", None).await?),
    }
    session.show(&holds(session).await?, show_holds)
}

pub(super) async fn status(session: &Session, _: Nothing) -> Flow {
    let holds = holds(session).await?;
    let mut overview = session.client.get("/overview").await?;
    if let Some(fields) = overview.as_object_mut() {
        fields.insert("holds".to_owned(), holds["holds"].clone());
    }
    session.show(&overview, |overview| {
        show_holds(&holds)?;
        let row = |label: &str, count: &str, oldest: &str| {
            let oldest = after("the oldest", relative(&overview[oldest]));
            let value = joined([plain(&overview[count]), oldest], ", ");
            (label.to_owned(), value)
        };
        let mut rows = vec![
            row("open requests", "open_requests", "oldest_request"),
            row("effects in doubt", "effects_in_doubt", "oldest_in_doubt"),
            row("alarms", "alarms", ""),
            row("stopped threads", "failed_threads", ""),
            row("waiting to be sent", "unsent", "oldest_unsent"),
        ];
        for doubts in items(&overview["doubts"]) {
            let (count, kind) = (plain(&doubts["count"]), plain(&doubts["kind"]));
            let line = format!(
                "{count} of the kind {kind}, the oldest {}",
                relative(&doubts["since"])
            );
            rows.push(("in doubt".to_owned(), line));
        }
        fields(rows)
    })
}

/// The API knows one tenant at a time, so the switch of the whole store is set here.
fn whole_store(session: &Session) -> Option<(&onceward::Catalog, &User)> {
    match &session.client {
        Client::Store { catalog, user, .. } if !session.names_tenant => Some((catalog, user)),
        _ => None,
    }
}

async fn holds(session: &Session) -> Result<Value> {
    let Some((catalog, _)) = whole_store(session) else {
        return session.client.get("/hold").await;
    };
    let holds = catalog.holds().await?.into_iter();
    let holds: Vec<_> = holds
        .map(|it| json!({"tenant": it.tenant, "actor": it.actor, "since": it.since.to_string()}))
        .collect();
    Ok(json!({"held": !holds.is_empty(), "holds": holds}))
}

fn show_holds(holds: &Value) -> Flow {
    if holds["held"] != true {
        return say("No hold: effects are sent.");
    }
    for hold in items(&holds["holds"]) {
        let scope = if hold["tenant"].is_null() {
            "the whole store".to_owned()
        } else {
            after("the tenant", plain(&hold["tenant"]))
        };
        let actor = plain(&hold["actor"]);
        let since = relative(&hold["since"]);
        say(format_args!(
            "{}: nothing is sent for {scope}. Set by {actor}, {since}.",
            bold(state("On hold"))
        ))?;
    }
    Ok(())
}
