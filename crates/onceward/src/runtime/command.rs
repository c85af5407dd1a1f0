//! Outside input: each command is checked against the fold and becomes events.
//!
//! The append then names the `seq` that was checked, and the store compares it under the thread's row
//! lock. So a command is recorded only against the very trace that it was checked against.

use serde_json::{Value, json};

use super::agent::Plan;
use super::journal::{Clock, Journal, patiently};
use super::{Catalog, Error, TurnOptions};
use crate::effect::Ending;
use crate::effect::report::{self, Ended};
use crate::request::{Answer, AnswerError, User, check_answer, check_name};
use crate::trace::{
    Acknowledged, Body, Cancelled, EffectState, Event, Fold, Input, KnownBy, Opened, Phase,
    Released, Tag, ThreadId, Timestamp, digest,
};

pub(super) enum Command {
    Open,
    Turn {
        input: Value,
        options: TurnOptions,
    },
    Answer(Answer),
    Resume,
    Cancel,
    Report(Tag, Ending),
    Release(Tag, String),
    Acknowledge(Tag, String),
    /// From a worker that has lost the thread.
    Late(Ended),
}

/// What a command comes to.
#[derive(Default)]
pub(super) struct Checked {
    pub(super) events: Vec<Event>,
    pub(super) not_after: Option<Timestamp>,
    pub(super) plan: Option<Plan>,
}

pub(super) struct NewThread {
    pub(super) agent: String,
    pub(super) name: Option<String>,
}

impl NewThread {
    /// A journal whose `Opened` is not saved yet.
    pub(super) async fn open(self, catalog: &Catalog) -> Result<Journal, Error> {
        catalog.entry(&self.agent)?;
        let (owner, tenant) = catalog
            .user
            .as_ref()
            .map_or(("local", "default"), |user| (user.id(), user.tenant()));
        let names = [("a user's id", owner), ("a tenant", tenant)]
            .into_iter()
            .chain(self.name.as_deref().map(|name| ("a thread's name", name)));
        names
            .into_iter()
            .try_for_each(|(what, name)| check_name(what, name))
            .map_err(Error::invalid)?;

        let known = *catalog.shared.clock.lock();
        let clock = match known {
            Some(clock) => clock,
            None => Clock::at(patiently(|| catalog.backend().now()).await?),
        };
        let random = || catalog.shared.host.random();
        let id = match (&self.name, &catalog.once) {
            (Some(name), _) => ThreadId::named(tenant, owner, name),
            (None, Some(key)) => ThreadId::keyed(tenant, owner, key),
            (None, None) => {
                let bytes = (u128::from(random()) << 64 | u128::from(random())).to_le_bytes();
                ThreadId::fresh(clock.now(), std::array::from_fn(|index| bytes[index]))
            }
        };
        let (version, nonce) = (catalog.config.version.clone(), random());
        let opened = Opened {
            agent: self.agent,
            version,
            tenant: tenant.to_owned(),
            owner: owner.to_owned(),
            name: self.name,
            nonce,
            aliases: catalog
                .user
                .as_ref()
                .map(|user| user.alias_hashes())
                .unwrap_or_default(),
        };
        let mut journal = Journal::new(id, clock);
        journal.push(Event {
            actor: Some(owner.to_owned()),
            ..Event::new(0, Body::Opened(opened))
        });
        Ok(journal)
    }
}

impl Command {
    /// Whether the run after it starts failed and sleeping work before its time.
    pub(super) fn resumes(&self) -> bool {
        matches!(self, Self::Resume | Self::Cancel)
    }

    pub(super) async fn check(
        &self,
        catalog: &Catalog,
        journal: &Journal,
    ) -> Result<Checked, Error> {
        let (fold, now) = (&journal.fold, journal.now());
        let owner = || {
            User::new(&fold.opened().owner)
                .in_tenant(&fold.opened().tenant)
                .into()
        };
        let user = catalog.user.clone().unwrap_or_else(owner);
        check_name("a user's id", user.id()).map_err(Error::invalid)?;
        if self.is_repeat(catalog, fold, user.id())? {
            return Ok(Checked::default());
        }
        let effect = |tag| fold.effect(tag).ok_or(Error::UnknownEffect);
        let mut checked = Checked::default();
        match self {
            Self::Open | Self::Resume => {}
            Self::Turn { input, options } => {
                checked = check_turn(catalog, fold, input, options).await?
            }
            Self::Answer(answer) => checked = check_any_answer(fold, answer, &user, now)?,
            Self::Cancel => checked.events.extend(cancel(fold)),
            Self::Report(tag, ending) => {
                let effect = effect(*tag)?;
                let body = report::declared(&effect, ending, KnownBy::Report, now)
                    .map_err(AnswerError::TooEarly)?;
                checked.events.extend(body.map(|body| effect.event(body)));
            }
            Self::Release(tag, reason) => {
                let effect = effect(*tag)?;
                match effect.state() {
                    EffectState::Done => {
                        checked.events.push(effect.event(Body::Released(Released {
                            effect: *tag,
                            reason: reason.clone(),
                        })))
                    }
                    EffectState::Released => {}
                    _ => return Err(Error::NotDone),
                }
            }
            Self::Acknowledge(tag, reason) => {
                let (effect, body) = (
                    effect(*tag)?,
                    Acknowledged {
                        effect: *tag,
                        reason: reason.clone(),
                    },
                );
                checked.events.extend(
                    effect
                        .has_open_alarm()
                        .then(|| effect.event(Body::Acknowledged(body))),
                );
            }
            Self::Late(ended) => {
                let effect = effect(ended.effect)?;
                checked.events.extend(
                    report::attempt_ended(&effect, ended, true, now)
                        .into_iter()
                        .map(|body| effect.event(body)),
                );
                return Ok(checked);
            }
        }
        for event in &mut checked.events {
            (event.actor, event.once) = (Some(user.id().to_owned()), self.once(catalog, fold));
        }
        Ok(checked)
    }

    /// Whether this user has sent this command with this idempotency key before.
    pub(super) fn is_repeat(
        &self,
        catalog: &Catalog,
        fold: &Fold,
        user: &str,
    ) -> Result<bool, Error> {
        let Some((key, content)) = self.once(catalog, fold) else {
            return Ok(false);
        };
        let own = fold
            .trace
            .iter()
            .filter(|event| event.actor.as_deref() == Some(user));
        match own
            .filter_map(|event| event.once.as_ref())
            .find(|(earlier, _)| *earlier == key)
        {
            Some((_, earlier)) if *earlier != content => Err(Error::KeyReused),
            earlier => Ok(earlier.is_some()),
        }
    }

    fn once(&self, catalog: &Catalog, fold: &Fold) -> Option<(String, String)> {
        let key = catalog.once.clone()?;
        let content = match self {
            Self::Turn { input, options } => {
                json!(["turn", fold.opened().agent, input, options.model])
            }
            Self::Answer(answer) => {
                json!(["answer", answer.request.tag, answer.value, answer.dismissed])
            }
            Self::Cancel => json!(["cancel"]),
            Self::Report(tag, ending) => json!(["report", tag, ending.end, ending.data]),
            Self::Release(tag, reason) => json!(["release", tag, reason]),
            Self::Acknowledge(tag, reason) => json!(["acknowledge", tag, reason]),
            Self::Open | Self::Resume | Self::Late(_) => return None,
        };
        Some((key, digest::of_values(&[&content])))
    }
}

fn cancel(fold: &Fold) -> Option<Event> {
    (fold.phase == Phase::Open)
        .then(|| Event::new(fold.trace.turn(), Body::Cancelled(Cancelled {})))
}

async fn check_turn(
    catalog: &Catalog,
    fold: &Fold,
    value: &Value,
    options: &TurnOptions,
) -> Result<Checked, Error> {
    catalog
        .entry(&fold.opened().agent)?
        .info
        .input
        .check(value)
        .map_err(Error::InvalidInput)?;
    let cancelled = cancel(fold);
    if cancelled.is_some() && !options.cancel_if_busy {
        return Err(Error::Busy);
    }
    let &TurnOptions {
        max_steps,
        max_output_tokens,
        ..
    } = options;
    let input = Input {
        value: value.clone(),
        model: options.model.clone(),
        max_steps,
        max_output_tokens,
        ..Input::default()
    };
    let turn = fold.trace.turn() + 1;
    let plan = Some(catalog.plan(fold, turn, &input).await?);
    Ok(Checked {
        events: cancelled
            .into_iter()
            .chain([Event::new(turn, Body::Input(input))])
            .collect(),
        not_after: None,
        plan,
    })
}

fn check_any_answer(
    fold: &Fold,
    answer: &Answer,
    user: &User,
    now: Timestamp,
) -> Result<Checked, AnswerError> {
    let (Some(input), Some(request)) = (
        check_answer(fold, answer, user, now)?,
        fold.request(answer.request.tag),
    ) else {
        return Ok(Checked::default());
    };
    let mut events = vec![input];
    if let Some(effect) = request.effect().and_then(|id| fold.effect(id.tag)) {
        events.extend(
            report::reconciled(&effect, &answer.value, now)
                .map_err(AnswerError::TooEarly)?
                .map(|body| effect.event(body)),
        );
    }
    Ok(Checked {
        events,
        not_after: request.expires_at(),
        plan: None,
    })
}
