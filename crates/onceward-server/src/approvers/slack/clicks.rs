//! `POST /slack/interactions`: a click on a card, or the dialog that rejects.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use onceward::User;
use onceward::trace::RequestId;
use ring::hmac;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::Slack;
use super::api::Api;
use super::blocks::{self, APPROVE, REASON, REJECT};
use super::poster::{Posted, update};
use crate::SetupError;
use crate::app::App;
use crate::approvers::card::{Card, Subject};
use crate::extract::RawBody;
use crate::problem::{Code, Problem};
use crate::service::Caller;

const MAX_AGE: Duration = Duration::from_mins(5);
/// Slack waits three seconds. Work that takes longer goes on, and reports in the channel.
const PATIENCE: Duration = Duration::from_secs(2);

struct Desk {
    app: App,
    api: Api,
    key: hmac::Key,
    tenant: String,
}

/// What someone did in Slack.
struct Click {
    member: String,
    channel: String,
    request: RequestId,
    /// The card, unless this comes from the dialog.
    ts: Option<String>,
    wish: Wish,
}

enum Wish {
    Approve,
    OpenDialog { trigger_id: String },
    Reject { reason: String },
}

pub(in crate::approvers) fn routes(app: &App, slack: &Slack) -> Result<Router<App>, SetupError> {
    let desk = Arc::new(Desk {
        app: app.clone(),
        api: Api::new(slack)?,
        key: hmac::Key::new(hmac::HMAC_SHA256, slack.signing_secret.as_bytes()),
        tenant: slack.tenant.clone(),
    });
    let handler =
        move |headers: HeaderMap, RawBody(body): RawBody| receive(desk.clone(), headers, body);
    Ok(Router::new().route("/slack/interactions", post(handler)))
}

async fn receive(desk: Arc<Desk>, headers: HeaderMap, body: Vec<u8>) -> Result<Response, Problem> {
    verify(&desk.key, &headers, &body)
        .map_err(|fault| Problem::new(Code::Unauthenticated, fault))?;
    // Slack also tells of a click on a link, and checks the certificate with an empty call.
    let Some(click) = Click::read(&body) else {
        return Ok(StatusCode::OK.into_response());
    };
    let (to_dialog, refusal) = oneshot::channel();
    tokio::spawn(desk.act(click, to_dialog).in_current_span());
    Ok(match tokio::time::timeout(PATIENCE, refusal).await {
        Ok(Ok(words)) => {
            Json(json!({"response_action": "errors", "errors": {REASON: words}})).into_response()
        }
        _ => StatusCode::OK.into_response(),
    })
}

fn verify(key: &hmac::Key, headers: &HeaderMap, body: &[u8]) -> Result<(), &'static str> {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let (Some(time), Some(given)) = (
        header("x-slack-request-timestamp"),
        header("x-slack-signature"),
    ) else {
        return Err("the call has no signature from Slack");
    };
    let signed = [b"v0:", time.as_bytes(), b":", body].concat();
    let mut expected = "v0=".to_owned();
    for byte in hmac::sign(key, &signed).as_ref() {
        expected += &format!("{byte:02x}");
    }
    if !bool::from(expected.as_bytes().ct_eq(given.as_bytes())) {
        return Err("the signature does not fit the signing secret");
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    match time.parse::<u64>() {
        Ok(seconds) if seconds.abs_diff(now.as_secs()) <= MAX_AGE.as_secs() => Ok(()),
        _ => Err("the signature's time is more than five minutes from this server's"),
    }
}

impl Click {
    fn read(body: &[u8]) -> Option<Self> {
        let (_, payload) = form_urlencoded::parse(body).find(|(name, _)| name == "payload")?;
        let payload: Value = serde_json::from_str(&payload).ok()?;
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let member = text(&payload["user"]["id"])?;
        if payload["type"] == "view_submission" {
            let view = &payload["view"];
            let (request, channel) = view["private_metadata"].as_str()?.split_once(' ')?;
            let reason =
                text(&view["state"]["values"][REASON][REASON]["value"]).unwrap_or_default();
            return (view["callback_id"] == REJECT).then_some(Self {
                member,
                channel: channel.to_owned(),
                request: request.parse().ok()?,
                ts: None,
                wish: Wish::Reject { reason },
            });
        }
        let action = &payload["actions"][0];
        let wish = match action["action_id"].as_str()? {
            APPROVE => Wish::Approve,
            REJECT => Wish::OpenDialog {
                trigger_id: text(&payload["trigger_id"])?,
            },
            _ => return None,
        };
        let container = &payload["container"];
        let channel = text(&container["channel_id"]).or_else(|| text(&payload["channel"]["id"]));
        Some(Self {
            member,
            channel: channel.unwrap_or_default(),
            request: action["value"].as_str()?.parse().ok()?,
            ts: text(&container["message_ts"]),
            wish,
        })
    }
}

/// The request that this body would approve. This is for fuzzers.
#[cfg(feature = "unstable-internals")]
pub fn read_slack_approval(body: &[u8]) -> Option<RequestId> {
    let click = Click::read(body)?;
    matches!(click.wish, Wish::Approve).then_some(click.request)
}

impl Desk {
    /// A refusal goes to the dialog if that still waits for it, and otherwise to the person in the channel.
    async fn act(self: Arc<Self>, click: Click, to_dialog: oneshot::Sender<String>) {
        let Err(problem) = self.decide(&click).await else {
            return;
        };
        tracing::info!(
            member = click.member,
            code = problem.code.as_str(),
            "a click was refused"
        );
        let words = explain(&problem);
        if matches!(click.wish, Wish::Reject { .. }) {
            if to_dialog.send(words.clone()).is_ok() {
                return;
            }
        } else {
            drop(to_dialog);
        }
        let mut message = blocks::whisper(&words);
        message["channel"] = click.channel.as_str().into();
        message["user"] = click.member.as_str().into();
        if let Err(fault) = self.api.tell("chat.postEphemeral", &message).await {
            tracing::warn!(%fault, "a person was not told why their click was refused");
        }
        // A card that was posted twice, as after a kill, is followed only in its second copy.
        if let Some(ts) = click.ts.filter(|_| problem.code == Code::Closed) {
            let mut posted = Posted {
                channel: click.channel,
                ts,
                shown: String::new(),
            };
            let subject = Subject::Request(click.request);
            let _ = update(&self.app, &self.api, subject, &mut posted).await;
        }
    }

    fn user_of(&self, member: &str) -> Option<User> {
        let mut people = self.app.people.iter();
        let person = people.find(|person| {
            person.slack.as_deref() == Some(member) && person.user.tenant() == self.tenant
        });
        person.map(|person| person.user.clone())
    }

    async fn decide(&self, click: &Click) -> Result<(), Problem> {
        let forbidden = |detail| Problem::new(Code::Forbidden, detail);
        let Some(user) = self.user_of(&click.member) else {
            return Err(forbidden("your Slack account is not listed as an approver"));
        };
        let caller = Caller::admit(&self.app, user).await?;
        let card = Card::read(&self.app, Subject::Request(click.request)).await?;
        let Some(card) = card.filter(|card| card.is_open && card.is_approval) else {
            return Err(Problem::new(Code::Closed, "this request is no longer open"));
        };
        let has_voted = card.has_vote_of(&caller.user);
        if !has_voted && !card.needs(&self.app, &caller.user) {
            let detail = "it takes someone with the request's role, who did not ask for it";
            return Err(forbidden(detail));
        }
        let answer = match &click.wish {
            Wish::Approve if has_voted => {
                let detail = "you have approved this already, and it waits for someone else";
                return Err(Problem::new(Code::AlreadyVoted, detail));
            }
            Wish::Approve if !blocks::can_approve(&card) => {
                return Err(forbidden("the card does not show all of this action"));
            }
            Wish::Approve => json!({"approved": true}),
            Wish::Reject { reason } if reason.trim().is_empty() => json!({"approved": false}),
            Wish::Reject { reason } => json!({"approved": false, "reason": reason.trim()}),
            Wish::OpenDialog { trigger_id } => {
                return self.open_dialog(click, &card, trigger_id).await;
            }
        };
        caller.answer(click.request, answer).await.map(drop)
    }

    async fn open_dialog(
        &self,
        click: &Click,
        card: &Card,
        trigger_id: &str,
    ) -> Result<(), Problem> {
        let context = format!("{} {}", click.request, click.channel);
        let view = blocks::rejection_dialog(card, &context);
        let body = json!({"trigger_id": trigger_id, "view": view});
        if let Err(fault) = self.api.tell("views.open", &body).await {
            tracing::warn!(%fault, "the dialog that rejects did not open");
            let detail = "the dialog did not open. Try again, or reject in the console";
            return Err(Problem::new(Code::Closed, detail));
        }
        Ok(())
    }
}

fn explain(problem: &Problem) -> String {
    if problem.status().is_server_error() {
        "The server could not finish this, so your answer may not be recorded. It is safe to try again."
            .to_owned()
    } else {
        format!("Nothing was recorded: {}.", problem.detail)
    }
}
