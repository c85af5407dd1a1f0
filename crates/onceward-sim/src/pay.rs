//! The effect that every workload sends, as a node and as a tool.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use onceward::budget::{Formula, Over, Period};
use onceward::trace::{EffectRecord, Timestamp};
use onceward::{
    Approval, Attempt, Budget, Context, Effect, EffectError, Found, Intent, LookUp, OnCancel,
    Recovery, StepError, Verdict,
};

use serde_json::{Value, json};

use crate::agents::{Order, dawdle};
use crate::bank::{self, Entry, Status};
use crate::blocking;
use crate::check::Try;
use crate::fault::Fault;
use crate::history::Intended;
use crate::plan::{BACKGROUND, Deploy, Keying, Service};
use crate::world::World;
use crate::{fleet, team};

#[derive(Clone)]
pub struct Pay {
    pub world: Arc<World>,
    pub process: usize,
    pub deploy: Deploy,
    pub service: usize,
    pub is_node: bool,
    /// Its attempts and look-ups in this process.
    pub under_way: Arc<AtomicU32>,
}

/// Counts as under way until it is dropped.
struct Call<'a>(&'a AtomicU32);

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Pay {
    pub fn service(&self) -> &Service {
        &self.world.plan.services[self.service]
    }

    pub fn approval(&self) -> Approval {
        let (service, deploy) = (self.service().clone(), self.deploy);
        Approval::choose(move |action, _| {
            let quorum = service.quorum(deploy, action.args::<Order>()?.amount_cents);
            let mut approval = Approval::by("finance")
                .when(move |_| quorum > 0)
                .quorum(quorum.max(1))
                .editable(["amount_cents"]);
            if let Some(gate) = service.gate {
                approval = gate.expires.into_iter().fold(approval, Approval::expires);
                approval = gate
                    .valid_for
                    .into_iter()
                    .fold(approval, Approval::valid_for);
            }
            Ok(Some(approval))
        })
    }

    pub fn budget(&self) -> Option<Budget> {
        let cap = self.world.plan.budget?;
        let world = self.world.clone();
        let limit = Formula::computed("the shop's limit", move |_, _| {
            let cut = if world.is_limit_lowered.load(Relaxed) {
                100
            } else {
                0
            };
            Ok(json!(cap.limit - cut))
        });
        let mut budget = Budget::new("cap", limit).amount("args.amount_cents");
        if cap.is_per_order {
            budget = budget.per("args.order");
        }
        if cap.is_hourly {
            budget = budget.period(Period::Hour);
        }
        if cap.asks && self.service().gate.is_some() {
            budget = budget.over(Over::Ask);
        }
        Some(budget)
    }

    fn begin_call(&self) -> Call<'_> {
        let calls = self.under_way.fetch_add(1, Relaxed) + 1;
        let limit = self.world.plan.team.and_then(|team| team.concurrency);
        if !self.is_node && limit.is_some_and(|limit| calls > limit) {
            let (process, name) = (self.process, self.service().name);
            let fault = format!("p{process} has {calls} calls of {name} under way");
            self.world.violate(fault);
        }
        Call(&self.under_way)
    }

    /// Where equal actions with no business key are one: the root's turn, or all its turns for a background effect.
    fn turn_of(&self, thread: usize, turn: u32) -> String {
        let threads = self.world.database.threads();
        let thread = &threads[thread];
        if let Some(top) = team::ancestry(&threads, thread).last() {
            let has_background = self.world.plan.team.is_some_and(|team| team.has_background);
            if has_background && self.service().name == BACKGROUND {
                return format!("any turn of t{}", top.parent.number);
            }
            return format!("turn {} of t{}", top.turn, top.parent.number);
        }
        // A retry is the same action as its first try.
        let retry = Try::all(thread).into_iter().find(|one| one.turn() == turn);
        let turn = retry.map_or(turn, |retry| retry.first_turn());
        format!("turn {turn} of t{}", thread.number)
    }

    /// The durable intent that lets this process send this attempt, once.
    fn intent_of(&self, attempt: &Attempt) -> Result<Intended, &'static str> {
        let history = self.world.history.lock();
        let intent = history.intents.iter().rfind(|intent| {
            (intent.process, intent.effect.thread(), intent.attempt)
                == (self.process, attempt.turn().thread_id(), attempt.number())
                && (&*intent.key.0, &*intent.key.1) == (self.service().name, attempt.key())
        });
        let intent = intent.ok_or("with no durable intent of its own")?;
        if self
            .world
            .books
            .lock()
            .iter()
            .any(|entry| entry.intent.serial == intent.serial)
        {
            return Err("twice under one intent");
        }
        Ok(intent.clone())
    }

    fn action(&self, order: Order, attempt: &Attempt) -> String {
        let (Service { name, keying, .. }, turn) = (self.service(), attempt.turn());
        match keying {
            Keying::Order => format!("{}'s {name} of order {}", turn.tenant(), order.order),
            Keying::Arguments => format!("{name} of {order:?}"),
            Keying::PerCall => format!("{name} {}", attempt.key()),
        }
    }
}

impl Effect for Pay {
    type Args = Order;
    type Output = usize;

    async fn intend(&self, cx: &Context) -> Result<Intent<Order>, StepError> {
        dawdle(&self.world).await?;
        let args: Value = if self.is_node {
            let order = cx
                .trace()
                .input::<String>()
                .and_then(|text| text.split(' ').next()?.parse().ok());
            let order = order.ok_or("the input names no order")?;
            let amount_cents = *self.world.prices.lock().get(&order).unwrap_or(&100);
            json!(cx.edited(Order {
                order,
                amount_cents
            })?)
        } else {
            cx.args()?
        };
        // As a config file does, it takes any number, and writes the key from the JSON.
        let number = |field: &str| args[field].as_f64().unwrap_or_default() as u64;
        let order = Order {
            order: number("order"),
            amount_cents: number("amount_cents"),
        };
        if order.amount_cents > 300 {
            return Err(StepError::refuse("that is too much"));
        }
        let intent = Intent::new(order).facts(self.world.serial());
        Ok(match self.service().keying {
            Keying::Order => intent.key(format!("order-{}", args["order"])),
            Keying::Arguments => intent,
            Keying::PerCall => intent.per_call(),
        })
    }

    async fn perform(&self, order: Order, attempt: &Attempt) -> Result<usize, EffectError> {
        let world = &self.world;
        let _call = self.begin_call();
        let mut action = self.action(order, attempt);
        let intent = self.intent_of(attempt).inspect_err(|fault| {
            world.violate(format_args!("p{} sent {action} {fault}", self.process));
        })?;
        if self.service().keying == Keying::Arguments {
            let turn = self.turn_of(intent.thread, attempt.turn().number());
            action = format!("{action} in {turn}");
        }
        let entry = Entry {
            action,
            order,
            service: self.service,
            reference: attempt.idempotency_key().to_owned(),
            deploy: self.deploy,
            intent,
            sent_at: world.now(),
            status: Status::OnItsWay,
            landed: None,
            was_heard: false,
        };
        // A key's window is counted from the intent, so it leaves no time for a stall.
        let may_stall = self.service().resend_within.is_none();
        let (receipt, reply) = if may_stall && world.strikes(Fault::Blocking) {
            blocking::send(world, attempt, entry).await?
        } else {
            bank::send(world, entry)
        };
        self.disturb_sender();
        if world.strikes(Fault::Panic) {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("a bug in the effect"));
        }
        match reply.await {
            Ok(reply) => reply.inspect(|_| world.books.lock()[receipt].was_heard = true),
            Err(_) if world.dice.one_in(2) => std::future::pending().await,
            Err(_) => Err("the connection broke".into()),
        }
    }

    fn recovery(&self) -> Recovery<Self> {
        let service = self.service();
        let mut recovery = if service.look_up {
            Recovery::look_up()
        } else {
            Recovery::ask()
        };
        recovery = recovery
            .not_taken_limit(Duration::from_secs(15))
            .pending_limit(Duration::from_secs(20));
        if service.look_up_first {
            recovery = recovery.look_up_first();
        }
        if self.deploy.declares_nothing {
            return recovery;
        }
        if let Some(window) = service.resend_within {
            recovery = recovery.resend_within(window);
        }
        if let Some(time) = service.settle {
            recovery = recovery.settle(time);
        }
        if service.custom {
            recovery.custom(three_attempts)
        } else {
            recovery
        }
    }

    fn timeout(&self) -> Duration {
        self.service().timeout / if self.deploy.short_timeouts { 3 } else { 1 }
    }

    fn on_cancel(&self) -> OnCancel {
        if self.service().abandons {
            OnCancel::Abandon
        } else {
            OnCancel::Finish
        }
    }

    fn kind(&self) -> Option<&str> {
        Some(self.service().name)
    }

    fn target(&self) -> Option<&str> {
        Some(if self.deploy.other_account {
            "account-2"
        } else {
            "account-1"
        })
    }
}

impl Pay {
    fn disturb_sender(&self) {
        let (world, process) = (self.world.clone(), self.process);
        let kills = world.strikes(Fault::KillInFlight);
        if kills || world.strikes(Fault::FreezeInFlight) {
            self.world.errand(async move {
                tokio::time::sleep(world.dice.ms(0, 60)).await;
                if kills {
                    fleet::kill(&world, process)
                } else {
                    fleet::freeze(&world, process)
                }
            });
        }
    }
}

impl LookUp for Pay {
    async fn look_up(&self, _: Order, attempt: &Attempt) -> Result<Found<usize>, StepError> {
        let _call = self.begin_call();
        bank::look_up(&self.world, attempt.idempotency_key(), self.deploy).await
    }
}

/// For a service that never forgets a key.
fn three_attempts(effect: &EffectRecord, now: Timestamp) -> Verdict {
    match effect.doubt_deadline() {
        Some(deadline) if now < deadline => Verdict::Wait(deadline.since(now)),
        _ if effect.attempts().len() < 3 => Verdict::Resend,
        _ => Verdict::Ask,
    }
}
