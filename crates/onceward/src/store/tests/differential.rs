//! Seeded random calls, made on a store and on the memory store, which must agree on every answer.

use std::collections::BTreeSet;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use super::*;
use crate::store::Unsent;
use crate::store::memory::Memory;

const TENANTS: [&str; 3] = ["default", "B", "a\0"];
const KEYS: [&str; 3] = ["k", "l", "m"];
const THREADS: u32 = 10;

struct Dice(ChaCha8Rng);

impl Dice {
    fn below(&mut self, end: u32) -> u32 {
        self.0.next_u32() % end
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize].clone()
    }

    /// Mostly the right value.
    fn mostly<T>(&mut self, right: T, wrong: T) -> T {
        if self.below(12) == 0 { wrong } else { right }
    }

    fn tenant(&mut self) -> Option<String> {
        TENANTS
            .get(self.below(4) as usize)
            .map(|tenant| (*tenant).into())
    }

    fn append(&mut self, thread: u32, row: Option<&ThreadRow>) -> Append {
        use State::*;
        let tenant = TENANTS[thread as usize % 3];
        let (new, old) = (
            open_as(thread, tenant, "ann", self.pick(&["refunds", "orders"])),
            at(thread, row.map_or(0, |row| row.events)),
        );
        let mut append = if row.is_some() {
            self.mostly(old, new)
        } else {
            self.mostly(new, old)
        };
        // Few nonces, so that some opens repeat an erased thread's.
        let nonce = row.map_or(NONCE - u64::from(self.below(12)), |row| row.nonce);
        append.nonce = self.mostly(nonce, 1);
        append.seq += self.mostly(0, 1);
        append.not_after = self.pick(&[None, None, None, Some(FUTURE), Some(FUTURE), Some(PAST)]);
        append.events = (0..self.below(3))
            .map(|_| self.0.next_u64().to_string())
            .collect();
        let epoch = self.mostly(row.and_then(|row| row.epoch).unwrap_or(1), 2);
        let take = Lease::Take(self.below(3).into(), self.pick(&[Duration::ZERO, HOUR]));
        append.lease = self.pick(&[
            Lease::Outside,
            take,
            take,
            Lease::Keep(epoch),
            Lease::End(epoch),
        ]);
        let past = PAST.plus_ms(self.below(3).into());
        append.head = Head {
            state: self.pick(&[
                Idle, Running, Waiting, Sleeping, Failed, Finished, Cancelled,
            ]),
            wake_at: self.pick(&[None, Some(past), Some(FUTURE)]),
            on_hold: self.below(4) == 0,
            open_effects: self.below(4) == 0,
        };
        let unsent = Unsent {
            count: 2,
            since: past,
        };
        append.unsent = self.pick(&[None, None, Some(unsent)]);
        if let Some(identity) = &mut append.open {
            Arc::make_mut(identity).root = self.pick(&[None, None, Some(id(0))]);
        } else {
            append.agent = self.pick(&[None, None, Some("orders")]).map(str::to_owned);
        }
        for _ in 0..self.below(3) {
            let state = self.pick(&[
                RequestState::Open,
                RequestState::Decided,
                RequestState::Closed,
            ]);
            append = append.with_request(RequestRow {
                tenant: tenant.into(),
                ..request(self.below(3), state)
            });
            append = append.with_notice(self.pick(&["mail", "chat"]));
        }
        for _ in 0..self.pick(&[0, 0, 1, 2]) {
            append = append.with_effect(
                self.pick(&[Guard::None, Guard::Claim, Guard::Resend]),
                self.effect(thread, tenant),
            );
        }
        for write in &mut append.effects {
            write.rejections_seen = self.pick(&[99, 0, 0]);
        }
        for per in ["", "a\0"] {
            if self.below(4) == 0 {
                append = append.with_charge(per, self.pick(&[-70, -20, 1, 30, 60]));
                append = append.with_crossing(NoticeKind::BudgetSpent, 50);
            }
        }
        if self.below(8) == 0 {
            append = append.with_rejection(KeyHash::new(tenant, "refund", self.pick(&KEYS)));
        }
        append
    }

    /// An effect keeps its key and claim number, and a few effects share both.
    fn effect(&mut self, thread: u32, tenant: &str) -> EffectRow {
        use EffectState::*;
        let tag = self.below(6);
        EffectRow {
            id: EffectId::new(id(thread), Tag(tag)),
            claim: thread % 9 * 2 + tag / 3,
            state: self.pick(&[Sending, InDoubt, Done, Refused, Failed, Failed, Released]),
            alarm: self.below(4) == 0,
            ..effect_of(tenant, "refund", KEYS[tag as usize % 3])
        }
    }
}

/// The store under test, and the memory store with its clock set to that store's.
struct Pair {
    db: Db,
    model: Arc<Memory>,
}

macro_rules! agree {
    ($pair:ident.$call:ident($($argument:expr),*) $(, $view:expr)?) => {{
        let real = $pair.db.$call($($argument.clone()),*).await.unwrap();
        let model = $pair.model.$call($($argument.clone()),*).await.unwrap();
        assert_eq!(format!("{:?}", $($view)?(real)), format!("{:?}", $($view)?(model)), stringify!($call));
    }};
}

impl Pair {
    async fn write(&self, dice: &mut Dice, verdicts: &mut BTreeSet<String>) {
        let thread = dice.below(THREADS);
        let row = self
            .model
            .read(id(thread), 0, Some(0))
            .await
            .unwrap()
            .map(|snapshot| snapshot.row);
        let (lease, tenant, epoch) = (
            dice.pick(&[Duration::ZERO, HOUR]),
            dice.tenant(),
            u64::from(dice.below(3)),
        );
        match dice.below(24) {
            0 | 1 => {
                let agents = dice.pick(&[
                    vec!["refunds".into()],
                    vec!["refunds".into(), "orders".into()],
                ]);
                let (limit, after_tenant) =
                    (dice.below(5) as usize, dice.tenant().unwrap_or_default());
                agree!(self.take_due(TakeDue {
                    agents: agents.clone(),
                    limit,
                    epoch,
                    lease,
                    after_tenant: after_tenant.clone(),
                    except_tenant: tenant.clone()
                }));
            }
            2 => agree!(self.renew(vec![(id(thread), epoch)], lease)),
            3 => agree!(self.hold(tenant, "operator-1".to_owned())),
            4..=6 => agree!(self.unhold(tenant)),
            7 => {
                let (nonce, events) = row
                    .as_ref()
                    .map_or((NONCE, 0), |row| (row.nonce, row.events));
                agree!(self.erase(id(thread), nonce, events));
            }
            8 => agree!(self.take_notices("mail".to_owned(), 3, HOUR)),
            _ => {
                let append = dice.append(thread, row.as_ref());
                let real = self.db.append(append.clone()).await;
                if let Ok(Appended { time, .. }) = real {
                    self.model.stop_clock_at(time);
                }
                let model = self.model.append(append.clone()).await;
                let view = |outcome: &Result<Appended, _>| {
                    (
                        verdict(outcome),
                        outcome.as_ref().ok().map(|done| done.has_lease),
                    )
                };
                assert_eq!(view(&real), view(&model), "{append:#?}");
                verdicts.insert(verdict(&real));
            }
        }
    }

    async fn compare(&self, dice: &mut Dice, start: Timestamp) {
        // Only an append tells its time, so other due times are compared as past, soon or far.
        let rough = |row: ThreadRow| {
            let near = |due: Timestamp| {
                if due < start || due == FUTURE {
                    due
                } else {
                    start + HOUR * (due >= start + HOUR).into()
                }
            };
            ThreadRow {
                due_at: row.due_at.map(near),
                ..row
            }
        };
        let (thread, tenant, size) = (id(dice.below(THREADS)), dice.tenant(), dice.pick(&[2, 99]));
        agree!(self.read(thread, 0, None), |found: Option<Snapshot>| found
            .map(|found| (rough(found.row), found.events)));
        let threads = dice.pick(&[
            ThreadQuery::new(),
            ThreadQuery::new().root(id(0)),
            ThreadQuery::new().top_level(true).since(start.plus_ms(500)),
            ThreadQuery::new().unsent(true).until(start.plus_ms(900)),
        ]);
        match dice.below(15) {
            12 => agree!(self.doubts(tenant)),
            13 => agree!(self.notice_counts()),
            14 => agree!(self.heads(vec![thread]), |heads: Vec<Snapshot>| {
                Vec::from_iter(heads.into_iter().map(|head| rough(head.row)))
            }),
            0 => {
                agree!(
                    self.threads(threads.clone().limit(size)),
                    |page: Page<_>| (page.next, Vec::from_iter(page.items.into_iter().map(rough)))
                )
            }
            1 => agree!(self.requests(RequestQuery::new().limit(size))),
            2 => agree!(self.effects(EffectQuery::new().limit(size))),
            3 => agree!(self.claims(key("k"))),
            4 => agree!(self.overview(tenant), |found| Overview {
                now: start,
                ..found
            }),
            5 => agree!(self.activity(tenant, start, Duration::from_millis(300), 20)),
            6 => agree!(self.aged(Duration::ZERO, 99), |rows: Vec<ThreadRow>| {
                BTreeSet::from_iter(rows.iter().map(|row| row.id))
            }),
            7 => agree!(self.holds(), |holds: Vec<Hold>| Vec::from_iter(
                holds.into_iter().map(|hold| hold.tenant)
            )),
            8 => agree!(self.budgets(BudgetQuery::new().limit(size))),
            9 => agree!(self.rejections(key("k"))),
            10 => agree!(self.tally(Some(key("k")), vec![charge("").count_id("default")])),
            _ => agree!(self.nudged()),
        }
    }
}

pub(super) async fn random_calls_match_the_memory_store(bed: &Bed) {
    let seed = std::env::var("ONCEWARD_TEST_SEED").map_or(2, |seed| seed.parse().unwrap());
    let (mut dice, mut verdicts) = (Dice(ChaCha8Rng::seed_from_u64(seed)), BTreeSet::new());
    let pair = Pair {
        db: bed.open().await,
        model: Arc::new(Memory::new()),
    };
    let start = pair.db.now().await.unwrap();
    for _ in 0..1200 {
        // No two writes share a millisecond, so both stores put their times in the same order.
        tick(&pair.db).await;
        pair.model.stop_clock_at(pair.db.now().await.unwrap());
        pair.write(&mut dice, &mut verdicts).await;
        pair.compare(&mut dice, start).await;
    }
    for verdict in [
        "ok",
        "Missing",
        "LeaseLost",
        "Stale",
        "Late",
        "Hold",
        "KeyTaken",
        "Rejected",
        "OverBudget",
    ] {
        assert!(
            verdicts.contains(verdict),
            "seed {seed} never led to {verdict}"
        );
    }
}
