//! Three workers and 1,000 refunds, while workers are killed and frozen and PostgreSQL crashes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use onceward::store::{EffectQuery, RequestQuery};
use onceward::trace::*;
use onceward::{AnswerError, Catalog, Error, Run, Thread};
use parking_lot::Mutex;

use super::bank::{Bank, Fate, Lands, Reply};
use super::child::Child;
use super::cluster::Cluster;
use super::database::psql;
use super::desk::{self, Declares, Desk};
use super::{until, until_thread};

const ORDERS: u32 = 1000;
const WAVE: u32 = 100;
/// Every tenth order is asked for in a second thread too.
const TWIN_EVERY: usize = 10;
const LEASE: Duration = Duration::from_secs(1);
const LONGEST_FREEZE: Duration = Duration::from_secs(8);
const SETTLE: Declares = Declares::Settle(Duration::from_secs(10));

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL's programs: run scripts/test"]
async fn with_nothing_declared_no_order_is_sent_twice() {
    let tally = through_a_restart(Declares::Nothing).await;
    assert!(tally.asked > 0 && tally.resent == 0, "{tally:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL's programs: run scripts/test"]
async fn each_order_is_paid_once_through_a_restart() {
    through_a_restart(SETTLE).await.assert_unattended();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL's programs: run scripts/test"]
async fn each_order_is_paid_once_through_a_failover() {
    let mut primary = Cluster::new();
    primary.start(&[]);
    let mut standby = Cluster::standby_of(&primary);
    standby.start(&[]);
    let sql = |statement| psql(&primary.url("sslmode=disable"), statement);
    sql("ALTER SYSTEM SET synchronous_standby_names = '*'");
    sql("SELECT pg_reload_conf()");
    until("the standby is synchronous", async || {
        sql("SELECT sync_state FROM pg_stat_replication") == ["sync"]
    })
    .await;

    let url = format!(
        "postgres://onceward@127.0.0.1:{},127.0.0.1:{}/postgres",
        primary.port, standby.port
    );
    let fail_over = || {
        primary.crash();
        standby.run("pg_ctl promote -D data -t 180");
    };
    storm(url, SETTLE, fail_over).await.assert_unattended();
}

async fn through_a_restart(declares: Declares) -> Tally {
    let mut server = Cluster::new();
    server.start(&[]);
    storm(server.url(""), declares, || {
        server.run("pg_ctl restart -D data -m immediate -l log -t 180")
    })
    .await
}

/// Some first requests go wrong at the bank too.
fn fate(order: u32, earlier: usize) -> Fate {
    match (order % 20, earlier) {
        (3, 0) => (Lands::Now, Reply::Broken),
        (7, 0) => (Lands::Late, Reply::Broken),
        (10, 0) => (Lands::Never, Reply::Broken),
        _ => (Lands::Now, Reply::Sent),
    }
}

/// Each thread's name and order.
fn threads_of(orders: std::ops::Range<u32>) -> impl Iterator<Item = (u32, u32)> {
    let twins = orders
        .clone()
        .step_by(TWIN_EVERY)
        .map(|order| (ORDERS + order, order));
    twins.chain(orders.map(|order| (order, order)))
}

/// Feeds the orders in waves. In each, the bank holds its replies until a worker has payments in
/// flight, and then a fault strikes. A second kill falls wherever that wave's work happens to be.
async fn storm(url: String, declares: Declares, crash_database: impl Fn()) -> Tally {
    let bank = Bank::new(fate);
    let desk = Desk {
        declares,
        lease: LEASE,
        timeout: Duration::from_secs(2),
        ..Desk::new(url, &bank)
    };
    let (catalog, rival) = (
        desk.open().await.running(Run::Queue),
        desk.open().await.running(Run::Queue),
    );
    let mut workers = join_all([(); 3].map(|()| Child::worker(&desk))).await;
    let approvals = Arc::new(Mutex::new(Approvals::default()));
    let approvers = tokio::spawn(race_to_approve([catalog.clone(), rival], approvals.clone()));

    let mut was_taken_over = false;
    for wave in 0..ORDERS / WAVE {
        let (orders, victim) = (wave * WAVE..(wave + 1) * WAVE, wave as usize % 3);
        let reached = async |orders: u32| orders_attempted(&catalog).await >= u64::from(orders);
        bank.hold();
        join_all(threads_of(orders.clone()).map(|(name, order)| start(&catalog, name, order)))
            .await;
        until("a payment is in flight", async || {
            bank.holds_reply_to(workers[victim].id()) || reached(orders.end).await
        })
        .await;
        match wave {
            5 => {
                bank.release();
                crash_database();
            }
            // On a busy machine a freeze can pass unnoticed, so later waves make up for that.
            _ if matches!(wave, 1 | 3 | 8) || (wave > 5 && !was_taken_over) => {
                was_taken_over |= freeze(&workers[victim], &bank, &catalog).await;
            }
            _ => {
                replace(&mut workers, victim, &desk).await;
                bank.release();
                until("the wave is half done", async || {
                    reached(orders.start + WAVE / 2).await
                })
                .await;
                replace(&mut workers, (victim + 1) % 3, &desk).await;
            }
        }
        until("the wave is nearly done", async || {
            reached(orders.end - WAVE / 5).await
        })
        .await;
    }

    let catalog = &catalog;
    let at_rest = |(name, _)| async move {
        let mut thread = catalog.thread(desk::thread_id(name)).await.unwrap();
        until_thread(&mut thread, |thread| is_at_rest(thread, declares)).await;
        thread
    };
    let threads: Vec<_> = stream::iter(threads_of(0..ORDERS))
        .map(at_rest)
        .buffered(16)
        .collect()
        .await;
    assert!(!approvers.is_finished(), "the approvers failed");
    approvers.abort();
    workers.into_iter().for_each(Child::kill);
    let approvals = std::mem::take(&mut *approvals.lock());
    audit(&bank, &threads, declares, &approvals).await
}

/// By the store's count: the bank never hears of an order whose worker died just before sending it.
async fn orders_attempted(catalog: &Catalog) -> u64 {
    let periods = catalog
        .activity(Duration::from_hours(24), 2)
        .await
        .unwrap_or_default();
    periods.iter().map(|period| period.effects).sum()
}

/// Stops a worker until another has taken over one of its payments, and says whether one did.
async fn freeze(worker: &Child, bank: &Bank, catalog: &Catalog) -> bool {
    worker.signal("STOP");
    let (start, orders) = (Instant::now(), bank.orders_held_for(worker.id()));
    bank.release();
    let takeover = async {
        for order in orders.iter().rev().cycle() {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let row = &catalog
                .effects(EffectQuery::new().key(format!("refund-{order}")))
                .await
                .unwrap()
                .items[0];
            let effect = catalog
                .thread(row.id.thread())
                .await
                .unwrap()
                .effect(row.id)
                .unwrap();
            let has_moved_on = effect
                .events()
                .next_back()
                .unwrap()
                .get::<EffectIntent>()
                .is_none();
            if has_moved_on && effect.attempts().last().unwrap().end.is_none() {
                return true;
            }
        }
        false
    };
    let was_taken_over =
        tokio::time::timeout_at((start + LONGEST_FREEZE).into(), takeover).await == Ok(true);
    worker.signal("CONT");
    was_taken_over
}

async fn replace(workers: &mut Vec<Child>, index: usize, desk: &Desk) {
    workers.remove(index).kill();
    workers.insert(index, Child::worker(desk).await);
}

async fn start(catalog: &Catalog, name: u32, order: u32) {
    let started = async || match desk::start_named(catalog, name, order).await {
        Err(Error::Store(error)) if error.is_transient() => false,
        other => other.map(|_| true).unwrap(),
    };
    until("a thread starts", started).await;
}

/// With nothing declared, a thread may wait for a person, and its twin for the key.
fn is_at_rest(thread: &Thread, declares: Declares) -> bool {
    let waits_for_key = thread.state() == State::Sleeping
        && thread
            .trace()
            .by_type::<Sleep>()
            .next_back()
            .is_some_and(|sleep| sleep.reason == SleepReason::Key);
    let waits = waits_for_key || desk::open_request(thread, RequestKind::Reconcile).is_some();
    thread.state() == State::Finished || (declares == Declares::Nothing && waits)
}

#[derive(Default)]
struct Approvals {
    /// Who was told that their answer stands.
    acknowledged: Vec<(RequestId, String)>,
    lost_races: usize,
}

/// Two people, each with connections of their own, answer every request at the same moment.
async fn race_to_approve(catalogs: [Catalog; 2], approvals: Arc<Mutex<Approvals>>) {
    let query = RequestQuery::new()
        .state(RequestState::Open)
        .kind(RequestKind::Approval);
    loop {
        let open = catalogs[0]
            .requests(query.clone())
            .await
            .map(|page| page.items)
            .unwrap_or_default();
        let mut answers = Vec::new();
        for (request, _) in &open {
            answers.push(approve(&catalogs[0], 1, request.id(), &approvals));
            answers.push(approve(&catalogs[1], 2, request.id(), &approvals));
        }
        join_all(answers).await;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn approve(catalog: &Catalog, user: u32, request: RequestId, approvals: &Mutex<Approvals>) {
    let user = desk::finance(user);
    let answer =
        async { desk::approve(&mut catalog.thread(request.thread()).await?, &user, request).await };
    match answer.await {
        Ok(_) => approvals
            .lock()
            .acknowledged
            .push((request, user.id().to_owned())),
        Err(Error::Answer(AnswerError::AlreadyDecided)) => approvals.lock().lost_races += 1,
        Err(Error::Store(error)) if error.is_transient() => {}
        Err(error) => panic!("{error}"),
    }
}

/// How often each way of recovery was taken.
#[derive(Debug, Default)]
struct Tally {
    /// Attempts whose worker never said how they ended.
    orphaned: usize,
    /// Reports from a worker that had lost its thread.
    late_reports: usize,
    looked_up: usize,
    resent: usize,
    asked: usize,
    already_done: usize,
}

impl Tally {
    fn count(&mut self, thread: &Thread) {
        let (trace, effects) = (thread.trace(), thread.effects());
        let results = || trace.by_type::<EffectResult>();
        self.orphaned += effects
            .iter()
            .flat_map(EffectRecord::attempts)
            .filter(|attempt| attempt.end.is_none())
            .count();
        self.late_reports += trace.by_type::<Report>().count()
            + results()
                .filter(|result| result.known_by == KnownBy::Report)
                .count();
        self.looked_up += results()
            .filter(|result| result.known_by == KnownBy::LookUp)
            .count();
        self.resent += trace
            .by_type::<EffectIntent>()
            .filter(|intent| !matches!(intent.basis, Basis::First | Basis::NotTaken))
            .count();
        self.asked += trace
            .by_type::<Request>()
            .filter(|request| request.kind == RequestKind::Reconcile)
            .count();
        self.already_done += results()
            .filter(|result| result.outcome == Outcome::AlreadyDone)
            .count();
    }

    fn assert_unattended(&self) {
        assert!(self.looked_up > 0 && self.resent > 0, "{self:?}");
        assert_eq!(self.already_done, ORDERS as usize / TWIN_EVERY);
    }
}

async fn audit(
    bank: &Bank,
    threads: &[Thread],
    declares: Declares,
    approvals: &Approvals,
) -> Tally {
    let mut tally = Tally::default();
    for ((_, order), thread) in threads_of(0..ORDERS).zip(threads) {
        let (account, trace) = (bank.account(order).await, thread.trace());
        assert!(
            account.payments() <= 1,
            "order {order} was paid twice: {trace:?}"
        );
        assert!(
            declares == SETTLE || account.requests <= 1,
            "order {order} was sent twice: {trace:?}"
        );
        if thread.state() == State::Finished {
            assert!(matches!(
                trace.effect("refund").unwrap().outcome,
                Outcome::Done | Outcome::AlreadyDone
            ));
            assert_eq!(
                account.payments(),
                1,
                "order {order} was confirmed and not paid: {trace:?}"
            );
        }
        assert!(
            trace
                .by_type::<Input>()
                .filter(|input| input.decides)
                .count()
                <= 1,
            "{trace:?}"
        );
        assert_eq!(trace.by_type::<Alarm>().count(), 0, "{trace:?}");
        tally.count(thread);
    }
    let by_id: BTreeMap<_, _> = threads.iter().map(|thread| (thread.id(), thread)).collect();
    for (request, user) in &approvals.acknowledged {
        let recorded = by_id[&request.thread()].request(*request).unwrap();
        assert_eq!(
            recorded.decision().map(|vote| vote.user),
            Some(&**user),
            "an acknowledged answer is lost"
        );
    }
    println!("{tally:?}, lost races: {}", approvals.lost_races);
    assert!(
        tally.orphaned > 0 && tally.late_reports > 0 && approvals.lost_races > 0,
        "a fault never struck"
    );
    tally
}
