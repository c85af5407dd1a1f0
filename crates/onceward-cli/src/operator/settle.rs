//! `settle`: many effects in doubt at once, as after an outage.

use std::collections::HashMap;

use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::args::Settle;
use super::screen::{Flow, note, progress, say, table};
use super::session::Session;
use super::show::items;
use super::text::{plain, relative};
use crate::{Error, Result};

/// What the server takes in one call.
const AT_ONCE: usize = 500;
const CODE_BYTES: usize = 4;

/// An effect, and the id by which the command acts on it: its own, or that of its request.
struct Target {
    effect: Value,
    id: Value,
}

pub(super) async fn run(session: &Session, args: Settle) -> Flow {
    let spinner = progress("Reading");
    let targets = find(session, &args).await?;
    drop(spinner);
    let code = code_of(&args, &targets);
    match &args.confirm {
        Some(given) if *given == code => act(session, &args, &targets).await,
        Some(_) => {
            let fault = "nothing was done: this code is not that of the effects that are in doubt now. \
                         Run the command without --confirm to see them";
            Err(Error::with_code(super::client::CONFLICT, fault).into())
        }
        None => preview(session, &args, &targets, &code),
    }
}

async fn find(session: &Session, args: &Settle) -> Result<Vec<Target>> {
    let client = &session.client;
    let filters = [("state", Some("in_doubt")), ("kind", Some(&*args.kind))];
    let (mut effects, _) = client.pages("/effects", &filters).take(0).await?;
    effects.retain(|effect| {
        let began = plain(&effect["created_at"]).parse::<Timestamp>();
        began.is_ok_and(|began| {
            args.since.is_none_or(|since| began >= since)
                && args.until.is_none_or(|until| began < until)
        })
    });
    if args.look_up {
        let own = |effect: Value| Target {
            id: effect["id"].clone(),
            effect,
        };
        return Ok(effects.into_iter().map(own).collect());
    }
    let filters = [("state", Some("open")), ("kind", Some("reconcile"))];
    let (requests, _) = client.pages("/requests", &filters).take(0).await?;
    let by_effect: HashMap<_, _> = requests
        .iter()
        .map(|it| (it["effect_id"].as_str(), &it["id"]))
        .collect();
    // An effect with no request is still in the hands of its recovery.
    let asked = |effect: Value| {
        let id = (*by_effect.get(&effect["id"].as_str())?).clone();
        Some(Target { effect, id })
    };
    Ok(effects.into_iter().filter_map(asked).collect())
}

/// A retry that ends in doubt has a new request, so a command that is run again does not send again.
fn code_of(args: &Settle, targets: &[Target]) -> String {
    let mut ids: Vec<String> = targets.iter().map(|target| plain(&target.id)).collect();
    ids.sort();
    let hash = digest(&SHA256, json!([args.outcome, ids]).to_string().as_bytes());
    let bytes = hash.as_ref()[..CODE_BYTES].iter();
    bytes.map(|byte| format!("{byte:02x}")).collect()
}

fn preview(session: &Session, args: &Settle, targets: &[Target], code: &str) -> Flow {
    let effects: Vec<&Value> = targets.iter().map(|target| &target.effect).collect();
    session.show(&json!({"effects": effects, "confirm": code}), |_| {
        if effects.is_empty() {
            return say("No such effect is in doubt, or none of them waits for an answer.");
        }
        let row = |effect: &&Value| {
            vec![plain(&effect["id"]), relative(&effect["created_at"]), plain(&effect["key"]), plain(&effect["idempotency_key"])]
        };
        table(&["EFFECT", "BEGAN", "KEY", "IDEMPOTENCY KEY"], effects.iter().map(row).collect())?;
        let deed = match args.outcome.as_deref() {
            None => "looked up",
            Some("done") => "recorded as done. One that the service never got is then never sent",
            Some("retry") => "sent again. One that the service did take may then happen twice",
            Some(_) => "recorded as failed, which frees their keys. One that the service did take may then happen twice",
        };
        say(format_args!("\nThese {} would be {deed}.", effects.len()))?;
        say(format_args!("Nothing is done yet. To go on, add --confirm {code}"))
    })
}

async fn act(session: &Session, args: &Settle, targets: &[Target]) -> Flow {
    let spinner = progress("Recording");
    let mut handled = Vec::new();
    for part in targets.chunks(AT_ONCE) {
        let ids: Vec<&Value> = part.iter().map(|target| &target.id).collect();
        let (path, body) = match &args.outcome {
            None => ("/effects/look-ups", json!({"effects": ids})),
            Some(outcome) => {
                let answer = json!({"outcome": outcome, "reason": args.reason});
                (
                    "/requests/answers",
                    json!({"requests": ids, "answer": answer}),
                )
            }
        };
        let page = session.client.post(path, body).await;
        let page =
            page.inspect_err(|_| note(format!("The first {} were handled.", handled.len())))?;
        handled.extend_from_slice(items(&page["items"]));
    }
    drop(spinner);
    let refused: Vec<&Value> = handled
        .iter()
        .filter(|it| !it["problem"].is_null())
        .collect();
    session.show(&json!({"items": handled}), |_| {
        for item in &refused {
            say(format_args!(
                "{}: {}",
                plain(&item["id"]),
                plain(&item["problem"]["detail"])
            ))?;
        }
        let taken = handled.len() - refused.len();
        say(format_args!(
            "Recorded for {taken} of {}. A worker goes on with their threads.",
            handled.len()
        ))
    })?;
    if refused.is_empty() {
        return Ok(());
    }
    Err(Error::failed(format!("{} were refused", refused.len())).into())
}
