//! A sandbox shop with one order, and a card provider that remembers idempotency keys.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde::Serialize;
use tokio::sync::Mutex;

/// Clones share the charges.
#[derive(Clone, Default)]
pub(crate) struct Shop {
    /// By idempotency key.
    charges: Arc<Mutex<BTreeMap<String, Charge>>>,
}

#[derive(Serialize)]
pub(crate) struct Order {
    pub(crate) order_id: String,
    pub(crate) total_cents: u64,
}

#[derive(Clone, Serialize)]
pub(crate) struct Charge {
    pub(crate) order_id: String,
    pub(crate) charged_cents: u64,
}

impl Shop {
    pub(crate) fn order(&self, order_id: &str) -> Option<Order> {
        (order_id == "1043").then(|| Order {
            order_id: order_id.to_owned(),
            total_cents: 5900,
        })
    }

    /// A repeated key gets the first charge back.
    pub(crate) async fn charge(
        &self,
        order_id: &str,
        cents: u64,
        idempotency_key: &str,
    ) -> io::Result<Charge> {
        let charge = Charge {
            order_id: order_id.to_owned(),
            charged_cents: cents,
        };
        Ok(self
            .charges
            .lock()
            .await
            .entry(idempotency_key.to_owned())
            .or_insert(charge)
            .clone())
    }

    pub(crate) async fn charges(&self) -> Vec<Charge> {
        self.charges.lock().await.values().cloned().collect()
    }
}
