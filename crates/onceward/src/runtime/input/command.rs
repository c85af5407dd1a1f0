//! The commands, and the events that each comes to.

use std::sync::Arc;

use serde_json::{Value, json};

use super::action::{self, Submit};
use super::checked::Checked;
use super::{family, turn, undo};
use crate::effect::report::{self, Evidence};
use crate::effect::{News, Observation, news};
use crate::request::{Answer, AnswerError, User, check_answer, check_name};
use crate::runtime::engine::Access;
use crate::runtime::error::Error;
use crate::runtime::journal::Journal;
use crate::runtime::options::TurnOptions;
use crate::submission::ActionId;
use crate::trace::{
    Acknowledged, Body, EffectRecord, Event, Fold, Input, KnownBy, Tag, Timestamp, Withdrawn,
    digest,
};

pub(crate) enum Command {
    Open,
    Turn {
        input: Value,
        options: TurnOptions,
    },
    Submit(Submit),
    RetryAction(ActionId),
    CancelAction(ActionId),
    Answer(Answer),
    Resume,
    Cancel,
    Report(Tag, Observation),
    Hear(Tag, News),
    Release(Tag, String),
    Undo(Tag, String),
    Acknowledge(Tag, String),
    /// From a worker that does not have the thread's lease.
    Late(Evidence),
    /// From the runner of a thread whose request for the same key was rejected.
    Withdraw(Tag),
    /// From a parent, to a thread that it may have opened before.
    StartChild {
        input: Input,
        is_called_off: bool,
    },
    /// From a child, with all its saved events.
    HearChild(Arc<Fold>),
}

impl Command {
    /// Whether the run after it starts failed and sleeping work before its time.
    pub(crate) fn resumes(&self) -> bool {
        matches!(self, Self::Resume | Self::Cancel | Self::CancelAction(_))
    }

    pub(super) async fn check(&self, access: &Access, journal: &Journal) -> Result<Checked, Error> {
        let fold = &journal.fold;
        let user = access.user.clone().unwrap_or_else(|| owner_of(fold));
        check_name("a user's id", user.id()).map_err(Error::invalid)?;
        if self.is_repeat(access, fold, user.id())? {
            return Ok(Checked::default());
        }
        let mut checked = self.events(access, journal, &user).await?;
        if !matches!(self, Self::Late(_) | Self::Withdraw(_) | Self::HearChild(_)) {
            for event in &mut checked.events {
                event.actor = Some(user.id().to_owned());
                event.once = self.once(access, fold);
            }
        }
        Ok(checked)
    }

    async fn events(
        &self,
        access: &Access,
        journal: &Journal,
        user: &User,
    ) -> Result<Checked, Error> {
        let (deploy, fold, now) = (access.deploy(), &journal.fold, journal.now());
        let effect = |tag| fold.effect(tag).ok_or(Error::UnknownEffect);
        let sent_effect = |tag| match effect(tag)? {
            sequence if sequence.is_sequence() => Err(Error::invalid(
                "a sequence sends nothing itself: report on its steps".to_owned(),
            )),
            other => Ok(other),
        };
        match self {
            Self::Open | Self::Resume => Ok(Checked::default()),
            Self::Turn { input, options } => turn::open(deploy, journal, input, options).await,
            Self::StartChild {
                input,
                is_called_off,
            } => Ok(family::start(fold, input, *is_called_off)),
            Self::HearChild(child) => Ok(family::hear(fold, child)),
            Self::Submit(submit) => submit.check(deploy, fold, now).await,
            Self::RetryAction(id) => action::retry(deploy, fold, *id, now).await,
            Self::CancelAction(id) => action::cancel_action(fold, *id),
            Self::Answer(given) => {
                let checked = answer(fold, given, user, now)?;
                // A doubt outlasts a cancel.
                let is_doubt = fold
                    .request(given.request.tag)
                    .is_some_and(|request| request.effect().is_some());
                if !checked.events.is_empty()
                    && !is_doubt
                    && family::is_abandoned(access.process(), fold).await?
                {
                    return Err(AnswerError::Closed.into());
                }
                Ok(checked)
            }
            Self::Cancel => Ok(Checked::cancelling(fold)),
            Self::Report(tag, seen) => {
                let effect = sent_effect(*tag)?;
                let body = report::declared(&effect, seen, KnownBy::Report, now);
                Ok(Checked::about(
                    &effect,
                    body.map_err(AnswerError::TooEarly)?,
                ))
            }
            Self::Hear(tag, heard) => {
                let effect = sent_effect(*tag)?;
                Ok(Checked::about(
                    &effect,
                    news::hear(fold, &effect, heard, now),
                ))
            }
            Self::Release(tag, reason) => undo::release(fold, &effect(*tag)?, reason),
            Self::Undo(tag, reason) => {
                let subcall = journal.fresh_tag(access.process());
                undo::undo(deploy, fold, &effect(*tag)?, (subcall, reason)).await
            }
            Self::Acknowledge(tag, reason) => Ok(acknowledge(&effect(*tag)?, reason)),
            Self::Withdraw(tag) => Ok(withdraw(fold, *tag)),
            Self::Late(evidence) => {
                let effect = effect(evidence.effect)?;
                let bodies = report::weigh(&effect, evidence, report::Arrival::Late, now);
                Ok(Checked::about(&effect, bodies))
            }
        }
    }

    /// Whether this user has sent this command with this idempotency key before.
    pub(super) fn is_repeat(
        &self,
        access: &Access,
        fold: &Fold,
        user: &str,
    ) -> Result<bool, Error> {
        let Some((once, content)) = self.once(access, fold) else {
            return Ok(false);
        };
        match fold
            .sent_once(user, &once)
            .and_then(|event| event.once.as_ref())
        {
            Some((_, earlier)) if *earlier == content => Ok(true),
            Some(_) => Err(Error::KeyReused),
            None => Ok(false),
        }
    }

    /// The hashes of the caller's idempotency key and of this command.
    fn once(&self, access: &Access, fold: &Fold) -> Option<(String, String)> {
        let once = access.once.clone()?;
        let content = match self {
            Self::Turn { input, options } => {
                let turn = json!(["turn", fold.opened().agent, input, options.model]);
                match &options.metadata {
                    Some(metadata) => json!([turn, metadata]),
                    None => turn,
                }
            }
            Self::RetryAction(id) => json!(["retry action", id.to_string()]),
            Self::CancelAction(id) => json!(["cancel action", id.to_string()]),
            Self::Answer(answer) => {
                json!(["answer", answer.request.tag, answer.value, answer.dismissed])
            }
            Self::Cancel => json!(["cancel"]),
            Self::Report(tag, seen) => json!(["report", tag, seen.end, seen.data]),
            Self::Hear(tag, News { seen, .. }) => json!(["hear", tag, seen.end, seen.data]),
            Self::Undo(tag, reason) => json!(["undo", tag, reason]),
            Self::Release(tag, reason) => json!(["release", tag, reason]),
            Self::Acknowledge(tag, reason) => json!(["acknowledge", tag, reason]),
            Self::Open
            | Self::Resume
            | Self::Submit(_)
            | Self::Late(_)
            | Self::Withdraw(_)
            | Self::StartChild { .. }
            | Self::HearChild(_) => {
                return None;
            }
        };
        Some((once, digest::of_values(&[&content])))
    }
}

fn owner_of(fold: &Fold) -> Arc<User> {
    let opened = fold.opened();
    Arc::new(User::new(&opened.owner).in_tenant(&opened.tenant))
}

fn answer(
    fold: &Fold,
    given: &Answer,
    user: &User,
    now: Timestamp,
) -> Result<Checked, AnswerError> {
    let Some(input) = check_answer(fold, given, user, now)? else {
        return Ok(Checked::default());
    };
    let request = fold
        .request(given.request.tag)
        .ok_or(AnswerError::UnknownRequest)?;
    let mut checked = Checked::of([input]);
    checked.not_after = request.expires_at();
    if let Some(effect) = request.effect().and_then(|id| fold.effect(id.tag)) {
        let bodies = report::reconciled(&effect, &given.value, now);
        for body in bodies.map_err(AnswerError::TooEarly)? {
            checked.events.push(effect.event(body));
        }
    }
    Ok(checked)
}

fn withdraw(fold: &Fold, tag: Tag) -> Checked {
    let request = fold.open_requests().find(|request| request.tag == tag);
    Checked::of(request.map(|request| {
        let asked = request.event();
        Event {
            step: asked.step,
            call: asked.call,
            ..Event::new(asked.turn, Body::Withdrawn(Withdrawn { request: tag }))
        }
    }))
}

fn acknowledge(effect: &EffectRecord, reason: &str) -> Checked {
    if !effect.has_open_alarm() {
        return Checked::default();
    }
    let acknowledged = Acknowledged {
        effect: effect.id().tag,
        reason: reason.to_owned(),
    };
    Checked::about(effect, [Body::Acknowledged(acknowledged)])
}
