//! Tasks and randomness, passed in so that a simulator can own both. Time is tokio's.

use std::panic::{AssertUnwindSafe, catch_unwind};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rand_chacha::ChaCha12Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use crate::context::Stop;
use crate::step_error::{StepError, clip};

pub(crate) trait Host: Send + Sync + 'static {
    fn spawn(&self, task: BoxFuture<'static, ()>);

    fn random(&self) -> u64;
}

pub(crate) struct Tokio(Mutex<ChaCha12Rng>);

impl Tokio {
    pub(crate) fn new() -> Self {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).expect("the operating system has random numbers");
        Self(Mutex::new(ChaCha12Rng::from_seed(seed)))
    }
}

impl Host for Tokio {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn random(&self) -> u64 {
        self.0.lock().next_u64()
    }
}

/// Runs an author's code, and turns a panic into its message.
pub(crate) fn guarded<T>(code: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|panic| describe(&*panic))
}

pub(crate) async fn guarded_async<T>(code: impl Future<Output = T>) -> Result<T, String> {
    AssertUnwindSafe(code)
        .catch_unwind()
        .await
        .map_err(|panic| describe(&*panic))
}

/// A panic is an error like any other.
pub(crate) async fn caught<T>(code: impl Future<Output = Result<T, Stop>>) -> Result<T, Stop> {
    match guarded_async(code).await {
        Ok(result) => result,
        Err(panic) => Err(Stop::Error(panic.into())),
    }
}

fn describe(panic: &(dyn std::any::Any + Send)) -> String {
    // Bindings unwind with this when a router or its like raises an exception.
    if let Some(error) = panic.downcast_ref::<StepError>() {
        return clip(format_args!("failed: {error}"));
    }
    let literal = panic.downcast_ref::<&str>().copied();
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let message = literal.or(formatted).unwrap_or("no message");
    clip(format_args!("panicked: {message}"))
}
