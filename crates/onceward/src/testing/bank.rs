//! A bank that shows every duplicate.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::effect::{Attempt, EffectError};

/// A bank in memory that pays every request that reaches it, and fails on cue. Clones share its books.
///
/// ```
/// use onceward::Attempt;
/// use onceward::testing::{Fault, FakeBank};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let (bank, attempt) = (FakeBank::new(), Attempt::for_test("refund-P-2041"));
/// bank.fail_next(Fault::LoseReply);
/// assert!(bank.pay(&attempt, 12_000).await.is_err());
/// assert_eq!(bank.payments()[0].amount_cents, 12_000);
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct FakeBank(Arc<Mutex<Books>>);

#[derive(Debug, Default)]
struct Books {
    /// With the time at which each lands.
    payments: Vec<(Instant, Payment)>,
    faults: VecDeque<Fault>,
    requests: usize,
    key_memory: Duration,
}

/// An entry in a [`FakeBank`]'s books.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Payment {
    /// The effect's business key.
    pub key: String,
    /// The idempotency key that came with it.
    pub idempotency_key: String,
    /// The amount.
    pub amount_cents: u64,
}

/// What goes wrong with one request to a [`FakeBank`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It pays, and the connection breaks.
    LoseReply,
    /// It pays, and never replies.
    Hang,
    /// The connection breaks, and the request is lost.
    LoseRequest,
    /// The connection breaks, and the request lands this much later.
    Delay(Duration),
    /// It turns the request away unread.
    Busy,
    /// It declines.
    Decline,
}

impl FakeBank {
    /// A bank with no idempotency keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// A bank that answers a repeated idempotency key with the first payment, for this long.
    pub fn remembering_keys(time: Duration) -> Self {
        Self(Arc::new(Mutex::new(Books {
            key_memory: time,
            ..Books::default()
        })))
    }

    /// Queues a fault. Each request takes one from the queue.
    pub fn fail_next(&self, fault: Fault) {
        self.0.lock().faults.push_back(fault);
    }

    /// Pays, unless a queued fault says otherwise.
    pub async fn pay(&self, attempt: &Attempt, amount_cents: u64) -> Result<Payment, EffectError> {
        let (key, idempotency_key) = (
            attempt.key().to_owned(),
            attempt.idempotency_key().to_owned(),
        );
        let payment = Payment {
            key,
            idempotency_key,
            amount_cents,
        };
        let fault = self.0.lock().receive(&payment);
        match fault {
            None => Ok(payment),
            Some(Fault::Hang) => std::future::pending().await,
            Some(Fault::Busy) => Err(EffectError::not_taken("the bank is busy")),
            Some(Fault::Decline) => Err(EffectError::refused("the card was declined")),
            Some(Fault::LoseReply | Fault::LoseRequest | Fault::Delay(_)) => {
                Err("the connection broke".into())
            }
        }
    }

    /// The payment that has landed with this attempt's idempotency key.
    pub fn find(&self, attempt: &Attempt) -> Option<Payment> {
        self.payments()
            .into_iter()
            .find(|payment| payment.idempotency_key == attempt.idempotency_key())
    }

    /// The payments that have landed.
    pub fn payments(&self) -> Vec<Payment> {
        let (books, now) = (self.0.lock(), Instant::now());
        books
            .payments
            .iter()
            .filter(|(lands, _)| *lands <= now)
            .map(|(_, payment)| payment.clone())
            .collect()
    }

    /// How many requests were sent to it, whatever became of them.
    pub fn requests(&self) -> usize {
        self.0.lock().requests
    }
}

impl Books {
    fn receive(&mut self, payment: &Payment) -> Option<Fault> {
        self.requests += 1;
        let fault = self.faults.pop_front();
        let lands = match fault {
            None | Some(Fault::LoseReply | Fault::Hang) => Instant::now(),
            Some(Fault::Delay(time)) => Instant::now() + time,
            Some(Fault::LoseRequest | Fault::Busy | Fault::Decline) => return fault,
        };
        let is_known = |(other_lands, other): &(Instant, Payment)| {
            let apart = lands.max(*other_lands) - lands.min(*other_lands);
            other.idempotency_key == payment.idempotency_key && apart < self.key_memory
        };
        if !self.payments.iter().any(is_known) {
            self.payments.push((lands, payment.clone()));
        }
        fault
    }
}
