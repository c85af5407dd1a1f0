//! What a message says, on any channel. It holds only text, so its thread can be dropped before a call.

use std::fmt;
use std::time::Duration;

use onceward::store::NoticeKind;
use onceward::trace::{
    Alarm, BudgetUse, EffectId, EffectRecord, EffectState, Event, Opened, Request, RequestId,
    RequestKind, RequestRecord, RequestState,
};
use onceward::{Error, Notice, OPERATOR, Thread, ThreadId, User};
use serde_json::Value;

use super::fields::{Part, Parts, one_line};
use super::warnings::warnings;
use crate::app::App;
use crate::console::plain::{clip, figure, in_one_line, label, utc};
use crate::service::View;
use crate::service::edit::Edited;
use crate::status::Status;

const TITLE_CHARS: usize = 120;
const NAME_CHARS: usize = 80;
/// For words around an action, which an approval does not cover.
const REMARK_CHARS: usize = 400;
const LISTED_VOTES: usize = 10;

/// What a message is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Request(RequestId),
    Doubt(EffectId),
    /// With the `seq` of the alarm.
    Alarm(EffectId, u64),
}

impl Subject {
    /// What a notice opens, if its thread still has that.
    pub(super) fn of(notice: &Notice, thread: &Thread) -> Option<Self> {
        match notice.kind() {
            NoticeKind::RequestOpened => {
                let request = thread.trace().get(notice.seq())?.get::<Request>()?;
                Some(Self::Request(RequestId::new(thread.id(), request.tag)))
            }
            NoticeKind::EffectInDoubt => notice.effect().map(Self::Doubt),
            NoticeKind::Alarm => Some(Self::Alarm(notice.effect()?, notice.seq())),
            _ => None,
        }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        match text.split(' ').collect::<Vec<_>>()[..] {
            ["request", id] => id.parse().ok().map(Self::Request),
            ["doubt", id] => id.parse().ok().map(Self::Doubt),
            ["alarm", id, seq] => Some(Self::Alarm(id.parse().ok()?, seq.parse().ok()?)),
            _ => None,
        }
    }

    pub(super) fn thread(self) -> ThreadId {
        match self {
            Self::Request(id) => id.thread(),
            Self::Doubt(id) | Self::Alarm(id, _) => id.thread(),
        }
    }

    /// Its page in the console.
    pub(super) fn path(self) -> String {
        match self {
            Self::Request(id) => format!("/requests/{id}"),
            Self::Doubt(id) | Self::Alarm(id, _) => format!("/effects/{id}"),
        }
    }

    /// Whether it still needs a person. An expiry counts from its time, even before a worker records it.
    pub(super) fn is_open(self, thread: &Thread) -> bool {
        match self {
            Self::Request(id) => thread.request(id).is_some_and(|request| {
                let is_in_time = request.expires_at().is_none_or(|end| thread.now() <= end);
                request.state() == RequestState::Open && is_in_time
            }),
            Self::Doubt(id) => {
                thread.effect(id).map(|effect| effect.state()) == Some(EffectState::InDoubt)
            }
            Self::Alarm(id, _) => thread
                .effect(id)
                .is_some_and(|effect| effect.has_open_alarm()),
        }
    }
}

/// As it is written in memos.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Request(id) => write!(f, "request {id}"),
            Self::Doubt(id) => write!(f, "doubt {id}"),
            Self::Alarm(id, seq) => write!(f, "alarm {id} {seq}"),
        }
    }
}

/// `None` if the thread was erased.
pub(super) async fn read_thread(app: &App, id: ThreadId) -> Result<Option<Thread>, Error> {
    match app.catalog.thread(id).await {
        Err(Error::UnknownThread) => Ok(None),
        read => read.map(Some),
    }
}

pub(super) struct Card {
    pub(super) subject: Subject,
    /// What sort of message it is. It has nobody's text.
    pub(super) sort: &'static str,
    pub(super) title: String,
    /// All that an approval covers, or `None` if that is too large.
    pub(super) parts: Option<Vec<Part>>,
    /// The status, and then the votes.
    pub(super) progress: Vec<String>,
    pub(super) footer: String,
    /// Its thread's tenant and owner.
    pub(super) opened: Opened,
    /// `None` asks the thread's owner.
    pub(super) role: Option<String>,
    /// For an alarm, the role that approved the action, whose card may now be untrue.
    pub(super) approved_by: Option<String>,
    voters: Vec<String>,
    pub(super) is_open: bool,
    /// Nothing more will happen that it would have to show.
    pub(super) is_final: bool,
    pub(super) is_approval: bool,
    pub(super) is_editable: bool,
    /// How long it is open in all, and how much of that is left.
    pub(super) lifetime: Option<(Duration, Duration)>,
}

impl Card {
    /// `None` if the subject was erased.
    pub(super) async fn read(app: &App, subject: Subject) -> Result<Option<Self>, Error> {
        let thread = read_thread(app, subject.thread()).await?;
        Ok(thread.and_then(|thread| Self::new(app, subject, &thread)))
    }

    /// The card of what a notice opens, if anything.
    pub(super) async fn opened_by(app: &App, notice: &Notice) -> Result<Option<Self>, Error> {
        let opens = matches!(
            notice.kind(),
            NoticeKind::RequestOpened | NoticeKind::EffectInDoubt | NoticeKind::Alarm
        );
        if !opens || notice.erased().is_some() {
            return Ok(None);
        }
        let thread = read_thread(app, notice.thread()).await?;
        Ok(thread.and_then(|thread| Self::new(app, Subject::of(notice, &thread)?, &thread)))
    }

    fn new(app: &App, subject: Subject, thread: &Thread) -> Option<Self> {
        Some(match subject {
            Subject::Request(id) => Self::of_request(app, &thread.request(id)?, thread),
            Subject::Doubt(id) | Subject::Alarm(id, _) => {
                Self::of_effect(app, subject, &thread.effect(id)?, thread)
            }
        })
    }

    fn of_request(app: &App, request: &RequestRecord, thread: &Thread) -> Self {
        let subject = Subject::Request(request.id());
        let opened = thread.opened();
        let view = View::new(thread, request.role.is_some());
        let status = Status::of_request(request, thread, &view);
        let is_open = subject.is_open(thread);
        let is_approval = request.kind == RequestKind::Approval;
        let shown = view.request_value(request);

        let mut parts = Parts::default();
        let mut title = one_line(&clip(&request.message, TITLE_CHARS));
        let message = vec![one_line(&request.message)];
        let tool = shown["tool"].as_str().unwrap_or_default();
        if let Some(edited) = Edited::of(request, thread, &view) {
            // The message and the rest of the value may quote what the edit has replaced.
            title = title_of(tool, &edited.args);
            parts.add("The exact action, as edited", &edited.args);
            parts.add("Before the edit", &shown["args"]);
            if let Some(sent) = &edited.sent {
                parts.add("What was sent", &sent.payload);
            }
        } else if is_approval {
            title = title_of(tool, &shown["args"]);
            parts.add_lines("The question", message);
            parts.add_lines("Take care", warnings(app, request, thread, &view));
            add_action(&mut parts, &shown);
        } else {
            parts.add_lines("The question", message);
            match request.effect().and_then(|id| thread.effect(id)) {
                Some(effect) => {
                    let action = &effect.intent().action;
                    title = title_of(&action.kind, &action.args);
                    parts.add("The action", &action.args);
                }
                None => parts.add("What it is about", &shown),
            }
        }
        if view.is_full() {
            let budgets = request.budgets.iter().map(budget_line).collect();
            parts.add_lines("Budgets, when this was asked", budgets);
        }
        let action = thread.action_of_turn(request.event().turn);
        if let Some(note) = action.as_ref().and_then(|action| action.note()) {
            let title = "The caller's note, which nothing has checked";
            parts.add_lines(title, vec![remark(note)]);
        }

        let mut footer = format!("For {}", name(app, &opened.owner));
        footer += &format!(" · Asked {}", utc(request.event().time));
        let mut lifetime = None;
        if let Some(end) = request.expires_at().filter(|_| is_open) {
            footer += &format!(" · Expires {}", utc(end));
            lifetime = Some((end.since(request.event().time), end.since(thread.now())));
        }
        let mut progress = vec![status_line(&status)];
        progress.extend(vote_lines(app, request, is_open));
        Self {
            subject,
            sort: match request.kind {
                RequestKind::Approval => "Approval",
                RequestKind::Reconcile => "Decision on an effect in doubt",
                _ => "Question",
            },
            title,
            parts: parts.finish(),
            progress,
            footer,
            opened: opened.clone(),
            role: request.role.clone(),
            approved_by: None,
            voters: request.votes().map(|vote| vote.user.to_owned()).collect(),
            is_open,
            is_final: status.is_final,
            is_approval,
            is_editable: is_approval && shown.get("editable").is_some(),
            lifetime,
        }
    }

    fn of_effect(app: &App, subject: Subject, effect: &EffectRecord, thread: &Thread) -> Self {
        let opened = thread.opened();
        let action = &effect.intent().action;
        let is_open = subject.is_open(thread);
        let status = Status::of_effect(effect, thread, &View::new(thread, true));
        let progress = vec![status_line(&status)];
        let mut parts = Parts::default();
        let mut sort = "Effect in doubt";
        let mut is_final = !effect.state().is_open();
        let mut approved_by = None;
        if let Subject::Alarm(_, seq) = subject {
            approved_by = role_that_approved(effect, thread);
            sort = "Alarm";
            is_final = !is_open;
            // While it is open, the status quotes it.
            let alarm = thread.trace().get(seq).and_then(Event::get::<Alarm>);
            if let Some(alarm) = alarm.filter(|_| !is_open) {
                parts.add_lines(
                    "The alarm, which has been dealt with",
                    vec![remark(&alarm.message)],
                );
            }
        }
        parts.add("The action", &action.args);
        Self {
            subject,
            sort,
            title: title_of(&action.kind, &action.args),
            parts: parts.finish(),
            progress,
            footer: format!(
                "For {} · Key {}",
                name(app, &opened.owner),
                remark(&action.key)
            ),
            opened: opened.clone(),
            role: Some(OPERATOR.to_owned()),
            approved_by,
            voters: Vec::new(),
            is_open,
            is_final,
            is_approval: false,
            is_editable: false,
            lifetime: None,
        }
    }

    pub(super) fn has_vote_of(&self, user: &User) -> bool {
        self.voters.iter().any(|voter| voter == user.id())
    }

    /// Whether it waits for this user.
    pub(super) fn needs(&self, app: &App, user: &User) -> bool {
        let Opened { tenant, owner, .. } = &self.opened;
        let is_addressed = match self.subject {
            Subject::Request(_) => {
                user.may_answer(self.role.as_deref(), owner)
                    && !app.auth.are_namesakes(user.id(), owner)
                    && !user.is_owners_namesake(&self.opened)
            }
            _ => user.has_role(OPERATOR),
        };
        self.is_open && user.tenant() == tenant && is_addressed && !self.has_vote_of(user)
    }
}

fn role_that_approved(effect: &EffectRecord, thread: &Thread) -> Option<String> {
    let first = effect.events().next()?;
    let before = (0..first.seq)
        .rev()
        .filter_map(|seq| thread.trace().get(seq));
    let of_call = before.filter(|event| (event.turn, event.call) == (first.turn, first.call));
    let mut requests = of_call.filter_map(Event::get::<Request>);
    let approval = requests.find(|request| request.kind == RequestKind::Approval)?;
    approval.role.clone()
}

fn title_of(tool: &str, args: &Value) -> String {
    let mut title = label(tool);
    if let Some(fields) = args.as_object().filter(|fields| !fields.is_empty()) {
        title += &format!(": {}", in_one_line(fields));
    }
    one_line(&clip(&title, TITLE_CHARS))
}

/// A field that is not named here is shown all the same, under its own name.
fn add_action(parts: &mut Parts, shown: &Value) {
    let tool = shown["tool"].as_str().unwrap_or_default();
    parts.add(&format!("The exact action: {tool}"), &shown["args"]);
    parts.add("What is sent", &shown["payload"]);
    parts.add("Where it goes", &shown["target"]);
    parts.add("Facts from your systems", &shown["facts"]);
    let steps = shown["steps"].as_array().map_or(&[][..], Vec::as_slice);
    for (index, step) in steps.iter().enumerate() {
        add_step(
            parts,
            &format!("Step {} of {}", index + 1, steps.len()),
            step,
        );
    }
    parts.add("Once it is done, these follow", &shown["then"]);
    let named = [
        "tool", "kind", "args", "payload", "target", "facts", "steps", "then", "editable",
    ];
    for (name, value) in shown.as_object().into_iter().flatten() {
        if !named.contains(&name.as_str()) {
            parts.add(&label(name), value);
        }
    }
}

fn add_step(parts: &mut Parts, place: &str, step: &Value) {
    let mut lines = vec![one_line(step["tool"].as_str().unwrap_or_default())];
    if step["exact"] == false && step["later"].is_null() {
        lines.push("It will ask a question before it is sent.".to_owned());
    }
    lines.push(match step["undo"].as_str() {
        Some(undo) => format!(
            "If a later step does not happen, {} undoes it.",
            one_line(undo)
        ),
        None => "Nothing undoes this step.".to_owned(),
    });
    parts.add_lines(place, lines);
    for (field, title) in [
        ("args", "its arguments"),
        ("payload", "what is sent"),
        ("target", "where it goes"),
        ("facts", "facts from your systems"),
        ("later", "what it also takes from earlier steps"),
    ] {
        parts.add(&format!("{place}: {title}"), &step[field]);
    }
}

fn budget_line(shown: &BudgetUse) -> String {
    let mut budget = shown.charge.budget.clone();
    if let Some(per) = &shown.charge.per {
        budget += &format!(" for {per}");
    }
    format!(
        "{}: {} before, {} after, limit {}",
        one_line(&budget),
        figure(shown.used),
        figure(shown.after()),
        figure(shown.charge.limit)
    )
}

fn status_line(status: &Status) -> String {
    format!("{}. {}", status.label, one_line(&status.sentence))
}

fn vote_lines(app: &App, request: &RequestRecord, is_open: bool) -> Vec<String> {
    let mut lines = Vec::new();
    let votes = request.votes().count();
    if is_open && request.quorum > 1 {
        lines.push(format!("Votes: {votes} of {}", request.quorum));
    }
    let earlier = votes.saturating_sub(LISTED_VOTES);
    if earlier > 0 {
        lines.push(format!("{earlier} earlier votes are in the console."));
    }
    for vote in request.votes().skip(earlier) {
        let verb = match request.kind {
            RequestKind::Approval if vote.rejects() => "rejected",
            RequestKind::Approval if vote.value["args"].is_object() => "edited and approved",
            RequestKind::Approval => "approved",
            _ if vote.dismissed => "declined to answer",
            _ => "answered",
        };
        let mut line = format!("{} {verb}", name(app, vote.user));
        if let Some(reason) = vote.value["reason"].as_str().filter(|_| vote.rejects()) {
            line += &format!(": {}", remark(reason));
        }
        lines.push(line);
    }
    lines
}

pub(super) fn name(app: &App, user_id: &str) -> String {
    one_line(&clip(app.name_of(user_id).unwrap_or(user_id), NAME_CHARS))
}

/// It is clipped again, since an invisible character grows when it is spelled out.
pub(super) fn remark(text: &str) -> String {
    clip(&one_line(&clip(text, REMARK_CHARS)), REMARK_CHARS)
}
