//! Code that blocks its thread, and so cannot be stopped at a deadline.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use onceward::{
    Attempt, Catalog, Context, Effect, EffectError, EffectStep, Found, Graph, Intent, LookUp,
    OnCancel, Outcome, Recovery, Run, State, StepError, Thread,
};
use tokio::time::sleep;

use crate::desk::{catalog, outcome, start};

const TIMEOUT: Duration = Duration::from_millis(200);

/// A synchronous SDK. Its first call pays only once the test lets it go.
#[derive(Clone)]
struct Sdk {
    entered: Arc<AtomicUsize>,
    paid: Arc<AtomicUsize>,
    stall: Arc<Mutex<Option<mpsc::Receiver<()>>>>,
}

impl Effect for Sdk {
    type Args = ();
    type Output = ();

    async fn intend(&self, _: &Context) -> Result<Intent<()>, StepError> {
        Ok(Intent::new(()))
    }

    async fn perform(&self, (): (), attempt: &Attempt) -> Result<(), EffectError> {
        let sdk = self.clone();
        let pay = move || {
            sdk.entered.fetch_add(1, SeqCst);
            let stall = sdk.stall.lock().unwrap().take();
            if let Some(stall) = stall {
                let _ = stall.recv();
            }
            sdk.paid.fetch_add(1, SeqCst);
            Ok(())
        };
        attempt.blocking(pay).await
    }

    fn recovery(&self) -> Recovery<Self> {
        Recovery::look_up().settle(Duration::from_millis(10))
    }

    fn timeout(&self) -> Duration {
        TIMEOUT
    }

    fn on_cancel(&self) -> OnCancel {
        OnCancel::Abandon
    }
}

impl LookUp for Sdk {
    async fn look_up(&self, (): (), _: &Attempt) -> Result<Found<()>, StepError> {
        Ok((self.paid.load(SeqCst) > 0).then_some(()).into())
    }
}

fn desk(stall: Option<mpsc::Receiver<()>>) -> (Sdk, Catalog) {
    let sdk = Sdk {
        entered: Arc::default(),
        paid: Arc::default(),
        stall: Arc::new(Mutex::new(stall)),
    };
    let graph = Graph::starting_at("pay").node("pay", EffectStep::new(sdk.clone()));
    let catalog = catalog(graph).running(Run::Background);
    tokio::spawn(catalog.worker().poll(Duration::from_millis(10)).run());
    (sdk, catalog)
}

async fn until(thread: &mut Thread, condition: impl Fn(&Thread) -> bool) {
    while !condition(thread) {
        sleep(Duration::from_millis(10)).await;
        thread.refresh().await.unwrap();
    }
}

#[tokio::test]
async fn an_attempt_is_not_over_while_its_blocking_code_runs() {
    for cancels in [false, true] {
        let (let_go, stall) = mpsc::channel();
        let (sdk, catalog) = desk(Some(stall));
        let mut thread = start(&catalog, "Pay.").await;
        until(&mut thread, |_| sdk.entered.load(SeqCst) == 1).await;
        if cancels {
            thread.cancel().await.unwrap();
        }
        // Long enough for the deadline, the backoff, a look-up and a resend.
        sleep(TIMEOUT + Duration::from_millis(1500)).await;
        thread.refresh().await.unwrap();
        assert_eq!(thread.effects()[0].attempts().last().unwrap().end, None);
        assert!(thread.requests().is_empty());

        let_go.send(()).unwrap();
        until(&mut thread, |thread| outcome(thread).is_some()).await;
        assert_eq!(outcome(&thread), Some(Outcome::Done));
        assert_eq!(sdk.paid.load(SeqCst), 1);
    }
}

#[test]
fn blocking_code_that_is_still_queued_at_the_deadline_never_starts() {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder
        .enable_time()
        .max_blocking_threads(1)
        .build()
        .unwrap();
    runtime.block_on(async {
        let (let_go, stall) = mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || stall.recv());
        let (sdk, catalog) = desk(None);
        let mut thread = start(&catalog, "Pay.").await;
        let was_resent = |thread: &Thread| {
            thread
                .effects()
                .iter()
                .any(|effect| effect.attempts().len() > 1)
        };
        until(&mut thread, was_resent).await;

        drop(let_go);
        until(&mut thread, |thread| thread.state() == State::Finished).await;
        assert_eq!(sdk.paid.load(SeqCst), 1);
    });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_first_step_that_blocks_for_longer_than_the_lease_still_runs() {
    let slow = async |_: Context| {
        // Lets the other tasks of this worker thread go on elsewhere.
        tokio::task::block_in_place(|| std::thread::sleep(Duration::from_millis(400)));
        Ok("Hello.")
    };
    let catalog = catalog(Graph::starting_at("slow").node("slow", slow));
    let thread = start(&catalog.lease(Duration::from_millis(100)), "Hi.").await;
    assert_eq!(thread.state(), State::Finished);
}
