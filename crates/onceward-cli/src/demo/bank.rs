//! A sandbox bank, and the unreliable network in front of it. The bank books every request that
//! reaches it, repeats included, so its books show the truth about what was sent.

use std::sync::Arc;
use std::time::Duration;

use onceward::{EffectError, ThreadId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Refund,
    Charge,
}

impl Direction {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Refund => "Refund",
            Self::Charge => "Charge",
        }
    }
}

/// What happens to the next request.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Fault {
    #[default]
    None,
    LoseReply,
    Delay,
    LoseRequest,
}

#[derive(Clone)]
pub(super) struct Transfer {
    pub(super) direction: Direction,
    pub(super) order_id: String,
    pub(super) amount_cents: u64,
    pub(super) reference: String,
    pub(super) thread: ThreadId,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    pub(super) payment: String,
    pub(super) amount_cents: u64,
}

/// One request, and what became of it.
#[derive(Clone)]
pub(super) struct Line {
    pub(super) transfer: Transfer,
    pub(super) fault: Fault,
    pub(super) arrives: Option<Instant>,
}

impl Line {
    pub(super) fn is_booked(&self) -> bool {
        self.arrives.is_some_and(|time| time <= Instant::now())
    }
}

pub(super) struct Bank {
    pub(super) fault: Mutex<Fault>,
    pub(super) lines: Mutex<Vec<Line>>,
    pub(super) delay: Duration,
    /// Hears of each delayed request as it arrives.
    webhook: UnboundedSender<Transfer>,
}

impl Bank {
    pub(super) fn new(delay: Duration, webhook: UnboundedSender<Transfer>) -> Arc<Self> {
        Arc::new(Self {
            fault: Mutex::default(),
            lines: Mutex::default(),
            delay,
            webhook,
        })
    }

    pub(super) async fn send(&self, transfer: Transfer) -> Result<Receipt, EffectError> {
        let (fault, now) = (std::mem::take(&mut *self.fault.lock()), Instant::now());
        let arrives = match fault {
            Fault::None | Fault::LoseReply => Some(now),
            Fault::Delay => Some(now + self.delay),
            Fault::LoseRequest => None,
        };
        let receipt = {
            let mut lines = self.lines.lock();
            lines.push(Line {
                transfer: transfer.clone(),
                fault,
                arrives,
            });
            receipt(lines.len() - 1, &transfer)
        };
        match fault {
            Fault::None => return Ok(receipt),
            Fault::LoseReply => {
                // The pause before the look-up leaves time to see the doubt.
                let lost = EffectError::unknown("the connection was reset before the bank replied");
                return Err(lost.retry_after(Duration::from_secs(4)));
            }
            Fault::Delay => {
                let (webhook, delay) = (self.webhook.clone(), self.delay);
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    webhook.send(transfer).ok();
                });
            }
            Fault::LoseRequest => {}
        }
        std::future::pending().await
    }

    pub(super) fn look_up(&self, reference: &str) -> Option<Receipt> {
        let lines = self.lines.lock();
        let index = lines
            .iter()
            .position(|line| line.is_booked() && line.transfer.reference == reference)?;
        Some(receipt(index, &lines[index].transfer))
    }

    /// The last thing that was booked for an order.
    pub(super) fn latest(&self, order_id: &str) -> Option<Direction> {
        let lines = self.lines.lock();
        Some(
            lines
                .iter()
                .rfind(|line| line.is_booked() && line.transfer.order_id == order_id)?
                .transfer
                .direction,
        )
    }
}

fn receipt(index: usize, transfer: &Transfer) -> Receipt {
    Receipt {
        payment: format!("P-{}", 2001 + index),
        amount_cents: transfer.amount_cents,
    }
}
