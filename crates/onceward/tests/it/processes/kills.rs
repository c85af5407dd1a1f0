//! One refund, with SIGKILL at each commit and in the middle of the payment, and two answers at once.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use onceward::trace::{Input, RequestKind};
use onceward::{AnswerError, Catalog, Error, OPERATOR, Run, State, Thread, User};
use serde_json::json;

use super::bank::{Bank, Fate, Lands, Reply};
use super::child::{Child, Command};
use super::database::Database;
use super::desk::{self, Declares, Desk};
use super::{comes_true, until};

on_both_databases!(
    a_kill_at_each_commit_with_nothing_declared,
    a_kill_at_each_commit_with_a_look_up,
    a_kill_at_each_commit_with_a_look_up_and_settle,
    a_kill_in_the_middle_of_the_payment,
    two_processes_answer_one_request_at_once,
);

const SETTLE: Declares = Declares::Settle(Duration::from_secs(2));

/// One order, whose first request to the bank meets a fate.
struct Case {
    desk: Desk,
    bank: Bank,
    catalog: Catalog,
    order: u32,
}

impl Case {
    fn new(
        database: &Database,
        catalog: &Catalog,
        order: u32,
        declares: Declares,
        first: Fate,
    ) -> Self {
        let bank = Bank::new(move |_, earlier| {
            if earlier == 0 {
                first
            } else {
                (Lands::Now, Reply::Sent)
            }
        });
        let (lease, timeout) = (Duration::from_millis(500), Duration::from_secs(1));
        let desk = Desk {
            declares,
            lease,
            timeout,
            ..Desk::new(database.url(), &bank)
        };
        Self {
            desk,
            bank,
            catalog: catalog.running(Run::Queue),
            order,
        }
    }

    async fn kill_at(&self, seq: u64) {
        let mut child = Child::open(&self.desk).await;
        assert_eq!(child.ask(Command::StandStillAt(seq)).await, "ok");
        assert_eq!(child.ask(Command::Drive(self.order)).await, "still");
        child.kill();
    }

    async fn kill_in_mid_payment(&self) {
        let mut child = Child::open(&self.desk).await;
        child.tell(Command::Drive(self.order));
        until("the payment reaches the bank", async || {
            self.bank.holds_reply_to(child.id())
        })
        .await;
        child.kill();
    }

    /// After the kill a new process finishes the thread. An operator stands by all the while.
    async fn run(&self, kill: impl Future<Output = ()>) -> Thread {
        let processes = async {
            kill.await;
            assert_eq!(
                Child::open(&self.desk)
                    .await
                    .ask(Command::Drive(self.order))
                    .await,
                "finished"
            );
        };
        let ((), ()) = tokio::join!(processes, self.operate());
        let thread = self
            .catalog
            .thread(desk::thread_id(self.order))
            .await
            .unwrap();
        let (account, trace) = (self.bank.account(self.order).await, thread.trace());
        assert_eq!(
            (account.payments(), thread.text()),
            (1, Some("done under version 1")),
            "{trace}"
        );
        if self.desk.declares != SETTLE {
            let retries = trace
                .by_type::<Input>()
                .filter(|input| input.value["outcome"] == "retry")
                .count();
            assert!(
                account.requests <= 1 + retries,
                "it was sent again with nobody's word:\n{trace}"
            );
        }
        thread
    }

    /// Answers from the bank's books, and only where the declaration leaves it to a person.
    async fn operate(&self) {
        let (operator, mut seen) = (User::new("operator-1").role(OPERATOR), None);
        let finished = comes_true(async || {
            let Ok(thread) = self.catalog.thread(desk::thread_id(self.order)).await else {
                return false;
            };
            let thread = seen.insert(thread);
            if let Some(request) = desk::open_request(thread, RequestKind::Reconcile) {
                let asked = thread.request(request).unwrap();
                assert!(
                    asked.message.contains("unknown outcome"),
                    "{}",
                    asked.message
                );
                let outcome = match (
                    self.desk.declares,
                    self.bank.account(self.order).await.payments(),
                ) {
                    (Declares::Nothing | Declares::LookUp, 0) => "retry",
                    (Declares::Nothing, _) => "done",
                    _ => return false,
                };
                match thread
                    .answer_as(&operator, request, json!({"outcome": outcome}))
                    .await
                {
                    Ok(_) | Err(Error::Answer(AnswerError::TooEarly(_) | AnswerError::Closed)) => {}
                    Err(error) => panic!("{error}"),
                }
            }
            thread.state() == State::Finished
        });
        assert!(
            finished.await,
            "the thread is stuck: {:?}",
            seen.as_ref().map(Thread::trace)
        );
    }
}

/// Where the bank misbehaves, the commits of the recovery are among those that a kill follows.
async fn kill_at_each_commit(database: &Database, declares: Declares) {
    let catalog = &Catalog::open(&database.url()).await.unwrap();
    let fates = [
        (Lands::Now, Reply::Sent),
        (Lands::Late, Reply::Broken),
        (Lands::Never, Reply::Broken),
    ];
    let sweep = async |(first_order, fate): (u32, Fate)| {
        let case = |order| Case::new(database, catalog, order, declares, fate);
        let events = case(first_order).run(async {}).await.trace().len();
        let killed_at = |(order, seq)| async move {
            let case = case(order);
            case.run(case.kill_at(seq)).await
        };
        let threads: Vec<_> = stream::iter((first_order + 1..).zip(0..events))
            .map(killed_at)
            .buffer_unordered(5)
            .collect()
            .await;
        let died_with_an_intent = |thread: &Thread| {
            thread.effects()[0]
                .attempts()
                .iter()
                .any(|attempt| attempt.end.is_none())
        };
        assert!(
            threads.iter().any(died_with_an_intent),
            "no kill came between an intent and its end"
        );
    };
    futures_util::future::join_all([1000, 2000, 3000].into_iter().zip(fates).map(sweep)).await;
}

async fn a_kill_at_each_commit_with_nothing_declared(database: &Database) {
    kill_at_each_commit(database, Declares::Nothing).await;
}

async fn a_kill_at_each_commit_with_a_look_up(database: &Database) {
    kill_at_each_commit(database, Declares::LookUp).await;
}

async fn a_kill_at_each_commit_with_a_look_up_and_settle(database: &Database) {
    kill_at_each_commit(database, SETTLE).await;
}

async fn a_kill_in_the_middle_of_the_payment(database: &Database) {
    let catalog = Catalog::open(&database.url()).await.unwrap();
    let cases = [Declares::Nothing, Declares::LookUp, SETTLE]
        .into_iter()
        .flat_map(|declares| {
            [Lands::Now, Lands::Late, Lands::Never].map(|lands| (declares, lands))
        });
    let run = async |(order, (declares, lands))| {
        let case = Case::new(database, &catalog, order, declares, (lands, Reply::Held));
        case.run(case.kill_in_mid_payment()).await;
        assert_eq!(
            case.bank.account(order).await.requests,
            1 + usize::from(lands == Lands::Never)
        );
    };
    futures_util::future::join_all((0..).zip(cases).map(run)).await;
}

async fn two_processes_answer_one_request_at_once(database: &Database) {
    let bank = Bank::reliable();
    let desk = Desk::new(database.url(), &bank);
    let (catalog, mut left, mut right) =
        tokio::join!(desk.open(), Child::open(&desk), Child::open(&desk));
    for order in 0..40 {
        let mut thread = desk::start(&catalog, order).await.unwrap();
        let (request, is_double_click) = (thread.requests()[0].id(), order % 2 == 0);
        left.tell(Command::Approve {
            request: request.to_string(),
            user: 1,
        });
        right.tell(Command::Approve {
            request: request.to_string(),
            user: if is_double_click { 1 } else { 2 },
        });
        let mut replies = [left.reply().await, right.reply().await];
        replies.sort();
        let loser = if is_double_click {
            "finished"
        } else {
            "the request is decided already"
        };
        assert_eq!(replies, ["finished", loser]);
        thread.refresh().await.unwrap();
        assert_eq!(thread.request(request).unwrap().votes().count(), 1);
    }
    bank.assert_sent_once(0..40).await;
}
